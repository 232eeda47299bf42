"""Runs on millions of rows: `python experiments/large_tables.py TASKS WORK [MEASURE]...`.

TASKS is the folder that build_tasks.py wrote. The large tasks are built in WORK, and kept there.
"""

import json
import pickle
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from speed import peak_memory, start
from threadpoolctl import threadpool_limits

from dsray.bench.grading import find_answers
from dsray.core.options import TaskOptions
from dsray.core.tree import Tree
from dsray.data.features import build_features
from dsray.data.findings import Findings
from dsray.data.formats import read_table
from dsray.data.typed_reader import TypedReader
from dsray.journal.journal import JournalReader
from dsray.predictor.card import read_card
from dsray.predictor.rows import prepare


def flights(tasks: Path, folder: Path) -> Path:
    """flight-delays with ten copies of each row, set apart by their distances and ids."""
    if not folder.exists():
        shutil.copytree(tasks / "flight-delays", folder)
        for file in folder.glob("*/*.csv"):
            rows = pd.read_csv(file)
            rows = pd.concat([rows.assign(id=rows.id * 10 + copy) for copy in range(10)])
            if "distance" in rows:
                rows["distance"] += np.random.default_rng(0).integers(0, 100, len(rows)) / 100
            rows.to_csv(file, index=False)
    return folder


def made_up(folder: Path, rows: int, columns: int, test_rows: int = 200_000) -> Path:
    """Parquet files of 32-bit numbers, and a noisy target that many of them affect together."""
    if not folder.exists():
        random, total = np.random.default_rng(0), rows + test_rows
        table = pd.DataFrame({f"x{k}": random.standard_normal(total, np.float32) for k in range(columns)}, copy=False)
        signal = sum(np.sin(table[f"x{k}"] * (1 + k % 3)) * table[f"x{k + 1}"] / (1 + k / 2) for k in range(12))
        table["y"] = (signal + table.x0 + random.standard_normal(total, np.float32) * 0.5).astype(np.float32)
        table.insert(0, "id", np.arange(total))
        (folder / "public").mkdir(parents=True)
        (folder / "private").mkdir()
        table[:rows].to_parquet(folder / "public/train.parquet", index=False)
        table[rows:].drop(columns="y").to_parquet(folder / "public/test.parquet", index=False)
        table[rows:][["id", "y"]].to_csv(folder / "private/answers.csv", index=False)
        (folder / "private/task.json").write_text(json.dumps({"targets": ["y"], "metric": "rmse"}))
    return folder


def solve(task: Path, seconds: int) -> dict[str, object]:
    shutil.rmtree(out := task.with_name(f"{task.name}-runs") / "run", ignore_errors=True)
    began, run = time.monotonic(), start(task, out, time=seconds)
    early = peak_memory(run, (out / "submission.csv").exists)["pss_gb"]
    first, whole = time.monotonic() - began, max(early, peak_memory(run)["pss_gb"])
    took, tree = time.monotonic() - began, Tree(JournalReader(out / "journal.jsonl").read())
    return {
        "first_submission_seconds": round(first, 1),
        "gb_until_then": round(early, 2),
        "peak_gb": round(whole, 2),
        "run_seconds": round(took, 1),
        "nodes": tree.finished,
        "most_rows": max(
            node.request.rows or float("inf") for node in tree.nodes if node.works and node.step != "blend"
        ),
        "reported": json.loads((out / "result.json").read_text())["score"],
        "private": find_answers(task).grade(out / "submission.csv"),
    }


def csv(tasks: Path, work: Path) -> dict[str, object]:
    return solve(flights(tasks, work / "flights"), 120)


def parquet(tasks: Path, work: Path) -> dict[str, object]:
    return solve(made_up(work / "three-million", 3_000_000, 30), 120)


def twenty_million(tasks: Path, work: Path) -> dict[str, object]:
    return solve(made_up(work / "twenty-million", 20_000_000, 20), 180)


def reading(tasks: Path, work: Path) -> dict[str, object]:
    """The medians of five, taken in turns."""
    file, options, times = flights(tasks, work / "flights") / "public/train.csv", TaskOptions(), []
    for _ in range(5):
        began = time.monotonic()
        pyarrow.csv.read_csv(file)
        between, table = time.monotonic(), read_table(file, options)
        build_features(TypedReader(table, options), None, list(table.frame), options, Findings())
        times.append((between - began, time.monotonic() - between))
    arrow, own = np.median(times, axis=0).round(2)
    return {"pyarrow_seconds": arrow, "dsray_seconds": own, "ratio": round(own / arrow, 2)}


def predicting(tasks: Path, work: Path) -> dict[str, object]:
    """CPU seconds for 211,000 flights, with the winner of a minute's run."""
    out, rows = work / "predicting/run", work / "predicting/rows.csv"
    if not out.exists():
        start(tasks / "flight-delays", out, time=60, mlflow=False).wait()
    pd.read_csv(tasks / "flight-delays/public/train.csv", nrows=211_000).to_csv(rows, index=False)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "dsray", "predict", out, rows], check=True, stdout=subprocess.DEVNULL)
    command = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    features = prepare(read_table(rows, TaskOptions()), read_card(out / "model").task, (), TaskOptions(), Findings())
    members = [pickle.loads(file.read_bytes()) for file in out.glob("model/members/*.pickle")]
    with threadpool_limits(1):
        began = time.process_time()
        for member in members:
            member(features.copy(deep=False))
        own = time.process_time() - began
    return {"command": round(command, 1), "members": round(own, 1), "ratio": round(command / own, 2)}


if __name__ == "__main__":
    for measure in (reading, csv, parquet, twenty_million, predicting):
        if measure.__name__ in (sys.argv[3:] or [measure.__name__]):
            print(json.dumps({"measure": measure.__name__, **measure(*map(Path, sys.argv[1:3]))}), flush=True)
