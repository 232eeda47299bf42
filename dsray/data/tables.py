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
GAPS = {"", "na", "n/a", "nan", "nat", "null", "none", "?", "-", "--", ".", "#n/a", "<na>", "#div/0!", "#value!"}
FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(("false", "f", "no", "n", "0"), 0)


@dataclass(frozen=True)
class Table:
    """A delimited file's cells stay text until a typed reading is asked for, so ids and labels keep their spelling."""

    name: str
    frame: pd.DataFrame
    separator: str | None = None  # of a delimited file
    row_numbers: np.ndarray | None = None  # each row's, counted from the header with any blank rows
    blank_at_end: int = 0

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
        return _as_text(self.frame[column])

    def categories(self, column: str) -> pd.Series:
        """Return `text` as a category, which is much quicker for a long column. An empty cell is missing."""
        if types.is_object_dtype(cells := self.frame[column]):
            cells = self.text(column)
        codes, distinct = pd.factorize(cells)
        if types.is_integer_dtype(distinct):
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(pa.array(distinct).cast(pa.string()), "str")))
        text = _as_text(pd.Series(distinct))
        merged, spellings = pd.factorize(text.where(text != ""))
        return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], spellings))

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


def _text_sizes(cells: pd.Series) -> pd.Series | None:
    if isinstance(cells.dtype, pd.CategoricalDtype):  # without writing each row out
        return pd.Series(np.append(cells.cat.categories.astype("str").str.len(), 0)[cells.cat.codes])
    return cells.astype("str").str.len() if types.is_string_dtype(cells.dtype) else None


def _as_text(column: pd.Series) -> pd.Series:
    if types.is_object_dtype(column):
        column = column.map(_cell_text, na_action="ignore")
    elif types.is_float_dtype(column) and ((column.dropna() % 1 == 0) & (column.dropna().abs() < 2**53)).all():
        column = column.astype("Int64")  # pandas makes floats of whole numbers that have gaps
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
