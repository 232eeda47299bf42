"""What every table recipe does to its rows and targets, around its own `train`."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from dsray.core.targets.survival import observed_risks
from dsray.ml import Array, Context, Predict, Train
from dsray.ml.targets import ClassEncoder, TargetScaler
from dsray.ml.task import (
    CLASSIFIES,
    COLUMNS,
    HAS_WIDER_SETS,
    IMAGES,
    KEYS,
    METRIC,
    POSITIVE_TARGET,
    PROBLEM,
    ROWS,
    SEQUENCES,
    SIGNALS,
    SOUNDS,
    TARGETS,
    TEST_ROWS,
)

NOT_FEATURES = KEYS + IMAGES + SOUNDS + SIGNALS + SEQUENCES  # these name files or side rows, or hold whole signals
WIDER: list[str] = []  # the sets of side tables' features to use beside the quick one
MOST_ROWS = 0  # to train on, which bounds the memory
ROW_SHARE = 1.0  # of the rows, to train on
PLAIN = False  # turn every column into bounded numbers
LOG_TARGET = False
SEED = 0  # added to the fold's
# Features take many times the memory of their rows, so this many are predicted at a time.
PREDICT_ROWS = max(1_000_000 // COLUMNS, 100) if (ROWS + TEST_ROWS) * COLUMNS > 10_000_000 else 0


def fit_table(train: Train, X: pd.DataFrame, y: Array, context: Context) -> Predict:
    """Call `train` on the prepared rows and target, and return a function that predicts on the target's scale."""
    if SEED and dataclasses.is_dataclass(context):  # and not yet a view for one target
        context = reseeded(context)
    if PROBLEM == "survival":
        y = observed_risks(y)
    if TARGETS > 1 and y.ndim > 1:
        return fit_each_target(train, X, y, context)
    if MOST_ROWS:
        X, y, context = skip_rows(X, y, context, len(y) - MOST_ROWS)
    if ROW_SHARE < 1:
        X, y, context = skip_rows(X, y, context, min(int(len(y) * (1 - ROW_SHARE)), len(y) - 20))
    if NOT_FEATURES:
        X = X.drop(columns=list(NOT_FEATURES), errors="ignore")
    if HAS_WIDER_SETS:
        unused = [name for group, names in context.feature_sets.items() if group not in WIDER for name in names]
        X = X.drop(columns=unused, errors="ignore")
    if PLAIN:
        X = as_bounded_numbers(X)
    if CLASSIFIES:
        target: ClassEncoder | TargetScaler = ClassEncoder(context.classes)
    elif LOG_TARGET or METRIC == "rmsle":
        target = TargetScaler(np.log1p, np.expm1)
    elif METRIC in ("mape", "smape", "rmspe") and POSITIVE_TARGET:
        target = TargetScaler(np.log, np.exp)  # the metric measures relative errors
    else:
        target = TargetScaler()
    y = target.fit_transform(y)
    if CLASSIFIES and y.max() == 0:  # only one class
        return lambda rows: target.inverse_transform(np.ones((len(rows), 1)))
    model = train(X, y, context)

    def predict(rows: pd.DataFrame) -> Array:
        if NOT_FEATURES:
            rows = rows.drop(columns=list(NOT_FEATURES), errors="ignore")
        if HAS_WIDER_SETS:
            rows = rows.drop(columns=unused, errors="ignore")
        if PLAIN:
            rows = as_bounded_numbers(rows)
        if PREDICT_ROWS:
            starts = range(0, len(rows) or 1, PREDICT_ROWS)
            return target.inverse_transform(np.concatenate([model(rows.iloc[k : k + PREDICT_ROWS]) for k in starts]))
        return target.inverse_transform(model(rows))

    return predict


def fit_each_target(train: Train, X: pd.DataFrame, y: Array, context: Context) -> Predict:
    """Train a model for each target, with an equal share of the time that is left."""
    models = []
    for k in range(y.shape[1]):
        view: Any = ContextView(context, reserve=context.seconds_left * (1 - 0.9 / (y.shape[1] - k)))
        view.scratch = context.scratch / f"target_{k}"  # so that a retry finds this target's checkpoint only
        view.scratch.mkdir(exist_ok=True)
        models.append(fit_table(train, X, y[:, k], view))
    if CLASSIFIES:
        return lambda rows: np.column_stack([model(rows)[:, 1] for model in models])
    return lambda rows: np.column_stack([model(rows) for model in models])


def reseeded(context: Context) -> Context:
    return dataclasses.replace(context, seed=(context.seed + 1000 * SEED) % 2**31)


def skip_rows(X: pd.DataFrame, y: Array, context: Context, count: int) -> tuple[pd.DataFrame, Array, Any]:
    """Leave out the first rows. They come shuffled or in order of time, so the last ones are the sample to keep."""
    first = max(0, count)
    return X.iloc[first:], y[first:], ContextView(context, first_row=first)


class ContextView:
    """The context for a model that gets only the later rows, or that must leave `reserve` seconds to others."""

    def __init__(self, context: Context, first_row: int = 0, reserve: float = 0.0) -> None:
        self.context, self.first_row, self.reserve = context, first_row, reserve

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "context":  # pickle asks before there is a context
            raise AttributeError(name)
        value = getattr(self.context, name)
        if name in ("weights", "groups", "times") and value is not None:
            return value[self.first_row :]
        return value - self.reserve if name == "seconds_left" else value


def as_bounded_numbers(X: pd.DataFrame) -> pd.DataFrame:
    """Turn every column into numbers of moderate size, with none missing."""
    columns = {}
    for name, column in X.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.codes
        elif isinstance(column.dtype, pd.StringDtype):
            column = column.str.len()
        elif column.dtype.kind == "M":
            column = (column - pd.Timestamp("2000-01-01")) / pd.Timedelta(days=1)
        columns[name] = np.arcsinh(column.astype(float).fillna(0))
    return pd.DataFrame(columns)
