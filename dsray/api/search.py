"""Wires an open run to its policy, operator, workers and MLflow, and sees it to its end."""

import contextlib
import json
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsray.api.result import Result, result_from
from dsray.core.events import RunResumed, RunStarted
from dsray.core.tree import Tree
from dsray.engine.engine import Engine
from dsray.engine.outputs import write_result
from dsray.engine.run import Run
from dsray.journal.folder import RunFolder
from dsray.operators.cookbook import Cookbook
from dsray.operators.recipes import RecipeOperator
from dsray.operators.tune import WithTuning
from dsray.policies.tree import TreePolicy
from dsray.report.terminal import Terminal
from dsray.sandbox.local_ray import LocalRay
from dsray.sandbox.pool import RayPool
from dsray.tasks.task import Task
from dsray.tracking.follower import Follower, tracking_uri, without_password
from dsray.tuning.allocators import make_allocator

_MLFLOW_PATIENCE = 30.0
_MLFLOW_GRACE = 1.5  # past the time limit


def search(
    run: Run, opening: RunStarted | RunResumed, cookbook: Cookbook, cluster: LocalRay, terminal: Terminal
) -> Result:
    options, folder = run.options, run.folder
    with _stop_on_signals() as stop:
        folder.result.unlink(missing_ok=True)  # it describes a run that has stopped
        run.record(opening)
        follower = Follower(folder)
        try:
            with contextlib.closing(RayPool(cluster, run.task.dataset, options, _hidden(run.task, folder))) as pool:
                operator = WithTuning(RecipeOperator(cookbook), folder, options.seed)
                policy = TreePolicy(options, operator, make_allocator(options), pool.workers)
                try:
                    Engine(run, policy, operator, pool, stop).run()
                finally:
                    stored = write_result(run) if run.tree.stop else {}
                    follower.release()
        finally:
            follower.release()
            terminal.close()
            cluster.close()
        patience = min(_MLFLOW_PATIENCE, run.seconds_left + _MLFLOW_GRACE)
        return _conclude(stored, run.tree, folder, follower.wait(max(0.2, patience), stop), terminal)


def review(folder: RunFolder, tree: Tree, terminal: Terminal) -> Result:
    """For a run with nothing left of its limits: fill any gap in MLflow, and show the result again."""
    follower = Follower(folder)
    follower.release()
    terminal.say("This run has already ended. Give --time or --max-nodes to search further.")
    warning = follower.wait(_MLFLOW_PATIENCE, threading.Event())
    return _conclude(json.loads(folder.result.read_bytes()), tree, folder, warning, terminal)


def _conclude(stored: dict[str, Any], tree: Tree, folder: RunFolder, warning: str | None, terminal: Terminal) -> Result:
    terminal.show_result(stored, tree, folder, without_password(tracking_uri(folder)))
    if warning:
        terminal.warn(warning)
    return result_from(stored, folder.path, folder.submission)


def _hidden(task: Task, folder: RunFolder) -> tuple[Path, ...]:
    """Earlier runs beside this one hold the same labels."""
    siblings = (journal.parent for journal in folder.path.parent.glob("*/journal.jsonl"))
    return (*task.spec.secret_paths, *siblings)


@contextlib.contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM ask for a clean stop. Only the main thread can hear them."""
    stop = threading.Event()
    heard = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in heard}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
