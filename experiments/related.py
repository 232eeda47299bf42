"""Scores dsray and Featuretools on related tables: `python experiments/related.py TASKS OUT [NAME]...`.

TASKS is the folder that build_related.py wrote. FEATURETOOLS_PYTHON names a Python that has featuretools and lightgbm.
What OUT holds already is not run again. The name `speed` times the features alone, and then on ten times the events.
"""

import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from sklearn import metrics

from dsray.core.options import TaskOptions
from dsray.data.sources import read_tables
from dsray.tasks.infer import infer_task

SECONDS = "60"
LOSSES = {
    "AUC": lambda truth, predicted: 1 - metrics.roc_auc_score(truth, predicted),
    "MAE": metrics.mean_absolute_error,
    "log loss": metrics.log_loss,
}


def run_peer(task: Path, out: Path) -> float:
    """Write the peer's submission, and return the seconds that its features took."""
    command = [os.environ["FEATURETOOLS_PYTHON"], Path(__file__).with_name("related_peer.py"), task, out]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure(task: Path, out: Path) -> dict[str, float]:
    run, peers = out / task.name, out / f"{task.name}-featuretools.csv"
    if not run.exists():
        command = [sys.executable, "-m", "dsray", "run", task / "public", "--time", SECONDS, "--out", run, "--quiet"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    if not peers.exists():
        run_peer(task, peers)
    metric = json.loads((task / "private/task.json").read_text())["metric"]
    truth, score = pd.read_csv(task / "private/answers.csv", index_col="id").target, _score_of(run)
    files = {"private": run / "submission.csv", "featuretools": peers}
    found = {
        name: LOSSES[metric](truth, pd.read_csv(file, index_col="id").target[truth.index])
        for name, file in files.items()
    }
    return {
        "reported": 1 - score if metric == "AUC" else score,
        **found,
        "ratio": found["private"] / found["featuretools"],
    }


def _score_of(run: Path) -> float:
    return float(json.loads((run / "result.json").read_text())["score"])


def time_features(public: Path) -> dict[str, float]:
    """Time all that comes before the search, and then the features alone, from tables that are typed already."""
    began, options = time.monotonic(), TaskOptions()
    task, _ = infer_task(read_tables(public, options), options)
    whole, rows = time.monotonic() - began, pd.concat([task.dataset.train, task.dataset.test], ignore_index=True)
    peak, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, time.monotonic()
    count = sum(join.features(task.lookups[join.name], rows).shape[1] for join in task.spec.joins)
    return {"features": count, "seconds": time.monotonic() - began, "with inference": whole, "peak GB": peak}


def with_more_events(public: Path, folder: Path, times: int) -> Path:
    """Copy a task, with each transaction repeated a minute apart."""
    folder.mkdir(exist_ok=True)
    for file in public.iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    sales = pd.read_parquet(public / "transactions.parquet")
    later = (sales.transaction_timestamp + pd.Timedelta(minutes=copy) for copy in range(times))
    copies = pd.concat([sales.assign(transaction_timestamp=stamps) for stamps in later], ignore_index=True)
    copies.sort_values("transaction_timestamp").to_parquet(folder / "transactions.parquet", index=False)
    return folder


def measure_speed(task: Path, out: Path) -> pd.DataFrame:
    found = {"featuretools": {"seconds": run_peer(task, out / "speed.csv")}}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:  # so that each has a peak of its own
        larger = fresh.submit(with_more_events, task / "public", out / "larger", 10).result()
        for name, folder in {"dsray": task / "public", "dsray, ten times the events": larger}.items():
            found[name] = fresh.submit(time_features, folder).result()
    return pd.DataFrame(found).T


if __name__ == "__main__":
    tasks, out, *names = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    if names == [Path("speed")]:
        results, name = measure_speed(tasks / "churn", out), "speeds"
    else:
        chosen = [tasks / name for name in names] or sorted(tasks.iterdir())
        results, name = pd.DataFrame({task.name: measure(task, out) for task in chosen}).T, "losses"
    results.round(4).to_csv(out / f"{name}.csv", index_label="name")
    print(results.round(4).to_string())
