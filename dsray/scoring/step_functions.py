"""A small additive model of a few features, which is stored as plain numbers."""

import numpy as np
import pandas as pd

from dsray.core.node import Record

_BINS, _LEVELS, _MOST_STEPS, _PARTS = 5, 15, 6, 4
_PRIOR_ROWS = 20  # pull each bin's mean towards 0
_SIGNIFICANT = 3.0  # times what chance explains


class StepFunction(Record):
    column: str
    edges: list[float] | list[str]  # or the levels of a category
    values: list[float]  # the first is for missing values and other levels

    def of(self, rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(np.array(self.values)[_bins(rows[self.column], self.edges)])


def sum_of_steps(steps: list[StepFunction], rows: pd.DataFrame) -> np.ndarray:
    return sum((step.of(rows) for step in steps), np.zeros(len(rows)))


def fit_steps(rows: pd.DataFrame, target: np.ndarray) -> tuple[list[StepFunction], np.ndarray]:
    """Return the model of shuffled rows, and for each row the value from a model that was fitted without it."""
    edges = {str(name): _edges(column) for name, column in rows.items()}
    bins = {name: _bins(rows[name], edges[name]) for name in edges}
    part, unseen = np.arange(len(rows)) % _PARTS, np.zeros(len(rows))
    for number in range(_PARTS):
        for name, values in _fit(bins, target, part != number):
            unseen[part == number] += values[bins[name][part == number]]
    whole = _fit(bins, target, part >= 0)
    return [StepFunction(column=name, edges=edges[name], values=values.tolist()) for name, values in whole], unseen


def _fit(bins: dict[str, np.ndarray], target: np.ndarray, used: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Add, one at a time, the column whose bins' means explain the most of what is left."""
    left, rest = {name: cells[used] for name, cells in bins.items()}, target[used] - target[used].mean()
    found: list[tuple[str, np.ndarray]] = []
    counts = {name: np.bincount(cells, minlength=_LEVELS + 1) for name, cells in left.items()}
    while left and len(found) < _MOST_STEPS:
        means = {name: np.bincount(left[name], rest, _LEVELS + 1) / (counts[name] + _PRIOR_ROWS) for name in left}
        chance = {name: _SIGNIFICANT * np.count_nonzero(counts[name]) * rest.var() for name in left}
        gains = {name: means[name] ** 2 @ (counts[name] + _PRIOR_ROWS) - chance[name] for name in left}
        if gains[name := max(gains, key=lambda name: gains[name])] <= 0:
            break
        found.append((name, means[name]))
        rest = rest - means[name][left.pop(name)]
        left = {name: cells for name, cells in left.items() if gains[name] > 0}
    return found


def _edges(column: pd.Series) -> list[float] | list[str]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(map(str, column.value_counts().index[:_LEVELS]))
    values = np.sort(column.dropna().to_numpy(float))
    return list(map(float, np.unique(values[np.arange(1, _BINS) * len(values) // _BINS]))) if len(values) else []


def _bins(column: pd.Series, edges: list[float] | list[str]) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(np.append(pd.Index(edges).get_indexer(column.cat.categories), -1)[column.cat.codes] + 1)
    return np.where(column.isna(), 0, 1 + np.searchsorted(edges, column.to_numpy(float)))
