"""A user's tables and description, read but not yet interpreted."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, NoTable
from dsray.core.options import Problem, TaskOptions
from dsray.data.formats import read_table
from dsray.data.json_tables import COCO_LABEL
from dsray.data.labels import label_key
from dsray.data.locate import SideFile, TaskFiles, locate, named_files, public_part, read_description, stem_of
from dsray.data.media.index import MediaIndex
from dsray.data.media.layouts import BY_FOLDER, labelled_files, marked_images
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
    regions: Problem | None = None  # if those labels are masks or boxes
    label_file: str | None = None  # the table that the targets were joined from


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
            train = without_totals(read_table(files.train, options), options)
            tables = _with_labels(_with_others(name, train, files, media, options, secrets), files.labels, options)
            is_annotated = files.is_coco and train.frame.columns[-1] == COCO_LABEL
            return replace(tables, labelled_by="the annotations") if is_annotated else tables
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
    if all(file.kind == "signal" for file in media.files):
        raise absent
    listed = read_table(path, options) if (path := files.sample or files.test) else None
    asks_for_files = listed is None or any(media.find(listed.text(listed.frame.columns[0])[:100], "test"))
    classes = labelled_files(media, listed, bool(files.sample), options) if asks_for_files else None
    may_be_marked = asks_for_files and options.problem in (None, "masks", "boxes")
    if may_be_marked and (
        marked := marked_images(media, listed, read_description(files.description), bool(files.sample))
    ):
        if classes and classes[1] == BY_FOLDER and not options.problem:
            raise DsrayError(
                f"The images have {marked[1]}, and also a folder for each class. Say which to predict: "
                f"--problem {marked[1]}, or --problem multiclass or binary."
            )
        tables = _with_others(name, marked[0], files, media, options, secrets)
        return replace(tables, labelled_by=f"each image's file of {marked[1]}", regions=marked[1])
    if not classes:
        raise NoTable(f"{absent} Media files can also be labelled by a folder for each class.")
    return replace(_with_others(name, classes[0], files, media, options, secrets), labelled_by=classes[1])


def _with_others(
    name: str, train: Table, files: TaskFiles, media: MediaIndex, options: TaskOptions, secrets: tuple[Path, ...]
) -> Tables:
    test = read_table(files.test, options) if files.test else None
    sample = without_totals(read_table(files.sample, options, exactly=True), options) if files.sample else None
    secrets = (
        *secrets,
        *(path for path in (files.train, files.test) if isinstance(path, Path) and path.is_file()),
        *(s.path for s in files.sides),
    )
    sides, unread = _read_sides(files.sides, options)
    resolved = tuple(path.resolve() for path in secrets)
    return Tables(name, train, test, sample, sides, unread, read_description(files.description), resolved, media)


def _with_labels(tables: Tables, path: Path | None, options: TaskOptions) -> Tables:
    """Join a table of labels to training rows that lack their targets."""
    train = tables.train
    if path is None or not _lacks_target(tables, options):
        return tables
    labels = without_totals(read_table(path, options), options)
    shared = labels.match(train.frame)
    added = [name for name in labels.frame if name not in shared.values()]
    keys = [name for name, own in shared.items() if train.text(name).is_unique and labels.text(own).is_unique]
    if keys:
        known = pd.Index(labels.text(shared[keys[0]]).map(label_key))
        rows = known.get_indexer(train.text(keys[0]).map(label_key))
    elif not shared and len(labels.frame) == len(train.frame):
        rows = np.arange(len(train.frame))
    else:
        return tables
    frame = train.frame.join(labels.frame[added].reindex(rows).reset_index(drop=True))
    secrets = (*tables.secret_paths, path.resolve())
    sides = tuple(side for side in tables.sides if side.table.name != labels.name)
    return replace(tables, train=replace(train, frame=frame), sides=sides, secret_paths=secrets, label_file=labels.name)


def _lacks_target(tables: Tables, options: TaskOptions) -> bool:
    train, test = tables.train, tables.test
    if options.target:
        return not train.match(options.target.split(",") if isinstance(options.target, str) else options.target)
    is_like_test = test is not None and len(test.match(train.frame)) == train.frame.shape[1]
    return is_like_test and not (tables.sample and train.find(tables.sample.frame.columns[-1]))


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
