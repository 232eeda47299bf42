"""The ways in which Ray's client, for ray:// addresses, fails."""

import contextlib
import sys
import threading
from collections.abc import Callable

from dsray.workers.ray_internals import hide_client_warnings

_STARTS = 3


def join(init: Callable[[], None]) -> None:
    """The head forks a server for each client, and a race in gRPC now and then kills it as it starts."""
    _quieten()
    for _ in range(_STARTS - 1):
        with contextlib.suppress(ConnectionAbortedError):
            return init()
    return init()


def is_link_fault(error: BaseException | None) -> bool:
    """While the client reconnects, gRPC raises ValueError for the channel that it has closed."""
    grpc = sys.modules.get("grpc")
    closed = isinstance(error, ValueError) and "Cannot invoke RPC" in str(error)
    return closed or (grpc is not None and isinstance(error, grpc.RpcError))


def _quieten() -> None:
    """Its threads would report a lost link among the run's lines, and the run does that itself."""
    hide_client_warnings()
    report = threading.excepthook

    def hook(raised: threading.ExceptHookArgs) -> None:
        if not is_link_fault(raised.exc_value):
            report(raised)

    threading.excepthook = hook
