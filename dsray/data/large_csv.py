"""Reads a large delimited file in batches, and stores each column compactly.

The first batch shows what a column holds. Few distinct texts become a category. Whole numbers become integers where
that keeps their spelling, and measurements become floats. Anything else stays text.
"""

import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import IO, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dsray.data.limits import CELL_BYTES, check_cells, most_in_memory
from dsray.data.number_cells import NumberCells, evident_mark
from dsray.data.tables import GAPS, Table, from_frame

_BATCH_BYTES = 1 << 22
_SAMPLE, _FEW = 5000, 0.5  # rows, and the share of them that may differ in a category
_LARGEST_EXACT = 2**53  # in a float

Storage = Literal["category", "integer", "float", "text"]


class Irregular(Exception):
    """The file has short rows, spaces after its separators or the like, and needs the general reader."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    lines: int  # up to the first row
    separator: str
    encoding: str


def read_large_csv(name: str, file: IO[bytes], header: Header, exact: Iterable[str]) -> Table:
    """Read a whole file. The `exact` columns keep their spelling, even if they hold measurements."""
    return _table(name, _batches(name, file, header), header, set(exact))


def read_parts(name: str, file: IO[bytes], header: Header, exact: Iterable[str], rows: int) -> Iterator[Table]:
    """Yield a file in parts of at least this many rows."""
    batches, before = _batches(name, file, header), 0
    while part := list(_up_to(batches, rows)):
        table = _table(name, part, header, set(exact))
        yield replace(table, row_numbers=table.row_number(np.arange(len(table.frame))) + before)
        before += sum(map(len, part))


def _up_to(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        if (rows := rows - len(batch)) <= 0:
            return


def _batches(name: str, file: IO[bytes], header: Header) -> Iterator[pa.RecordBatch]:
    # Arrow reads ahead in a thread, even after an error, so it needs a position in the file of its own.
    source = pa.BufferReader(file.getvalue()) if isinstance(file, io.BytesIO) else pa.OSFile(file.name)
    places, most = list(map(str, range(len(header.names)))), most_in_memory(source.size())
    reading = pa.csv.ReadOptions(
        block_size=_BATCH_BYTES, skip_rows=header.lines, column_names=places, encoding=header.encoding
    )
    parsing = pa.csv.ParseOptions(delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False)
    converting = pa.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string()))
    cells = 0
    try:
        for batch in pa.csv.open_csv(source, reading, parsing, converting):
            check_cells(name, (cells := cells + len(batch) * len(places)) * CELL_BYTES, most)
            yield batch
    except (pa.ArrowInvalid, UnicodeError):
        raise Irregular from None


class _Column:
    def __init__(self, first: pa.Array, is_exact: bool) -> None:
        sample = first.take(np.arange(0, len(first), len(first) // _SAMPLE + 1))
        cells = NumberCells(pd.Series(sample.unique(), dtype="str"))
        self.gaps = {*cells.values[cells.values.str.lower().isin(GAPS)], ""}
        self.chunks: list[pa.Array] = []
        self.storage: Storage = "text"
        if len(cells.values) <= _FEW * len(sample):
            self.storage = "category"
        elif cells.values.str.fullmatch(r"-?\d*").all():
            self.storage = "integer"
        elif not is_exact and cells.all_plain and evident_mark(cells.plain_fits) == ".":
            self.storage = "float"

    def add(self, cells: pa.Array) -> None:
        if self.storage in ("integer", "float"):
            try:
                self.chunks.append(self._numbers(cells))
                return
            except pa.ArrowInvalid:  # a word among the numbers, which the typed reader will make sense of
                self.chunks, self.storage = [chunk.cast(pa.string()).fill_null("") for chunk in self.chunks], "text"
        self.chunks.append(cells.dictionary_encode() if self.storage == "category" else cells)
        texts = self.chunks[-1].dictionary if self.storage == "category" else cells
        if pc.any(pc.starts_with(texts, " ")).as_py():
            raise Irregular

    def _numbers(self, cells: pa.Array) -> pa.Array:
        is_gap = pc.is_in(cells, pa.array(self.gaps if self.storage == "float" else [""]))
        cells = pc.if_else(is_gap, None, cells) if pc.any(is_gap).as_py() else cells
        if self.storage == "float":
            return cells.cast(pa.float64())
        numbers = cells.cast(pa.int64())
        if not numbers.cast(pa.string()).equals(cells) or (pc.max(pc.abs(numbers)).as_py() or 0) >= _LARGEST_EXACT:
            raise pa.ArrowInvalid("a number would lose its spelling")
        return numbers

    def joined(self) -> pd.Series:
        chunks, self.chunks = self.chunks, []
        return pa.chunked_array(chunks).to_pandas()


def _table(name: str, batches: Iterable[pa.RecordBatch], header: Header, exact: set[str]) -> Table:
    columns: list[_Column] = []
    with ThreadPoolExecutor() as threads:
        adding: Iterable[None] = ()
        for batch in batches:  # the next is parsed while this one is converted
            list(adding)
            pairs = zip(batch.columns, header.names, strict=True)
            columns = columns or [_Column(cells, own in exact) for cells, own in pairs]
            adding = threads.map(_Column.add, columns, batch.columns)
        list(adding)
    if not columns:
        raise Irregular
    frame = pd.DataFrame(dict(enumerate(column.joined() for column in columns)), copy=False)
    is_kept = [bool(own.strip() or not _blank(frame[place]).all()) for place, own in enumerate(header.names)]
    blank = np.arange(len(frame))
    for place in frame:
        blank = blank[_blank(frame[place] if len(blank) == len(frame) else frame[place].take(blank))]
    rows = np.delete(np.arange(len(frame)), blank) if len(blank) else None
    frame = frame.set_axis(header.names, axis=1).loc[:, is_kept]
    table = from_frame(name, frame if rows is None else frame.take(rows), header.separator)
    gaps = frozenset(word for column in columns if column.storage == "float" for word in column.gaps)
    table = replace(table, gaps_among_numbers=gaps)
    return table if rows is None else replace(table, row_numbers=rows + 1, blank_at_end=len(frame) - 1 - rows[-1])


def _blank(cells: pd.Series) -> np.ndarray:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return np.asarray((cells.cat.categories.str.strip() == "")[cells.cat.codes.to_numpy()])
    return np.asarray(cells.isna() if cells.dtype.kind in "if" else cells.str.strip() == "")
