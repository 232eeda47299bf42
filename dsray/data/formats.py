"""Opens a table's file, whatever its format, and refuses one that is past the limits."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import IO, Any

import clevercsv
import pandas as pd
import python_calamine
import webencodings

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.archives import member_names, read_members
from dsray.data.columnar import read_feather, read_parquet
from dsray.data.json_tables import read_json
from dsray.data.limits import CELL_BYTES, check_cells, check_unpacked, check_width, most_in_memory, most_unpacked
from dsray.data.tables import ROWS_TO_INSPECT, Table, from_cells, from_frame, header_place
from dsray.data.workbooks import read_workbook

_WORKBOOKS = "xlsx|xlsm|xlsb|xls|ods"
TABLE_NAME = re.compile(
    rf"\.(csv|tsv|txt|jsonl?|ndjson|parquet|pq|feather|arrow|{_WORKBOOKS})(\.(gz|bz2|xz|zip|7z))?$", re.IGNORECASE
)
_UNREADABLE = (
    *(OSError, ValueError, EOFError, RecursionError, csv.Error, clevercsv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, python_calamine.CalamineError),
)


def read_table(path: Path, options: TaskOptions) -> Table:
    name, packed, encoding = path.name, path.suffix.lower() in _UNPACKERS, options.encoding or "utf-8"
    kind = Path(path.stem if packed else name).suffix.lower().lstrip(".")
    try:
        content = _unpacked(path) if packed else path.read_bytes()
        if kind in ("parquet", "pq"):
            return from_frame(name, read_parquet(name, content))
        if kind in ("feather", "arrow"):
            return from_frame(name, read_feather(name, content))
        if re.fullmatch(_WORKBOOKS, kind):
            return read_workbook(name, content, options.sheet)
        # A byte-order mark overrules the encoding that is given.
        content = webencodings.decode(content, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")[
            0
        ].encode()
        if kind in ("json", "jsonl", "ndjson"):
            return read_json(name, content, by_line=kind != "json")
        return _read_delimited(name, content)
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


def _read_delimited(name: str, content: bytes) -> Table:
    lines = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), ROWS_TO_INSPECT))
    if not any(map(str.strip, lines)):
        raise DsrayError(f"{name} is empty. Give a table with a header and data.")
    dialect = clevercsv.Detector().detect("".join(lines)[:30_000], delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","
    check_width(name, median_low(line.count(separator) + 1 for line in lines if line.strip()))
    how: dict[str, Any] = {"delimiter": separator, "skipinitialspace": separator != "\t"}
    reader, starts, rows = csv.reader((line[:100_000] for line in lines), **how), [0], []
    for row in reader:
        rows.append(row)
        starts.append(reader.line_num)
    header = header_place(rows)
    check_width(name, width := len(rows[header]))
    check_cells(name, content.count(b"\n") * width * CELL_BYTES, most_in_memory(len(content)))
    if above := starts[header]:  # blank lines in the title's place, so that errors keep their line numbers
        content = b"\n" * above + content[len("".join(lines[:above]).encode()) :]
    cells = pd.read_csv(
        io.BytesIO(content), header=None, names=range(width), dtype=str, na_filter=False, skip_blank_lines=False, **how
    )
    return from_cells(name, cells, separator)
