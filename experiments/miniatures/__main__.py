"""Tries dsray on a miniature of each of MLE-bench's 75 competitions, and grades it with MLE-bench's own code.

    python experiments/miniatures MLE_BENCH GRADER_PYTHON OUT [--solve] [--replies DIR] [--only NAME ...]

A task is read rightly if dsray and the grader give the same score to a half-right submission. With `--solve`, each such
task also gets a short run with no language model.

With `--replies`, the other tasks get a model whose requests for a reader are answered from files. A request with no
DIR/NAME-N.reply.md is saved as DIR/NAME-N.prompt.md, to be answered before the next try. Free scripts copy the sample.
"""

import argparse
import contextlib
import importlib
import itertools
import json
import math
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from stand_in import WRITERS, StandIn

from dsray.core.errors import DsrayError, NoTable
from dsray.core.options import TaskOptions
from dsray.data.labels import label_key, split_labels
from dsray.data.sources import read_tables
from dsray.journal.folder import RunFolder
from dsray.metrics.tallies import tally
from dsray.runs.inputs import Inputs
from dsray.runs.presets import resolve_options
from dsray.tasks.infer import infer_task
from dsray.tasks.task import Task

sys.path.append(str(Path(__file__).parents[1]))
from scripted_model import Ask, ScriptedModel

_AGREEMENT = 1e-6
_RUN = {"max_nodes": 1, "workers": 1, "folds": "holdout", "refit": False, "mlflow": False, "keep_models": False}
_COPIES_THE_SAMPLE = """```python
import glob, pandas
pandas.read_csv(min(glob.glob("input/*[sS]ubmission*")), dtype=str).to_csv("submission.csv", index=False)
print("SCORE: 0")
```"""


def write(competitions: Path, tasks: Path, name: str) -> None:
    if not (tasks / name / "prepared/private/perfect.csv").exists():
        shutil.rmtree(tasks / name, ignore_errors=True)
        writer, kinds = WRITERS[name]
        writer(StandIn(competitions / name, tasks / name, kinds))


def read(folder: Path, submissions: Path) -> dict[str, Any]:
    """Read a task, and write a half-right submission for the grader. Return what came of it."""
    shutil.rmtree(submissions, ignore_errors=True)
    submissions.mkdir(parents=True)
    shutil.copy(folder / "prepared/private/perfect.csv", submissions)
    try:
        task, _ = infer_task(read_tables(folder, TaskOptions()), TaskOptions())
    except DsrayError as error:
        return {"outcome": "scripts" if isinstance(error, NoTable) else "asks", "why": str(error)}
    found = {"outcome": "misread", "problem": task.spec.problem, "metric": task.metric.name}
    try:
        truth = true_labels(task, pd.read_csv(submissions / "perfect.csv", dtype=str, keep_default_na=False))
    except (KeyError, ValueError) as error:
        return found | {"why": f"the answers are no labels of {task.spec.targets}: {error}"[:200]}
    predicted, rule = half_right(task, truth), task.kind.plain_rule()
    task.layout.fill(predicted, rule).to_csv(submissions / "half_right.csv", index=False)
    given = task.kind.decide(predicted, rule) if task.metric.reads == "labels" else task.kind.unpacked(predicted)
    evidence = [tally(truth, given, None, task.kind.classes)] if task.metric.tallied else [truth, given, None]
    return found | {"ours": task.metric.score(*evidence).value}


def true_labels(task: Task, perfect: pd.DataFrame) -> np.ndarray:
    """Return the test rows' labels as dsray encodes them, in its order."""
    form, classes = task.spec.form, [label_key(label) for label in task.spec.classes]
    cells = perfect[form.columns].take(np.argsort(task.layout.rows))
    first = cells.iloc[:, 0]
    if not task.kind.is_numeric:
        return first.to_numpy(object)
    if not classes:
        return cells.to_numpy(float).squeeze()
    if task.spec.problem == "multilabel" and form.separator:
        lists = ({*map(label_key, split_labels(cell, form.separator))} for cell in first)
        return np.array([[label in own for label in classes] for own in lists], np.int64)
    if form.labels:
        return np.array([classes.index(label_key(cell)) for cell in first])
    marks = cells.to_numpy(float).astype(np.int64).squeeze()
    return marks.argmax(axis=1) if task.spec.problem == "multiclass" else marks


def half_right(task: Task, truth: np.ndarray) -> np.ndarray:
    random = np.random.default_rng(0)
    guesses = truth[np.where(random.random(len(truth)) < 0.5, np.arange(len(truth)), random.permutation(len(truth)))]
    if not task.kind.is_numeric:
        return task.kind.check(guesses, len(truth))
    perfect = task.kind.perfect_predictions(guesses)
    return task.kind.check(0.6 * perfect + random.uniform(0.01, 0.39, perfect.shape), len(truth))


@contextlib.contextmanager
def model_of_files(replies: Path, name: str) -> Iterator[dict[str, Any]]:
    """Serve the replies, and yield the options that use them."""
    numbers = itertools.count(1)

    def reply(ask: Ask) -> str:
        if "NO_ROWS" not in (prompt := ask.messages[-1]["content"]):
            return _COPIES_THE_SAMPLE
        (file := replies / f"{name}-{next(numbers)}.prompt.md").write_text(prompt)
        written = file.with_name(file.name.replace(".prompt.", ".reply."))
        return written.read_text() if written.exists() else "NO_ROWS"

    replies.mkdir(exist_ok=True)
    with ScriptedModel(reply) as server:
        yield {"model": "openai/files", "api_base": server.url, "model_drafts": 0, "input_price": 0, "output_price": 0}


def read_with_model(folder: Path, run: Path, replies: Path) -> dict[str, Any]:
    shutil.rmtree(run, ignore_errors=True)
    with model_of_files(replies, folder.name) as model:
        try:
            summary = Inputs(folder, None).read(resolve_options("auto", model), lambda _: RunFolder(run))[1]
        except DsrayError as error:
            return {"with_model": "asks", "why": str(error)}
    outcome = (
        {"with_model": "written"} if summary.written_by_model else {"with_model": "scripts", "why": summary.warnings[0]}
    )
    return outcome | {"calls": len(summary.calls)}


def solve(folder: Path, run: Path, submissions: Path, replies: Path | None) -> dict[str, Any]:
    """Run the task, unless an earlier call did."""
    if not (run / "result.json").exists() or not (run / "submission.csv").exists():
        shutil.rmtree(run, ignore_errors=True)
        with model_of_files(replies, folder.name) if replies else contextlib.nullcontext({}) as model:
            options = [f"--set={name}={value}" for name, value in (_RUN | model).items()]
            command = [sys.executable, "-m", "dsray", "run", folder, "--out", run, *options]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return {"why": done.stderr.strip()[-200:]}
    shutil.copy(run / "submission.csv", submissions / "solved.csv")
    return {"reported": json.loads((run / "result.json").read_text())["score"]}


def graded(checkout: Path, python: Path, out: Path) -> dict[str, float | str]:
    command = [python, Path(__file__).with_name("grade.py"), checkout, out / "tasks", out / "submissions"]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def agrees(ours: float | None, theirs: float | str | None, metric: str) -> bool:
    """An error rate counts as agreeing with the accuracy that it mirrors."""
    if ours is None or not isinstance(theirs, float):
        return False
    forms = (ours, 1 - ours) if metric == "accuracy" else (ours,)
    return any(math.isclose(form, theirs, rel_tol=_AGREEMENT, abs_tol=_AGREEMENT) for form in forms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkout", "python", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--solve", action="store_true")
    parser.add_argument("--replies", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="Parts of the competitions' names.")
    given = parser.parse_args()
    for module in ("tables", "images", "signals", "regions"):
        importlib.import_module(module)
    out, splits = given.out.resolve(), given.checkout / "experiments/splits"
    names = [name for name in (splits / "split75.txt").read_text().split() if any(part in name for part in given.only)]
    shutil.rmtree(out / "submissions", ignore_errors=True)
    rows = {}
    for name in names:
        write(given.checkout / "mlebench/competitions", out / "tasks", name)
        rows[name] = read(out / "tasks" / name, out / "submissions" / name)
    scores = graded(given.checkout, given.python, out)
    for name, row in rows.items():
        row |= {"perfect": scores[f"{name}/perfect"], "theirs": scores.get(f"{name}/half_right")}
        if agrees(row.get("ours"), row["theirs"], row.get("metric", "")):
            row["outcome"] = "right"
        elif given.replies and row["outcome"] != "misread":
            row |= read_with_model(out / "tasks" / name, out / "readings" / name, given.replies)
    if given.solve:

        def run(name: str) -> dict[str, Any]:
            replies = given.replies if "with_model" in rows[name] else None
            return solve(*(out / part / name for part in ("tasks", "runs", "submissions")), replies)

        runnable = [name for name, row in rows.items() if "ours" in row or "with_model" in row]
        with ThreadPoolExecutor(2) as pool:
            solved = dict(zip(runnable, pool.map(run, runnable), strict=True))
        scores = graded(given.checkout, given.python, out)
        for name in runnable:
            rows[name] |= solved[name] | {"private": scores.get(f"{name}/solved")}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("competition")
    table.insert(0, "lite", table.index.isin((splits / "low.txt").read_text().split()))
    table.to_csv(out / "outcomes.csv")
    print(pd.crosstab(table.outcome, table.lite.map({True: "Lite", False: "others"}), margins=True))


if __name__ == "__main__":
    main()
