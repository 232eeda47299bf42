"""Finds the columns that tell a table's series apart."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.periods import as_times
from dsray.core.series import series_name

_FEW_REPEATS = 0.01  # of the rows may share a series and a time, as in the hour when clocks go back
_MOST_KEYS, _MOST_CANDIDATES, _MOST_ROWS = 4, 30, 300_000
_LEAST_FILLED = 0.25


def find_keys(rows: pd.DataFrame, steps: np.ndarray) -> tuple[str, ...] | None:
    """Return the fewest columns that leave one row for each series and step. None if no columns do."""
    if len(rows) > _MOST_ROWS:
        cutoff = min(np.partition(steps, -_MOST_ROWS)[-_MOST_ROWS], steps.max() - 10)
        rows, steps = rows[steps >= cutoff], steps[steps >= cutoff]
    codes = {name: pd.factorize(rows[name], use_na_sentinel=False)[0] for name in rows if _may_be_key(rows[name])}
    codes = dict([pair for pair in codes.items() if 0 < pair[1].max() < len(rows) / 3][:_MOST_CANDIDATES])

    def ids_of(keys: Sequence[str]) -> np.ndarray:
        ids = np.zeros(len(rows), np.int64)
        for key in keys:
            ids = pd.factorize(ids * len(rows) + codes[key])[0]
        return ids

    keys = list[str]()
    while repeated(ids_of(keys), steps).mean() > _FEW_REPEATS:
        tried = list[tuple[float, int, str]]()
        for name in (name for name in codes if name not in keys):
            # A key parts the rows of each time, and its series last. A covariate does only the first.
            filled = filled_share(ids := ids_of([*keys, name]), steps)
            lasting = filled * min(1.0, len(rows) / (ids.max() + 1) / len(np.unique(steps)) * 3)
            if filled >= _LEAST_FILLED:
                tried.append((lasting * (1 - repeated(ids, steps).mean()), -len(tried), name))
        if not tried or len(keys) == _MOST_KEYS:
            return None
        keys.append(max(tried)[2])
    for key in list(keys):
        if repeated(ids_of(others := [other for other in keys if other != key]), steps).mean() <= _FEW_REPEATS:
            keys = others
    return tuple(name for name in rows if name in keys)


def repeated(ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Mark the rows whose series and step an earlier row has. `ids` count from 0."""
    return np.asarray(pd.Index(ids * (np.ptp(steps) + 1) + (steps - steps.min())).duplicated())


def has_one_row_a_step(ids: np.ndarray, steps: np.ndarray) -> bool:
    return bool(repeated(ids, steps).mean() <= _FEW_REPEATS)


def filled_share(ids: np.ndarray, steps: np.ndarray) -> float:
    """Return the share of the table's times, from each series' first to its last, for which it has a row."""
    ranks = pd.Series(pd.factorize(steps, sort=True)[0]).groupby(ids)
    return float((~repeated(ids, steps)).sum() / (ranks.max() - ranks.min() + 1).sum())


def first_repeat(rows: pd.DataFrame, keys: Sequence[str], times: Sequence[str], is_repeat: np.ndarray) -> str:
    row = rows.iloc[[int(is_repeat.argmax())]]
    time = str(as_times(row, times).iloc[0]).removesuffix(" 00:00:00").removesuffix(".0")
    return f"{series_name(row.iloc[0], keys)!r} has several rows for {time}" if keys else f"{time} has several rows"


def repeats_error(rows: pd.DataFrame, keys: Sequence[str], times: Sequence[str], is_repeat: np.ndarray) -> DsrayError:
    return DsrayError(
        f"A series needs one row for each time, and {first_repeat(rows, keys, times, is_repeat)}. "
        "Name all the columns that tell the series apart, as in --group-column store,item, or add such rows up."
    )


def _may_be_key(column: pd.Series) -> bool:
    if pd.api.types.is_datetime64_any_dtype(column):
        return False
    return not pd.api.types.is_float_dtype(column) or not (column % 1 > 0).any()
