"""Made-up tasks, candidates and trees for the tests."""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from http.server import ThreadingHTTPServer

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from scripted_model import ScriptedModel
from threadpoolctl import threadpool_limits

import dsray
from dsray.cli.execution import execute
from dsray.core import events
from dsray.core.code.space import complete_params, read_space
from dsray.core.node import Failure, Proposal, Request, Score
from dsray.core.options import TaskOptions
from dsray.core.tree import Tree
from dsray.data.sources import read_tables
from dsray.engine.tables.jobs import fit_job
from dsray.journal.journal import JournalReader
from dsray.sandbox.confinement.landlock import landlock_works
from dsray.sandbox.context import Context
from dsray.sandbox.embedding import embedding_fit
from dsray.scoring.scores import fit_rule
from dsray.tasks.infer import infer_task

DSRAY = [sys.executable, "-m", "dsray"]


def need(available, reason):
    """Skip where something is missing, except in .ci/run, which provides everything."""
    if not available:
        (pytest.fail if os.environ.get("DSRAY_TEST_EVERYTHING") else pytest.skip)(reason)


def need_landlock():
    need(landlock_works(), "this kernel has no Landlock")


def make_rows(problem="regression", rows=240, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "x": random.normal(size=rows).round(4),
            "count": random.integers(0, 8, rows),
            "colour": random.choice(["red", "green", "blue"], rows),
        }
    )
    signal = 2 * frame.x + (frame.colour == "red") + random.normal(scale=0.5, size=rows)
    frame["y"] = {
        "regression": (signal + 10).round(3),
        "binary": np.where(signal > 0.8, "yes", "no"),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1.5])],
        "ordinal": np.digitize(signal, [-2, 0, 1, 3]) + 1,
    }[problem]
    return frame


def write_task(folder, rows=None, description="", sample=None, test_rows=40):
    """The last rows are the test. `sample` maps the sample's prediction columns to their filler."""
    rows = make_rows() if rows is None else rows
    train, test = rows[:-test_rows], rows[-test_rows:].drop(columns="y")
    folder.mkdir(parents=True, exist_ok=True)
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    test[["id"]].assign(**(sample or {"y": train.y.iloc[0]})).to_csv(folder / "sample_submission.csv", index=False)
    (folder / "description.md").write_text(description)
    return folder


def infer(source, seconds=None, **options):
    options = TaskOptions(**options)
    return infer_task(read_tables(source, options), options, seconds)


def facts(summary):
    return {finding.what: finding.value for finding in summary.findings}


def submit(task, final, held=None):
    """The submission for these predictions, read back from its file as text."""
    held = np.resize(final, (len(task.scored_rows), *np.shape(final)[1:])) if held is None else held
    filled = task.layout.fill(np.array(final), fit_rule(task, task.scored_rows, held))
    return pd.read_csv(io.StringIO(filled.to_csv(index=False)), dtype=str, na_filter=False)


def train_here(code, task, rows, scratch, params=None):
    """A candidate's `predict`, trained in this process."""
    params = complete_params(read_space(code), params or {})
    job = fit_job(task, "test", code, params, rows, 0, 60, False)
    exec(code, module := {"__name__": "candidate"})  # with no name, pickling searches every module
    context = Context._of(job, task.dataset, 1, scratch, scratch / "side", None)
    fit = embedding_fit(module["fit"], module["embed"]) if "embed" in module else module["fit"]
    with threadpool_limits(1):
        return fit(task.dataset.train.take(rows.train).reset_index(drop=True), job.labels, context)


def candidate(body, above=""):
    """A module whose `fit` has this body, and by default predicts the training mean."""
    body = textwrap.dedent(body).strip() + "\nreturn lambda rows: np.full(len(rows), y.mean())"
    imports = "import os, subprocess, sys, time\nimport numpy as np\n"
    return f"{imports}{above}\n\ndef fit(X, y, context):\n{textwrap.indent(body, '    ')}\n"


def write_recipes(folder, **codes):
    for name, code in codes.items():
        (folder / f"{name}.py").write_text(code)
    return [str(folder / f"{name}.py") for name in codes]


def solve(task, out, **options):
    return dsray.Agent(
        **{"out": out, "workers": 2, "threads": 1, "quiet": True, "mlflow": False, "gpus": 0} | options
    ).run(task)


def solve_with(script, task, out, **options):
    """The result, the tree, and what a scripted model was asked."""
    with ScriptedModel(script) as server:
        result = solve(task, out, **{"model": "openai/scripted", "api_base": server.url} | options)
    return result, tree_of(out), server.asks


def dsray_command(*arguments, **how):
    return subprocess.run([*DSRAY, *map(str, arguments)], capture_output=True, text=True, timeout=180, **how)


def command_here(capsys, *arguments):
    """The same in this process, which has the libraries loaded and may have joined a Ray."""
    capsys.readouterr()
    status = execute(list(map(str, arguments)), time.monotonic())
    return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())


def entries_of(folder, kind=None):
    path = folder / "journal.jsonl"
    entries = JournalReader(path).read() if path.exists() else []
    return [entry for entry in entries if kind in (None, entry.event.type)]


def tree_of(folder):
    return Tree(entries_of(folder))


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


def mlflow_runs(store):
    """The parent runs, and the child runs by node."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{store}")
    runs = client.search_runs([client.get_experiment_by_name("dsray").experiment_id])
    children = sorted((run for run in runs if "dsray.node" in run.data.tags), key=lambda run: run.info.run_name)
    return client, [run for run in runs if "dsray.node" not in run.data.tags], children


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Story:
    """Builds a tree by hand, through the same events as a run."""

    def __init__(self, **limits):
        self.tree = Tree()
        task = events.TaskSummary(
            name="story", metric="rmse", direction="minimize", folds=1, fingerprint="", findings=(), warnings=()
        )
        self.record(events.RunStarted(run_id="", strategy="auto", options={}, task=task, limits={}, versions={}))
        self.tree.limits, self.tree.workers = events.Limits(**limits), 2

    def record(self, event, elapsed=0.0):
        self.tree.apply(events.JournalEntry(time=0, elapsed=elapsed, event=event))

    def request(self, request, **proposal):
        node = len(self.tree.nodes)
        self.record(events.NodeRequested(node=node, request=request))
        self.record(events.NodeProposed(node=node, proposal=Proposal(**{"title": "node"} | proposal)))
        return node

    def finish(self, node, loss, kind="error", message="ValueError: broken", seconds=0.0):
        if loss is None:
            self.record(events.NodeFinished(node=node, status="failed", failure=Failure(kind=kind, message=message)))
        else:
            score = Score(value=loss, loss=loss)
            self.record(events.FoldScored(node=node, fold=0, score=score, seconds=seconds))
            self.record(events.NodeFinished(node=node, status="complete", score=score))
        return self.tree.nodes[node]

    def add(self, loss, parent=None, step=None, **proposal):
        step = step or ("draft" if parent is None else "improve")
        return self.finish(self.request(Request(step=step, parent=parent), **proposal), loss)


def write_graded_task(folder, answers, metric, **spec):
    write_task(folder / "public")
    (folder / "private").mkdir()
    answers.to_csv(folder / "private/answers.csv", index=False)
    (folder / "private/task.json").write_text(json.dumps({"targets": ["y"], "metric": metric, **spec}))
    return folder


def write_definition(folder, **fields):
    if not (folder / "tasks").exists():
        write_graded_task(folder / "tasks/line", make_rows()[["id", "y"]][-40:], "rmse")
    (folder / "bench.yaml").write_text(yaml.safe_dump({"tasks": "tasks"} | fields, sort_keys=False))
    return folder / "bench.yaml"


def open_report(browser, folder, **how):
    page, faults = browser.new_page(**how), []
    page.set_default_timeout(90_000)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))
    page.goto(dsray.open_run(folder).report().as_uri())
    page.wait_for_selector("body[aria-busy=false]")
    assert faults == []
    return page, faults
