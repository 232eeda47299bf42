"""Tries dsray on a miniature of each of MLE-bench's 75 competitions, and grades it with MLE-bench's own code.

    python experiments/miniatures MLE_BENCH GRADER_PYTHON OUT [--solve] [--only NAME ...]

A task is read rightly if dsray and the grader give the same score to a half-right submission. With `--solve`, each such
task also gets a short run with no language model.
"""

import argparse
import importlib
import json
import math
import shutil
import subprocess
import sys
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
from dsray.metrics.tallies import tally
from dsray.tasks.infer import infer_task
from dsray.tasks.task import Task

_AGREEMENT = 1e-6
_RUN = ["--max-nodes", "2", "--workers", "1", "--set", "mlflow=false", "--set", "keep_models=false"]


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


def solve(folder: Path, run: Path, submissions: Path) -> dict[str, Any]:
    shutil.rmtree(run, ignore_errors=True)
    command = [sys.executable, "-m", "dsray", "run", folder, "--out", run, *_RUN]
    if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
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
    if given.solve:
        right = [name for name in names if rows[name]["outcome"] == "right"]
        with ThreadPoolExecutor(2) as pool:
            runs = pool.map(
                lambda name: solve(*(out / part / name for part in ("tasks", "runs", "submissions"))), right
            )
            solved = dict(zip(right, runs, strict=True))
        scores = graded(given.checkout, given.python, out)
        for name in right:
            rows[name] |= solved[name] | {"private": scores.get(f"{name}/solved")}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("competition")
    table.insert(0, "lite", table.index.isin((splits / "low.txt").read_text().split()))
    table.to_csv(out / "outcomes.csv")
    print(pd.crosstab(table.outcome, table.lite.map({True: "Lite", False: "others"}), margins=True))


if __name__ == "__main__":
    main()
