"""Scores dsray and AutoGluon-TimeSeries on forecasting tasks: `python experiments/forecasting.py TASKS OUT [NAME]...`.

TASKS is the folder that build_series.py wrote. AUTOGLUON_PYTHON names a Python that has autogluon.timeseries, and
without it only dsray runs. What OUT holds already is not run again.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

SECONDS = "60"


def grade(task: Path, predicted: pd.Series) -> float:
    metric = json.loads((task / "private/task.json").read_text())["metric"]
    answers = pd.read_csv(task / "private/answers.csv", index_col="id")
    truth, predicted = answers.value, predicted[answers.index]
    errors = np.log1p(truth) - np.log1p(predicted) if metric == "rmsle" else truth - predicted
    if metric.startswith("rms"):
        return float((errors**2).mean(skipna=False) ** 0.5)
    return float((errors.abs() / answers.get("scale", 1)).mean(skipna=False))


def seasonal_naive(task: Path) -> pd.Series:
    season = json.loads((task / "private/task.json").read_text())["season"]
    train, test = (pd.read_csv(task / f"public/{name}.csv", index_col="id") for name in ("train", "test"))
    train, test = (rows.assign(series=rows.get("series", 0)).sort_values("date") for rows in (train, test))
    last = {name: rows.value.to_numpy()[-season:] for name, rows in train.groupby("series")}
    return test.groupby("series").date.transform(lambda dates: np.resize(last[dates.name], len(dates))).astype(float)


def measure(task: Path, out: Path) -> dict[str, float]:
    run, peers = out / task.name, out / f"{task.name}-autogluon.csv"
    if not run.exists():
        flags = ["--time", SECONDS, "--quantiles", "0.1,0.9", "--out", run, "--quiet"]
        subprocess.run(
            [sys.executable, "-m", "dsray", "run", task / "public", *flags], check=True, stdout=subprocess.DEVNULL
        )
    if (python := os.environ.get("AUTOGLUON_PYTHON")) and not peers.exists():
        began = time.monotonic()
        subprocess.run([python, Path(__file__).with_name("series_peer.py"), task, SECONDS, peers], check=True)
        peers.with_suffix(".seconds").write_text(f"{time.monotonic() - began:.0f}")
    own, truth = (pd.read_csv(file, index_col="id") for file in (run / "quantiles.csv", task / "private/answers.csv"))
    found = {"seasonal naive": grade(task, seasonal_naive(task)), "dsray": grade(task, own.value)}
    found["coverage"] = truth.value.between(*(own.loc[truth.index, f"value_q{level}"] for level in (0.1, 0.9))).mean()
    if peers.exists():
        found["autogluon"] = grade(task, pd.read_csv(peers, index_col="id").value)
        found["ratio"] = found["dsray"] / found["autogluon"]
        found["its seconds"] = float(peers.with_suffix(".seconds").read_text())
    return found


if __name__ == "__main__":
    tasks, out, *names = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    chosen = [tasks / name for name in names] or sorted(tasks.iterdir())
    results = pd.DataFrame({task.name: measure(task, out) for task in chosen}).T
    results.round(4).to_csv(out / "results.csv", index_label="task")
    print(results.round(4).to_string())
