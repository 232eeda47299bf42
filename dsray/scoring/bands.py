"""Quantiles around a winner's predictions, calibrated on its held-out errors.

A small regression says how large each row's error is likely to be. The errors' quantiles, in units of that size, then
give the bands, which therefore never cross.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsray.core.node import Record
from dsray.core.series import SeriesSpec
from dsray.tasks.series.ends import series_ends
from dsray.tasks.task import Task

_MOST_ROWS, _FITTING_STEPS, _RIDGE = 200_000, 30, 5.0


class SeriesFacts(NamedTuple):
    """For each row to forecast: how many steps ahead it is, and its series' usual change."""

    leads: np.ndarray
    changes: np.ndarray


class Bands(Record):
    levels: list[float]
    offsets: list[float]  # for each level, in units of the likely error
    logarithms: bool  # the scale on which errors are measured
    least: float | None
    floor: float  # keeps logarithms finite
    low: list[float]  # this and the next bound the regression's inputs, so that it never extrapolates far
    high: list[float]
    coefficients: list[float]

    def quantiles(self, predicted: np.ndarray, facts: SeriesFacts | None) -> np.ndarray:
        """Return a column for each level."""
        values = _scaled(predicted, self.logarithms)
        inputs = _inputs(values, facts, self.floor).clip(self.low, self.high)
        bands = values[:, None] + np.exp(inputs @ self.coefficients)[:, None] * np.array(self.offsets)
        bands = np.expm1(bands) if self.logarithms else bands
        return np.asarray(bands if self.least is None else bands.clip(self.least))

    def table(self, target: str, predicted: np.ndarray, facts: SeriesFacts | None) -> pd.DataFrame:
        return pd.DataFrame(self.quantiles(predicted, facts), columns=quantile_names(target, self.levels))


def quantile_names(target: str, levels: Sequence[float]) -> list[str]:
    return [f"{target}_q{level:g}" for level in levels]


def fit_bands(task: Task, folds: Sequence[int], predicted: np.ndarray, levels: Sequence[float]) -> Bands:
    """Calibrate on a node's predictions for the held-out rows of these folds."""
    rows, logarithms = np.concatenate([task.folds[fold].held for fold in folds]), task.metric.name == "rmsle"
    facts = None
    if task.spec.series:
        by_fold = [
            task_facts(task, task.folds[fold].train, task.dataset.train.take(task.folds[fold].held)) for fold in folds
        ]
        facts = SeriesFacts(*map(np.concatenate, zip(*by_fold, strict=True)))
    values = _scaled(predicted, logarithms)
    errors = _scaled(task.labels[rows], logarithms) - values
    floor = float(np.quantile(sizes, 0.05)) if len(sizes := np.abs(errors[errors != 0])) else 1e-9
    used = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    inputs, errors = _inputs(values, facts, floor)[used], errors[used]
    low, high = np.quantile(inputs, [0.002, 0.998], axis=0)
    if facts:  # a series may grow past all that the backtests saw, and its errors then grow too
        high[1], high[-2], high[-1] = high[1] + 3, high[-2] + 3, high[-1] + 1
    inputs = inputs.clip(low, high)
    coefficients = _fit_sizes(inputs, np.abs(errors) + floor)
    # The outer levels move out a little, since a few errors understate their own tails.
    wanted = (0.5 + (np.array(levels) - 0.5) * (1 + 2 / len(errors))).clip(0, 1)
    return Bands(
        levels=list(levels),
        offsets=np.quantile(errors / np.exp(inputs @ coefficients), wanted).tolist(),
        logarithms=logarithms,
        least=0.0 if task.labels.min() >= 0 else None,
        floor=floor,
        low=low.tolist(),
        high=high.tolist(),
        coefficients=coefficients.tolist(),
    )


def task_facts(task: Task, history: np.ndarray | slice, rows: pd.DataFrame) -> SeriesFacts:
    """Return the facts of rows that are forecast from these training rows."""
    assert task.spec.series is not None
    ends = series_ends(task.spec.series, task.dataset.train.iloc[history], task.labels[history], task.metric.name)
    return series_facts(task.spec.series, ends, rows)


def series_facts(series: SeriesSpec, ends: pd.DataFrame, rows: pd.DataFrame) -> SeriesFacts:
    own = ends.reindex(series.ids(rows))
    leads = series.steps(rows) - own["last"].fillna(ends["last"].max()).to_numpy()
    unknown = np.nan_to_num(ends.change.quantile(0.9))  # a new series is less sure than most
    return SeriesFacts(leads.clip(1), own.change.fillna(unknown).to_numpy())


def _scaled(values: np.ndarray, logarithms: bool) -> np.ndarray:
    return np.log1p(values.clip(0)) if logarithms else values


def _inputs(values: np.ndarray, facts: SeriesFacts | None, floor: float) -> np.ndarray:
    columns = [np.ones(len(values)), np.log(np.abs(values) + floor)]
    columns += [np.log(facts.changes + floor), np.log(facts.leads)] if facts else [values, values**2]
    return np.column_stack(columns)


def _fit_sizes(inputs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Fit the logarithm of the mean size, by a gamma regression. The first input is the constant."""
    centre, spread = inputs[:, 1:].mean(axis=0), inputs[:, 1:].std(axis=0) + 1e-12
    scaled = np.column_stack([inputs[:, 0], (inputs[:, 1:] - centre) / spread])
    solve = np.linalg.solve(scaled.T @ scaled + np.diag([0, *[_RIDGE] * len(centre)]), scaled.T)
    found = solve @ np.log(sizes)
    for _ in range(_FITTING_STEPS):
        fitted = scaled @ found
        found = solve @ (fitted + (sizes / np.exp(fitted)).clip(0, 10) - 1)
    slopes = found[1:] / spread
    return np.array([found[0] - slopes @ centre, *slopes])
