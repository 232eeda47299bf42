"""Python's collector takes a quarter of the time of importing the large libraries, and finds nothing."""

import contextlib
import gc
from collections.abc import Iterator


def collect_seldom() -> None:
    """Make the garbage collector run less often. It is for dsray's own processes, and not a user's."""
    gc.set_threshold(20_000)


@contextlib.contextmanager
def before_forking() -> Iterator[None]:
    """Hide what is loaded meanwhile from the garbage collector, or each fork would soon copy every page."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
