"""Splits of the training rows for cross-fitting, and ways to stop training early."""

from collections.abc import Callable
from typing import Any

import lightgbm as lgb
import numpy as np

from dsray.ml import Array, Context
from dsray.ml.task import CLASSIFIES, FORWARD_IN_TIME, ROWS


def inner_folds(rows: int, context: Context, count: int = 5) -> Array:
    """Return a fold number for each row. A group stays in one fold."""
    if context.series is not None:  # a series is in every fold, as it is in the test
        return np.arange(rows) * count // rows
    if context.groups is not None and len(np.unique(context.groups)) >= count:
        return np.unique(context.groups, return_inverse=True)[1] % count
    return np.random.default_rng(context.seed).permutation(rows) % count


def validation_mask(y: Array, context: Context) -> Array:
    """Mark the rows to hold out for early stopping."""
    if FORWARD_IN_TIME:
        held_out = np.arange(len(y)) >= len(y) * 0.92
    else:
        held_out = inner_folds(len(y), context, 8 if ROWS < 30000 else 16) == 0
    if CLASSIFIES:
        held_out[np.unique(y, return_index=True)[1]] = False  # training must see every class
    return held_out


def stop_in_time(context: Context, share: float) -> Callable[..., None]:
    """Return a callback that stops LightGBM once it has used this share of the time that is left."""
    reserve = context.seconds_left * (1 - share)

    def check(state: Any) -> None:
        if context.seconds_left < reserve:
            raise lgb.callback.EarlyStopException(state.iteration, state.evaluation_result_list)

    return check
