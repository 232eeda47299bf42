"""Spares tuned nodes from parsing their code, which differs from their parent's only in its defaults."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
_DEFAULT = re.compile(r', "default": [-+\w.]+')


@dataclass(frozen=True)
class _Code:
    without_defaults: str
    whole: str = field(compare=False)


def shared_by_tunings(read: Callable[[str], T]) -> Callable[[str], T]:
    """Cache a function of code whose answer doesn't depend on the defaults in its SPACE, unless it has an `embed`."""
    cached = functools.lru_cache(256)(lambda code: read(code.whole))

    @functools.wraps(read)
    def read_once(code: str) -> T:
        return cached(_Code(code if "def embed" in code else _DEFAULT.sub("", code), code))

    return read_once
