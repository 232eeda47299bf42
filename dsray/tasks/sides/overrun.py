"""Tells whether a dated side table runs on into the period that undated labels are about."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd

from dsray.tasks.checks import predictiveness

_MOST_ROWS, _FEWEST_ROWS = 2000, 30
_PERIODS, _COARSE_PERIODS = 400, 12
_NEARLY_EXACT, _CLEAR = 0.85, 0.2
_FAR_BETTER = 4  # times, than the side rows before and after it


def telling_period(
    owners: np.ndarray, times: np.ndarray, amounts: list[np.ndarray], row_owners: np.ndarray, labels: np.ndarray
) -> tuple[float, float] | None:
    """Return the start and end of a period whose count or sum of side rows gives the target away.

    Past behaviour tells the target a little better the more recent it is. The labels' own period tells it almost
    exactly, or far better than the times around it.
    """
    rows = np.random.default_rng(0).permutation(len(labels))[:_MOST_ROWS]
    keys, owner_of_row = np.unique(row_owners[rows], return_inverse=True)
    places = np.where(np.isfinite(times) & (owners >= 0), pd.Index(keys).get_indexer(owners), -1)
    if len(keys) < _FEWEST_ROWS or not (kept := places >= 0).any():
        return None
    edges = np.unique(np.floor(np.quantile(times[kept], np.linspace(0, 1, _PERIODS, endpoint=False))))
    count, labels = len(edges), labels[rows]
    cells = places[kept] * (count + 1) + np.searchsorted(edges, times[kept], side="right")
    weights = [None, *(np.nan_to_num(amount[kept]) for amount in amounts)]
    totals = [np.bincount(cells, one, len(keys) * (count + 1)).reshape(len(keys), -1).cumsum(axis=1) for one in weights]
    measure, known = predictiveness(labels), dict[tuple[int, int], float]()

    def told(period: tuple[int, int]) -> float:
        if period not in known:
            sums = ((total[:, period[1]] - total[:, period[0]]).round(6)[owner_of_row] for total in totals)
            known[period] = max(map(measure, sums))
        return known[period]

    start, end = _best_period(told, 0, count)
    if start < count * 0.05:
        return None
    best, before = told((start, end)), told(_best_period(told, 0, start))
    is_exact = best > _NEARLY_EXACT and 1 - before > _FAR_BETTER * (1 - best) and 1 - told((0, count)) > 2 * (1 - best)
    is_apart = end < count * 0.9 and best > max(
        _CLEAR + 4 / len(rows) ** 0.5, _FAR_BETTER * before, _FAR_BETTER * told(_best_period(told, end, count))
    )
    return (edges[start], np.append(edges, times[kept].max())[end]) if is_exact or is_apart else None


def _best_period(told: Callable[[tuple[int, int]], float], first: int, last: int) -> tuple[int, int]:
    """Search a coarse grid, and then move the best period's ends by ever smaller steps."""
    grid = np.unique(np.linspace(first, last, _COARSE_PERIODS + 1).astype(int)).tolist()
    start, end = max(itertools.combinations(grid, 2), key=told)
    step = (last - first) // _COARSE_PERIODS
    while step:
        step //= 2
        moves = itertools.product((0, -step - 1, step + 1), repeat=2)
        near = [(start + one, end + other) for one, other in moves if first <= start + one < end + other <= last]
        start, end = max(near, key=told)
    return start, end
