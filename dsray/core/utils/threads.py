"""Work beside the engine's thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def in_background(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Call a function in a daemon thread. An executor's thread would hold up the program's exit."""
    future: Future[T] = Future()

    def carry_out() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:  # noqa: BLE001 - whoever takes the result gets it
            future.set_exception(error)

    threading.Thread(target=carry_out, daemon=True).start()
    return future
