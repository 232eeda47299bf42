"""Quantiles around a winner's predictions, calibrated on its held-out errors.

A small regression says how large each row's error is likely to be. The errors' quantiles, in units of that size, then
give the bands, which therefore never cross.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from dsray.core.node import Record
from dsray.core.series import SeriesSpec
from dsray.scoring.step_functions import StepFunction, fit_steps, sum_of_steps
from dsray.tasks.series.ends import series_ends
from dsray.tasks.task import Task

_MOST_ROWS, _MOST_TABLE_ROWS, _MOST_COLUMNS = 200_000, 10_000, 120
_FITTING_STEPS, _RIDGE, _OFFSETS = 30, 5.0, 1001


class SeriesFacts(NamedTuple):
    """For each row to forecast: how many steps ahead it is, and its series' usual change."""

    leads: np.ndarray
    changes: np.ndarray


class Bands(Record):
    """Those of one target."""

    offsets: list[float]  # evenly spaced quantiles of the errors, in units of the likely error
    count: int  # of those errors
    logarithms: bool  # the scale on which errors are measured
    least: float | None
    floor: float  # keeps logarithms finite
    low: list[float]  # this and the next bound the regression's inputs, so that it never extrapolates far
    high: list[float]
    coefficients: list[float]
    steps: list[StepFunction] = Field(default_factory=list)  # of the features, whose sum is one more input

    def quantiles(
        self, levels: Sequence[float], predicted: np.ndarray, facts: SeriesFacts | pd.DataFrame
    ) -> np.ndarray:
        """Return a column for each level. For a table, `facts` are the rows' features."""
        values = _scaled(predicted, self.logarithms)
        known = facts if isinstance(facts, SeriesFacts) else sum_of_steps(self.steps, facts)
        inputs = _inputs(values, known, self.floor).clip(self.low, self.high)
        # The outer levels move out a little, since a few errors understate their own tails.
        wanted = 0.5 + (np.array(levels) - 0.5) * (1 + 2 / self.count)
        offsets = np.interp(wanted, np.linspace(0, 1, len(self.offsets)), self.offsets)
        bands = values[:, None] + np.exp(inputs @ self.coefficients)[:, None] * offsets
        bands = np.expm1(bands) if self.logarithms else bands
        return np.asarray(bands if self.least is None else bands.clip(self.least))

    def table(
        self, target: str, levels: Sequence[float], predicted: np.ndarray, facts: SeriesFacts | pd.DataFrame
    ) -> pd.DataFrame:
        return pd.DataFrame(self.quantiles(levels, predicted, facts), columns=quantile_names(target, levels))


def quantile_names(target: str, levels: Sequence[float]) -> list[str]:
    return [f"{target}_q{level:g}" for level in levels]


def fit_bands(task: Task, folds: Sequence[int], predicted: np.ndarray) -> list[Bands]:
    """Calibrate each target's bands on a node's predictions for the held-out rows of these folds."""
    rows = np.concatenate([task.folds[fold].held for fold in folds])
    used = np.random.default_rng(0).permutation(len(rows))[: _MOST_ROWS if task.spec.series else _MOST_TABLE_ROWS]
    truths, guesses = (values.reshape(len(used), -1).T for values in (task.labels[rows[used]], predicted[used]))
    facts: SeriesFacts | pd.DataFrame
    if task.spec.series:
        by_fold = [
            task_facts(task, task.folds[fold].train, task.dataset.train.take(task.folds[fold].held)) for fold in folds
        ]
        facts = SeriesFacts(*(np.concatenate(part)[used] for part in zip(*by_fold, strict=True)))
    else:
        facts = task.features.select_dtypes(["number", "category"]).iloc[:, : _MOST_COLUMNS // len(truths)]
        facts = facts.take(rows[used])
    lows = task.labels.reshape(len(task.labels), -1).min(axis=0)
    logarithms = task.spec.trained_for == "rmsle"
    return [_bands(*own, facts, logarithms) for own in zip(truths, guesses, lows, strict=True)]


def _bands(
    truth: np.ndarray, predicted: np.ndarray, lowest: float, facts: SeriesFacts | pd.DataFrame, logarithms: bool
) -> Bands:
    values = _scaled(predicted, logarithms)
    errors, steps = _scaled(truth, logarithms) - values, list[StepFunction]()
    floor = float(np.quantile(sizes, 0.05)) if len(sizes := np.abs(errors[errors != 0])) else 1e-9
    known: SeriesFacts | np.ndarray
    if isinstance(facts, SeriesFacts):
        known = facts
    else:
        plain = _inputs(values, np.zeros(len(values)), floor)
        relative = (np.abs(errors) + floor) / np.exp(plain @ _fit_sizes(plain, np.abs(errors) + floor))
        steps, known = fit_steps(facts, np.sqrt(relative.clip(max=9)))
    inputs = _inputs(values, known, floor)
    low, high = np.quantile(inputs, [0.002, 0.998], axis=0)
    if isinstance(facts, SeriesFacts):  # a series may grow past all that the backtests saw, and its errors then too
        high[1], high[-2], high[-1] = high[1] + 3, high[-2] + 3, high[-1] + 1
    inputs = inputs.clip(low, high)
    coefficients = _fit_sizes(inputs, np.abs(errors) + floor)
    return Bands(
        offsets=np.quantile(errors / np.exp(inputs @ coefficients), np.linspace(0, 1, _OFFSETS)).tolist(),
        count=len(errors),
        logarithms=logarithms,
        least=0.0 if lowest >= 0 else None,
        floor=floor,
        low=low.tolist(),
        high=high.tolist(),
        coefficients=coefficients.tolist(),
        steps=steps,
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


def _inputs(values: np.ndarray, facts: SeriesFacts | np.ndarray, floor: float) -> np.ndarray:
    columns = [np.ones(len(values)), np.log(np.abs(values) + floor)]
    if isinstance(facts, SeriesFacts):
        return np.column_stack([*columns, np.log(facts.changes + floor), np.log(facts.leads)])
    return np.column_stack([*columns, values, values**2, facts])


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
