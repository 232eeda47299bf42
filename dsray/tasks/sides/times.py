"""Chooses each row's time and each side row's, and asks where that can't be told."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd
from pandas.api import types

from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.core.options import TaskOptions
from dsray.core.periods import as_times
from dsray.data.findings import FROM_OPTION
from dsray.data.sides.events import as_days
from dsray.data.tables import Table, from_frame
from dsray.data.typed_reader import TypedReader
from dsray.tasks.roles import named_column
from dsray.tasks.sides.keys import Keyed, names_ids, words_of
from dsray.tasks.times import NEARLY_ALL, time_columns

END = "end"  # as the option as_of, it lets rows see every side row
_PREDICTED_AT = r"snapshot|cut ?off|as ?of|as at|ref|reference|prediction|observation|scoring|anchor"
_SNAPSHOT = re.compile(rf"\b({_PREDICTED_AT})\b")
_LIFE_DATE = re.compile(r"birth|\bdob\b|born|sign(ed)? ?up|joined|join date|regist|since|opened|\bfirst\b")
_OVERWRITTEN = re.compile(r"\b(last|latest|recent|updated?|modified)\b")
_RECORDED = re.compile(r"\b(recorded|known|loaded|inserted|ingested|available|reported|logged)\b")
_HAPPENED = re.compile(
    r"(created?|started|start|begin|event|placed|occurred)( (at|on|date|time|ts))?|date|time|date ?time|time ?stamp|ts"
)
_UNIT = r"(day|week|month|year|period|date|time ?stamp|time|ts|t|step)( (no|num|number|index|id))?"
_COUNTED = re.compile(rf"(?:[a-z]+ ){{0,2}}?{_UNIT}")
_ROW_COUNTED = re.compile(rf"(({_PREDICTED_AT}) )?{_UNIT}|{_PREDICTED_AT}")
_AROUND = pd.Timedelta(days=1500)
_CODINGS: dict[str, Callable[[pd.Timestamp], float]] = {
    "a spreadsheet's day numbers": lambda date: (date - pd.Timestamp("1899-12-30")).days,
    "seconds since 1970": lambda date: date.timestamp(),
    "milliseconds since 1970": lambda date: date.timestamp() * 1000,
    "digits with no dashes": lambda date: int(f"{date:%Y%m%d}"),
}


class UnclearTime(DsrayError):
    """Only the user can say. Leaving the table out would solve another task."""


class RowTime(NamedTuple):
    columns: tuple[str, ...]  # none, if all rows have one time
    source: str
    cutoff: str | None = None  # that time, if the user gave it


@dataclass(frozen=True)
class RowTimes:
    """Finds the training table's time. `rows` has its typed columns, and `absent` are dates that the test lacks."""

    table: Table
    rows: pd.DataFrame
    absent: Sequence[str]
    options: TaskOptions

    @cached_property
    def stated(self) -> RowTime | None:
        given = self.options.as_of or self.options.time_column
        if not given:
            return None
        if column := self.table.find(given):
            if column not in self.rows:
                raise UnclearTime(f"New rows don't have {column!r}, which says which side rows a row sees. Add it.")
            if self.rows[column].dtype.kind not in "Mf":
                raise UnclearTime(f"{column!r} must hold dates or numbers, to say which side rows a row sees.")
            return RowTime((column,), FROM_OPTION)
        if given.lower() == END:
            return RowTime((), FROM_OPTION)
        if not re.search(r"\d", given):
            hint = did_you_mean(given, self.table.frame.columns)
            raise UnclearTime(f"The option as_of needs a column, a date or `{END}`, and not {given!r}. {hint}")
        return RowTime((), FROM_OPTION, given)

    @property
    def has_dates(self) -> bool:
        if self.stated:
            return bool(self.stated.columns) and self._are_dates(self.stated.columns)
        return bool(self._dated)

    @cached_property
    def _dated(self) -> list[str]:
        return [name for name in self.rows.select_dtypes("datetime") if self.rows[name].count() > len(self.rows) / 2]

    def dates(self, side_time: str | None) -> RowTime | None:
        """Return the rows' date, if they have one. `side_time` is a side table's column."""
        if self.stated:
            return self.stated if self._are_dates(self.stated.columns) else None
        dated = self._dated
        rules = {
            "its name": [name for name in dated if _SNAPSHOT.search(words_of(name))],
            "both tables have it": [name for name in dated if words_of(name) == words_of(side_time or "")],
            "the only date": dated,
            "the other dates are fixed for a key": [name for name in dated if not _LIFE_DATE.search(words_of(name))],
        }
        if found := next((RowTime((names[0],), why) for why, names in rules.items() if len(names) == 1), None):
            return found
        if dated:
            raise UnclearTime(
                f"A row may only see earlier side rows, and any of {some_of(dated)} could be its time in "
                f"{self.table.name}. Name the time of the prediction, as in --set as_of={dated[0]}"
            )
        parts = [columns for columns in time_columns(self.rows) if len(columns) > 1 and self._are_dates(columns)]
        return RowTime(max(parts, key=len), "their names") if parts else None

    def numbers(self, side: Keyed, named: str | None) -> tuple[RowTime, str] | None:
        """Return a column of the rows and one of the side table that count time alike, as `day` does."""
        stated = self.stated
        own = [name for name in (stated.columns if stated else self._counted) if self.rows[name].dtype.kind == "f"]
        others = [named] if named else [name for name in side.table.frame if side.kind(name) == "number"]
        pairs = [(name, other) for name in own for other in others if named or words_of(name) == words_of(other)]
        pairs += [
            (name, other) for name in own for other in others if unit_of(other) and unit_of(other) == unit_of(name)
        ]
        if stated and not pairs:
            pairs = [(name, other) for name in own for other in others if unit_of(other)]
        if not pairs:
            return None
        name, other = max(pairs, key=lambda pair: self.rows[pair[0]].nunique())
        return RowTime((name,), stated.source if stated else "their names"), other

    def check_undated(self, side: str) -> None:
        """Ask, if the rows seem to have a time that can't be compared with a side table's dates."""
        if self.stated and not self.stated.columns:
            return
        if self.absent and not self.stated:
            raise UnclearTime(
                f"{side} has dates, and the test table lacks {self.absent[0]!r}, which may be the rows' time. Add it "
                f"there, or give one date for all rows with --set as_of=DATE, or all of {side} with --set as_of={END}"
            )
        if own := self.stated.columns if self.stated else self._counted:
            raise UnclearTime(
                f"{own[0]!r} seems to be the rows' time, and can't be compared with the times of {side}. Write both as "
                f"dates, or give one for all rows with --set as_of=DATE, or all of {side} with --set as_of={END}"
            )

    def check_no_coded_dates(self, side: Keyed) -> None:
        """Ask, if a side table's numbers are dates of the rows' period, as a spreadsheet or a database counts them."""
        dates = self.rows[self._dated].stack()
        ends = dates.min() - _AROUND, dates.max() + _AROUND
        for name in (name for name in side.table.frame if side.kind(name) == "number" and not names_ids(name)):
            low, high = side.reader.numbers(name).quantile([0.25, 0.75])
            for coding, code in _CODINGS.items():
                if code(ends[0]) <= low < high <= code(ends[1]):
                    raise UnclearTime(
                        f"{name!r} in {side.table.name} seems to hold dates as {coding}. Write them as dates, so that "
                        f"rows see only earlier ones. If it doesn't, add --set side_times={side.table.name}:none"
                    )

    @cached_property
    def _counted(self) -> list[str]:
        """The columns that are named as times and nothing else, unlike `tenure_month`."""
        return [name for name in self.rows if _ROW_COUNTED.fullmatch(words_of(name))]

    def _are_dates(self, columns: tuple[str, ...]) -> bool:
        if not columns:
            return True
        times = as_times(self.rows, columns)
        return bool(types.is_datetime64_any_dtype(times) and times.count() > len(times) / 2)


def unit_of(column: str) -> str | None:
    """Return the unit of a column that is named as a time."""
    found = _COUNTED.fullmatch(words_of(column))
    return found[1] if found else None


def read_cutoff(text: str, is_date: bool, options: TaskOptions) -> float:
    """Read the option as_of as a date, in days, or as a number."""
    reader = TypedReader(from_frame("the option as_of", pd.DataFrame({"as_of": [text]})), options)
    if (read := reader.times("as_of") if is_date else reader.numbers("as_of")).hasnans:
        kind = "a date such as 2024-03-01" if is_date else "a number"
        raise UnclearTime(f"The option as_of needs {kind}, as the side table's times are, and not {text!r}.")
    return float(as_days(read)[0])


def named_time(side: Keyed, name: str, options: TaskOptions) -> str | None:
    """Return the column that side_times names for a table. It is empty if the option says that there is none."""
    for table, column in options.side_times.items():
        if words_of(table) in (words_of(name), words_of(side.table.name)):
            try:
                return "" if column.lower() == "none" else named_column(side.table, column, "set side_times")
            except DsrayError as error:
                raise UnclearTime(str(error)) from None
    return None


def is_overwritten(column: str) -> bool:
    """Return whether a date is named as one that later events replace, so that its value tells of the future."""
    return bool(_OVERWRITTEN.search(words_of(column)))


def event_time(name: str, dates: pd.DataFrame, row_columns: Collection[str]) -> tuple[str, str]:
    """Choose among a side table's dates the one that says when its rows happened. Also return the reason."""
    whole = [column for column in dates if dates[column].count() >= NEARLY_ALL * dates.count().max()]
    whole = [column for column in whole if not is_overwritten(column)] or whole
    stem = words_of(name).split()[-1].removesuffix("s")
    rules = {
        "the only date": list(dates),
        "the only date that its rows all have": whole,
        "its name": [column for column in whole if _RECORDED.search(words_of(column))],
        "both tables have it": [column for column in whole if words_of(column) in map(words_of, row_columns)],
        "it is named after the table": [column for column in whole if words_of(column).startswith(stem)],
        "its name, and the others are later or fixed": [one for one in whole if _HAPPENED.fullmatch(words_of(one))],
        "the other dates are fixed for a key": [one for one in whole if not _LIFE_DATE.search(words_of(one))],
    }
    if found := next(((columns[0], why) for why, columns in rules.items() if len(columns) == 1), None):
        return found
    raise UnclearTime(
        f"A row may only see earlier rows of {name}, and any of {some_of(whole)} could be their time. "
        f"Name the one from which a row is known, as in --set side_times={name}:{whole[0]}"
    )
