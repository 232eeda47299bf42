"""Many workers, many nodes and little disk: `python experiments/scaling.py [MEASURE]...`."""

import contextlib
import itertools
import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from machines import Network
from sleepers import Driver, report, run_flags, settings

from dsray.journal.folder import RunFolder
from dsray.journal.journal import JournalReader

_JOB_SECONDS = 10
_REAL_NODES, _MEASURED_NODES = 300, 200
_NODE_EVENTS = ("node_requested", "node_proposed", "fold_scored", "node_finished")


def workers(work: Path) -> dict[str, float]:
    """Once every worker has finished a job, the rate at which they finish more."""
    one, many = _throughput(work / "one", 1), _throughput(work / "many", 32)
    return {"ratio": many["jobs_a_second"] / one["jobs_a_second"], **many}


def _throughput(work: Path, count: int) -> dict[str, float]:
    work.mkdir()
    flags = [*run_flags(work, _JOB_SECONDS), *settings(workers=count, threads=1, time="1h")]
    with Driver(work / "run", *flags) as driver:
        before = driver.until(lambda: len({entry.event.worker for entry in driver.of("fold_scored")}) == count)
        seen = len(driver.of("fold_scored"))
        time.sleep(5 * _JOB_SECONDS)
        used, jobs = driver.until(lambda: True) - before, driver.of("fold_scored")[seen:]
    ends = [[job.time for job in jobs if job.event.worker == worker] for worker in range(count)]
    return {
        "jobs_a_second": sum((len(own) - 1) / (own[-1] - own[0]) for own in ends if len(own) > 1),
        "driver_ms_a_job": used / len(jobs) * 1000,
        "jobs_a_node": len(jobs) / len({job.event.node for job in jobs}),
    }


def machines(work: Path) -> dict[str, float]:
    """The driver's peak memory with a table of 0.32 GB, once every machine has scored a fold. It needs root."""
    flags, peaks = [*run_flags(work, 1), *settings(time="1h", sample_first=False), "--quiet"], {}
    rows = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(400_000, 100))).add_prefix("x").rename(columns={"x0": "x"})
    )
    shutil.rmtree(work / "task")
    (work / "task").mkdir()
    rows.assign(y=2 * rows.x + rows.x1).to_parquet(work / "task/train.parquet")
    rows[:1000].to_parquet(work / "task/test.parquet")
    for count in (1, 8):
        shutil.rmtree(work / "run", ignore_errors=True)
        with Network([work]) as network:
            head, journal = network.head(), work / "run/journal.jsonl"
            for _ in range(count):
                network.worker()
            started, sizes = head.start(sys.executable, "-m", "dsray", *flags, "--address", network.address), [0]
            while not journal.exists() or len(_workers_in(journal)) < count:
                assert started.poll() is None
                time.sleep(0.2)
                sizes += [started.children()[0].memory_info().rss] * journal.exists()
            peaks[f"gb_with_{count}"] = max(sizes) / 1e9
    return peaks | {"ratio": peaks["gb_with_8"] / peaks["gb_with_1"]}


def _workers_in(journal: Path) -> set[int]:
    return {entry.event.worker for entry in JournalReader(journal).stream() if entry.event.type == "fold_scored"}


def long_run(work: Path) -> dict[str, float]:
    """A real run's nodes are repeated in its journal and folder. It is then resumed, and really goes on."""
    with Driver(work / "run", *run_flags(work), *settings(workers=2, time="10h")) as driver:
        driver.until(lambda: len(driver.of("node_finished")) >= _REAL_NODES)
        driver.process.kill()
    figures = {}
    for nodes in (1000, 10_000):
        shutil.copytree(work / "run", folder := work / str(nodes))
        _lengthen(RunFolder(folder), nodes)
        began = time.time()
        with Driver(folder, "resume", folder) as driver:
            figures[f"resume_cpu_seconds_{nodes}"] = driver.until(lambda: driver.of("node_requested"))
            before = driver.until(lambda: len(driver.of("node_finished")) >= 20)
            figures[f"first_score_seconds_{nodes}"] = driver.of("fold_scored")[0].time - began
            seen = len(driver.of("node_finished"))
            used = driver.until(lambda seen=seen: len(driver.of("node_finished")) >= seen + _MEASURED_NODES) - before
            figures[f"driver_ms_a_node_{nodes}"] = used / (len(driver.of("node_finished")) - seen) * 1000
            figures[f"driver_mb_{nodes}"] = driver.process.memory_info().rss / 1e6
    return figures


def _lengthen(folder: RunFolder, nodes: int) -> None:
    lines = [json.loads(line) for line in folder.journal.read_text().splitlines()]
    stories: dict[int, list[dict]] = {}
    for line in (line for line in lines if line["event"]["type"] in _NODE_EVENTS):
        stories.setdefault(line["event"]["node"], []).append(line)
    ended = [node for node, story in stories.items() if story[-1]["event"]["type"] == "node_finished"]
    tuned = [node for node in ended if stories[node][0]["event"]["request"]["step"] == "tune"]
    now = {name: lines[-1][name] for name in ("time", "elapsed")}
    with folder.journal.open("a") as journal:
        for copy, node in zip(range(len(stories), nodes), itertools.cycle(tuned)):
            for line in stories[node]:
                print(json.dumps(line | now | {"event": line["event"] | {"node": copy}}), file=journal)
            no_models = shutil.ignore_patterns("*.pickle")
            shutil.copytree(folder.node(node), folder.node(copy), ignore=no_models, copy_function=os.link)


def disk(work: Path) -> dict[str, float]:
    """Each job leaves a model of 1 MB and predictions of 0.16 MB, and prediction_disk is 20 MB."""
    flags = [*run_flags(work, 0, 10**6, 20_000), *settings(workers=2, time="1h", prediction_disk="20MB")]
    peaks = {"npz": 0, "pickle": 0}
    with Driver(work / "run", *flags) as driver:

        def measure_and_see_if_done() -> bool:
            for kind in peaks:
                with contextlib.suppress(FileNotFoundError):
                    peaks[kind] = max(peaks[kind], sum(f.stat().st_size for f in work.glob(f"run/nodes/*/*.{kind}")))
            time.sleep(0.3)
            return len(driver.of("node_finished")) >= 200

        driver.until(measure_and_see_if_done)
        jobs = len(driver.of("fold_scored"))
    return {"jobs": jobs, "peak_predictions_mb": peaks["npz"] / 1e6, "peak_models_mb": peaks["pickle"] / 1e6}


if __name__ == "__main__":
    report(workers, machines, long_run, disk)
