"""The ways in which Ray's client, for ray:// addresses, fails."""

import contextlib
import sys
import threading
from collections.abc import Callable

from dsray.workers.ray_internals import hide_client_warnings

_STARTS = 3


def join(init: Callable[[], None]) -> None:
    """Join, with retries. The head forks a server for each client, and a race in gRPC now and then kills it."""
    _quieten()
    for _ in range(_STARTS - 1):
        with contextlib.suppress(ConnectionAbortedError):
            return init()
    return init()


def is_link_fault(error: BaseException | None) -> bool:
    """Return whether an error means a lost link. While the client reconnects, gRPC raises ValueError."""
    grpc = sys.modules.get("grpc")
    closed = isinstance(error, ValueError) and "Cannot invoke RPC" in str(error)
    return closed or (grpc is not None and isinstance(error, grpc.RpcError))


def _quieten() -> None:
    """Keep the client's threads from reporting a lost link, which the run does itself."""
    hide_client_warnings()
    report = threading.excepthook

    def hook(raised: threading.ExceptHookArgs) -> None:
        if not is_link_fault(raised.exc_value):
            report(raised)

    threading.excepthook = hook
