"""Lets a job on one of a machine's GPU workers use the GPUs of others."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar


class GpuWorker(Protocol):
    gone: threading.Event

    @property
    def can_lend(self) -> bool:
        """Whether it has whole GPUs, now or soon."""

    def wake(self) -> bool:
        """Have it start, and return whether it has."""


Worker = TypeVar("Worker", bound=GpuWorker)


class GpuLoans:
    """Jobs get their workers in the order of asking, so that small ones can't keep a large one waiting."""

    def __init__(self) -> None:
        self._turn, self._returned = threading.Lock(), threading.Condition()
        self._busy: set[GpuWorker] = set()

    def is_busy(self, worker: GpuWorker) -> bool:
        """Return whether it is lent, or should leave the next job to others while one is gathering GPUs."""
        return worker in self._busy or self._turn.locked()

    @contextlib.contextmanager
    def borrow(self, worker: Worker, count: int, others: Callable[[], Sequence[Worker]]) -> Iterator[list[Worker]]:
        """Wait until the worker and `count` others are idle, or as many as there are, and yield those others."""
        with self._turn, self._returned:
            while True:
                lenders = [other for other in others() if count and other is not worker and other.can_lend]
                idle = [other for other in lenders if other.wake() and other not in self._busy][:count]
                if worker.gone.is_set() or (worker not in self._busy and len(idle) == min(count, len(lenders))):
                    break
                self._returned.wait(0.1)
            self._busy |= {worker, *idle}
        try:
            yield idle
        finally:
            with self._returned:
                self._busy -= {worker, *idle}
                self._returned.notify_all()
