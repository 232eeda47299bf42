"""Opens a table's file, whatever its format, and refuses one that is past the limits."""

import bz2
import codecs
import contextlib
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import IO, Any

import clevercsv
import numpy as np
import pandas as pd
import python_calamine
import webencodings

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.archives import member_names, read_members
from dsray.data.columnar import parquet_parts, read_feather, read_parquet
from dsray.data.json_tables import read_json
from dsray.data.large_csv import Header, Irregular, read_large_csv, read_parts
from dsray.data.limits import CELL_BYTES, check_cells, check_unpacked, check_width, most_in_memory, most_unpacked
from dsray.data.tables import ID_NAME, ROWS_TO_INSPECT, Table, fold_name, from_cells, from_frame, header_place
from dsray.data.workbooks import read_workbook

_WORKBOOKS = "xlsx|xlsm|xlsb|xls|ods"
TABLE_NAME = re.compile(
    rf"\.(csv|tsv|txt|jsonl?|ndjson|parquet|pq|feather|arrow|{_WORKBOOKS})(\.(gz|bz2|xz|zip|7z))?$", re.IGNORECASE
)
LARGE_FILE = 8_000_000  # bytes
_DELIMITED, _HEAD_BYTES = ("csv", "tsv", "txt"), 1 << 20
_UNREADABLE = (
    *(OSError, ValueError, EOFError, RecursionError, csv.Error, clevercsv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, python_calamine.CalamineError),
)


def read_table(path: Path, options: TaskOptions, exactly: bool = False) -> Table:
    """Read a table. With `exactly`, even a large file's measurements keep their spelling."""
    name, kind = path.name, _kind(path)
    with _opened(path, options) as file:
        if kind in ("parquet", "pq"):
            return from_frame(name, read_parquet(name, file))
        if kind in ("feather", "arrow"):
            return from_frame(name, read_feather(name, file.read()))
        if re.fullmatch(_WORKBOOKS, kind):
            return read_workbook(name, file.read(), options.sheet)
        if kind in _DELIMITED and _size(file) > LARGE_FILE:
            with contextlib.suppress(Irregular):
                header = _large_header(name, file, options)
                return read_large_csv(name, file, header, header.names if exactly else _named(header, options))
            file.seek(0)
        content = _decoder(options).decode(file.read(), final=True).encode()
        if kind in ("json", "jsonl", "ndjson"):
            return read_json(name, content, by_line=kind != "json")
        return _read_delimited(name, content)


def read_table_parts(path: Path, options: TaskOptions, rows: int, exact: Iterable[str]) -> Iterator[Table]:
    """Yield a large file in parts of about this many rows. Raise Irregular, at any point, if it must be whole."""
    with _opened(path, options) as file:
        if _kind(path) in ("parquet", "pq") and _size(file) > LARGE_FILE:
            for start, frame in parquet_parts(path.name, file, rows):
                yield replace(from_frame(path.name, frame), row_numbers=np.arange(len(frame)) + start + 1)
        elif _kind(path) in _DELIMITED and _size(file) > LARGE_FILE:
            header = _large_header(path.name, file, options)
            yield from read_parts(path.name, file, header, _named(header, options, *exact), rows)
        else:
            raise Irregular


def _kind(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() in _UNPACKERS else path.name).suffix.lower().lstrip(".")


def _size(file: IO[bytes]) -> int:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def _decoder(options: TaskOptions) -> webencodings.IncrementalDecoder:
    """Return a decoder for the given encoding, which a byte-order mark overrules."""
    encoding = options.encoding or "utf-8"
    return webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")


@contextlib.contextmanager
def _opened(path: Path, options: TaskOptions) -> Iterator[IO[bytes]]:
    """Yield the unpacked file, and name the cause if reading it fails."""
    name, encoding = path.name, options.encoding or "utf-8"
    try:
        with io.BytesIO(_unpacked(path)) if path.suffix.lower() in _UNPACKERS else path.open("rb") as file:
            yield file
    except UnicodeError:
        raise DsrayError(
            f"{name} is not {encoding.upper()} text. Save it as CSV UTF-8, or name its encoding: for Excel in Western "
            "Europe and the Americas, --set encoding=cp1252."
        ) from None
    except _UNREADABLE as error:
        cause = str(getattr(error, "strerror", None) or error).strip().rpartition("error: ")[2][:200]
        raise DsrayError(f"{name} can't be read as a table: {cause}. Check the file.") from None


def _open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]
        if len(members) != 1:
            raise ValueError(f"it holds {len(members)} files, not one")
        return archive.open(members[0])


def _open_7z(path: Path) -> IO[bytes]:
    if len(members := member_names(path)) != 1:
        raise ValueError(f"it holds {len(members)} files, not one")
    return io.BytesIO(b"".join(content.read() for _, _, content in read_members(path, members)))


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zipped,
    ".7z": _open_7z,
}


def _unpacked(path: Path) -> bytes:
    content, packed = io.BytesIO(), path.stat().st_size
    with _UNPACKERS[path.suffix.lower()](path) as file:
        while content.tell() <= most_unpacked(packed) and (chunk := file.read(1 << 24)):
            content.write(chunk)
    check_unpacked(path.name, packed, content.tell())
    return content.getvalue()


def _large_header(name: str, file: IO[bytes], options: TaskOptions) -> Header:
    decoder = _decoder(options)
    lines = list(islice(io.StringIO(decoder.decode(file.read(_HEAD_BYTES)), newline=""), ROWS_TO_INSPECT + 1))
    if len(lines) <= ROWS_TO_INSPECT and _size(file) > _HEAD_BYTES:  # with so many columns, batches would be tiny
        raise Irregular
    separator, names, _, end = _find_header(name, lines[:ROWS_TO_INSPECT])
    if not any(map(str.strip, names)):
        raise Irregular
    return Header(names, end, separator, decoder.encoding.codec_info.name)


def _named(header: Header, options: TaskOptions, *others: str) -> list[str]:
    """Return the columns that may identify rows or be classes, where `1.10` is not `1.1`."""
    given = {fold_name(name) for name in (options.id, options.group_column, *options.column_types, *others) if name}
    return [header.names[0], *(name for name in header.names if fold_name(name) in given or ID_NAME.fullmatch(name))]


def _find_header(name: str, lines: list[str]) -> tuple[str, list[str], int, int]:
    """Return the separator, the header's cells, and the lines at which the header starts and ends."""
    if not any(map(str.strip, lines)):
        raise DsrayError(f"{name} is empty. Give a table with a header and data.")
    dialect = clevercsv.Detector().detect("".join(lines)[:30_000], delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","
    check_width(name, median_low(line.count(separator) + 1 for line in lines if line.strip()))
    reader, starts, rows = csv.reader((line[:100_000] for line in lines), **_dialect(separator)), [0], []
    for row in reader:
        rows.append(row)
        starts.append(reader.line_num)
    header = header_place(rows)
    check_width(name, len(rows[header]))
    return separator, rows[header], starts[header], starts[header + 1]


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": separator != "\t"}


def _read_delimited(name: str, content: bytes) -> Table:
    lines = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), ROWS_TO_INSPECT))
    separator, names, above, _ = _find_header(name, lines)
    how, width = _dialect(separator), len(names)
    check_cells(name, content.count(b"\n") * width * CELL_BYTES, most_in_memory(len(content)))
    if above:  # blank lines in the title's place, so that errors keep their line numbers
        content = b"\n" * above + content[len("".join(lines[:above]).encode()) :]
    cells = pd.read_csv(
        io.BytesIO(content), header=None, names=range(width), dtype=str, na_filter=False, skip_blank_lines=False, **how
    )
    return from_cells(name, cells, separator)
