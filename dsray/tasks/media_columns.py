"""Finds the columns that name images, sounds or signals, and the file of each of their cells."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd
from pandas.api import types

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.core.utils.extras import has_extra, has_module, how_to_install
from dsray.data.findings import Findings
from dsray.data.media.files import FILE_NAME, MEDIA_NAME, MediaFile, MediaKind, sizes_of
from dsray.data.media.index import MediaIndex, Part
from dsray.data.media.layouts import test_files
from dsray.data.sources import Tables
from dsray.data.tables import ID_NAME, Table

_NAMES_FILES = re.compile(r"(?i)file|path|name|image|img|photo|picture|audio|sound|clip|recording|signal|uid|id_?code")
_CELLS_TO_TRY = 60
_WHERE = "Name their folder or archive with --set media=PATH."


@dataclass
class MediaReader:
    """Turns cells into the names of usable files. A cell with none is left empty."""

    index: MediaIndex
    findings: Findings
    files: dict[str, MediaFile] = field(default_factory=dict)  # all that were read, by name
    sizes: dict[str, int] = field(default_factory=dict)

    def read(self, table: Table, column: str, kind: MediaKind, part: Part) -> pd.Series:
        cells = table.text(column)
        found = [file if file and file.kind == kind else None for file in self.index.find(cells, part)]
        sizes = sizes_of({file for file in found if file})
        self.files |= {file.name: file for file in sizes}
        self.sizes |= {file.name: size for file, size in sizes.items()}
        faults = {
            "missing": [cell for cell, file in zip(cells, found, strict=True) if not file],
            "unreadable": [file.name for file in found if file and file not in sizes],
        }
        counts = " and ".join(
            f"{len(names):,} {fault} ({some_of(names, 2)})" for fault, names in faults.items() if names
        )
        message = f"Of the {len(cells):,} {kind} files in {column!r} of {table.name}, there are {counts}."
        named = cells[cells != ""]
        if sum(file in sizes for file in found) < len(named) / 2:
            raise DsrayError(f"{message} {'Check them.' if len(faults['unreadable']) > len(named) / 4 else _WHERE}")
        if counts:
            self.findings.warn(f"{message} They count as {'silent' if kind == 'audio' else 'blank'}.")
        return pd.Series([file.name if file and file in sizes else "" for file in found], dtype="str")


def find_media(tables: Tables, options: TaskOptions, findings: Findings) -> tuple[Tables, dict[str, MediaKind]]:
    """Return each media column's kind, and the tables, with test rows if only a sample or a folder lists them."""
    train, index = tables.train, tables.media
    given = [options.target] if isinstance(options.target, str) else options.target or ()
    left_out = {train.find(name) for name in (*given, *options.drop)}
    head = Table(train.name, train.frame.iloc[:: max(1, len(train.frame) // _CELLS_TO_TRY)])
    words = [
        name for name, cells in head.frame.items() if types.is_string_dtype(cells.dtype) or cells.dtype == "category"
    ]
    suffixed = [name for name in words if name not in left_out and has_suffixes(head.text(name))]
    kinds = {name: kind for name in suffixed if (kind := _kind(index, head.text(name), least=0))}
    if not kinds and (index.files or any(has_suffixes(head.text(name), FILE_NAME) for name in words)):
        kinds = _named_by_ids(tables, head, [name for name in train.frame if name not in left_out], options)
    if lost := [name for name in suffixed if name not in kinds]:
        message = (
            f"{lost[0]!r} of {train.name} names files, such as {max(head.text(lost[0]))[:60]!r}, that were not found."
        )
        if not kinds and (
            index.named or sum(not ID_NAME.fullmatch(name) for name in train.frame if name not in lost) < 2
        ):
            raise DsrayError(f"{message} {_WHERE}")
        findings.warn(f"{message} {_WHERE}")
    if index.named and not kinds:
        raise DsrayError(
            f"No column of {train.name} names the files in {some_of(options.media)}. Check the option media."
        )
    if not kinds or tables.test:
        return tables, kinds
    column, kind = next(iter(kinds.items()))
    return _with_test_rows(tables, column, kind, has_suffixes(head.text(column), FILE_NAME), options, findings), kinds


def _named_by_ids(tables: Tables, head: Table, names: list[str], options: TaskOptions) -> dict[str, MediaKind]:
    """Return the first column of ids that names files. Signals can have several, each with a folder of its name."""
    index = tables.media
    ids = (name for name in names if _may_name_files(tables.train, name, options))
    kinds = next(({name: kind} for name in ids if (kind := _kind(index, head.text(name), least=0.5))), {})
    if set(kinds.values()) - {"signal"}:
        return kinds
    folders = {file.name.rpartition("/")[0].lower() for file in index.files if file.kind == "signal"}
    for name in filter(ID_NAME.fullmatch, names):
        thing = name[:-2].strip(" _.-").lower()
        if len(thing) > 2 and any(thing in folder for folder in folders) and _kind(index, head.text(name), 0.5):
            kinds[name] = "signal"
    return {name: kind for name, kind in kinds.items() if _test_rows_have_files(tables, name)}


def _test_rows_have_files(tables: Tables, name: str) -> bool:
    """Signals that only the training rows have are no input."""
    if (listed := tables.test or tables.sample) is None:
        return True
    own = listed.find(name) or (None if tables.test else listed.frame.columns[0])
    return bool(own) and any(tables.media.find(listed.text(str(own))[:_CELLS_TO_TRY], "test"))


def has_suffixes(cells: pd.Series, suffix: re.Pattern[str] = MEDIA_NAME) -> bool:
    named = [bool(suffix.search(cell)) and "://" not in cell for cell in cells if cell]
    return sum(named) > len(named) / 2


def _may_name_files(table: Table, name: str, options: TaskOptions) -> bool:
    likely = name in (table.frame.columns[0], options.id) or ID_NAME.fullmatch(name) or _NAMES_FILES.search(name)
    return bool(likely) and table.frame[name].astype("str").nunique() > len(table.frame) / 2


def _kind(index: MediaIndex, cells: pd.Series, least: float) -> MediaKind | None:
    kinds = Counter(file.kind for file in index.find(cells, "train") if file)
    return kinds.most_common(1)[0][0] if kinds.total() > least * len(cells) else None


def _with_test_rows(
    tables: Tables, column: str, kind: MediaKind, suffixed: bool, options: TaskOptions, findings: Findings
) -> Tables:
    if sample := tables.sample:
        ids = sample.text(own := sample.find(column) or sample.frame.columns[0])
        frame = pd.DataFrame({own: ids} if sample.find(column) else {own: ids, column: ids})
        test: Table | None = Table(f"the ids of {sample.name}", frame)
    else:
        test = test_files(tables.media, kind, column, suffixed)
    if test and tables.sides and options.side_tables is None:  # such as annotations, which tell the answers
        names = some_of(side.table.name for side in tables.sides)
        findings.warn(f"{names} may describe only the training files, and is left out. To use it, set side_tables.")
        tables = replace(tables, sides=())
    return replace(tables, test=test)


def note_media(kinds: Mapping[str, MediaKind], reader: MediaReader) -> None:
    """Record which media were found, and what a missing extra would add."""
    for kind in dict.fromkeys(kinds.values()):
        files = [file for file in reader.files.values() if file.kind == kind]
        size = sum(reader.sizes[file.name] for file in files)
        columns = some_of(name for name in kinds if kinds[name] == kind)
        reader.findings.add(f"{kind} files", f"{len(files):,}, {size / 1e6:,.1f} MB", f"named by {columns}")
        if any(file.is_dicom for file in files) and not has_extra("dicom"):
            raise DsrayError(f"Reading DICOM files needs the dicom extra. {how_to_install('dicom')}")
        if kind == "signal":
            continue
        extra = "vision" if kind == "image" else "audio"
        if kind == "audio" and not has_module("soundfile"):
            raise DsrayError(f"Reading sounds needs the audio extra. {how_to_install(extra)}")
        if not has_extra(extra):
            reader.findings.warn(f"Pretrained {kind} networks need the {extra} extra. {how_to_install(extra)}")
