"""The form that a candidate's predictions must have."""

import numpy as np

from dsray.core.options import Problem

_ROUNDING = 1e-3  # probabilities may be off by this much
_LARGEST = 1e100  # beyond this, squared errors overflow


class InvalidPredictions(ValueError):
    """The message says what was expected."""


def stored_shape(rows: int, problem: Problem, classes: int) -> tuple[int, ...]:
    return (rows, classes) if problem == "multiclass" else (rows,)


def check_predictions(given: object, rows: int, problem: Problem, classes: int) -> np.ndarray:
    """Return the predictions in their `stored_shape`."""
    expected = _expected(rows, problem, classes)
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        values = None
    if values is None or given is None:
        raise InvalidPredictions(f"predict returned a {type(given).__name__} that is not numeric; expected {expected}")
    if values.shape == (rows, 1):
        values = values[:, 0]
    per_class = problem != "regression" and values.shape == (rows, classes)
    if not per_class and values.shape != stored_shape(rows, problem, classes):
        raise InvalidPredictions(f"predict returned shape {values.shape}; expected {expected}")
    if bad := np.count_nonzero(~(np.abs(values) < _LARGEST)):
        raise InvalidPredictions(f"{bad} of predict's values are NaN, infinite or huge; expected finite {expected}")
    if per_class or problem == "binary":
        values = _probabilities(values, expected)
    if per_class and problem != "multiclass":
        return np.asarray(values @ np.arange(classes))  # the second class's probability, or the expected rating
    return values


def _probabilities(values: np.ndarray, expected: str) -> np.ndarray:
    if values.size and (values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING):
        span = f"{values.min():.3g} to {values.max():.3g}"
        raise InvalidPredictions(f"predict returned values from {span}; expected {expected}, between 0 and 1")
    values = values.clip(0, 1)
    if values.ndim == 1:
        return values
    totals = values.sum(axis=1, keepdims=True)
    if (totals == 0).any():
        raise InvalidPredictions(f"predict returned a row of zeros; expected {expected} that sum to 1")
    return np.asarray(values / totals)


def _expected(rows: int, problem: Problem, classes: int) -> str:
    return {
        "binary": f"probabilities of shape ({rows},) or ({rows}, 2)",
        "multiclass": f"probabilities of shape ({rows}, {classes})",
        "ordinal": f"ratings of shape ({rows},) or probabilities of shape ({rows}, {classes})",
        "regression": f"values of shape ({rows},)",
    }[problem]
