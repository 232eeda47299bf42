"""Reads new rows as the training rows were read, and lays their predictions out as the submission is."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.core.options import TaskOptions
from dsray.data.features import input_names, read_features, reader_for
from dsray.data.findings import Findings
from dsray.data.joins import Join
from dsray.data.media.files import MEDIA_NAME, MediaFile, is_archive
from dsray.data.media.index import MediaIndex, part_of
from dsray.data.media.layouts import rows_of_files
from dsray.data.sources import Source, read_rows
from dsray.data.tables import Table
from dsray.problems.form import Form
from dsray.tasks.media_columns import MediaReader
from dsray.tasks.series.future import FUTURE
from dsray.tasks.task import TaskSpec


def read_lookups(folder: Path, spec: TaskSpec) -> dict[str, pd.DataFrame]:
    return {join.name: pd.read_feather(folder / f"{join.name}.arrow") for join in spec.joins}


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
    table: Table,
    spec: TaskSpec,
    lookups: Mapping[str, pd.DataFrame],
    sides: Mapping[str, Table],
    options: TaskOptions,
    findings: Findings,
) -> pd.DataFrame:
    """Build the features of new rows. Where a new side table has a key, its rows replace the stored ones."""
    _require(table, input_names(spec.columns))
    if unknown := [name for name in sides if name not in lookups]:
        hint = did_you_mean(unknown[0], lookups) if lookups else "It was trained without any."
        raise DsrayError(f"The model has no side table {unknown[0]!r}. {hint}")
    reader = reader_for(table, spec.columns, options)
    parts = [own := read_features(reader, spec.columns, findings)]
    categories = (column.name for column in spec.columns if column.kind == "category" and not column.notes_of)
    in_table = table.match(own)
    if new := [name for name in categories if (own[name].isna() & (table.text(in_table[name]) != "")).any()]:
        findings.warn(f"Some values of {some_of(new)} were never seen in training. They count as missing.")
    for join in spec.joins:
        lookup = lookups[join.name]
        if join.name in sides:
            lookup = pd.concat([_fresh_lookup(join, sides[join.name], options, findings), lookup])
            lookup = lookup[~lookup.index.duplicated()]
        parts.append(join.features(lookup, keys := join.own_keys(reader)))
        if (unmatched := np.count_nonzero(lookup.index.get_indexer(keys) < 0)) > len(keys) / 2:
            findings.warn(
                f"{unmatched:,} of the rows have no match in the side table {join.name}. Give it with --side."
            )
    return pd.concat(parts, axis=1)


def _require(table: Table, names: list[str]) -> None:
    present = table.match(names)
    if absent := [name for name in names if name not in present]:
        raise DsrayError(f"{table.name} lacks {some_of(absent)}, which the model needs. A column may be left empty.")


def _fresh_lookup(join: Join, table: Table, options: TaskOptions, findings: Findings) -> pd.DataFrame:
    _require(table, [*(key.side for key in join.keys), *input_names(join.columns)])
    reader = reader_for(table, join.columns, options)
    return join.lookup(join.side_keys(reader), read_features(reader, join.columns, findings))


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
