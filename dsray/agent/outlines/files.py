"""The structure of one file. Readers that need a whole file, and so could hang on it, run in a process of their own."""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import re
import sqlite3
import time
import zipfile
from collections.abc import Callable
from datetime import date, datetime
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any

from pydantic_core import from_json

from dsray.agent.outlines import Outline
from dsray.agent.tools.bounded import run_bounded
from dsray.agent.tools.folder import Folder
from dsray.agent.tools.images import FORMATS
from dsray.agent.tools.markup import HTML_SUFFIXES, html_as_text
from dsray.agent.tools.texts import MOST_PDF_BYTES, clip, decode, is_pdf, is_text, pdf_pages
from dsray.agent.tools.tool import ToolError
from dsray.core.errors import some_of
from dsray.core.utils.strings import one_line

_SAMPLE_BYTES = 5_000_000
_MOST_PARTS = 30  # of a workbook's sheets, a database's tables or an object's keys
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def outline(folder: Folder, path: PurePosixPath, seconds: float) -> Outline:
    try:
        with folder.open(path) as file:
            return _outline(folder, path, file, min(seconds, 15))
    except Exception as error:  # noqa: BLE001 - parsers raise anything on damaged input
        return (f"can't be read: {clip(one_line(str(error)), 200)}",)


def _outline(folder: Folder, path: PurePosixPath, file: IO[bytes], seconds: float) -> Outline:
    start, suffix = file.read(16), path.suffix.lower()
    file.seek(0)
    if is_pdf(start):
        return run_bounded("Opening it", seconds, _pdf, folder, path)
    if start == b"SQLite format 3\0":
        return run_bounded("Opening it", seconds, _database, folder, path)
    if suffix in _WORKBOOKS:
        from dsray.agent.outlines.tables import workbook

        return workbook(path, *run_bounded("Opening it", seconds, _sheets, folder, path))
    if suffix in (".parquet", ".pq", ".feather", ".arrow"):
        from dsray.agent.outlines.tables import columnar

        return columnar(path, file)
    if suffix == ".zip":
        members = (archive := zipfile.ZipFile(file)).namelist()
        if len(members) != 1:
            return (f"a zip archive of {len(members):,} files: {some_of(members, 12)}",)
        return _stream(path, PurePosixPath(members[0]).suffix.lower(), archive.open(members[0]), None)
    if suffix in _UNPACKERS:
        return _stream(path, path.with_suffix("").suffix.lower(), _UNPACKERS[suffix](file), None)
    return _stream(path, suffix, file, folder.status(path).st_size)


def _stream(path: PurePosixPath, suffix: str, file: IO[bytes], size: int | None) -> Outline:
    content = file.read(_SAMPLE_BYTES)
    whole = not file.read(1)
    if not is_text(content):
        return _binary(content)
    if not (text := decode(content)).strip():
        return ("empty",)
    if suffix in (".json", ".jsonl", ".ndjson", ".geojson"):
        return _json(text, whole)
    if suffix in (".csv", ".tsv", ".psv", ".tab", ".txt", ".dat"):
        from dsray.agent.outlines.tables import delimited

        share = 1.0 if whole else len(content) / size if size else None
        if table := delimited(path, content, share, surely=suffix not in (".txt", ".dat")):
            return table
    kind = f"text, {'' if whole else 'over '}{len(text.splitlines()):,} lines"
    return _prose(kind, html_as_text(text) if suffix in HTML_SUFFIXES else text)


def _binary(content: bytes) -> Outline:
    import PIL.Image

    with contextlib.suppress(OSError), PIL.Image.open(io.BytesIO(content), formats=FORMATS) as image:
        return (f"a {image.format} image, {image.width} x {image.height} pixels, {image.mode}",)
    return ("binary data",)


def _prose(kind: str, text: str) -> Outline:
    def start(length: int) -> str:
        shown = clip(re.sub(r"\s*\n\s*\n", "\n", text[: 2 * length].strip()), length)
        return ("It starts:" if len(text.strip()) > length else "It reads:") + f"\n{shown}".replace("\n", "\n  ")

    headings = re.findall(r"^#{1,4} +(\S.*)", text, re.MULTILINE)
    if len(text) > 600 and headings:
        kind += f", with the headings {some_of(headings, 20)}"
    return tuple(f"{kind}. {start(length)}" for length in (4000, 1500, 600, 120))


def _pdf(folder: Folder, path: PurePosixPath) -> Outline:
    with folder.open(path) as file:
        if len(content := file.read(MOST_PDF_BYTES + 1)) > MOST_PDF_BYTES:
            raise ToolError("it is a very large PDF. Read it with pypdf.")
    count, pages = pdf_pages(content)
    text = "\n".join(islice(pages, 3)).strip()
    kind = f"a PDF of {count:,} pages"
    if count > 3 and text:
        text += "\n[More pages follow.]"
    return _prose(kind, text) if text else (f"{kind}, with no text at its start: it may be a scan",)


def _json(text: str, whole: bool) -> Outline:
    counted = "" if whole else " Counts are of the file's start."
    lines = [line for line in text.split("\n")[: None if whole else -1] if line.strip()]
    try:
        kind, value = "JSON", json.loads(text) if whole else from_json(text, allow_partial=True)
        if not whole and lines[1:]:
            with contextlib.suppress(ValueError):
                kind, value = "JSON lines", [json.loads(line) for line in lines]
    except ValueError as error:
        try:
            kind, value = "JSON lines", [json.loads(line) for line in lines]
        except ValueError:
            return _prose(f"not valid JSON ({error})", text)
    example = json.dumps(value[:1] if isinstance(value, list) else value, ensure_ascii=False)
    deep, shallow = (f"{kind}: {_shape([value], depth)}.{counted}" for depth in (5, 2))
    return f"{deep}\n  It starts: {clip(example, 400)}", deep, shallow


def _shape(values: list[Any], depth: int) -> str:
    """Describe the types of JSON values in the same place. A key with ? is in only some of the objects."""
    lists = [value for value in values if isinstance(value, list)]
    objects = [value for value in values if isinstance(value, dict)]
    kinds = sorted({"null" if value is None else type(value).__name__ for value in values} - {"list", "dict"})
    if lists:
        items = list(islice((item for found in lists for item in found), 2000))
        count = f"{len(lists[0]):,} " if len(values) == 1 else ""
        kinds.append(f"list of {count}{_shape(items, depth - 1)}" if items and depth else "list")
    if objects and depth:
        by_key: dict[str, list[Any]] = {}
        for key, value in islice((pair for found in objects for pair in found.items()), 200_000):
            by_key.setdefault(key, []).append(value)
        shown = [
            f"{key[:60]!r}{'?' if len(found) < len(objects) else ''}: {_shape(found, depth - 1)}"
            for key, found in islice(by_key.items(), _MOST_PARTS if len(by_key) < 100 else 3)
        ]
        kinds.append("{" + ", ".join(shown + ([f"... {len(by_key):,} keys"] if len(by_key) > len(shown) else [])) + "}")
    elif objects:
        kinds.append("object")
    return " or ".join(kinds)


def _sheets(folder: Folder, path: PurePosixPath) -> tuple[dict[str, tuple[int, list[list[Any]]]], int]:
    """Return each sheet's height and first rows, with cells as pandas gives them, and the number of sheets."""
    import python_calamine

    def plain(cell: object) -> object:
        if type(cell) is date:
            return datetime.combine(cell, datetime.min.time())
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    with folder.open(path) as file:
        book = python_calamine.CalamineWorkbook.from_filelike(file)
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet]
    sheets = {}
    for sheet in map(book.get_sheet_by_name, names[:_MOST_PARTS]):
        rows = sheet.to_python(skip_empty_area=False, nrows=2000) if sheet.end else []
        sheets[sheet.name] = sheet.end[0] + 1 if sheet.end else 0, [list(map(plain, row)) for row in rows]
    return sheets, len(names)


def _database(folder: Folder, path: PurePosixPath) -> Outline:
    # As immutable, it is opened without writing a lock or a log beside it.
    database = sqlite3.connect(f"{(folder.root / folder.locate(path)).as_uri()}?immutable=1", uri=True)
    database.text_factory = decode
    listed = "SELECT type, name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    tables = database.execute(listed).fetchall()
    head = f"an SQLite database of {len(tables):,} tables. Read it with sqlite3 and pd.read_sql."
    described = [_database_table(database, kind, name) for kind, name in tables[:_MOST_PARTS]]
    return tuple("\n  ".join([head, *(versions[level] for versions in described)]) for level in range(3))


def _database_table(database: sqlite3.Connection, kind: str, name: str) -> Outline:
    deadline = time.monotonic() + 0.3  # counting reads a whole table, and a view may never end
    database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    columns, links, first, count = [], {}, None, ""
    with contextlib.suppress(sqlite3.Error):
        columns = database.execute("SELECT name, type, pk FROM pragma_table_info(?)", [name]).fetchall()
        keys = database.execute('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [name])
        links = {own: f" -> {table}" + (f".{column}" if column else "") for own, table, column in keys}
        quoted = '"' + name.replace('"', '""') + '"'
        first = database.execute(f"SELECT * FROM {quoted} LIMIT 1").fetchone()
        count = f", {database.execute(f'SELECT count(*) FROM {quoted} WHERE 1').fetchone()[0]:,} rows"
    head = f"{kind} {name!r}{count}: "
    typed = ", ".join(f"{own} {held}{' key' if key else ''}{links.get(own, '')}" for own, held, key in columns)
    example = f"\n    first row: {clip(repr(first), 200)}" if first else ""
    return head + typed + example, head + typed, head + ", ".join(column[0] for column in columns)
