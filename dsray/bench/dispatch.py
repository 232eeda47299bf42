"""Runs cells side by side, each on a share of its own."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import NamedTuple

from dsray.bench.cells import run_cell
from dsray.bench.definition import Cell
from dsray.bench.results import Outcome
from dsray.bench.shares import CellShare, Shares
from dsray.core.errors import DsrayError
from dsray.core.utils.threads import in_background

_LOOK_EVERY, _MACHINE_WAIT = 1.0, 600.0


class _Running(NamedTuple):
    cell: Cell
    stop: threading.Event
    outcome: Future[Outcome]


def run_cells(
    cells: Sequence[Cell], shares: Shares, folder: Path, environment: dict[str, str], warn: Callable[[str], None]
) -> Iterator[Outcome]:
    """Yield outcomes as they come. A cell whose share is lost starts afresh on another, so that its time is fair."""
    waiting, running, served = deque(cells), dict[CellShare, _Running](), time.monotonic()
    try:
        while waiting or running:
            present = shares.now(len(waiting))
            for share, (cell, stop, outcome) in list(running.items()):
                if share not in present:
                    stop.set()
                    wait([running.pop(share).outcome])
                    shutil.rmtree(folder / cell.key, ignore_errors=True)
                    waiting.appendleft(cell)
                    warn(f"A machine of {cell.key} has left, so the cell starts again.")
                elif outcome.done():
                    yield running.pop(share).outcome.result()
            for share in present:
                if waiting and share not in running:
                    cell, stop = waiting.popleft(), threading.Event()
                    outcome = in_background(run_cell, cell, folder / cell.key, share, environment, stop)
                    running[share] = _Running(cell, stop, outcome)
            if running:
                wait([one.outcome for one in running.values()], _LOOK_EVERY, FIRST_COMPLETED)
                served = time.monotonic()
            elif waiting and time.monotonic() - served > _MACHINE_WAIT:
                raise DsrayError(
                    "For ten minutes the cluster has had too few cores for a cell. Add some, or lower --cores."
                )
            elif waiting:
                time.sleep(_LOOK_EVERY)
    finally:
        for one in running.values():
            one.stop.set()
        wait([one.outcome for one in running.values()])
