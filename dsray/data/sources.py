"""A user's tables and description, read but not yet interpreted."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.formats import read_table
from dsray.data.locate import NoTable, SideFile, TaskFiles, locate, named_files, public_part, stem_of
from dsray.data.media.index import MediaIndex
from dsray.data.media.layouts import labelled_files
from dsray.data.tables import Table, from_frame
from dsray.data.totals import without_totals

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class SideTable:
    name: str
    table: Table
    keys: tuple[str, ...] = ()  # as the user named them


@dataclass(frozen=True)
class Tables:
    name: str
    train: Table
    test: Table | None
    sample: Table | None
    sides: tuple[SideTable, ...]
    unread: tuple[str, ...]  # why other tables in the folder could not be read
    description: str
    secret_paths: tuple[Path, ...]  # where labels lie on this machine
    media: MediaIndex
    labelled_by: str | None = None  # where the labels were found, if no table lists them


def read_tables(source: Source, options: TaskOptions) -> Tables:
    if isinstance(source, pd.DataFrame):
        files, media = named_files(Path(), options), MediaIndex.of(None, options.media)
        return _with_others("dataframe", read_rows(source, options), files, media, options, ())
    path = _as_path(source)
    try:
        with locate(path, options) as files:
            whole = path.resolve()
            while whole.name in ("public", "prepared"):
                whole = whole.parent
            name = whole.name.partition(".")[0] if whole.is_file() else whole.name
            secrets = (whole / "private", whole / "prepared", *((path,) if path.is_file() else ()))
            media = MediaIndex.of(public_part(path) if path.is_dir() else path, options.media)
            if isinstance(files.train, NoTable):
                return _from_files(name, files.train, files, media, options, secrets)
            return _with_others(
                name, without_totals(read_table(files.train, options), options), files, media, options, secrets
            )
    except OSError as error:
        raise DsrayError(f"{error.filename or path} can't be read: {error.strerror}.") from None


def read_rows(source: Source, options: TaskOptions) -> Table:
    """Read one table."""
    if isinstance(source, pd.DataFrame):
        return from_frame("the DataFrame", source)
    if not (path := _as_path(source)).is_file():
        raise DsrayError(f"{source} {'is a folder' if path.is_dir() else 'does not exist'}. Give a table's file.")
    return read_table(path, options)


def side_name(path: Path) -> str:
    """Return a side table's name. `train_visits.csv` and `test_visits.csv` are two parts of `visits`."""
    return re.sub(r"^(train|test)(ing)?_|_(train|test)(ing)?$", "", stem_of(path))


def _as_path(source: object) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise DsrayError(f"Can't read data from a {type(source).__name__}. Give a path or a pandas DataFrame.")
    return Path(source).expanduser()


def _from_files(
    name: str, absent: NoTable, files: TaskFiles, media: MediaIndex, options: TaskOptions, secrets: tuple[Path, ...]
) -> Tables:
    """Make the tables of a task whose files are labelled by their folders or names."""
    if not media.files:
        raise absent
    listed = read_table(path, options) if (path := files.sample or files.test) else None
    asks_for_files = listed is None or any(media.find(listed.text(listed.frame.columns[0])[:100], "test"))
    if not asks_for_files or not (found := labelled_files(media, listed, bool(files.sample), options)):
        raise NoTable(f"{absent} Media files can also be labelled by a folder for each class.")
    return replace(_with_others(name, found[0], files, media, options, secrets), labelled_by=found[1])


def _with_others(
    name: str, train: Table, files: TaskFiles, media: MediaIndex, options: TaskOptions, secrets: tuple[Path, ...]
) -> Tables:
    test, sample = (read_table(path, options) if path else None for path in (files.test, files.sample))
    sample = sample and without_totals(sample, options)
    description = files.description.read_text("utf-8-sig", errors="replace") if files.description else ""
    secrets = (
        *secrets,
        *(path for path in (files.train, files.test) if isinstance(path, Path) and path.is_file()),
        *(s.path for s in files.sides),
    )
    sides, unread = _read_sides(files.sides, options)
    resolved = tuple(path.resolve() for path in secrets)
    return Tables(name, train, test, sample, sides, unread, description, resolved, media)


def _read_sides(files: Sequence[SideFile], options: TaskOptions) -> tuple[tuple[SideTable, ...], tuple[str, ...]]:
    sides: dict[str, SideTable] = {}
    unread = []
    for path, keys in files:
        try:
            table = without_totals(read_table(path, options), options)
        except DsrayError as error:
            if options.side_tables:
                raise
            unread.append(str(error))
            continue
        if earlier := sides.get(name := side_name(path)):
            frame = table.frame.rename(columns=earlier.table.match(table.frame))
            table = Table(table.name, pd.concat([earlier.table.frame, frame], ignore_index=True), table.separator)
        sides[name] = SideTable(name, table, keys or (earlier.keys if earlier else ()))
    return tuple(sides.values()), tuple(unread)
