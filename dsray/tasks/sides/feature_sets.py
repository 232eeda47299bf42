"""Chooses a dated side table's features: a quick set for first drafts, and wider sets for improvements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsray.data.features import Column
from dsray.data.sides.events import Events, Feature, FeatureSet, Statistic
from dsray.data.sides.history import History
from dsray.data.sides.joins import MOST_SHARES

# Whole weeks, so that a window always holds the same weekdays.
_DAYS = (1 / 24, 0.25, 1.0, 3.0, 7.0, 14.0, 28.0, 56.0, 91.0, 182.0, 364.0, 728.0, 1820.0)
_MOST_WINDOWS, _QUICK_WINDOWS = 6, 3
_QUICK_NUMBERS, _MOST_NUMBERS = 3, 30
_QUICK_LEVELS, _MOST_LEVELS, _LEVELS_IN_ALL = 5, 25, 80
_RAREST_LEVEL = 0.004  # of the side rows
_WORDS = {"times": "distinct times", "overdue": "time since last over mean gap", "last sum": "sum at the last time"}


def choose_windows(events: Events, history: History) -> list[float]:
    """Return lengths from about a key's usual gap between events up to the history that a usual row has."""
    starts = history.first_times
    if np.isnan(starts).all():
        return []
    span = float(np.median((history.cutoffs - np.nanquantile(starts, 0.02))[~np.isnan(starts)]))
    gaps = history.last_gaps[~np.isnan(history.last_gaps)]
    gap = float(np.median(gaps)) if len(gaps) else span / 4
    ladder = _DAYS if events.are_dates else [float(2.0**power) for power in range(-8, 48)]
    fitting = [window for window in ladder if window <= span * 0.8]
    wanted = [window for window in fitting if window >= gap * 0.7]
    wanted = wanted if len(wanted) >= _QUICK_WINDOWS else fitting[-_QUICK_WINDOWS:]
    return _spread(wanted, _MOST_WINDOWS)


@dataclass(frozen=True)
class FeatureSets:
    """`side` holds the side rows that some training row sees, so that the future has no say in what is computed."""

    label: str
    events: Events
    by: tuple[int, ...]
    side: pd.DataFrame
    windows: list[float]
    shares_times: bool  # several rows of a key have one time, as the lines of an order do

    def of_single_rows(self, columns: Sequence[Column]) -> Iterator[Feature]:
        """Yield the features of a table with one row for each key: its values, and the time since its dates."""
        if self.events.time:
            yield self._feature("since last", name=f"{self.label}.{self.events.time} {self._since}")
        for column in columns:
            if column.kind == "time":
                yield self._feature("since last", column.name, name=f"{self.label}.{column.name} {self._since}")
            elif column.kind != "key":
                yield self._feature("last", column.name, name=f"{self.label}.{column.name}")

    def of_events(self, columns: Sequence[Column]) -> Iterator[Feature]:
        yield from self._of_times()
        numbers = [column.name for column in columns if column.kind == "number"][:_MOST_NUMBERS]
        for place, name in enumerate(numbers):
            yield from self._of_number(name, place < _QUICK_NUMBERS)
        categories = [column for column in columns if column.kind == "category"]
        for column in columns:
            if column.kind == "time":
                yield self._feature("since last", column.name)
                yield self._feature("count", column.name)
            elif column.kind == "text":
                yield self._feature("mean", column.name, name=f"{self.label}.{column.name} length")
            elif column.kind != "number":
                yield self._feature("distinct", column.name)
                for window in self._quick_windows[-1:]:
                    yield self._feature("distinct", column.name, window, part_of="categories")
        for column in categories:
            yield from self._of_category(column, min(_MOST_LEVELS, max(3, _LEVELS_IN_ALL // len(categories))))

    @property
    def _quick_windows(self) -> list[float]:
        return _spread(self.windows, _QUICK_WINDOWS)

    @property
    def _since(self) -> str:
        return "days ago" if self.events.are_dates else "ago"

    def _set_of(self, window: float) -> FeatureSet:
        return "quick" if window in self._quick_windows else "windows"

    def _of_times(self) -> Iterator[Feature]:
        often: Statistic = "times" if self.shares_times else "count"
        plain: list[Statistic] = ["count", "since first", "since last", "mean gap", "overdue"]
        yield from map(self._feature, plain)
        yield self._feature(often, per="day")
        yield self._feature("last gap", part_of="windows")
        yield self._feature("gap std", part_of="windows")
        for window in self.windows:
            yield self._feature("count", window=window, part_of=self._set_of(window))
            if self.shares_times:
                yield self._feature("times", window=window, part_of=self._set_of(window))
            if window < self.windows[-1]:
                yield self._feature(often, window=window, per=self.windows[-1], part_of=self._set_of(window))

    def _of_number(self, name: str, is_main: bool) -> Iterator[Feature]:
        wider: FeatureSet = "quick" if is_main else "windows"
        yield self._feature("mean", name)
        yield self._feature("last sum" if self.shares_times else "last", name)
        yield self._feature("sum", name, per="day", part_of=wider)
        others: list[Statistic] = ["sum", "min", "max", "std"]
        yield from (self._feature(statistic, name, part_of="windows") for statistic in others)
        for window in self.windows if is_main else self._quick_windows:
            yield self._feature("sum", name, window, part_of=self._set_of(window) if is_main else wider)
        for window in self._quick_windows[:-1] if is_main else ():
            yield self._feature("sum", name, window, per=self.windows[-1], part_of="windows")
        for window in self._quick_windows if is_main else self._quick_windows[1:2]:
            yield self._feature("mean", name, window, part_of="windows")

    def _of_category(self, column: Column, most: int) -> Iterator[Feature]:
        shares = self.side[column.name].value_counts(sort=False).sort_values(ascending=False, kind="stable")
        levels = shares.index[shares > _RAREST_LEVEL * len(self.side)][:most]
        is_small = np.count_nonzero(shares) <= MOST_SHARES
        yield self._feature("last", column.name, part_of="categories" if self.shares_times else "quick")
        for place, level in enumerate(levels):
            is_quick = is_small or place < _QUICK_LEVELS // (1 + self.shares_times)
            yield self._feature("share", column.name, level=level, part_of="quick" if is_quick else "categories")
            for window in self._quick_windows[1:2] if place < MOST_SHARES else ():
                yield self._feature("count", column.name, window, level=level, part_of="categories")

    def _feature(
        self,
        statistic: Statistic,
        column: str | None = None,
        window: float | None = None,
        *,
        name: str | None = None,
        **more: object,
    ) -> Feature:
        feature = Feature.model_validate(
            {"name": "", "statistic": statistic, "column": column, "window": window, "by": self.by, **more}
        )
        return feature.model_copy(update={"name": name or self._name_of(feature)})

    def _name_of(self, feature: Feature) -> str:
        statistic, unit = feature.statistic, "days" if self.events.are_dates else "time"
        words = f"{unit} {statistic}" if statistic.startswith("since") else _WORDS.get(statistic, statistic)
        words = "rows" if statistic == "count" and not feature.column else words
        words = "new values" if statistic == "distinct" and feature.window else words
        name = f"{self.label}{f'.{feature.column}' if feature.column else ''} {words}"
        name += "" if feature.level is None else f" of {feature.level}"
        name += f", last {self.events.length(feature.window)}" if feature.window else ""
        if feature.per == "day":
            return f"{name} per {'day' if self.events.are_dates else self.events.time}"
        return f"{name} over last {self.events.length(feature.per)}" if feature.per else name


def _spread(windows: list[float], most: int) -> list[float]:
    """Return some of the windows, evenly from the shortest to the longest."""
    return [windows[round(place)] for place in np.linspace(0, len(windows) - 1, min(most, len(windows)))]
