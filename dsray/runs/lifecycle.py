"""What surrounds every run's engine: signals, MLflow, and the result that the user is shown."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from dsray.core.events import RunResumed, RunStarted
from dsray.core.tree import Tree
from dsray.engine.run import Run
from dsray.journal.folder import RunFolder
from dsray.llm.model import Model
from dsray.report.terminal import Terminal
from dsray.results.result import Result, result_from
from dsray.results.view import RunView
from dsray.tracking.follower import Follower

_MLFLOW_PATIENCE = 30.0
_MLFLOW_GRACE = 1.5  # past the time limit


def run_to_end(
    run: Run,
    opening: RunStarted | RunResumed,
    terminal: Terminal,
    work: Callable[[threading.Event], dict[str, Any]],
    tidy: Callable[[], None],
) -> Result:
    """`work` runs the engine until its event is set, and returns what result.json holds. `tidy` stops Ray."""
    folder, moved_before = run.folder, run.folder.own_files.moved_aside()
    with _stop_on_signals() as stop:
        folder.result.unlink(missing_ok=True)  # these describe a run that has stopped
        folder.report.unlink(missing_ok=True)
        run.record(opening)
        follower = Follower(folder) if run.options.mlflow else None
        try:
            stored = work(stop)
        finally:
            if run.tree.stop and run.tree.stop.reason != "disk_full":  # a resume needs what room there is
                _write_report(folder, terminal)
            if follower:
                follower.release()
            terminal.close()
            for path in sorted(folder.own_files.moved_aside() - moved_before):
                terminal.warn(f"You had changed a file that the run writes. Your version is now {path}.")
            tidy()
        patience = min(_MLFLOW_PATIENCE, run.seconds_left + _MLFLOW_GRACE)
        warning = follower.wait(max(0.2, patience), stop) if follower else None
        return _conclude(stored, run.tree, folder, warning, terminal)


def review(folder: RunFolder, tree: Tree, terminal: Terminal) -> Result:
    """Show the result of a run that has used up its limits again, and fill any gap in MLflow."""
    may_go_on = not (tree.stop and tree.stop.reason == "done")
    terminal.say(
        "This run has already ended." + (" Give --time, --max-nodes or --max-cost to go on." if may_go_on else "")
    )
    if not folder.report.exists():
        _write_report(folder, terminal)
    warning = None
    if tree.options.get("mlflow"):
        follower = Follower(folder)
        follower.release()
        warning = follower.wait(_MLFLOW_PATIENCE, threading.Event())
    return _conclude(folder.read_result(), tree, folder, warning, terminal)


def warn_of_models(model: Model, terminal: Terminal) -> None:
    for retirement in model.retirements:
        terminal.warn(retirement)
    for name in model.unpriced:
        terminal.warn(f"The price of {name} is unknown, so the cost will be too. Set input_price and output_price.")


def _write_report(folder: RunFolder, terminal: Terminal) -> None:
    try:
        RunView(folder.path).report()
    except Exception as error:  # noqa: BLE001 - the run's result is safe, and must not be lost to its report
        terminal.warn(f"report.html was not written ({type(error).__name__}: {error}). `dsray report` tries again.")


def _conclude(stored: dict[str, Any], tree: Tree, folder: RunFolder, warning: str | None, terminal: Terminal) -> Result:
    terminal.show_result(stored, tree, folder)
    if warning:
        terminal.warn(warning)
    return result_from(stored, folder.path, folder.output)


@contextlib.contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """Set an event on Ctrl-C or SIGTERM, to ask for a clean stop. Only the main thread can hear them."""
    stop = threading.Event()
    heard = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in heard}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
