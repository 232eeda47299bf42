"""What tells a forecasting task's series apart, and how its times are counted in steps."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from dsray.core.node import Record
from dsray.core.periods import as_times

DAY = 86_400
_UNITS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}


class TimeStep(Record):
    """The distance from one time to the next: `size` of a `unit`. Step 0 is at `anchor`."""

    unit: Literal["month", "weekday", "second", "number"]
    size: float
    anchor: str
    weekdays: str = "1111111"  # those that have a row, from Monday

    def __str__(self) -> str:
        if self.unit == "weekday":
            return "business day" if self.weekdays == "1111100" else f"day, on {self.weekdays.count('1')} a week"
        if self.unit == "number":
            return f"{self.size:g}"
        units = {"year": 12, "quarter": 3, "month": 1} if self.unit == "month" else _UNITS
        name, size = next(((name, size) for name, size in units.items() if self.size % size == 0), ("second", 1))
        return name if self.size == size else f"{self.size / size:g} {name}s"

    @property
    def days(self) -> float | None:
        """About how many days a step lasts."""
        return {"month": self.size * 30.44, "weekday": 1.0, "second": self.size / DAY}.get(self.unit)

    def places(self, times: pd.Series) -> np.ndarray:
        """Return each time's distance from the anchor, in steps that need not be whole."""
        if self.unit == "number":
            return np.asarray((times - float(self.anchor)) / self.size)
        values, anchor = times.to_numpy("datetime64[ms]"), np.datetime64(self.anchor, "ms")
        if self.unit == "weekday":
            return np.busday_count(_nearest_day(anchor), _nearest_day(values), self.weekdays).astype(float)
        if self.unit == "month":  # from the middle, so that an offset from UTC doesn't move the 1st to another month
            shift = np.timedelta64(15 - pd.Timestamp(anchor).day, "D")
            months = (values + shift).astype("datetime64[M]") - (anchor + shift).astype("datetime64[M]")
            return np.asarray(months.astype(np.int64) / self.size)
        return np.asarray((values - anchor) / np.timedelta64(1, "s") / self.size)

    def times(self, steps: np.ndarray) -> pd.Series:
        """Return the time of each step."""
        if self.unit == "number":
            return pd.Series(float(self.anchor) + steps * self.size)
        anchor = pd.Timestamp(self.anchor)
        if self.unit == "second":
            return pd.Series(anchor + pd.to_timedelta(steps * self.size, "s"))
        if self.unit == "weekday":
            days = np.busday_offset(_nearest_day(anchor.to_datetime64()), steps, "forward", self.weekdays)
            return pd.Series(days.astype("datetime64[s]"))
        firsts = pd.Series((np.datetime64(anchor, "M") + steps * int(self.size)).astype("datetime64[s]"))
        day = np.minimum(31 if anchor.is_month_end else anchor.day, firsts.dt.days_in_month)
        return firsts + pd.to_timedelta(day - 1, "D")


class SeriesSpec(Record):
    """A candidate's `context.series`."""

    keys: tuple[str, ...]  # the columns that tell the series apart. One series has none.
    time_columns: tuple[str, ...]
    step: TimeStep
    season: int  # in steps. 1 is none.
    horizon: int  # steps to forecast
    gap: int = 0  # steps between the history's end and the first of them
    known: tuple[str, ...] = ()  # columns that change, and are known ahead
    past: tuple[str, ...] = ()  # columns that only the history has
    fixed: tuple[str, ...] = ()  # columns that never change within a series
    own_ends: bool = False  # each series is forecast from its own last time, and not from one that all share

    @property
    def reach(self) -> int:
        """How many steps ahead the last forecast is."""
        return self.gap + self.horizon

    def ids(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a number for each row's series, which is the same in any table."""
        return series_ids(rows, self.keys)

    def steps(self, rows: pd.DataFrame) -> np.ndarray:
        """Return each row's time as a whole number of steps."""
        return np.asarray(np.rint(self.step.places(as_times(rows, self.time_columns))), np.int64)

    def name_of(self, row: pd.Series) -> str:
        """Return a row's series, as a person would name it."""
        return series_name(row, self.keys)


def series_ids(rows: pd.DataFrame, keys: Sequence[str]) -> np.ndarray:
    if not keys:
        return np.zeros(len(rows), np.uint64)
    return np.asarray(pd.util.hash_pandas_object(rows[list(keys)], index=False))


def series_name(row: pd.Series, keys: Sequence[str]) -> str:
    values = (f"{row[key]:.15g}" if isinstance(row[key], float) else str(row[key]) for key in keys)
    return " / ".join(values) or "the series"


def _nearest_day(times: np.ndarray | np.datetime64) -> np.ndarray:
    return np.asarray(times + np.timedelta64(6, "h")).astype("datetime64[D]")
