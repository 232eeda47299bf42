"""Calls a trained `predict` on made-up rows, to check its constraints and to time it."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from dsray.problems import InvalidPredictions
from dsray.sandbox.other_rows import Compute

_ROWS, _VALUES = 150, 21
_ROUNDING = 1e-6
TIMED_ROWS = 1000
_QUICK = 0.5  # seconds for those rows, up to which it is worth a call of its own


def check_monotone(predict: Compute, rows: pd.DataFrame, train: pd.DataFrame, ways: Mapping[str, int]) -> None:
    """Raise if some row's prediction goes the wrong way as one column runs through its range."""
    rows = rows.iloc[:: len(rows) // _ROWS + 1]
    for name, way in ways.items():
        values = np.unique(train[name].astype("float64").quantile(np.linspace(0, 1, _VALUES)).dropna())
        if len(values) < 2:
            continue
        every = pd.concat([rows.assign(**{name: value}) for value in values], ignore_index=True)
        predicted = predict(every).reshape(len(values), -1)
        if (worst := (-way * np.diff(predicted, axis=0)).max()) > _ROUNDING * np.abs(predicted).max():
            raise InvalidPredictions(
                f"predictions must never {'fall' if way > 0 else 'rise'} as {name!r} grows, and did by {worst:.3g}. "
                "Give the model context.monotone as constraints, and derive no other feature from those columns"
            )


def time_to_predict(predict: Compute, rows: pd.DataFrame, timings: Mapping[int, float]) -> float:
    """Return the seconds for 1,000 rows. `timings` has those of each call of `predict`, by its number of rows."""
    if max(timings) < TIMED_ROWS and timings[max(timings)] * TIMED_ROWS / max(timings) < _QUICK:
        with contextlib.suppress(Exception):  # it need not predict a row twice
            predict(rows.take(np.arange(TIMED_ROWS) * len(rows) // TIMED_ROWS).reset_index(drop=True))
    return timings[max(timings)] * TIMED_ROWS / max(timings)
