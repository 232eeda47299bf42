"""Grades submissions with MLE-bench's own code: `python grade.py MLE_BENCH TASKS SUBMISSIONS`.

SUBMISSIONS has a folder of CSV files for each competition. It prints each file's score, or the grader's complaint, as
JSON. Run it in an environment that has MLE-bench's requirements.
"""

import contextlib
import importlib
import json
import sys
from pathlib import Path

import yaml


def grade(checkout: Path, tasks: Path, submission: Path) -> float | str:
    from mlebench.utils import load_answers, read_csv

    config = yaml.safe_load((checkout / "mlebench/competitions" / submission.parent.name / "config.yaml").read_text())
    module, _, function = config["grader"]["grade_fn"].partition(":")
    grader = getattr(importlib.import_module(module), function)
    try:  # called directly, since MLE-bench's wrapper rounds to five digits
        return float(grader(read_csv(submission), load_answers(tasks / config["dataset"]["answers"])))
    except Exception as error:  # noqa: BLE001 - each grader complains in its own way
        return f"{type(error).__name__}: {error}"[:200]


if __name__ == "__main__":
    checkout, tasks, submissions = map(Path, sys.argv[1:])
    sys.path.insert(0, str(checkout))
    with contextlib.redirect_stdout(sys.stderr):
        files = sorted(submissions.glob("*/*.csv"))
        scores = {f"{file.parent.name}/{file.stem}": grade(checkout, tasks, file) for file in files}
    print(json.dumps(scores))
