"""Runs one cell in a process of its own, and grades what it leaves."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dsray.bench.definition import PLACEHOLDER, Cell
from dsray.bench.results import Outcome
from dsray.bench.shares import CellShare
from dsray.core import events
from dsray.core.tree import Tree
from dsray.core.utils.files import write_durably
from dsray.core.utils.strings import first_line
from dsray.journal.folder import RunFolder
from dsray.journal.journal import JournalReader

_DSRAY = (sys.executable, "-P", "-m", "dsray")
_LOOK_EVERY = 0.2
_PEER_OVERRUN, _PEER_GRACE = 3, 120  # a peer is ended after this many times its seconds, plus these


def submission_of(cell: Cell, folder: Path) -> Path:
    return folder / "submission.csv" if cell.command else RunFolder(folder / "run").submission


def run_cell(cell: Cell, folder: Path, share: CellShare, environment: dict[str, str], stop: threading.Event) -> Outcome:
    """Run and grade a cell. An interrupted strategy is resumed, and a peer starts again."""
    if share.cpus:
        os.sched_setaffinity(0, share.cpus)  # of this thread, and so of the processes that it starts
    run, history = RunFolder(folder / "run"), folder / "history"
    earlier = Tree(_entries(run))
    if not earlier.nodes or (earlier.stop and earlier.stop.winner is None and not earlier.pending | earlier.parked):
        shutil.rmtree(folder, ignore_errors=True)
        earlier = Tree()
    history.mkdir(parents=True, exist_ok=True)
    write_durably(folder / "settings.json", json.dumps(cell.settings))
    resume = [*_DSRAY, "resume", str(run.path)]
    command = _peer_command(cell, folder) if cell.command else resume if earlier.nodes else _run_command(cell, run)
    if not cell.command:  # a resume replaces the last share, even by none
        own = cell.preset[1]
        options = ({"machines": ""} if earlier.nodes else {}) | share.options_for(own)
        command += [word for name in options if name not in own for word in ("--set", f"{name}={options[name]}")]
    began, seen = time.monotonic() - earlier.elapsed, None

    def keep_submission() -> None:
        nonlocal seen
        with contextlib.suppress(FileNotFoundError):
            if (changed := (submission := submission_of(cell, folder)).stat().st_mtime_ns) != seen:
                seen = changed
                shutil.copyfile(submission, history / f"{time.monotonic() - began:.2f}.csv")

    limit = cell.seconds * _PEER_OVERRUN + _PEER_GRACE if cell.command else None
    error = _execute(command, folder / "output.log", environment | share.variables, limit, keep_submission, stop)
    facts = {"seconds": round(time.monotonic() - began, 2), "cores": share.cores, "error": error}
    if not error and not submission_of(cell, folder).exists():
        facts["error"] = "it wrote no submission"
    elif not error:
        facts |= _grades(cell, folder) | ({} if cell.command else _facts_of_run(run))
    names = {"task": cell.task, "solver": cell.solver, "seed": cell.seed, "settings": cell.settings}
    return Outcome.model_validate(names | facts)


def _run_command(cell: Cell, run: RunFolder) -> list[str]:
    strategy, changes = cell.preset
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in changes.items()}
    options = [word for name, text in texts.items() for word in ("--set", f"{name}={text}")]
    return [*_DSRAY, "run", str(cell.public), "--out", str(run.path), "--strategy", strategy, *options]


def _peer_command(cell: Cell, folder: Path) -> list[str]:
    values = {"here": cell.here, "public": cell.public, "seconds": f"{cell.seconds:g}", "seed": cell.seed}
    values |= {"submission": submission_of(cell, folder)}
    values |= {"target": ",".join(cell.answers.targets), "metric": cell.answers.metric_name} if cell.answers else {}
    return [PLACEHOLDER.sub(lambda name: str(values[name[1]]), os.path.expandvars(word)) for word in cell.command or ()]


def _execute(
    command: list[str],
    log: Path,
    environment: dict[str, str],
    limit: float | None,
    watch: Callable[[], None],
    stop: threading.Event,
) -> str | None:
    """Run a cell's command, and return why it failed, if it did."""
    began = time.monotonic()
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, start_new_session=True
        )
    try:
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_LOOK_EVERY)
            watch()
            if stop.is_set():
                return "it was stopped"
            if limit and time.monotonic() - began > limit:
                return f"it was still going after {limit:.0f} s"
    finally:
        process.terminate()  # a run stops cleanly, and can be resumed
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError):  # nothing may run on beside the next cell
            os.killpg(process.pid, signal.SIGKILL)
    lines = log.read_bytes()[-4000:].decode(errors="replace").strip().splitlines()
    last_words = next((line for line in reversed(lines) if line.startswith("Error:")), lines[-1] if lines else "")
    return f"exit status {process.returncode}. {last_words[:300]}".strip() if process.returncode else None


def _grades(cell: Cell, folder: Path) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if answers := cell.answers:
        try:
            facts = {"score": answers.grade(submission_of(cell, folder)), "curve": []}
        except (ValueError, TypeError) as error:
            return {"error": f"its submission is not valid: {first_line(str(error))[:200]}"}
        for kept in sorted((folder / "history").iterdir(), key=lambda path: float(path.stem)):
            with contextlib.suppress(ValueError, TypeError):  # a peer's file may have been caught half written
                facts["curve"].append((float(kept.stem), round(answers.grade(kept), 6)))
        facts |= {"metric": answers.metric.name, "direction": answers.metric.direction}
    shutil.rmtree(folder / "history")
    return facts


def _facts_of_run(run: RunFolder) -> dict[str, Any]:
    result, entries = run.read_result(), _entries(run)
    if result["stop_reason"] in ("interrupted", "model_error"):
        return {"error": result["model_error"] or "the run was interrupted"}
    facts = {"reported": result["score"], "nodes": result["nodes"], "busy": busy_share(entries)}
    return facts | {"cost": result["cost"] if result["cost_complete"] else None}


def busy_share(entries: list[events.JournalEntry]) -> float | None:
    """Return the busy share of the workers' time, from the first job to the last. A cancelled job counts as idle."""
    tree = Tree(entries)
    ready = [(entry.elapsed, entry.event.workers) for entry in entries if isinstance(entry.event, events.WorkersReady)]
    ends = [
        entry.elapsed
        for entry in entries
        if isinstance(entry.event, events.FoldScored | events.NodeRefitted) and entry.event.seconds
    ]
    if len(ready) != 1 or not ends:
        return None
    worked = sum(node.seconds for node in tree.nodes if node.step != "blend")
    return round(min(1, worked / ((ends[-1] - ready[0][0]) * ready[0][1])), 3)


def _entries(run: RunFolder) -> list[events.JournalEntry]:
    return JournalReader(run.journal).read() if run.journal.exists() else []
