"""Decides what kind each of a table's columns is, and reads it as that."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import DsrayError
from dsray.core.node import Record
from dsray.core.options import Kind, TaskOptions
from dsray.data import date_cells
from dsray.data.number_cells import NumberCells, evident_mark, shared_unit
from dsray.data.tables import FLAGS, Table, is_gap

_LARGEST = 1e30  # models compute in 32-bit floats
_RULES = 2
_MOST_VALUES = 50_000  # that show a column's kind and its usual size
# What version 1 of the rules took for a date, beside ISO's.
_DATE_IN_VERSION_1 = (
    r"(?:\d\d?[-/.]\d\d?[-/.]|(?:[a-z]+,? )?(?:\d\d?[ -][a-z]{3,}\.?,?[ -]|[a-z]{3,}\.? \d\d?(?:st|nd|rd|th)?,? ))"
    r"\d\d(?:\d\d)?(?:,? .*)?|(?:1[6-9]|2[0-2])\d\d[-/.]\d\d?[-/.]\d\d?(?:[T ].*)?"
)


class Spelling(Record):
    """How a column was written in training. A few new rows may be too few to show it."""

    rules: int = 1  # under version 1, a model learned odd cells as missing, and some dates as other dates
    separator: str | None = None
    decimal: str | None = None
    unit: str = ""
    suffixes: tuple[str, ...] = ()
    percent: bool = False
    largest: float | None = None  # without outliers
    flag: bool = False  # whether it held only 0 and 1
    starts_with_minutes: bool = False
    day_first: bool | None = None
    starts_with_year: bool = False
    last_year: int | None = None  # a two-digit year lies in the hundred years up to this one


class Reading(NamedTuple):
    values: pd.Series
    notes: pd.Series  # what each cell says beside its value, or in place of one


class TypedReader:
    """Typed readings of one table's columns. It works on distinct values, which are usually few.

    A column in `known` is read as it was in training. For any other, the reader works out the spelling.
    """

    def __init__(self, table: Table, options: TaskOptions, known: Mapping[str, Spelling] = {}) -> None:
        self.table = table
        self.options = options
        self._known = known
        self._stated = {own: options.column_types[name] for name, own in table.match(options.column_types).items()}
        self._found: dict[str, dict[str, Any]] = {}
        self._cache: dict[str, tuple[np.ndarray, NumberCells]] = {}
        self._kinds: dict[str, Kind] = {}

    def spelling(self, column: str) -> Spelling:
        """Return what training showed, or else what the readings so far have shown."""
        found = self._found.get(column, {})
        return self._known.get(column) or Spelling(rules=_RULES, separator=self.table.separator, **found)

    def stated_kind(self, column: str) -> Kind | None:
        return self._stated.get(column)

    def kind(self, column: str) -> Kind:
        if column not in self._kinds:
            self._kinds[column] = self._find_kind(column)
        return self._kinds[column]

    def _find_kind(self, column: str) -> Kind:
        cells = self.table.frame[column]
        if column in self._stated:
            return self._stated[column]
        if types.is_datetime64_any_dtype(cells):
            return "time"
        if types.is_any_real_numeric_dtype(cells):
            return "number"
        codes, distinct = self._distinct(column)
        weights = np.bincount(codes, minlength=len(values := distinct.values)) * ~distinct.blank
        if self.table.is_category(column) or not weights.any():
            return "category"
        count, filled = len(values), weights.sum()
        if count > _MOST_VALUES:  # those of a sample of the rows
            places, weights = np.unique(_thinned(codes[weights[codes] > 0]), return_counts=True)
            distinct = NumberCells(values := values.take(places).reset_index(drop=True))
        if distinct.mostly_plain(weights):
            return "number"
        if np.average(date_cells.look_like_dates(values), weights=weights) > 0.5:
            times, notes = self.read_times(column)
            if (times.notna() | notes.str.startswith("far ")).sum() >= filled / 2:
                return "time"
        elif distinct.mostly_amounts(weights):
            return "number"
        gaps = values.str.count(r"\s+|\.\d+;")  # an array of measurements is kept as a text too
        words = np.average(gaps + 1 + values.str.count("[\u3040-\u9fff]"), weights=weights)
        return "text" if words >= 3 and count > max(20, 0.2 * filled) else "category"

    def is_number(self, column: str) -> bool:
        """Return whether every cell is a plain number or empty."""
        return bool(self.table.text(column).str.fullmatch(r"(-?(0|[1-9]\d{0,14})(\.\d+)?)?").all())

    def has_clock_times(self, column: str) -> bool:
        return not types.is_numeric_dtype(self.table.frame[column]) and bool(self._distinct(column)[1].is_clock.any())

    def numbers(self, column: str) -> pd.Series:
        return self.read_numbers(column).values

    def times(self, column: str) -> pd.Series:
        return self.read_times(column).values

    def read_numbers(self, column: str) -> Reading:
        cells = self.table.frame[column]
        if types.is_any_real_numeric_dtype(cells) or types.is_bool_dtype(cells):
            values, notes, percent = cells.astype("float64").to_numpy(), self._no_notes, np.zeros(len(cells), bool)
            if self._has_decimal_points(column):
                self._note(column, decimal=".")
        else:
            codes, distinct = self._distinct(column)
            numbers, notes = self._numbers_in(column, distinct)
            values, notes = numbers.to_numpy()[codes], self._spread_notes(notes, codes)
            percent = distinct.values.str.contains("%", regex=False).to_numpy(dtype=bool)[codes]
        if (huge := (values >= _LARGEST) | (values <= -_LARGEST)).any():
            values = np.where(huge, np.nan, values)
        if column not in self._known:
            present = ~np.isnan(values)
            is_percent = bool(np.count_nonzero(percent) > np.count_nonzero(present) / 2)
            usual = np.abs(
                _thinned(values if (is_usual := present & (percent == is_percent)).all() else values[is_usual])
            )
            self._note(column, percent=is_percent, largest=float(np.quantile(usual, 0.99)) if len(usual) else None)
            self._note(column, flag=bool(np.isin(usual, (0, 1)).all() and np.isin(values[present], (0, 1)).all()))
        return Reading(_on_one_scale(pd.Series(values, cells.index, copy=False), percent, self.spelling(column)), notes)

    def read_times(self, column: str) -> Reading:
        """Read times in UTC where a zone is given, and without a zone."""
        cells = self.table.frame[column]
        if types.is_datetime64_any_dtype(cells):
            times, notes = pd.to_datetime(cells, utc=True), self._no_notes
        else:
            codes, distinct = self._distinct(column)
            read = self._times_in(column, distinct.values)
            odd = distinct.values.str[:60].where(read.isna() & ~distinct.blank, "")
            times, notes = _spread(read, codes), self._spread_notes(odd, codes)
        times = times.dt.tz_localize(None).dt.as_unit("us")
        if self.spelling(column).rules > 1:
            early, late = times < f"{date_cells.EARLIEST_YEAR}-01-01", times >= f"{date_cells.LATEST_YEAR + 1}-01-01"
            if early.any() or late.any():
                times, notes = times.mask(early | late), notes.mask(early, "far past").mask(late, "far future")
        if times.count() and not self.spelling(column).last_year:
            self._note(column, last_year=date_cells.choose_last_year(np.empty(0, int), _usual_years(times)))
        return Reading(times, notes)

    @cached_property
    def _no_notes(self) -> pd.Series:
        return pd.Series("", self.table.frame.index, dtype="str")

    def _spread_notes(self, notes: pd.Series, codes: np.ndarray) -> pd.Series:
        return _spread(notes, codes) if (notes != "").any() else self._no_notes

    def _has_decimal_points(self, column: str) -> bool:
        """Return whether the reader of a large file has found the column to be measurements."""
        cells = self.table.frame[column]
        return self.table.separator is not None and cells.dtype == "float64" and bool((_thinned(cells) % 1 > 0).any())

    def _note(self, column: str, **found: object) -> None:
        self._found.setdefault(column, {}).update(found)

    def _distinct(self, column: str) -> tuple[np.ndarray, NumberCells]:
        """Return each row's place among the column's distinct values, and those values without a shared unit."""
        if column not in self._cache:
            codes, values = self.table.distinct(column)
            values = pd.Series(values, dtype="str")
            values = values if values.str.isascii().all() else values.str.normalize("NFKC")
            self._note(column, unit=shared_unit(values))
            unit = self.spelling(column).unit
            self._cache[column] = codes, NumberCells(values.str.removesuffix(unit).str.rstrip() if unit else values)
        return self._cache[column]

    def _numbers_in(self, column: str, distinct: NumberCells) -> Reading:
        if self.spelling(column).rules == 1:
            numbers = pd.Series(distinct.numbers(self._decimal_mark(column, distinct, distinct.plain_fits), True))
            return Reading(numbers, distinct.values.where(numbers.isna() & ~distinct.blank, ""))
        numbers = pd.Series(distinct.numbers(self._decimal_mark(column, distinct, distinct.fits)))
        if distinct.all_plain and not (numbers.isna() & ~distinct.blank).any():
            return Reading(numbers, pd.Series("", numbers.index))
        unread = numbers.isna() & ~distinct.blank & ~distinct.is_clock
        notes = distinct.notes.mask(unread & (distinct.notes == ""), distinct.values)
        self._note(column, suffixes=tuple(sorted(set(distinct.suffixes) - {""})))
        self._note(column, starts_with_minutes=distinct.starts_with_minutes())
        self._note(column, flag=bool(numbers.dropna().isin([0, 1]).all()))
        spelling = self.spelling(column)
        is_unit = ~distinct.suffixes.isin(["", *spelling.suffixes])  # and not one that training had
        if not spelling.unit and (multiples := distinct.multiples(spelling.suffixes)) is not None:
            scaled = ~np.isnan(multiples)
            numbers, is_unit = numbers * np.where(scaled, multiples, 1), is_unit & ~scaled
            notes = notes.mask(scaled, notes.str.replace(r"# ?[A-Za-z]+", "#", regex=True)).replace("#", "")
        numbers = numbers.mask(is_unit).fillna(pd.Series(distinct.seconds(spelling.starts_with_minutes)))
        if spelling.flag:
            flags = distinct.values.str.lower().map(FLAGS).astype("float64")
            numbers, notes = numbers.fillna(flags), notes.where(flags.isna(), "")
        return Reading(numbers, notes)

    def _decimal_mark(self, column: str, distinct: NumberCells, fits: dict[str, np.ndarray]) -> str:
        if not (mark := self.options.decimal or evident_mark(fits)):
            unclear = distinct.digits[fits["."] & distinct.digits.str.contains("[.,]")]
            if unclear.empty:
                return "."
            if not (mark := self._tables_decimal_mark or self._usual_mark(column, unclear.iloc[0])):
                raise DsrayError(
                    f"In {self.table.name}, {unclear.iloc[0]!r} in column {column!r} could have a decimal mark or a "
                    "thousands mark. Say which is the decimal mark, with --set decimal=. or --set decimal=,"
                )
        self._note(column, decimal=mark)
        return mark

    def _usual_mark(self, column: str, example: str) -> str | None:
        """Return training's mark, unless this file's other separator goes with another mark."""
        separator, known = self.table.separator, self._known.get(column)
        if known and separator and separator != known.separator:
            native = {",": ".", ";": ","}.get(separator)
            if native and native in example:
                return native
        return (known and known.decimal) or ("." if separator in (",", None) else None)

    @cached_property
    def _tables_decimal_mark(self) -> str | None:
        """Find the table's decimal mark. Only columns of numbers count, since `1,2` among words may be a list."""
        frame = self.table.frame
        textual = (self._distinct(name)[1] for name in frame if self.table.is_written(name))
        shown = ((column, mark) for column in textual if (mark := evident_mark(column.plain_fits)))
        marks = {mark for column, mark in shown if column.plain_fits[mark][~is_gap(column.values)].mean() > 0.9}
        marks |= {"." for name in frame if self._has_decimal_points(name)}
        return marks.pop() if len(marks) == 1 else None

    def _times_in(self, column: str, values: pd.Series) -> pd.Series:
        read = date_cells.parse_dates(values)
        if self.spelling(column).rules == 1:
            others = values[read.isna() & values.str.fullmatch(_DATE_IN_VERSION_1, case=False)]
            return read.fillna(date_cells.parse_dates(others, self._day_first(column, others)))
        if (others := values[read.isna() & date_cells.look_like_dates(values)]).empty:
            return read
        self._note(column, starts_with_year=self.options.day_first is None and date_cells.starts_with_year(others))
        if year_first := self.spelling(column).starts_with_year:
            others = date_cells.with_year_last(others)
        day_first = year_first or self._day_first(column, others)

        def parse(dates: pd.Series) -> pd.Series:
            dates = date_cells.written_out(dates, self.spelling(column).last_year)
            is_iso = dates.str.match(r"\d{4}")  # pandas would swap the day and the month of these too
            return pd.concat(
                [date_cells.parse_dates(dates[is_iso], False), date_cells.parse_dates(dates[~is_iso], day_first)]
            )

        short = date_cells.short_years(others)
        read = read.fillna(parse(others.drop(short.index)))
        if len(short):
            self._note(column, last_year=date_cells.choose_last_year(short.unique(), _usual_years(read)))
            read = read.fillna(parse(others[short.index]))
        return read

    def _day_first(self, column: str, values: pd.Series) -> bool:
        parts = date_cells.numeric_parts(values)
        by_day, by_month = (parts["a"] > 12).any() or (parts["mark"] == ".").any(), (parts["b"] > 12).any()
        known = None if by_day else self._known.get(column, Spelling()).day_first
        if (day_first := self.options.day_first) is None:
            day_first = bool(by_day) if by_day != by_month else known
        if day_first is None and (unclear := parts.index[parts["a"] != parts["b"]]).size:
            raise DsrayError(
                f"In {self.table.name}, {values[unclear[0]]!r} in column {column!r} could have "
                "the day or the month first. Say which, with --set day_first=true or --set day_first=false."
            )
        self._note(column, day_first=day_first)
        return bool(day_first)


def _spread(distinct: pd.Series, codes: np.ndarray) -> pd.Series:
    return distinct.take(codes).reset_index(drop=True)


def _thinned(values: Any) -> Any:
    """Return a sample of a long column. It is random, since rows often repeat in a cycle, as sensors' readings do."""
    if len(values) <= _MOST_VALUES:
        return values
    return values.take(np.random.default_rng(0).integers(len(values), size=_MOST_VALUES))


def _usual_years(times: pd.Series) -> np.ndarray:
    years = _thinned(times.dropna()).dt.year
    years = years[years.between(date_cells.EARLIEST_YEAR, date_cells.LATEST_YEAR)]
    return np.quantile(years, [0.01, 0.99], method="nearest").astype(int) if len(years) else np.empty(0, int)


def _on_one_scale(numbers: pd.Series, percent: np.ndarray, spelling: Spelling) -> pd.Series:
    """Return `20%` and 0.2, as a workbook stores it, as the same number. The range tells 0.2 from a bare 20."""
    if spelling.largest is None:
        return numbers
    if spelling.percent:
        are_shares = numbers[~percent].abs().quantile(0.9) * 100 <= 2 * spelling.largest
        return numbers.where(percent, (numbers * 100).round(10)) if are_shares else numbers
    return numbers.mask(percent, numbers / 100) if percent.any() and spelling.largest <= 1.5 else numbers
