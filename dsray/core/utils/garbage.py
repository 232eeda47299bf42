"""Python's collector takes a quarter of the time of importing the large libraries, and finds nothing."""

import contextlib
import gc
from collections.abc import Iterator


def collect_seldom() -> None:
    """For dsray's own processes, whose imports are spread out. A user's program keeps its settings."""
    gc.set_threshold(20_000)


@contextlib.contextmanager
def before_forking() -> Iterator[None]:
    """What is loaded meanwhile is never examined, or each fork's first collection would copy every page."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
