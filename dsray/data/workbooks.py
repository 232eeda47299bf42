"""Reads the table in an Excel or OpenDocument workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import pandas as pd
import python_calamine

from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.data.limits import CELL_BYTES, check_cells, check_unpacked, check_width, most_in_memory
from dsray.data.tables import ROWS_TO_INSPECT, Table, from_cells, header_place

_Rows = dict[int, dict[int, object]]  # the cells that hold something, by row and column
_EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def read_workbook(name: str, content: bytes, wanted: str | None) -> Table:
    is_sparse = False
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_unpacked(name, len(content), sum(part.file_size for part in archive.filelist))
            is_sparse = any(_is_sparse(archive, part) for part in archive.filelist if "worksheets/" in part.filename)
    names, read = _open_by_cell(content) if is_sparse else _open_as_grid(content)
    chosen = [sheet for sheet in names if wanted and sheet.casefold() == wanted.casefold()]
    if wanted and not chosen and len(names) > 1:
        raise DsrayError(f"{name} has no sheet {wanted!r}. {did_you_mean(wanted, names)}")
    sheets = {sheet: _filled(read(sheet)) for sheet in chosen or names}
    columns = {sheet: sorted(set().union(*rows.values())) for sheet, rows in sheets.items()}
    tables = [sheet for sheet in sheets if len(sheets[sheet]) > 1 and len(columns[sheet]) > 1] or list(sheets)[:1]
    if len(tables) != 1:
        raise DsrayError(f"{name} has tables on several sheets: {some_of(tables)}. Choose one with --set sheet=NAME.")
    rows, places = sheets[tables[0]], columns[tables[0]]
    check_width(name, len(places))
    check_cells(name, len(rows) * len(places) * CELL_BYTES, most_in_memory(len(content)))
    grid = [[row.get(place, "") for place in places] for row in rows.values()]
    above = header_place([list(map(str, row)) for row in islice(grid, ROWS_TO_INSPECT)])
    return from_cells(name, pd.DataFrame(grid[above:], list(rows)[above:], dtype=object))


def _is_sparse(archive: zipfile.ZipFile, sheet: zipfile.ZipInfo) -> bool:
    """Return whether a stray cell far from the table makes the sheet's grid much larger than what it holds."""
    with archive.open(sheet) as file:
        extent = _EXTENT.search(file.read(4096))
    width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(extent[1]))) if extent else 0
    return bool(extent and width * int(extent[2]) > max(10**6, sheet.file_size))


def _open_as_grid(content: bytes) -> tuple[list[str], Callable[[str], Iterable[Sequence[object]]]]:
    """Open a workbook with Calamine, which is fast, but allocates each sheet's whole grid."""
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet]
    return names, lambda name: sheet.iter_rows() if (sheet := book.get_sheet_by_name(name)).height else []


def _open_by_cell(content: bytes) -> tuple[list[str], Callable[[str], Iterable[Sequence[object]]]]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # so that rows are not padded
    return [sheet.title for sheet in book.worksheets], lambda name: book[name].iter_rows(values_only=True)


def _filled(rows: Iterable[Sequence[object]]) -> _Rows:
    cells = ({place: cell for place, cell in enumerate(row) if cell is not None and cell != ""} for row in rows)
    return {number: row for number, row in enumerate(cells) if row}
