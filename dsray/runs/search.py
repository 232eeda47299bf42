"""Wires an open run to its policy, operator, workers and MLflow, and sees it to its end."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from dsray.core.events import RunResumed, RunStarted
from dsray.engine.engine import Engine
from dsray.engine.evaluation import Evaluation
from dsray.engine.outcome import write_result
from dsray.engine.run import Run
from dsray.engine.scripts import ScriptEvaluation
from dsray.engine.tables.evaluation import TableEvaluation
from dsray.engine.tables.jobs import task_files
from dsray.report.terminal import Terminal
from dsray.results.result import Result
from dsray.runs.archive import archive
from dsray.runs.components import make_components
from dsray.runs.hidden_paths import hidden_paths
from dsray.runs.lifecycle import run_to_end, warn_of_models
from dsray.runs.search_setup import SearchSetup
from dsray.tasks.task import Task
from dsray.workers.cluster import Cluster
from dsray.workers.pool import RayPool


def search(
    run: Run, opening: RunStarted | RunResumed, setup: SearchSetup, cluster: Cluster, terminal: Terminal
) -> Result:
    def work(stop: threading.Event) -> dict[str, Any]:
        if setup.writer:
            warn_of_models(setup.writer.model, terminal)
        archive(run, setup, stored := run_engine(run, setup, cluster, stop))
        return stored

    return run_to_end(run, opening, terminal, work, cluster.close)


def run_engine(run: Run, setup: SearchSetup, cluster: Cluster, stop: threading.Event) -> dict[str, Any]:
    with open_evaluation(run, setup, cluster) as (pool, evaluation):
        try:
            Engine(run, make_components(run, setup, evaluation, pool.share), evaluation, pool, stop).run()
        finally:
            if setup.writer:
                setup.writer.model.close()
            stored = write_result(run) if run.tree.stop else {}
    return stored


@contextlib.contextmanager
def open_evaluation(run: Run, setup: SearchSetup, cluster: Cluster) -> Iterator[tuple[RayPool, Evaluation]]:
    task = setup.task
    dataset, hidden = task.dataset if isinstance(task, Task) else None, hidden_paths(run.folder, setup.secret_paths)
    files = task_files(run.folder, task) if isinstance(task, Task) else task.files()
    with contextlib.closing(
        RayPool(cluster, dataset, hidden, files, {} if cluster.private else setup.libraries)
    ) as pool:
        yield pool, TableEvaluation(run, pool, task) if isinstance(task, Task) else ScriptEvaluation(run, pool, task)
