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
from dsray.predictor.card import ModelCard
from dsray.predictor.sides import Current, require_columns
from dsray.problems.form import Form
from dsray.scoring.bands import SeriesFacts
from dsray.tasks.media_columns import MediaReader
from dsray.tasks.series.future import FUTURE
from dsray.tasks.task import TaskSpec


def read_new_rows(source: Source, spec: TaskSpec, options: TaskOptions) -> tuple[Table, MediaIndex]:
    """Read the rows to predict. A model of media files also takes one of them, or a folder or an archive."""
    if not spec.media and options.media:
        raise DsrayError("The model reads no images or sounds, so leave the option media out.")
    path = Path(source).expanduser() if spec.media and isinstance(source, str | os.PathLike) else None
    column, kind = next(iter(spec.media.items()), ("", None))
    if path and path.is_file() and (MEDIA_NAME.search(path.name) or path.suffix.lower() == ".npy"):
        return Table(path.name, pd.DataFrame({column: [path.name]})), MediaIndex(path.parent.resolve(), ())
    if path and (path.is_dir() or (path.is_file() and is_archive(path.name))):
        index = MediaIndex(None, ((path.resolve(), ""),), named=True)
        if not (files := [file for file in index.files if file.kind == kind]):
            raise DsrayError(f"{path} holds no {kind} files. Give a folder of them, or a table that names them.")
        return rows_of_files(path.name or str(path), files, column, spec.ids_have_suffix), index
    table = read_rows(source, options)
    return table if row_ids(table, spec) else table.with_blank_rows(), MediaIndex.of(path, options.media)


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
    if new := [name for name in categories if (own[name].isna() & table.categories(in_table[name]).notna()).any()]:
        findings.warn(f"Some values of {some_of(new)} were never seen in training. They count as missing.")
    for side in sides:
        rows = side.join.own_cells(reader).join(own[list(side.join.events.as_of if side.join.events else ())])
        parts.append(side.features(rows, table, any(one.is_given for one in sides), findings))
    as_of = next((join.events.as_of for join in spec.joins if join.events and join.events.as_of), ())
    return pd.concat([*parts, own_ages(own, as_of, spec.aged)], axis=1)


def lay_out(
    table: Table,
    spec: TaskSpec,
    predicted: np.ndarray,
    rule: np.ndarray | None,
    probabilities: bool,
    threshold: float | None = None,
) -> pd.DataFrame:
    """Return the predictions in the submission's form, or else as each class's probability."""
    if probabilities and not spec.kind.has_probabilities:
        raise DsrayError(f"The problem is {spec.problem}, so the model gives no probabilities.")
    form = Form(problem=spec.problem, columns=spec.classes) if probabilities else spec.form
    if threshold is not None:
        form, rule = labelling_form(spec), np.array([threshold])
    cells = spec.kind.cells(form, predicted, rule)
    ids = row_ids(table, spec)
    if spec.row_column and spec.row_column not in ids:
        ids[spec.row_column] = pd.Series(table.row_number(np.arange(len(cells))))
    ids = {name: values for name, values in ids.items() if name not in cells}
    if spec.series and (table.name == FUTURE or not ids):  # these rows have no id of their own
        ids = {
            name: table.text(own) for name, own in table.match([*spec.series.keys, *spec.series.time_columns]).items()
        }
        return pd.concat([pd.DataFrame(ids), cells], axis=1)
    order = [*ids, *cells] if form is not spec.form else [name for name in spec.header if name in ids or name in cells]
    return pd.concat([pd.DataFrame(ids), cells], axis=1)[order]


def check_threshold(spec: TaskSpec, threshold: float | None, probabilities: bool) -> None:
    if threshold is None:
        return
    if spec.problem not in ("binary", "multilabel"):
        raise DsrayError(f"A threshold is for two classes or for labels, and the problem is {spec.problem}.")
    if probabilities:
        raise DsrayError("A threshold gives labels, so leave out either it or probabilities.")
    if not 0 <= threshold <= 1:
        raise DsrayError(f"The threshold is a probability from 0 to 1, and not {threshold}.")


def labelling_form(spec: TaskSpec) -> Form:
    """Return the submission's form if that holds labels, and else one that does."""
    if spec.form.labels and not spec.form.top:
        return spec.form
    if spec.problem == "binary":
        return Form(problem=spec.problem, columns=spec.targets[:1], labels=[spec.classes])
    return Form(problem=spec.problem, columns=spec.classes, labels=[["0", "1"]] * len(spec.classes))


def intervals(card: ModelCard, share: float, predicted: np.ndarray, facts: SeriesFacts | pd.DataFrame) -> pd.DataFrame:
    """Return each target's `_low` and `_high`, between which lies this share of the true values."""
    spec = card.task
    if spec.problem != "regression":
        raise DsrayError(f"An interval is for a numeric target, and the problem is {spec.problem}.")
    if not 0 < share < 1:
        raise DsrayError(f"The interval is a share between 0 and 1, such as 0.9, and not {share}.")
    if not card.bands:
        raise DsrayError(
            f"This model has no intervals. In its run folder, add --node {int(card.winner.split()[0])}. "
            "A forecast of millions of rows has them only if its run had --quantiles."
        )
    if (1 - share) * (card.bands[0].count + 1) < 2:
        raise DsrayError(
            f"The run held out {card.bands[0].count:,} rows, too few for so sure an interval. Ask for less."
        )
    ends, levels = {}, [(1 - share) / 2, (1 + share) / 2]
    for target, bands, values in zip(spec.targets, card.bands, predicted.reshape(len(predicted), -1).T, strict=True):
        ends[f"{target}_low"], ends[f"{target}_high"] = bands.quantiles(levels, values, facts).T
    return pd.DataFrame(ends)


def row_ids(table: Table, spec: TaskSpec) -> dict[str, pd.Series]:
    """Return the submission's columns that identify its rows, as far as the table has them."""
    ids = {name: table.text(own) for name, own in table.match(spec.header).items() if name not in spec.form.written}
    if (derived := spec.derived_id) and derived.name not in ids and (values := derived.values(table)) is not None:
        ids[derived.name] = values
    return ids
