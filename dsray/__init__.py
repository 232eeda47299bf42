"""dsray solves data-science tasks by a parallel tree search.

The names in `__all__` are the whole Python interface. The subpackages are private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsray.api.agent import Agent, Data, load_data
    from dsray.api.result import Result
    from dsray.core.errors import DsrayError

__all__ = ["Agent", "Data", "DsrayError", "Result", "load_data"]

_HOMES = {"DsrayError": "dsray.core.errors", "Result": "dsray.api.result"}


def __getattr__(name: str) -> Any:
    """Imports on first use, because every worker process imports this package and needs none of these."""
    if name not in __all__:
        raise AttributeError(f"module 'dsray' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "dsray.api.agent")), name)


def __dir__() -> list[str]:
    return __all__
