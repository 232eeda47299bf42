"""The series of a forecasting task as one array, and the steps that every forecaster shares."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.task import METRIC, QUANTILE, REACH, SEASON, SERIES

# Gives a value for each row, from its series' number in the panel and its steps ahead.
Model: TypeAlias = Callable[[Array, Array, pd.DataFrame], Array]

LOGARITHMS = METRIC == "rmsle"  # models work on the scale of the metric
LONGEST = max(3 * SEASON + REACH, min(100_000, 30_000_000 // max(1, SERIES)))  # steps of history
MOST_DONORS = 5  # known series, whose mean stands in for a new one


class Panel:
    """A row for each series, whose last column is that series' own last step.

    `values` is NaN where there is no row. `filled` has no gaps, and repeats the first season before a series' start.
    """

    def __init__(self, X: pd.DataFrame, y: Array, context: Context) -> None:
        series = context.series
        assert series is not None
        owners, names = pd.factorize(series.ids(X))
        self.names, self.owners = pd.Index(names), owners.astype(np.int32)  # each row's series
        del owners  # a long history leaves little room for copies
        self.last, back = steps_back(series.steps(X), self.owners)
        width = int(min(back.max() + 1, LONGEST))
        self.columns = width - 1 - back  # each row's, negative if it is too old to be kept
        self.values = self.spread(np.log1p(y.clip(0)) if LOGARITHMS else y, (len(names), width))
        self.start = np.isfinite(self.values).argmax(axis=1)
        self.filled = fill_gaps(self.values, self.start)
        self.latest = X[back == 0].set_axis(self.owners[back == 0]).groupby(level=0).tail(1).sort_index()

    def spread(self, column: Array, shape: tuple[int, ...]) -> Array:
        """Lay out a number for each training row in the panel's shape. Rows with the same step are averaged."""
        kept = (self.columns >= 0) & np.isfinite(column)
        cells, size = (self.owners * np.int64(shape[1]) + self.columns)[kept], shape[0] * shape[1]
        totals = np.bincount(cells, column[kept], size).astype(float, copy=False)
        with np.errstate(invalid="ignore"):
            return np.divide(totals, np.bincount(cells, minlength=size), out=totals).reshape(shape)


def steps_back(steps: Array, owners: Array) -> tuple[Array, Array]:
    """Return each series' last step, and how far each row lies before that."""
    last = np.full(owners.max() + 1, steps.min())
    np.maximum.at(last, owners, steps)
    return last, (last[owners] - steps).astype(np.int32)


def fill_gaps(values: Array, start: Array) -> Array:
    """Fill each gap from a season before, or else from the step before."""
    if not np.isnan(values).any():
        return values
    filled, width = values.copy(), values.shape[1]
    for step in np.flatnonzero((np.isnan(values) & (np.arange(width) > start[:, None])).any(axis=0)):
        gaps = np.flatnonzero(np.isnan(filled[:, step]) & (step > start))
        filled[gaps, step] = filled[gaps, np.where(step - SEASON >= start[gaps], step - SEASON, step - 1)]
    for row in np.flatnonzero(start):
        first = start[row]
        filled[row, :first] = filled[row, first + (np.arange(first) - first) % min(SEASON, width - first)]
    return filled


def fit_forecaster(train: Callable[[Panel], Model], X: pd.DataFrame, y: Array, context: Context) -> Predict:
    """Train a model on the panel, and return a function that forecasts rows of any series, new ones included."""
    series = context.series
    assert series is not None
    panel = Panel(X, y, context)
    model, least = train(panel), 0 if y.min() >= 0 else -np.inf
    names, last, traits = panel.names, panel.last, panel.latest[[*series.keys, *series.fixed]]

    def forecast(owners: Array, steps: Array, rows: pd.DataFrame) -> Array:
        leads = steps - last[owners]
        # Past the horizon, and within the history, a model repeats a season.
        leads = np.where(
            (leads < 1) | (leads > REACH + SEASON),
            (leads - 1) % SEASON + 1 + (leads > 0) * REACH // SEASON * SEASON,
            leads,
        )
        return model(owners, leads, rows)

    def predict(rows: pd.DataFrame) -> Array:
        ids, steps = series.ids(rows), series.steps(rows)
        owners, values = names.get_indexer(ids), np.zeros(len(rows))
        if (known := owners >= 0).any():
            values[known] = forecast(owners[known], steps[known], rows[known])
        if len(new := np.flatnonzero(~known)):
            _, firsts, which = np.unique(ids[new], return_index=True, return_inverse=True)
            donors = np.array([most_alike(traits, rows.iloc[place]) for place in new[firsts]])[which]
            values[new] = np.mean([forecast(column, steps[new], rows.take(new)) for column in donors.T], axis=0)
        return np.asarray((np.expm1(values.clip(max=200)) if LOGARITHMS else values).clip(least))

    return predict


def most_alike(traits: pd.DataFrame, row: pd.Series) -> Array:
    """Return the known series that share the most keys and fixed values with a new one."""
    shared = sum((traits[name].astype(object) == row[name]).to_numpy() for name in traits) + np.zeros(len(traits))
    best = np.flatnonzero(shared == shared.max())
    return best[np.linspace(0, len(best) - 1, MOST_DONORS).astype(int)]


def fit_local(
    forecast: Callable[[Array, Array, int], Array], longest: int, X: pd.DataFrame, y: Array, context: Context
) -> Predict:
    """Fit a method that takes each series by itself, from its last `longest` steps.

    `forecast` gets the filled values, each series' first column and a number of steps, and returns a row for each.
    """

    def on_all(values: Array, start: Array, steps: int) -> Array:
        values, start = values[:, -longest:], (start - max(0, values.shape[1] - longest)).clip(0)
        # Series of like length go together, so that little is computed before their start.
        parts = np.array_split(np.argsort(start, kind="stable"), -(-len(values) // 256))

        def on_part(rows: Array) -> Array:
            first = min(start[rows].min(), values.shape[1] - 1)
            return forecast(values[rows, first:], start[rows] - first, steps)

        with ThreadPoolExecutor(context.threads) as pool:
            return np.concatenate(list(pool.map(on_part, parts)))[np.argsort(np.concatenate(parts))]

    def train(panel: Panel) -> Model:
        ahead = on_all(panel.filled, panel.start, REACH + SEASON)
        if QUANTILE:
            ahead += quantile_offsets(on_all, panel)
        return lambda owners, leads, rows: ahead[owners, leads - 1]

    return fit_forecaster(train, X, y, context)


def quantile_offsets(forecast: Callable[[Array, Array, int], Array], panel: Panel) -> Array:
    """Return how far the wanted quantile lies from each series' forecast, from a backtest within the history."""
    held = min(REACH, panel.values.shape[1] // 2)
    if not held or not QUANTILE:
        return np.zeros((len(panel.values), 1))
    past, scales = panel.filled[:, :-held], usual_changes(panel)[:, None]
    errors = (panel.values[:, -held:] - forecast(past, panel.start.clip(max=past.shape[1] - 1), held)) / scales
    return np.asarray(np.nanquantile(errors, QUANTILE) * scales)


def usual_changes(panel: Panel, lag: int = 1) -> Array:
    """Return each series' mean absolute change over `lag` steps. A flat or short one gets the others' mean."""
    changes = np.abs(panel.values[:, lag:] - panel.values[:, :-lag])
    means = np.nansum(changes, axis=1) / np.isfinite(changes).sum(axis=1).clip(1)
    return np.where(means > 0, means, means.mean() or 1.0)


def series_weights(panel: Panel) -> Array:
    """Return how much a unit of error counts in each series, under the metric."""
    name, _, lag = METRIC.partition("@")
    if name in ("mase", "rmsse"):
        return 1 / usual_changes(panel, int(lag or 1))
    if name in ("mape", "smape", "rmspe"):
        sizes = np.abs(panel.filled[:, -max(12, SEASON) :]).mean(axis=1)
        return np.asarray(1 / np.where(sizes > 0, sizes, np.inf))
    return np.ones(len(panel.values))
