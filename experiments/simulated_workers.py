"""Searches with simulated workers: `python experiments/simulated_workers.py [MEASURE]...`.

The engine, the policies, Optuna, the journal, the files and the pool's threads are the real ones. Ray and the jobs are
not: a job waits, and its predictions are the better the nearer its values are to some hidden ones.
"""

import contextlib
import hashlib
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from sleepers import report, write_task

import dsray
from dsray.core.jobs import FitJob, Job, JobResult
from dsray.core.options import SandboxOptions
from dsray.core.tree import Tree
from dsray.core.utils.garbage import collect_seldom
from dsray.journal.journal import JournalReader
from dsray.problems.dataset import Dataset
from dsray.workers.cluster import Cluster
from dsray.workers.shares import Machine

_CORES, _DIMENSIONS = 8, 6
_RECIPE = f"SPACE = { ({f'p{k}': {'low': 0.0, 'high': 1.0} for k in range(_DIMENSIONS)}) }\nfit = None\n"


class SimulatedCluster(Cluster):
    private = True

    def __init__(self, options: SandboxOptions, workers: int, job_seconds: float) -> None:
        super().__init__(options)
        sizes = (min(_CORES, workers - before) for before in range(0, workers, _CORES))
        self.planned = [Machine(str(n), str(n), cores, cores * 10**10, 0) for n, cores in enumerate(sizes)]
        self.job_seconds, self.jobs = job_seconds, list[tuple[float, float]]()  # each one's start and end
        self.x = self.test_x = np.empty(0)  # the one column that matters

    def import_ray(self) -> None:
        pass

    def machines(self) -> list[Machine]:
        return self.planned


class SimulatedWorker:
    """Stands in for `Remote`."""

    placed = True

    def __init__(self, cluster: SimulatedCluster, machine: Machine, share: object, abandoned: threading.Event) -> None:
        self._cluster, self._cancelled = cluster, threading.Event()

    def start(self, *_: object) -> None:
        pass

    def kill(self) -> None:
        self._cancelled.set()

    def send(self, method: str, *_: object) -> Future[None]:
        self._cancelled.set()
        (done := Future[None]()).set_result(None)
        return done

    def call(self, method: str, *arguments: Any) -> Any:
        return self._run(arguments[0]) if method == "run" else True

    def call_apart(self, method: str, job: Job, *_: object) -> tuple[JobResult, Any]:
        return self._run(job), None

    def _run(self, job: Job) -> JobResult:
        self._cancelled.clear()
        began = time.monotonic()
        self._cancelled.wait(seconds := self._cluster.job_seconds * random.uniform(0.8, 1.2))
        self._cluster.jobs.append((began, time.monotonic()))
        if not isinstance(job, FitJob):
            return JobResult(seconds, failure=("error", "it is not simulated"))
        x = np.concatenate([self._cluster.x[job.held_rows], self._cluster.test_x])
        return JobResult(seconds, output=(x * (2 + _miss(job))).tobytes(), model=b"model", model_bytes=5)


def _miss(job: FitJob) -> float:
    """How far a job's slope is from the true one. It is always too high, so no blend makes up for that."""
    hidden = (hashlib.sha256(name.encode()).digest()[0] / 255 for name in job.params)
    numbers = [
        (value, best) for value, best in zip(job.params.values(), hidden, strict=True) if isinstance(value, float)
    ]
    return 2 * sum(min(1.0, abs(value - best)) ** 2 for value, best in numbers) ** 0.5 if numbers else 1.0


@contextlib.contextmanager
def simulated(workers: int, job_seconds: float) -> Iterator[SimulatedCluster]:
    """Give the runs in this block simulated workers."""
    cluster = SimulatedCluster(SandboxOptions(threads=1), workers, job_seconds)

    def keep_dataset(cluster: SimulatedCluster, dataset: Dataset, files: object) -> None:
        cluster.x, cluster.test_x = dataset.train.x.to_numpy(), dataset.test.x.to_numpy()

    with (
        mock.patch("dsray.runs.start.open_cluster", lambda options: cluster),
        mock.patch("dsray.workers.slots.Remote", SimulatedWorker),
        mock.patch("dsray.workers.pool.Shipment", keep_dataset),
    ):
        yield cluster


def write_recipes(folder: Path, count: int = 4) -> list[str]:
    for number in range(count):
        (folder / f"recipe{number}.py").write_text(f"{_RECIPE}NUMBER = {number}\n")
    return [str(folder / f"recipe{number}.py") for number in range(count)]


def search(work: Path, workers: int, job_seconds: float, seconds: float, **options: Any) -> dict[str, float]:
    """Busy counts the time but for the first and the last three rounds of jobs."""
    work.mkdir(exist_ok=True)
    options = {"recipes": write_recipes(work), "patience": "never"} | options
    with simulated(workers, job_seconds) as cluster:
        began, cpu = time.monotonic(), time.process_time()
        agent = dsray.Agent(out=work / "run", time=seconds, mlflow=False, quiet=True, **options)
        result, cpu = agent.run(write_task(work / "task")), time.process_time() - cpu
    first, last = began + 3 * job_seconds, began + seconds - 3 * job_seconds
    worked = sum(max(0, min(end, last) - max(start, first)) for start, end in cluster.jobs)
    tree = Tree(JournalReader(work / "run/journal.jsonl").read())
    return {
        "busy": worked / (last - first) / workers,
        "driver_ms_a_job": cpu / len(cluster.jobs) * 1000,
        "jobs": len(cluster.jobs),
        "nodes": tree.finished,
        "deepest": max(len(list(tree.lineage(node))) for node in tree.nodes),
        "loss": result.score,
    }


def thousand(work: Path) -> dict[str, float]:
    """Four recipes are tuned by 1,000 workers, with jobs of 10 s."""
    return search(work, 1000, 10, 120)


def built_in(work: Path) -> dict[str, float]:
    """The same with `auto`'s own recipes and portfolio."""
    return search(work, 1000, 10, 120, recipes=["all"])


def more_workers(work: Path) -> dict[str, float]:
    """The loss after 40 s of jobs that take 2 s. The least possible is about 0.92."""
    return {f"loss_{count}": search(work / str(count), count, 2, 40)["loss"] for count in (2, 16, 128)}


if __name__ == "__main__":
    collect_seldom()  # as the command does
    report(thousand, built_in, more_workers)
