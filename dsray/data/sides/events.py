"""A side table whose rows have times, of which a row sees only those from before its own."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.node import Record
from dsray.core.periods import as_times

Statistic: TypeAlias = Literal[
    "count", "times", "distinct", "sum", "mean", "std", "min", "max", "share", "last", "last sum",
    "since first", "since last", "mean gap", "gap std", "last gap", "overdue",
]  # fmt: skip
FeatureSet: TypeAlias = Literal["quick", "windows", "categories"]

_DAY = 86_400_000_000  # microseconds


class Feature(Record):
    """A statistic of the side rows that a row sees."""

    name: str
    statistic: Statistic
    column: str | None = None
    level: str | None = None  # the category that it counts
    window: float | None = None  # how far back it looks, if not to the start
    per: float | Literal["day"] | None = None  # divide it by the days since the first row, or by this longer window's
    by: tuple[int, ...] = (0,)  # the keys that the side rows share with the row
    part_of: FeatureSet = "quick"


class Events(Record):
    """Times are in days since 1970, or else in the table's own numbers."""

    time: str | None  # the side table's column. Without one, its rows were always there, and only its dates weren't.
    as_of: tuple[str, ...] = ()  # the columns that hold a row's time
    cutoff: float = 0.0  # the time of rows that have none
    are_dates: bool = True
    resolution: Literal["D", "M"] | None = None  # a side row may be from any moment of its day or month
    gap: float = 0.0  # how long before its time a row's side rows end
    end: float = 0.0  # the table's latest time
    longest_pause: float | None = None  # if a row is later than the end by more, the table is out of date
    features: tuple[Feature, ...] = ()

    def times(self, side: pd.DataFrame) -> np.ndarray:
        """Return each side row's time. One that has none is never seen."""
        return np.full(len(side), -np.inf) if self.time is None else as_days(side[self.time], np.inf)

    def cutoffs(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the time before which each row sees side rows. One that has no time sees none."""
        if not self.as_of:
            return np.full(len(rows), self.cutoff)
        times = as_times(rows, self.as_of)
        if self.gap:
            times = times - (pd.Timedelta(days=self.gap) if self.are_dates else self.gap)
        if self.resolution:
            times = pd.Series(times.to_numpy().astype(f"datetime64[{self.resolution}]").astype("datetime64[us]"))
        return as_days(times, -np.inf)

    def cutoff_after(self, end: float) -> float:
        """Return the first cutoff that lets a row see this time."""
        return float(np.floor(end) + 1)

    def written(self, time: float) -> str:
        if not self.are_dates:
            return f"{time:.15g}"
        return f"{pd.Timestamp(round(time * 86_400), unit='s')}".removesuffix(" 00:00:00")

    def length(self, span: float) -> str:
        """Return a span of time in words."""
        if not self.are_dates:
            return f"{span:.15g} in {self.time or self.as_of[0]}"
        count, unit = (span * 24, "hour") if span < 1 else (span, "day")
        return f"{count:.4g} {unit}{'s' * (count != 1)}"


def as_days(times: pd.Series, missing: float = np.nan) -> np.ndarray:
    """Return dates as days since 1970, and numbers as they are."""
    if not types.is_datetime64_any_dtype(times):
        return np.asarray(times.to_numpy(dtype=float, na_value=missing))
    stamps = times.to_numpy("datetime64[us]")
    return np.where(np.isnat(stamps), missing, stamps.view(np.int64) / _DAY)


def moved(side: pd.DataFrame, events: Events, shifts: np.ndarray | float) -> pd.DataFrame:
    """Return side rows with all their times earlier by `shifts`."""
    if not events.are_dates:
        return side.assign(**{str(events.time): side[events.time] - shifts})
    by = np.rint(np.asarray(shifts) * _DAY).astype("timedelta64[us]")
    return side.assign(**{name: side[name] - by for name in side.select_dtypes("datetime")})


def without_later_dates(side: pd.DataFrame, cutoffs: np.ndarray) -> pd.DataFrame:
    """Blank the dates that had not yet come, such as that of a delivery which was still under way."""
    dates = side.select_dtypes("datetime")
    return side.assign(**{name: side[name].where(as_days(side[name]) < cutoffs) for name in dates})


def own_ages(rows: pd.DataFrame, as_of: Sequence[str], dates: Sequence[str]) -> pd.DataFrame:
    """Return how many days before its own time each of a row's other dates lies."""
    ages = {age_name(name): as_days(as_times(rows, as_of)) - as_days(rows[name]) for name in dates}
    return pd.DataFrame(ages, rows.index)


def age_name(date: str) -> str:
    return f"{date} days ago"
