"""Scores dsray and a plain peer on the tasks of build_other_kinds.py: `python other_kinds.py TASKS OUT [NAME]...`.

SURVIVAL_PYTHON names a Python that has scikit-survival. What OUT holds already is not run again.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.options import TaskOptions
from dsray.data.sources import read_tables
from dsray.metrics.catalog import find_metric

TASKS = {  # each one's peer, and the seconds that both get
    "fashion-mnist": ("images", 120),
    "search-results": ("ranking", 30),
    "flchain": ("survival", 30),
    "gbsg2": ("survival", 30),
    "whas500": ("survival", 30),
    "membranes": (None, 45),
    "blood-cells": (None, 60),
}


def private_score(task: Path, submission: Path, metric: str) -> float:
    given = pd.read_csv(submission, index_col=0, keep_default_na=False).iloc[:, -1]
    if not (task / "private/answers.csv").exists():
        marked = read_tables(task / "private/train", TaskOptions()).train.frame
        truth = marked.set_index(marked.file.str.rpartition("/")[2]).iloc[:, -1][given.index]
        return find_metric(metric).score(truth.to_numpy(object), given.to_numpy(object), None).value
    answers = pd.read_csv(task / "private/answers.csv", index_col="id").loc[given.index]
    if metric == "accuracy":
        return float(np.mean(answers.label == given))
    truth = answers[["time", "event"]] if metric == "concordance" else answers.relevance
    more = {} if metric == "concordance" else {"groups": answers.query_id.to_numpy()}
    return find_metric(metric).score(truth.to_numpy(float), given.to_numpy(), None, **more).value


def measure(task: Path, out: Path) -> dict[str, object]:
    (peer, seconds), run, peers = TASKS[task.name], out / task.name, out / f"{task.name}-peer.csv"
    if not run.exists():
        command = [sys.executable, "-m", "dsray", "run", task / "public", "--time", f"{seconds}s", "--out", run]
        subprocess.run(command, check=True, stdout=sys.stderr)
    if peer and not peers.exists():
        python = os.environ["SURVIVAL_PYTHON"] if peer == "survival" else sys.executable
        script = Path(__file__).with_name("other_kinds_peer.py")
        subprocess.run([python, script, peer, task / "public", str(seconds), peers], check=True)
    result = json.loads((run / "result.json").read_text())
    scores = {"reported": result["score"], "dsray": private_score(task, run / "submission.csv", result["metric"])}
    scores |= {"peer": private_score(task, peers, result["metric"])} if peer else {}
    return {"metric": result["metric"], "seconds": seconds, **scores}


if __name__ == "__main__":
    tasks, out = map(Path, sys.argv[1:3])
    out.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({name: measure(tasks / name, out) for name in sys.argv[3:] or TASKS}).T.rename_axis("task")
    table.to_csv(out / "scores.csv")
    print(table)
