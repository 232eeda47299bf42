"""dsray solves data-science tasks by a parallel tree search.

The names in `__all__` and those of `dsray.recipes` are the whole Python interface. Other subpackages are private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsray import qa
    from dsray.api.agent import Agent, Chat, Data, load_data
    from dsray.api.estimators import Classifier, Regressor
    from dsray.api.models import load_model, predict
    from dsray.api.solution import run_solution
    from dsray.core.errors import DsrayError
    from dsray.predictor.predictor import Predictor
    from dsray.results.result import Result
    from dsray.results.view import RunView, open_run

__all__ = [
    "Agent",
    "Chat",
    "Classifier",
    "Data",
    "DsrayError",
    "Predictor",
    "Regressor",
    "Result",
    "RunView",
    "load_data",
    "load_model",
    "open_run",
    "predict",
    "qa",
    "run_solution",
]

_HOMES = {
    "Classifier": "dsray.api.estimators",
    "Regressor": "dsray.api.estimators",
    "DsrayError": "dsray.core.errors",
    "Predictor": "dsray.predictor.predictor",
    "Result": "dsray.results.result",
    "RunView": "dsray.results.view",
    "load_model": "dsray.api.models",
    "open_run": "dsray.results.view",
    "predict": "dsray.api.models",
    "run_solution": "dsray.api.solution",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use. Every worker imports this package, and needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module 'dsray' has no attribute {name!r}")
    if name == "qa":
        return importlib.import_module("dsray.qa")
    return getattr(importlib.import_module(_HOMES.get(name, "dsray.api.agent")), name)


def __dir__() -> list[str]:
    return __all__
