"""Brings results from other threads to the engine's, which alone decides what follows."""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class Inbox:
    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def post(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def when_done(self, future: Future[T], handle: Callable[[Future[T]], None]) -> None:
        future.add_done_callback(lambda done: self._calls.put(lambda: handle(done)))

    def handle(self, timeout: float) -> bool:
        """Wait for a result, and handle it with all that are waiting. Return whether there was one."""
        try:
            first = self._calls.get(timeout=timeout)
        except queue.Empty:
            return False
        waiting = self._calls.qsize()
        first()
        for _ in range(waiting):
            self._calls.get()()
        return True
