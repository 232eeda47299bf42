"""A table of cells as people save it, with its header found and its columns named."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from dsray.core.errors import DsrayError, some_of
from dsray.data.limits import LONGEST_CELL, check_width

ROWS_TO_INSPECT = 40
ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row_?names?|unnamed: 0)|.*[a-z](Id|ID)")
GAPS = {"", "na", "n/a", "nan", "nat", "null", "none", "?", "-", "--", ".", "#n/a", "<na>", "#div/0!", "#value!"}
FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(("false", "f", "no", "n", "0"), 0)


@dataclass(frozen=True)
class Table:
    """A delimited file's cells stay text until a typed reading is asked for, so ids and labels keep their spelling.

    A large file's are stored compactly: see `large_csv.py`.
    """

    name: str
    frame: pd.DataFrame
    separator: str | None = None  # of a delimited file
    row_numbers: np.ndarray | None = None  # each row's, counted from the header with any blank rows
    blank_at_end: int = 0
    gaps_among_numbers: frozenset[str] = frozenset()  # words such as `NA`, in columns that were read as numbers

    def find(self, column: str) -> str | None:
        """Return this table's spelling of a column's name."""
        if column in self.frame.columns:
            return column
        alike = self._by_folded_name.get(fold_name(column), [])
        return alike[0] if len(alike) == 1 else None

    def match(self, columns: Iterable[str]) -> dict[str, str]:
        """`find` for another table's columns, of which two may differ only in spelling. None is matched twice."""
        found = {column: own for column in columns if (own := self.find(column))}
        claims = Counter(found.values())
        return {column: own for column, own in found.items() if own == column or claims[own] == 1}

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.frame.columns:
            names.setdefault(fold_name(name), []).append(name)
        return names

    def as_text(self) -> pd.DataFrame:
        return pd.DataFrame({column: self.text(column) for column in self.frame})

    def text(self, column: str) -> pd.Series:
        return as_text(self.frame[column])

    def is_written(self, column: str) -> bool:
        """Return whether a column holds cells as they were written, and not typed values."""
        cells = self.frame[column]
        is_compact = self.separator is not None and isinstance(cells.dtype, pd.CategoricalDtype)
        return is_compact or types.is_string_dtype(cells)

    def is_category(self, column: str) -> bool:
        """Return whether a column was given as a category."""
        return isinstance(self.frame[column].dtype, pd.CategoricalDtype) and self.separator is None

    def is_unique(self, column: str) -> bool:
        if not types.is_numeric_dtype(cells := self.frame[column]):
            return len(self.distinct(column)[1]) == len(cells)
        return bool((np.diff(cells.to_numpy(float, na_value=np.nan)) > 0).all() or cells.is_unique)

    def distinct(self, column: str) -> tuple[np.ndarray, pd.Index]:
        """Return each row's place among the column's distinct texts, and those texts."""
        if column not in self._distinct:
            cells = self.frame[column]
            codes, values = _factorized(as_text(cells) if types.is_object_dtype(cells) else cells)
            codes, texts = codes.astype(np.min_scalar_type(-len(values) - 1)), as_text(pd.Series(values))
            if (codes < 0).any():
                texts = pd.concat([texts, pd.Series([""], dtype="str")])
            if not (types.is_string_dtype(cells) and texts.equals(pd.Series(values))):  # some may now be the same
                merged, texts = pd.factorize(texts)
                codes = merged.astype(codes.dtype)[codes]
            self._distinct[column] = codes, pd.Index(texts, dtype="str")
        return self._distinct[column]

    @cached_property
    def _distinct(self) -> dict[str, tuple[np.ndarray, pd.Index]]:
        return {}

    def categories(self, column: str) -> pd.Series:
        """Return `text` as a category, which is much quicker for a long column. An empty cell is missing."""
        codes, texts = self.distinct(column)
        places = np.where(texts == "", -1, np.cumsum(texts != "") - 1).astype(codes.dtype)
        return pd.Series(pd.Categorical.from_codes(places[codes], texts[texts != ""]))

    def row_number(self, rows: Any) -> Any:
        """Return the number that a row, or each of an array of rows, has in the file. The first is 1."""
        return rows + 1 if self.row_numbers is None else self.row_numbers[rows]

    def with_blank_rows(self, expected: int | None = None) -> "Table":
        """Put the file's blank rows back, for where a row is known only by its position.

        That is done if it gives the `expected` count. Without one, blank rows count unless they space out the file.
        """
        count, last = len(self.frame), self.row_number(len(self.frame) - 1)
        total = (last if last - count < count - 1 or last <= 3 else count) if expected is None else expected
        if total == count or not last <= total <= last + self.blank_at_end:
            return self
        frame = self.frame.set_axis(self.row_number(np.arange(count)) - 1).reindex(range(total))
        return Table(self.name, frame, self.separator)


def fold_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def header_place(rows: Sequence[Sequence[str]]) -> int:
    """Find the header: the first row that is as full as any, allowing for an unnamed index column."""
    marks = [[bool(cell.strip()) for cell in row] for row in rows]
    usual = Counter(len(filled) for filled in reversed(marks) if any(filled)).most_common(1)
    width = max((sum(filled) for filled in marks if usual and len(filled) == usual[0][0]), default=0)
    for place, filled in enumerate(marks):
        if any(filled) and (sum(filled) + (not filled[0]) >= width or sum(filled) > max(2, width * 0.6)):
            return place
    return 0


def from_cells(name: str, cells: pd.DataFrame, separator: str | None = None) -> Table:
    """Make a table of cells that start with the header. Their index counts the file's rows."""
    filled = pd.DataFrame({place: column.astype("str").str.strip() != "" for place, column in cells.items()})
    if not filled.any(axis=None):
        raise DsrayError(f"{name} has no rows. Give a table with a header and data.")
    end, cells = cells.index[-1], cells.loc[filled.any(axis=1), filled.any(axis=0)]
    body = cells.iloc[1:]
    if types.is_object_dtype(cells.dtypes.iloc[0]):
        body = body.mask(body == "").infer_objects()
    table = from_frame(name, body.set_axis(list(map(_cell_text, cells.iloc[0])), axis=1), separator)
    return replace(table, row_numbers=np.asarray(body.index - cells.index[0]), blank_at_end=end - cells.index[-1])


def from_frame(name: str, frame: pd.DataFrame, separator: str | None = None) -> Table:
    check_width(name, frame.shape[1])
    if named := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(named)
    given = [str(column) if str(column).strip() else f"Unnamed: {place}" for place, column in enumerate(frame.columns)]
    stripped = Counter(map(str.strip, given))
    names = [column.strip() if stripped[column.strip()] == 1 else column for column in given]
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise DsrayError(f"{name} has several columns named {some_of(repeated)}. Give each its own name.")
    if frame.empty:
        raise DsrayError(f"{name} has no rows. Give a table with a header and data.")
    frame = frame.set_axis(names, axis=1).reset_index(drop=True)
    for column, cells in frame.items():
        if types.is_timedelta64_dtype(cells):
            frame[column] = cells.dt.total_seconds()
        elif (sizes := _text_sizes(cells)) is not None and sizes.max() > LONGEST_CELL:
            raise DsrayError(
                f"Row {sizes.argmax() + 1} of {name} has {sizes.max():,.0f} characters in {column[:60]!r}, and the "
                f"limit is {LONGEST_CELL:,}. Shorten it, or look for a quote that is not closed."
            )
    return Table(name, frame, separator)


def _factorized(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    is_whole = isinstance(cells.dtype, pd.CategoricalDtype) and not cells.hasnans
    if is_whole and np.bincount(codes := cells.cat.codes.to_numpy(), minlength=len(cells.cat.categories)).all():
        return codes, cells.cat.categories
    codes, values = pd.factorize(cells)
    return codes, values


def _text_sizes(cells: pd.Series) -> pd.Series | None:
    if isinstance(cells.dtype, pd.CategoricalDtype):  # without writing each row out
        sizes = np.append(cells.cat.categories.astype("str").str.len(), 0)
        return pd.Series(sizes[cells.cat.codes]) if sizes.max() > LONGEST_CELL else None
    return cells.astype("str").str.len() if types.is_string_dtype(cells.dtype) else None


def as_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        texts = np.append(column.cat.categories.astype("str").str.strip(), "")
        return pd.Series(pd.array(texts, "str").take(column.cat.codes.to_numpy()), column.index, name=column.name)
    if types.is_object_dtype(column):
        column = column.map(_cell_text, na_action="ignore")
    elif types.is_float_dtype(column) and ((column.dropna() % 1 == 0) & (column.dropna().abs() < 2**53)).all():
        column = column.astype("Int64")  # pandas makes floats of whole numbers that have gaps
    if types.is_integer_dtype(column):  # Arrow is many times quicker
        return pd.Series(pa.array(column).cast(pa.large_string()).fill_null(""), column.index, "str", column.name)
    return column.astype("str").fillna("").str.strip()


def _cell_text(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return ";".join(map(_cell_text, cell))
    return str(int(cell)) if isinstance(cell, float) and cell % 1 == 0 and abs(cell) < 2**53 else str(cell)


def is_gap(text: pd.Series) -> pd.Series:
    return text.str.lower().isin(GAPS)


def fold_value(value: str) -> str:
    """Return a key that all spellings of a category share. Letter case does tell codes such as `aB` apart."""
    value = unicodedata.normalize("NFKC", value)
    if value.endswith(".0") and value[:-2].isdigit():
        return value[:-2]
    folded = value.casefold()
    return folded if (len(value) > 2 and not is_genotype(folded)) or folded == "no" else value


def is_genotype(folded: str) -> bool:
    """Return whether a value is made of doubled letters, as `Aa` and `AaBB` are, whose case is all that it says."""
    return folded.isalpha() and folded[::2] == folded[1::2]
