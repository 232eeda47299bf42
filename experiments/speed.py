"""Measures the engine, and not the recipes: `python experiments/speed.py TASKS [MEASURE]...`.

TASKS is the folder that build_tasks.py wrote. Every model here is scripted, so nothing shows a model's quality.
"""

import contextlib
import functools
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

import psutil
from scripted_model import Answer, Ask, ScriptedModel, Solver, fenced

from dsray.bench.cells import busy_share
from dsray.bench.grading import find_answers
from dsray.core.tree import Tree
from dsray.journal.journal import JournalReader

_TRIVIAL = """{% block recipe %}
name: trivial
settings: {share: 0}
improvements: [{% for n in range(1, 40) %}{name: change {{ n }}, settings: {share: {{ n / 100 }}}}, {% endfor %}]
{% endblock %}
{% block code %}
def fit(X, y, context):
    return lambda rows: [{{ share }}] * len(rows)
{% endblock %}
"""


_LINEAR = """from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def fit(X, y, context):
    columns = list(X.select_dtypes("number"))
    model = make_pipeline(StandardScaler(), LogisticRegression(C={strength})).fit(X[columns], y)
    return lambda rows: model.predict_proba(rows[columns])"""


def start(task: Path, out: Path, **options: object) -> psutil.Popen:
    strategy = ["--strategy", str(options.pop("strategy", "auto"))]
    flags = [word for name, value in options.items() for word in ("--set", f"{name}={value}")]
    command = [sys.executable, "-m", "dsray", "run", task / "public", "--out", out, "--quiet", *strategy, *flags]
    return psutil.Popen(command, stderr=subprocess.DEVNULL)


def finish(task: Path, out: Path, **options: object) -> Tree:
    if start(task, out, **options).wait():
        raise RuntimeError(f"the run with {options} failed")
    return Tree(JournalReader(out / "journal.jsonl").read())


def first_submission(tasks: Path, work: Path) -> dict[str, float]:
    """From the command's start, with a new MLflow store, on 4,931 rows."""
    seconds = []
    for attempt in range(3):
        began, run = time.monotonic(), start(tasks / "telco-churn", out := work / str(attempt) / "run", time=60)
        while not (out / "submission.csv").exists() and run.poll() is None:
            time.sleep(0.05)
        seconds.append(time.monotonic() - began)
        run.terminate()
        run.wait()
    return {"median_seconds": median(seconds)}


def start_up(tasks: Path, work: Path) -> dict[str, float]:
    """Median seconds of nine, with an empty Python's as the baseline."""

    def seconds(*words: str) -> float:
        run = functools.partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)
        return median(timeit.repeat(run, number=1, repeat=9))

    commands = {"python": ("-c", "pass"), "import": ("-c", "import dsray"), "help": ("-m", "dsray", "--help")}
    return {name: seconds(*words) for name, words in commands.items()}


def memory(tasks: Path, work: Path) -> dict[str, float]:
    """The peak over all of a run's processes. Shared pages count once in PSS, and for each process in RSS."""
    return peak_memory(start(tasks / "telco-churn", work / "run", time=40, workers=2))


def peak_memory(run: psutil.Popen, until: Callable[[], bool] = lambda: False) -> dict[str, float]:
    peaks = {"pss_gb": 0.0, "rss_gb": 0.0}
    while run.poll() is None and not until():
        sizes = []
        with contextlib.suppress(psutil.Error):
            for process in [run, *run.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    sizes.append(process.memory_full_info())
        for kind in ("pss", "rss"):
            peaks[f"{kind}_gb"] = max(peaks[f"{kind}_gb"], sum(getattr(size, kind) for size in sizes) / 1e9)
        time.sleep(0.5)
    return peaks


def overhead(tasks: Path, work: Path) -> dict[str, float]:
    """From the line that journals a node's code to the one that journals its first fold, with nothing queued."""
    (recipe := work / "trivial.py.j2").write_text(_TRIVIAL)
    finish(tasks / "telco-churn", work / "run", recipes=recipe, max_nodes=40, chain=True, blend=False)
    entries = JournalReader(work / "run/journal.jsonl").read()
    waits = [
        entry.time - before.time
        for before, entry in itertools.pairwise(entries)
        if entry.event.type == "fold_scored" and before.event.type == "node_proposed"
    ]
    return {"median_ms": median(waits) * 1000, "jobs": len(waits)}


def aide_rate_linear(tasks: Path, work: Path) -> dict[str, float]:
    """Each reply is a logistic regression with another penalty."""
    dice = random.Random(0)

    def reply(ask: Ask) -> str:
        time.sleep(2)
        return fenced(_LINEAR.format(strength=10 ** dice.uniform(-2, 2)), "Change the penalty")

    return _aide_rate(tasks, work, reply)


def aide_rate_trees(tasks: Path, work: Path) -> dict[str, float]:
    """Each reply is LightGBM with up to 160 trees."""
    return _aide_rate(tasks, work, Solver(latency=2))


def _aide_rate(tasks: Path, work: Path, script: Callable[[Ask], str]) -> dict[str, float]:
    """Default options and a model that takes 2 s, on 3,032 rows of four classes."""
    with ScriptedModel(script) as server:
        model = {"model": "openai/scripted", "api_base": server.url}
        tree = finish(tasks / "hpc-jobs", work / "run", strategy="aide", time=90, **model)
    finished = [node for node in tree.nodes if node.status != "pending"]
    return {
        "nodes_a_second": len(finished) / 90,
        "calls_a_node": fmean(len(node.calls) for node in finished),
        "folds_a_node": fmean(len(node.folds) for node in finished),
        "fold_ms": median(node.fold_seconds or 0 for node in finished if node.folds) * 1000,
        "busy": busy_share(JournalReader(work / "run/journal.jsonl").read()) or 0,
    }


def prompt_growth(tasks: Path, work: Path) -> dict[str, float]:
    """The size of `aide`'s prompts, at four characters a token. Every fifth reply is broken, each in its own way."""

    def reply(ask: Ask) -> str:
        mark = len(server.asks)
        body = f"unknown_{mark}" if mark % 5 == 4 else f"lambda rows: [{1 / (mark + 2)}] * len(rows)"
        return fenced(f"def fit(X, y, context):\n    return {body}", f"Predict the same for all, attempt {mark}")

    with ScriptedModel(reply) as server:
        model = {"model": "openai/scripted", "api_base": server.url, "parallel_calls": 2}
        tree = finish(tasks / "telco-churn", work / "run", strategy="aide", max_nodes=501, folds="holdout", **model)
    early, late = (tree.nodes[node].calls[0].input_tokens for node in (10, 500))
    largest = max(call.input_tokens for call in tree.calls)
    return {"tokens_at_10": early, "tokens_at_500": late, "ratio": late / early, "largest_ratio": largest / early}


def bad_models(tasks: Path, work: Path) -> dict[str, float]:
    """`auto`'s private log loss after 40 s: with no model, with one whose code is weak, and with one that is down."""
    task, losses = tasks / "hpc-jobs", {}
    scripts = {"none": None, "useless": Solver(latency=2, most_rounds=5), "dead": lambda ask: Answer("down", 503)}
    for name, script in scripts.items():
        with ScriptedModel(script or Solver()) as server:
            model = {"model": "openai/scripted", "api_base": server.url} if script else {}
            finish(task, work / name / "run", time=40, **model)
        losses[name] = find_answers(task).grade(work / name / "run/submission.csv")
    return losses


MEASURES: list[Callable[[Path, Path], dict[str, float]]] = [
    start_up,
    first_submission,
    memory,
    overhead,
    aide_rate_linear,
    aide_rate_trees,
    prompt_growth,
    bad_models,
]

if __name__ == "__main__":
    for measure in (measure for measure in MEASURES if measure.__name__ in (sys.argv[2:] or [measure.__name__])):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
            figures = {name: round(value, 4) for name, value in measure(Path(sys.argv[1]), Path(work)).items()}
        print(json.dumps({"measure": measure.__name__, **figures}), flush=True)
