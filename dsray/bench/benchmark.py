"""Runs the cells that have no result yet, and keeps the tables up to date."""

import contextlib
import json
import os
import shlex
import signal
from collections.abc import Generator
from pathlib import Path

from dsray.bench.cells import submission_of
from dsray.bench.definition import Cell, Definition, check, read_definition
from dsray.bench.dispatch import run_cells
from dsray.bench.plot import plot_scores
from dsray.bench.results import Outcome, load_outcomes, save_outcomes
from dsray.bench.shares import LocalShares, cluster_shares
from dsray.bench.summary import Summary
from dsray.core.errors import DsrayError
from dsray.core.utils.files import locked, write_durably
from dsray.core.utils.units import format_score
from dsray.report.terminal import Terminal, short
from dsray.tracking.benchmarks import BenchLog
from dsray.tracking.settings import STORE, sqlite_file, tracking_uri


def run_benchmark(
    path: Path,
    tasks: Path | None,
    time: str | None,
    cores: int | None,
    out: Path | None,
    address: str | None,
    terminal: Terminal,
) -> None:
    definition, cells = read_definition(path, tasks, time, cores)
    out = (out or Path("runs", f"bench-{path.resolve().stem}")).resolve()
    if not (out / "results.jsonl").exists() and out.exists() and (out.is_file() or any(out.iterdir())):
        raise DsrayError(f"{out} is not empty, and holds no benchmark. Choose another --out.")
    known = load_outcomes(out / "results.jsonl")
    if used := {outcome.cores for outcome in known.values() if not outcome.error} - {None}:
        if definition.cores and used != {definition.cores}:
            raise DsrayError(f"{out} holds cells that had another number of cores. Choose another --out.")
        if address and not definition.cores:  # the cluster's smallest machine may be another by now
            definition = definition.model_copy(update={"cores": used.pop()})
    for cell in cells:
        _check_unchanged(cell, known.get(cell.key), out)
        if _is_due(cell, known):
            check(cell)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with locked(out, wait=False):
            _run_cells(definition, cells, out, address, terminal)
    except BlockingIOError:
        raise DsrayError(f"{out} is in use by a benchmark that is still going. Wait, or stop it.") from None
    except KeyboardInterrupt:
        terminal.warn("Interrupted. The same command goes on from here.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def _run_cells(definition: Definition, cells: list[Cell], out: Path, address: str | None, terminal: Terminal) -> None:
    save_outcomes(results := out / "results.jsonl", outcomes := load_outcomes(results))
    store = tracking_uri(out / "cells")
    due = [cell for cell in cells if _is_due(cell, outcomes)]
    terminal.say(f"{len(due)} of {len(cells)} cells are left to run, in {out}", "bold")
    (out / "cells").mkdir(exist_ok=True)
    try:
        with contextlib.closing(_outcomes(due, definition.cores, out, address, store, terminal)) as coming:
            for number, outcome in enumerate(coming, 1):
                save_outcomes(results, outcomes := outcomes | {outcome.key: outcome})
                result = "not graded" if outcome.score is None else f"{outcome.metric} {format_score(outcome.score)}"
                terminal.say(f"{number:>4}  {outcome.key}  {outcome.error or result}, {outcome.seconds:.0f} s")
    finally:
        done = [outcomes[cell.key] for cell in cells if cell.key in outcomes]
        summary = Summary(done, definition.baseline)
        files = [results, *_write_files(summary, out)]
        _write_mlebench_lists([cell for cell in cells if not _is_due(cell, outcomes)], out)
    try:
        _log(BenchLog(store, out), summary, files)
    except Exception as error:  # noqa: BLE001 - any store can fail in its own way
        terminal.warn(f"MLflow lacks these results ({type(error).__name__}). The same command tries again.")
    terminal.show_markdown(summary.markdown())
    terminal.say(f"Files       {', '.join(file.name for file in files)} and mlebench/, in {out}")
    file = sqlite_file(store)
    where = f" {shlex.quote(short(file.parent))}" if file and file.name == STORE else ""
    terminal.say(f"Dashboard   dsray ui{where}")
    if failed := [outcome for outcome in done if outcome.error]:
        raise DsrayError(f"{len(failed)} of {len(cells)} cells failed, such as {failed[0].key}: {failed[0].error}")


def _outcomes(
    cells: list[Cell], cores: int | None, out: Path, address: str | None, store: str, terminal: Terminal
) -> Generator[Outcome, None, None]:
    """Run the cells. Peers can only run here, so they wait until the drivers of a cluster's cells have ended."""
    environment = os.environ | {"MLFLOW_TRACKING_URI": store}
    on_cluster = [cell for cell in cells if not cell.command and address not in (None, "local")]
    here = [cell for cell in cells if cell not in on_cluster]
    local = LocalShares(cores if here else None)
    if address and on_cluster:
        with cluster_shares(address, cores) as shares:
            yield from run_cells(on_cluster, shares, out / "cells", environment, terminal.warn)
    yield from run_cells(here, local, out / "cells", environment, terminal.warn)


def _is_due(cell: Cell, outcomes: dict[str, Outcome]) -> bool:
    return cell.key not in outcomes or outcomes[cell.key].error is not None


def _check_unchanged(cell: Cell, outcome: Outcome | None, out: Path) -> None:
    """Refuse new settings for a cell that has a result or is half done. A failed cell may change."""
    begun = out / "cells" / cell.key / "settings.json"
    before = outcome.settings if outcome else json.loads(begun.read_bytes()) if begun.exists() else cell.settings
    if before != cell.settings and not (outcome and outcome.error):
        raise DsrayError(f"{out} holds {cell.key} with another time or other options. Choose another --out.")


def _write_files(summary: Summary, out: Path) -> list[Path]:
    contents = {"table.md": summary.markdown(), "scores.png": plot_scores(summary)}
    for name, content in contents.items():
        if content:
            write_durably(out / name, content)
    return [out / name for name, content in contents.items() if content]


def _write_mlebench_lists(cells: list[Cell], out: Path) -> None:
    """Write a list for MLE-bench's grader for each solver and seed, as it takes one submission for each task."""
    lists: dict[str, str] = {}
    for cell in cells:
        line = {"competition_id": cell.task, "submission_path": str(submission_of(cell, out / "cells" / cell.key))}
        name = f"{cell.solver}-seed-{cell.seed}.jsonl"
        lists[name] = lists.get(name, "") + json.dumps(line) + "\n"
    for name, lines in lists.items():
        write_durably(out / "mlebench" / name, lines)


def _log(log: BenchLog, summary: Summary, files: list[Path]) -> None:
    for outcome in (outcome for outcome in summary.of() if not outcome.error):
        metrics = outcome.model_dump(include={"score", "reported", "seconds", "nodes", "cost", "busy"})
        metrics["loss_ratio"] = summary.loss_ratio(outcome.task, outcome.solver, outcome.seed)
        params = outcome.model_dump(include={"task", "solver", "seed", "metric"})
        log.add_cell(outcome.key, outcome.solver, params, metrics, outcome.curve)
    figures = {solver: summary.figures(solver) for solver in summary.solvers}
    for solver in figures:
        log.add_solver(solver, figures[solver])
    log.close({f"{solver}/{name}": value for solver in figures for name, value in figures[solver].items()}, files)
