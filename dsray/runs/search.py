"""Wires an open run to its policy, operator, workers and MLflow, and sees it to its end."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from dsray.agent.session import RunResources
from dsray.agent.toolkit import Toolkit
from dsray.core.events import Acted, Event, RunResumed, RunStarted
from dsray.engine.engine import Engine
from dsray.engine.evaluation import Evaluation
from dsray.engine.outcome import write_result
from dsray.engine.run import Run
from dsray.engine.scripts import ScriptEvaluation
from dsray.engine.tables.evaluation import TableEvaluation
from dsray.engine.tables.jobs import task_files
from dsray.engine.tables.trials import Trials, trial_rows
from dsray.operators.turns import ROWS_FILE
from dsray.operators.writer import TurnSetup
from dsray.report.terminal import Terminal
from dsray.results.result import Result
from dsray.runs.archive import archive
from dsray.runs.components import make_components
from dsray.runs.hidden_paths import hidden_paths
from dsray.runs.lifecycle import run_to_end, warn_of_models
from dsray.runs.search_setup import SearchSetup
from dsray.sandbox.confinement.landlock import landlock_works
from dsray.tasks.task import Task
from dsray.workers.cluster import Cluster
from dsray.workers.kernel_pool import KernelPool
from dsray.workers.pool import RayPool

_KERNELS_AT_ONCE = 4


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
    with (
        open_evaluation(run, setup, cluster) as (pool, evaluation),
        _open_turns(run, setup, cluster, pool, evaluation) as turns,
    ):
        try:
            Engine(run, make_components(run, setup, evaluation, pool.share, turns), evaluation, pool, stop).run()
        finally:
            if setup.writer:
                setup.writer.model.close()
            stored = write_result(run) if run.tree.stop else {}
    return stored


@contextlib.contextmanager
def open_evaluation(run: Run, setup: SearchSetup, cluster: Cluster) -> Iterator[tuple[RayPool, Evaluation]]:
    task = setup.task
    dataset, hidden = task.dataset if isinstance(task, Task) else None, hidden_paths(run.folder, setup.secret_paths)
    # Only confinement keeps a script from changing the user's own files.
    is_safe = cluster.private and run.options.confine_gpu_jobs and landlock_works()
    in_place = task.plain_inputs(hidden) if is_safe and not isinstance(task, Task) else ()
    files = task_files(run.folder, task) if isinstance(task, Task) else task.files(in_place)
    with contextlib.closing(
        RayPool(cluster, dataset, hidden, files, {} if cluster.private else setup.libraries, in_place)
    ) as pool:
        yield pool, TableEvaluation(run, pool, task) if isinstance(task, Task) else ScriptEvaluation(run, pool, task)


@contextlib.contextmanager
def _open_turns(
    run: Run, setup: SearchSetup, cluster: Cluster, pool: RayPool, evaluation: Evaluation
) -> Iterator[TurnSetup | None]:
    """Provide kernels and trials, if the model may take several turns and there are rows that it may see."""
    task, writer, options = setup.task, setup.writer, run.options
    is_wanted = options.most_turns > 1 and writer and writer.prompts.has("_turns")  # an older run's prompts may not
    if not (is_wanted and writer and isinstance(task, Task) and (rows := trial_rows(task, options.seed))):
        yield None
        return

    def record(event: Event) -> None:
        """Record a cell without its seconds, since a node's are used to tell how long its folds take."""
        run.record(event.model_copy(update={"seconds": 0.0, "worker": None}) if isinstance(event, Acted) else event)

    trials = Trials(task, rows, pool, options.seed, lambda: evaluation.job_limit)
    hidden = hidden_paths(run.folder, setup.secret_paths)
    kernels = KernelPool(cluster, lambda: {ROWS_FILE: trials.variables_of_cells()}, hidden, _KERNELS_AT_ONCE)
    limits = options.model_copy(update={"cell_time": min(options.cell_time, evaluation.job_limit)})
    resources = RunResources(
        limits,
        run.folder,
        writer.model,
        writer.prompts,
        kernels,
        Toolkit(options, ()),
        record,
        lambda step, whole: None,
    )
    with contextlib.closing(resources):
        yield TurnSetup(resources, trials.try_module, sum(map(len, rows)))
