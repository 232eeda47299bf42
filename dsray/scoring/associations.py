"""Finds the columns that a node's predictions follow, from the predictions alone: no candidate's model is run."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_BINS, _LEVELS = 12, 30
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 5000, 500, 300_000
_MOST_COLUMNS, _SHORTLIST, _SHOWN, _MOST_OUTPUTS = 1000, 40, 10, 8
_NEGLIGIBLE = 0.002


class Feature(NamedTuple):
    """Both are shares of the predictions' variance."""

    name: str
    alone: float
    added: float  # to the features before it


def important_features(table: pd.DataFrame, rows: np.ndarray, predicted: np.ndarray) -> list[Feature]:
    """Rank features. Each in turn is the column whose bins explain the most of what the earlier ones left."""
    table = table.iloc[:, :_MOST_COLUMNS]
    size = np.clip(_MOST_CELLS // max(1, table.shape[1]), _FEWEST_ROWS, _MOST_ROWS)
    sample = np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)
    values = predicted[sample].reshape(len(sample), -1)
    values = values[:, np.argsort(-values.var(axis=0))[:_MOST_OUTPUTS]]
    rest = (values - values.mean(axis=0)).T
    if (total := float((rest**2).sum())) <= 1e-20 * float((values**2).sum()):
        return []
    bins = {str(name): _binned(column) for name, column in table.take(rows[sample]).items()}
    alone = {name: _explained(cells, rest)[0] / total for name, cells in bins.items()}
    left, found = sorted(alone, key=lambda name: -alone[name])[:_SHORTLIST], list[Feature]()
    while left and len(found) < _SHOWN:
        fits = {name: _explained(bins[name], rest) for name in left}
        name = max(fits, key=lambda name: fits[name][0])
        explained, means = fits[name]
        if explained / total < _NEGLIGIBLE:
            break
        found.append(Feature(name, alone[name], explained / total))
        rest = rest - means[:, bins[name]]
        left.remove(name)
    return found


def strongest_groups(
    table: pd.DataFrame, groups: dict[str, list[str]], rows: np.ndarray, predicted: np.ndarray, most: int
) -> dict[str, list[str]]:
    """Return the groups of columns that the predictions for these rows follow the most."""
    chosen = [feature.name for feature in important_features(table, rows, predicted)]
    step = len(rows) // int(np.clip(_MOST_CELLS // table.shape[1], _FEWEST_ROWS, _MOST_ROWS)) + 1
    sample, values = table.take(rows[::step]), predicted[::step].reshape(len(rows[::step]), -1)[:, :_MOST_OUTPUTS]
    rest = (values - values.mean(axis=0)).T

    def strength(name: str) -> float:  # a text has no bins, and may well matter
        is_chosen = name in chosen or isinstance(sample[name].dtype, pd.StringDtype)
        return np.inf if is_chosen else _explained(_binned(sample[name]), rest)[0]

    strengths = {group: max(map(strength, names)) for group, names in list(groups.items())[:_MOST_COLUMNS]}
    return {group: groups[group] for group in sorted(strengths, key=lambda group: -strengths[group])[:most]}


def _binned(column: pd.Series) -> np.ndarray:
    """Put a column's values in bins. Bin 0 holds the missing ones."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int64) + 1
        places = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        return np.asarray(np.where(codes == 0, 0, 1 + places[codes].clip(max=_LEVELS)))
    known = column.notna().to_numpy()
    values = column.to_numpy() if column.dtype.kind == "f" else column.rank().to_numpy(float, na_value=np.nan)
    edges = np.unique(ordered := np.sort(values[known]))
    if len(edges) > _BINS:
        edges = np.unique(ordered[np.arange(1, _BINS + 1) * len(ordered) // _BINS - 1])
    return np.asarray(np.where(known, 1 + np.searchsorted(edges, values), 0))


def _explained(bins: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the sum of squares that the bins' means explain, less what as many random bins would, and those means."""
    counts = np.bincount(bins)
    means = np.array([np.bincount(bins, output) for output in values]) / counts.clip(1)
    between, used = float((means**2 * counts).sum()), np.count_nonzero(counts)
    if used >= len(bins):
        return 0.0, means
    by_chance = (used - 1) * (float((values**2).sum()) - between) / (len(bins) - used)
    return max(0.0, float(between - by_chance)), means
