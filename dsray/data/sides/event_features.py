"""Computes the features of a dated side table."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.data.sides.events import Events, Feature, as_days
from dsray.data.sides.history import History


def event_features(
    events: Events,
    features: Sequence[Feature],
    side: pd.DataFrame,
    owners: np.ndarray,
    row_owners: np.ndarray,
    cutoffs: np.ndarray,
) -> dict[str, pd.Series]:
    """Return these features, for rows with these keys and cutoffs."""
    times = events.times(side)
    windows = {span for one in features for span in (one.window, one.per) if isinstance(span, float)}
    history, found = History(owners, times, row_owners, cutoffs, windows), dict[str, pd.Series]()
    for name, group in itertools.groupby(sorted(features, key=lambda one: one.column or ""), lambda one: one.column):
        wanted, values = list(group), side[name] if name else None
        if values is not None and types.is_datetime64_any_dtype(values):  # it is known once it has come
            own = History(owners, np.maximum(times, as_days(values, np.inf)), row_owners, cutoffs)
            statistics = _Statistics(own, pd.Series(as_days(values)), wanted)
        else:
            statistics = _Statistics(history, values, wanted)
        with np.errstate(divide="ignore", invalid="ignore"):
            found |= {feature.name: statistics.of(feature) for feature in wanted}
    return found


class _Statistics:
    """Those of one column, or of the rows' times alone."""

    def __init__(self, history: History, values: pd.Series | None, features: Sequence[Feature]) -> None:
        self._history = history
        self._values = pd.Series() if values is None else values
        self._has_column = values is not None
        self._levels = list(dict.fromkeys(one.level for one in features if one.level is not None))

    def of(self, feature: Feature) -> pd.Series:
        history = self._history
        if feature.statistic == "last" and not types.is_numeric_dtype(self._values):
            return self._last_value()
        values = self._within(feature, feature.window)
        if feature.per == "day":
            values = values / (history.cutoffs - history.first_times).clip(1)
        elif feature.per is not None:
            values = values / self._within(feature, feature.per)
        # Fewer digits hide the rounding, which depends on the other rows of the same key.
        return pd.Series(
            np.where(np.isfinite(values), values, np.nan).clip(-1e30, 1e30).astype(np.float32), dtype=float
        )

    def _within(self, feature: Feature, window: float | None) -> np.ndarray:
        history = self._history
        total = functools.partial(history.within, window=window)
        match feature.statistic:
            case "count" | "share" if feature.level is not None:
                count = total(self._level_counts[:, self._levels.index(feature.level)])
                return count if feature.statistic == "count" else count / total(history.counts)
            case "count":
                return total(history.counts)
            case "times":
                return total(history.times)
            case "distinct":
                return total(self._distinct)
            case "sum" | "min" | "max":
                return total(self._sums[feature.statistic])
            case "mean":
                return np.asarray(total(self._sums["sum"]) / total(self._sums["count"]))
            case "std":
                return _spread(*(total(self._sums[name]) for name in ("count", "sum", "squares")))
            case "last" | "last sum":
                sums, counts = history.last_totals(self._numbers)
                return sums / counts if feature.statistic == "last" else sums
            case _:
                return self._of_times(feature)

    def _of_times(self, feature: Feature) -> np.ndarray:
        history = self._history
        if self._has_column:  # another date of the side rows
            return np.asarray(history.cutoffs - history.within(self._sums["max"]))
        gaps, span = history.within(history.times) - 1, history.last_times - history.first_times
        idle = history.cutoffs - history.last_times
        match feature.statistic:
            case "since first":
                return np.asarray(idle + span)
            case "since last":
                return np.asarray(idle)
            case "mean gap":
                return np.asarray(span / gaps)
            case "gap std":
                return _spread(gaps, span, history.within(history.squared_gaps))
            case "last gap":
                return history.last_gaps
            case _:
                return np.asarray(idle * gaps / span)

    def _last_value(self) -> pd.Series:
        if isinstance(self._values.dtype, pd.CategoricalDtype):
            return pd.Series(pd.Categorical.from_codes(self._history.last_codes(self._codes), dtype=self._values.dtype))
        places = self._history.last_codes(np.arange(len(self._values)))
        return pd.Series(self._values.array.take(places, allow_fill=True)).fillna("")

    @functools.cached_property
    def _numbers(self) -> np.ndarray:
        values = self._values
        return np.asarray(values if types.is_numeric_dtype(values) else values.str.len(), dtype=float)

    @functools.cached_property
    def _sums(self) -> dict[str, np.ndarray]:
        return self._history.summed(self._numbers)

    @property
    def _codes(self) -> np.ndarray:
        return np.asarray(self._values.cat.codes)

    @functools.cached_property
    def _distinct(self) -> np.ndarray:
        return self._history.distinct(self._codes)

    @functools.cached_property
    def _level_counts(self) -> np.ndarray:
        places = np.append(pd.Index(self._levels).get_indexer(self._values.cat.categories), -1).astype(np.int16)
        return self._history.counted(places[self._codes], len(self._levels))


def _spread(count: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    excess = squares - total**2 / count
    return np.where(count > 1, np.sqrt(np.where(excess > 1e-10 * squares, excess, 0) / (count - 1)), np.nan)
