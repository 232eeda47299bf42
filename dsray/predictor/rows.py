"""Reads new rows as the training rows were read, and lays their predictions out as the submission is."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.data.features import input_names, read_features, reader_for
from dsray.data.findings import Findings
from dsray.data.media.files import MEDIA_NAME, MediaFile, is_archive
from dsray.data.media.index import MediaIndex, part_of
from dsray.data.media.layouts import rows_of_files
from dsray.data.sides.events import own_ages
from dsray.data.sources import Source, read_rows
from dsray.data.tables import Table
from dsray.predictor.sides import Current, require_columns
from dsray.problems.form import Form
from dsray.tasks.media_columns import MediaReader
from dsray.tasks.series.future import FUTURE
from dsray.tasks.task import TaskSpec


def read_new_rows(source: Source, spec: TaskSpec, options: TaskOptions) -> tuple[Table, MediaIndex]:
    """Read the rows to predict. A model of images or sounds also takes one file, or a folder or a zip of them."""
    if not spec.media and options.media:
        raise DsrayError("The model reads no images or sounds, so leave the option media out.")
    path = Path(source).expanduser() if spec.media and isinstance(source, str | os.PathLike) else None
    column, kind = next(iter(spec.media.items()), ("", None))
    if path and path.is_file() and MEDIA_NAME.search(path.name):
        return Table(path.name, pd.DataFrame({column: [path.name]})), MediaIndex(path.parent.resolve(), ())
    if path and (path.is_dir() or (path.is_file() and is_archive(path.name))):
        index = MediaIndex(None, ((path.resolve(), ""),), named=True)
        if not (files := [file for file in index.files if file.kind == kind]):
            raise DsrayError(f"{path} holds no {kind} files. Give a folder of them, or a table that names them.")
        return rows_of_files(path.name or str(path), files, column, spec.ids_have_suffix), index
    table = read_rows(source, options)
    return table if _ids(table, spec) else table.with_blank_rows(), MediaIndex.of(path, options.media)


def find_files(
    table: Table, features: pd.DataFrame, spec: TaskSpec, index: MediaIndex, findings: Findings
) -> tuple[pd.DataFrame, dict[str, MediaFile]]:
    """Return the features with a usable file's name, or none, in each media cell, and those files."""
    reader, features, own = MediaReader(index, findings), features.copy(deep=False), table.match(spec.media)
    for name, kind in spec.media.items():
        features[name] = reader.read(table, own[name], kind, part_of(f"{table.name}/") or "test")
    return features, reader.files


def prepare(
    table: Table, spec: TaskSpec, sides: Sequence[Current], options: TaskOptions, findings: Findings
) -> pd.DataFrame:
    """Build the features of new rows."""
    require_columns(table, input_names(spec.columns))
    reader = reader_for(table, spec.columns, options)
    parts = [own := read_features(reader, spec.columns, findings)]
    categories = (column.name for column in spec.columns if column.kind == "category" and not column.notes_of)
    in_table = table.match(own)
    if new := [name for name in categories if (own[name].isna() & (table.text(in_table[name]) != "")).any()]:
        findings.warn(f"Some values of {some_of(new)} were never seen in training. They count as missing.")
    for side in sides:
        rows = side.join.own_cells(reader).join(own[list(side.join.events.as_of if side.join.events else ())])
        parts.append(side.features(rows, table, any(one.is_given for one in sides), findings))
    as_of = next((join.events.as_of for join in spec.joins if join.events and join.events.as_of), ())
    return pd.concat([*parts, own_ages(own, as_of, spec.aged)], axis=1)


def lay_out(
    table: Table, spec: TaskSpec, predicted: np.ndarray, rule: np.ndarray | None, probabilities: bool
) -> pd.DataFrame:
    """Return the predictions in the submission's form, or else as each class's probability."""
    if probabilities and not spec.kind.has_probabilities:
        raise DsrayError(f"The problem is {spec.problem}, so the model gives no probabilities.")
    form = Form(problem=spec.problem, columns=spec.classes) if probabilities else spec.form
    cells = spec.kind.cells(form, predicted, rule)
    ids = _ids(table, spec)
    if spec.row_column and spec.row_column not in ids:
        ids[spec.row_column] = pd.Series(table.row_number(np.arange(len(cells))))
    ids = {name: values for name, values in ids.items() if name not in cells}
    if spec.series and (table.name == FUTURE or not ids):  # these rows have no id of their own
        ids = {
            name: table.text(own) for name, own in table.match([*spec.series.keys, *spec.series.time_columns]).items()
        }
        return pd.concat([pd.DataFrame(ids), cells], axis=1)
    order = [*ids, *cells] if probabilities else [name for name in spec.header if name in ids or name in cells]
    return pd.concat([pd.DataFrame(ids), cells], axis=1)[order]


def _ids(table: Table, spec: TaskSpec) -> dict[str, pd.Series]:
    """Return the submission's columns that identify its rows, as far as the table has them."""
    ids = {name: table.text(own) for name, own in table.match(spec.header).items() if name not in spec.form.written}
    if (derived := spec.derived_id) and derived.name not in ids and (values := derived.values(table)) is not None:
        ids[derived.name] = values
    return ids
