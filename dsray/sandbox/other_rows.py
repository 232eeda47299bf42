"""Finds out whether a row's prediction depends on the other rows that are predicted with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dsray.core.periods import time_order, time_ranks
from dsray.problems import InvalidPredictions

Compute = Callable[[pd.DataFrame], np.ndarray]

_PREFIXES = (0.03, 0.2)  # shares of the rows
_TAIL = 20  # rows
TOLERANCE = 0.005  # of the outputs' spread. A GPU's sums vary a little with the size of the batch.


def without_later_rows(
    compute: Compute, rows: pd.DataFrame, times: np.ndarray, function: str = "predict", tolerance: float = TOLERANCE
) -> np.ndarray:
    """Return `compute(rows)`. Raise if the first rows get other values when the later ones are left out.

    `times` are those of the first rows, in order. The prefixes come first, so that nothing can be kept from the whole.
    """
    ends = {int(np.searchsorted(times, times[int(share * len(times))], side="right")) for share in _PREFIXES}
    prefixes = {end: compute(rows[:end].copy()) for end in sorted(ends) if end < len(rows)}
    whole = compute(rows.copy(deep=False))
    for end, alone in prefixes.items():
        if _differ(alone, whole[:end], whole, tolerance) and not _is_noise(
            alone, compute(rows[:end].copy()), whole[:end]
        ):
            raise InvalidPredictions(
                f"{function} uses later rows: its values for the first {end} rows changed by up to "
                f"{np.abs(alone - whole[:end]).max():.3g} when the rows after them were added. The folds go forward in "
                "time, so a row's value may depend only on that row and on earlier ones. Don't shift backwards, and "
                "don't scale or rank by the rows that are being predicted"
            )
    return whole


def uses_earlier_rows(compute: Compute, rows: pd.DataFrame, whole: np.ndarray) -> bool:
    """Return whether the last rows get other values when they are predicted without the rest."""
    start = max(len(rows) - _TAIL, len(rows) // 2)

    def tail() -> np.ndarray:
        return compute(rows[start:].reset_index(drop=True))

    try:
        alone = tail()
        return _differ(alone, whole[start:], whole, TOLERANCE) and not _is_noise(alone, tail(), whole[start:])
    except Exception:  # noqa: BLE001 - the candidate's code can't do without those rows
        return True


def _differ(part: np.ndarray, expected: np.ndarray, whole: np.ndarray, tolerance: float) -> bool:
    spread = float(np.max(whole.std(axis=0)))
    return not np.allclose(part, expected, rtol=1e-6, atol=tolerance * spread + 1e-12)


def _is_noise(once: np.ndarray, again: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether a difference is only that of a model which draws random numbers as it predicts."""
    return bool(np.abs(once - expected).max() <= 10 * np.abs(once - again).max())


@dataclass(frozen=True)
class WithHistory:
    """A `predict` that reads earlier rows. It keeps the run's test rows, and predicts new rows among them."""

    predict: Callable[..., Any]
    history: pd.DataFrame
    columns: tuple[str, ...]  # that tell whether two rows are the same
    time_columns: tuple[str, ...]

    def __call__(self, rows: pd.DataFrame) -> np.ndarray:
        places = self.places(rows)
        is_new = places < 0
        every = pd.concat([self.history, rows[is_new]], ignore_index=True)
        places[is_new] = np.arange(len(self.history), len(every))
        order = time_order(every, self.time_columns)
        if self.time_columns:  # later rows make no difference
            ranks = time_ranks(every, self.time_columns)
            order = order[ranks[order] <= ranks[places].max()]
        predicted = np.asarray(self.predict(every.take(order).reset_index(drop=True)))
        return np.asarray(predicted[pd.Index(order).get_indexer(places)])

    def places(self, rows: pd.DataFrame) -> np.ndarray:
        """Return each row's place in the history, or -1. A row's second copy is matched with the second one there."""
        hashes = (pd.util.hash_pandas_object(part[list(self.columns)], index=False) for part in (self.history, rows))
        known, given = (pd.MultiIndex.from_arrays([part, part.groupby(part).cumcount()]) for part in hashes)
        return np.array(known.get_indexer(given))
