"""Reads a table as people save them: finds its header, and types its columns."""

import bz2
import csv
import gzip
import io
import lzma
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Literal

import clevercsv
import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions

Kind = Literal["number", "time", "text", "category"]

_LINES_TO_INSPECT = 40
_GAPS = {"", "na", "n/a", "nan", "nat", "null", "none", "?", "-", "--", ".", "#n/a", "<na>", "inf", "-inf", "+inf"}
_LARGEST = 1e30  # models compute in 32-bit floats
_MOSTLY = 0.98  # a few stray words don't turn a column of numbers into categories
_DECORATION = "[$€£¥%]"
_GROUPING = " '"  # these set thousands apart under either decimal mark
_NUMBER = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d?\d?(?:[{other}{_GROUPING}]\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, other in (".,", ",.")
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ISO_DATE = r"(?:1[6-9]|2[0-2])\d\d(?:[-/.]\d\d?[-/.]\d\d?(?:[T ].*)?|-(?:0[1-9]|1[0-2]))"
_NUMERIC_DATE = r"(\d\d?)([-/.])(\d\d?)[-/.](?:\d{4}|\d\d)(?:,? .*)?"
_WORDY_DATE = rf"(?:[a-z]+,? )?(?:\d\d?[ -]{_MONTH},?[ -]|{_MONTH} \d\d?(?:st|nd|rd|th)?,? )\d\d(?:\d\d)?(?:,? .*)?"


@dataclass(frozen=True)
class Table:
    """A delimited file's cells stay text until a typed reading is asked for, so ids and labels keep their spelling."""

    name: str
    frame: pd.DataFrame
    separator: str = ","

    def find(self, column: str) -> str | None:
        """This table's spelling of a column's name."""
        if column in self.frame.columns:
            return column
        alike = self._by_folded_name.get(fold_name(column), [])
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.frame.columns:
            names.setdefault(fold_name(name), []).append(name)
        return names

    def text(self, column: str) -> pd.Series:
        return _as_text(self.frame[column])


def fold_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def read_table(path: Path) -> Table:
    try:
        if path.suffix.lower() == ".parquet":
            return from_frame(path.name, pd.read_parquet(path))
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather"):
            raise DsrayError(f"{path.name} is not CSV, TSV or Parquet. Save it as one of those.")
        with _OPENERS.get(path.suffix.lower(), _open_plain)(path) as file:
            return _parse(path.name, io.TextIOWrapper(file, encoding="utf-8-sig").read())
    except UnicodeDecodeError:
        raise DsrayError(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, ValueError, EOFError, csv.Error, clevercsv.Error, zipfile.BadZipFile, lzma.LZMAError) as error:
        cause = str(error).strip().rpartition("error: ")[2]
        raise DsrayError(f"{path.name} can't be read as a table: {cause}. Check the file.") from None


def from_frame(name: str, frame: pd.DataFrame, separator: str = ",") -> Table:
    names = [str(column).strip() or f"Unnamed: {place}" for place, column in enumerate(frame.columns)]
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise DsrayError(f"{name} has several columns named {some_of(repeated)}. Give each its own name.")
    if frame.empty:
        raise DsrayError(f"{name} has no rows. Give a table with a header and data.")
    return Table(name, frame.set_axis(names, axis=1).reset_index(drop=True), separator)


def _open_plain(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]
        if len(members) != 1:
            raise ValueError(f"it holds {len(members)} files, not one")
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], IO[bytes]]] = {
    ".gz": gzip.open,  # type: ignore[dict-item]
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zipped,
}


def _parse(name: str, text: str) -> Table:
    lines = list(islice(io.StringIO(text[:1_000_000]), _LINES_TO_INSPECT))
    if not any(map(str.strip, lines)):
        raise DsrayError(f"{name} is empty. Give a table with a header and data.")
    dialect = clevercsv.Detector().detect("".join(lines)[:30_000], delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","
    above = _lines_above_header(lines, separator)
    body = io.StringIO("\n" * above + text[sum(map(len, lines[:above])) :])  # errors keep their line numbers
    cells = pd.read_csv(
        body, sep=separator, header=None, dtype=str, na_filter=False, skipinitialspace=separator != "\t"
    )
    cells = cells.apply(lambda column: column.str.strip())
    filled = cells != ""
    if not filled.any(axis=None):
        raise DsrayError(f"{name} has no rows. Give a table with a header and data.")
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    is_total = cells.iloc[:, 0].str.fullmatch("(grand )?totals?:?|sum:?", case=False)
    if is_total.iloc[-1] and is_total.sum() == 1:  # a spreadsheet's last line
        cells = cells.iloc[:-1]
    return from_frame(name, cells.iloc[1:].set_axis(list(cells.iloc[0]), axis=1), separator)


def _lines_above_header(lines: list[str], separator: str) -> int:
    """The header is the first row that is as full as any, allowing for an unnamed index column."""
    reader = csv.reader((line[:100_000] for line in lines), delimiter=separator, skipinitialspace=separator != "\t")
    rows, start = [], 0
    for cells in reader:
        rows.append((start, [bool(cell.strip()) for cell in cells]))
        start = reader.line_num
    usual = Counter(len(filled) for _, filled in reversed(rows) if any(filled)).most_common(1)
    width = max((sum(filled) for _, filled in rows if usual and len(filled) == usual[0][0]), default=0)
    for start, filled in rows:
        if any(filled) and (sum(filled) + (not filled[0]) >= width or sum(filled) > max(2, width * 0.6)):
            return start
    return 0


def _as_text(column: pd.Series) -> pd.Series:
    if types.is_float_dtype(column) and ((column.dropna() % 1 == 0) & (column.dropna().abs() < 2**53)).all():
        column = column.astype("Int64")  # pandas makes floats of whole numbers that have gaps
    return column.astype("str").fillna("").str.strip()


def is_gap(text: pd.Series) -> pd.Series:
    return text.str.lower().isin(_GAPS)


class TypedReader:
    """Typed readings of one table's columns. It works on distinct values, which are usually few."""

    def __init__(self, table: Table, options: TaskOptions) -> None:
        self.table = table
        self._options = options
        self._cache: dict[str, tuple[np.ndarray, pd.Series]] = {}

    def kind(self, column: str) -> Kind:
        cells = self.table.frame[column]
        if types.is_datetime64_any_dtype(cells):
            return "time"
        if types.is_numeric_dtype(cells) and not types.is_bool_dtype(cells):
            return "number"
        codes, values = self._distinct(column)
        weights = np.bincount(codes, minlength=len(values)) * ~is_gap(values).to_numpy()
        if isinstance(cells.dtype, pd.CategoricalDtype) or not weights.any():
            return "category"
        if max(np.average(fits, weights=weights) for fits in _fits(values).values()) >= _MOSTLY:
            return "number"
        dated = values.str.fullmatch(f"{_ISO_DATE}|{_NUMERIC_DATE}|{_WORDY_DATE}", case=False)
        if np.average(dated, weights=weights) >= _MOSTLY and self.times(column).notna().sum() >= weights.sum() / 2:
            return "time"
        words = np.average(values.str.count(r"\s+") + 1 + values.str.count("[\u3040-\u9fff]"), weights=weights)
        return "text" if words >= 3 and len(values) > max(20, 0.2 * weights.sum()) else "category"

    def numbers(self, column: str) -> pd.Series:
        cells = self.table.frame[column]
        if types.is_numeric_dtype(cells):
            numbers = cells.astype("float64")
        else:
            codes, values = self._distinct(column)
            fits = _fits(values)
            mark = self._decimal_mark(column, values, fits)
            digits = _bare(values).str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
            numbers = pd.Series(digits.where(fits[mark]).astype("float64").to_numpy()[codes])
        return numbers.where(numbers.abs() < _LARGEST)

    def times(self, column: str) -> pd.Series:
        """In UTC where a zone is given, and without a zone."""
        cells = self.table.frame[column]
        if types.is_datetime64_any_dtype(cells):
            times = pd.to_datetime(cells, utc=True)
        else:
            codes, values = self._distinct(column)
            distinct = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
            others = values[distinct.isna() & values.str.fullmatch(f"{_NUMERIC_DATE}|{_WORDY_DATE}|{_ISO_DATE}", False)]
            if len(others):
                day_first = self._day_first(column, others)
                with warnings.catch_warnings(action="ignore"):
                    parsed = pd.to_datetime(others, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
                distinct = distinct.fillna(parsed.dt.as_unit("us"))
            times = distinct.take(codes).reset_index(drop=True)
        return times.dt.tz_localize(None).dt.as_unit("us")

    def _distinct(self, column: str) -> tuple[np.ndarray, pd.Series]:
        if column not in self._cache:
            codes, values = pd.factorize(self.table.text(column))
            self._cache[column] = codes, _without_unit(pd.Series(values, dtype="str").str.normalize("NFKC"))
        return self._cache[column]

    def _decimal_mark(self, column: str, values: pd.Series, fits: dict[str, np.ndarray]) -> str:
        if mark := self._options.decimal or _evident_mark(fits):
            return mark
        unclear = values[fits["."] & values.str.contains("[.,]")]
        if unclear.empty:
            return "."
        if mark := self._tables_decimal_mark or ("." if self.table.separator == "," else None):
            return mark
        raise DsrayError(
            f"In {self.table.name}, {unclear.iloc[0]!r} in column {column!r} could have a decimal mark or a "
            "thousands mark. Say which is the decimal mark, with --set decimal=. or --set decimal=,"
        )

    @cached_property
    def _tables_decimal_mark(self) -> str | None:
        textual = (column for column in self.table.frame if types.is_string_dtype(self.table.frame[column]))
        marks = {_evident_mark(_fits(self._distinct(column)[1])) for column in textual} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _day_first(self, column: str, values: pd.Series) -> bool:
        if self._options.day_first is not None:
            return self._options.day_first
        parts = values.str.extract(f"^{_NUMERIC_DATE}$").dropna()
        first, second = parts[0].astype(int), parts[2].astype(int)
        by_day, by_month = (first > 12).any() or (parts[1] == ".").any(), (second > 12).any()
        if by_day != by_month or (first == second).all():
            return bool(by_day)
        raise DsrayError(
            f"In {self.table.name}, {values[parts.index[first != second][0]]!r} in column {column!r} could have the "
            "day or the month first. Say which, with --set day_first=true or --set day_first=false."
        )


def _without_unit(values: pd.Series) -> pd.Series:
    """Drop a unit that every value has, as in `12 kg`."""
    filled = values[~is_gap(values)]
    first = re.fullmatch(r"[-+\d.,]+( ?[A-Za-z°μ]{1,4})", filled.iloc[0]) if len(filled) else None
    return values.str.removesuffix(first[1]) if first and filled.str.endswith(first[1]).all() else values


def fold_value(value: str) -> str:
    """The same for all spellings of a category. Letter case does tell short codes apart, such as `aB` and `Ab`."""
    value = unicodedata.normalize("NFKC", value)
    return value.casefold() if len(value) > 2 or value.lower() == "no" else value


def _bare(values: pd.Series) -> pd.Series:
    return values.str.replace(_DECORATION, "", regex=True).str.strip().str.replace("\u2212", "-")


def _fits(values: pd.Series) -> dict[str, np.ndarray]:
    """For each decimal mark, which values are numbers."""
    bare = _bare(values)
    return {mark: bare.str.fullmatch(pattern).to_numpy(dtype=bool) for mark, pattern in _NUMBER.items()}


def _evident_mark(fits: dict[str, np.ndarray]) -> str | None:
    with_point, with_comma = fits["."].sum(), fits[","].sum()
    return None if with_point == with_comma else "." if with_point > with_comma else ","
