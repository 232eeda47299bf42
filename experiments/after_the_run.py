"""Measures intervals, a user's own metric and explanations: `python experiments/after_the_run.py TASKS`."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dsray

SHARE = 0.9


def pinball(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    return float(np.mean((y_true - y_pred) * (SHARE - (y_true < y_pred))))


def solve(task: Path, out: Path, seconds: int, **options: object) -> tuple[Path, pd.DataFrame, pd.Series]:
    """Return a run's folder, its task's test rows, and their private answers."""
    result = dsray.Agent(out=out, time=seconds, quiet=True, mlflow=False).run(
        dsray.load_data(task / "public", **options)
    )
    answers = pd.read_csv(task / "private/answers.csv").iloc[:, 1]
    return result.folder, pd.read_csv(task / "public/test.csv"), answers


def main(tasks: Path, scratch: Path) -> None:
    for name in ("ames-prices", "hotel-rates", "train-ridership"):
        folder, test, answers = solve(tasks / name, scratch / name, 30)
        with dsray.load_model(folder) as model:
            for share in (0.8, SHARE):
                ranges = model.predict(test, interval=share)
                covered = answers.between(ranges[f"{answers.name}_low"], ranges[f"{answers.name}_high"]).mean()
                print(f"{name}: the interval of {share:.0%} holds {covered:.1%} of {len(test):,} answers", flush=True)
    folder, _, answers = solve(tasks / "hotel-rates", scratch / "pinball", 30, metric=pinball)
    below = (answers <= pd.read_csv(folder / "submission.csv")[answers.name]).mean()
    print(f"hotel-rates: under a pinball loss of {SHARE}, {below:.1%} of the answers lie below the prediction")
    folder, test, _ = solve(tasks / "telco-churn", scratch / "explained", 60)
    began = time.monotonic()
    with dsray.load_model(folder) as model:
        model.explain(test.head(100))
    print(f"telco-churn: 100 rows of {test.shape[1] - 1} columns are explained in {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
