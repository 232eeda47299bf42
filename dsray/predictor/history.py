"""Reads newer history for a forecaster, and makes the rows that follow it."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.core.series import SeriesSpec
from dsray.core.splits import Splitter
from dsray.data.features import Column, read_features, reader_for, with_levels_of
from dsray.data.findings import Findings
from dsray.data.sources import Source, read_rows
from dsray.data.tables import Table, is_gap
from dsray.data.totals import without_totals
from dsray.data.typed_reader import TypedReader
from dsray.sandbox.refitting import History
from dsray.tasks.series.future import FUTURE, next_rows
from dsray.tasks.series.keys import has_one_row_a_step, repeated, repeats_error
from dsray.tasks.series.wide import as_long
from dsray.tasks.task import Task, TaskSpec


def read_forecast_rows(
    table: Table,
    history: Source | None,
    spec: TaskSpec,
    stored_task: Path,
    features_of: Callable[[Table, TaskSpec], pd.DataFrame],
    options: TaskOptions,
) -> tuple[Table, TaskSpec, History | None]:
    """Return the rows to forecast, the spec that reads them, and the history to fit to if there is any newer."""
    newer, future = _split_history(table, spec, options)
    if history is not None:
        newer, future = _split_history(without_totals(read_rows(history, options), options), spec, options)[0], table
        if newer is None:
            raise DsrayError(f"The history has no values of {spec.targets[0]!r}. Add that column.")
    if newer is None:
        return table, spec, None
    spec = _with_new_series(spec, [newer])
    features = features_of(newer, spec)
    joined = _joined_history(newer, features, spec, stored_task, options)
    return future or _rows_after(newer, features, spec), spec, joined


def training_rows(task: Task, fold: int | None) -> History:
    """Return the rows that a fold's model was fitted to, or a refit."""
    rows, data = np.arange(len(task.labels)) if fold is None else task.folds[fold].train, task.dataset
    X = data.train.take(rows).reset_index(drop=True)
    return History(X, task.labels[rows], task.past_of(rows), data.splitter.take(rows), task.weights_of(rows))


def _split_history(table: Table, spec: TaskSpec, options: TaskOptions) -> tuple[Table | None, Table | None]:
    """Return a table's rows that have a value of the target, and any later ones, which are to be forecast."""
    series, target = _series(spec), spec.targets[0]
    table = as_long(table, options.model_copy(update={"target": target, "time_column": series.time_columns[0]}))[0]
    if not (own := table.find(target)) or not (has_value := ~is_gap(table.text(own)).to_numpy()).any():
        return None, table
    times = _read(table, [column for column in spec.columns if column.name in series.time_columns], options)
    steps = series.steps(_with_times(times, series, table))
    parts = (table.frame[rows].reset_index(drop=True) for rows in (has_value, steps > steps[has_value].max()))
    history, future = (Table(table.name, part, table.separator) if len(part) else None for part in parts)
    return history, future


def _with_new_series(spec: TaskSpec, tables: Sequence[Table]) -> TaskSpec:
    """Add the series that these tables bring to the levels of the keys."""
    columns = [
        functools.reduce(with_levels_of, tables, column) if column.name in _series(spec).keys else column
        for column in spec.columns
    ]
    return spec.model_copy(update={"columns": columns})


def _joined_history(
    table: Table, features: pd.DataFrame, spec: TaskSpec, stored_task: Path, options: TaskOptions
) -> History:
    """Return the run's history, if the model has it, with these rows added. Where both have a time, these count."""
    series, reader = _series(spec), TypedReader(table, options)
    if reader.kind(target := str(table.find(spec.targets[0]))) != "number" or reader.numbers(target).hasnans:
        example = table.text(target)[reader.numbers(target).isna()].iloc[:1].tolist()
        raise DsrayError(
            f"{target!r} in {table.name} must hold numbers{f', not {example[0][:40]!r}' if example else ''}."
        )
    X, y = _with_times(features, series, table), reader.numbers(target).to_numpy()
    own = table.match(series.past)
    past = pd.DataFrame({name: reader.numbers(own[name]) if name in own else np.nan for name in series.past}, X.index)
    ids, steps = pd.factorize(series.ids(X))[0], series.steps(X)
    if not has_one_row_a_step(ids, steps):
        raise repeats_error(X, series.keys, series.time_columns, repeated(ids, steps))
    if stored_task.exists():
        task = Task.load(stored_task)
        earlier = task.dataset.train.astype({key: X[key].dtype for key in series.keys})
        given = pd.MultiIndex.from_arrays([series.ids(X), steps])
        kept = ~pd.MultiIndex.from_arrays([series.ids(earlier), series.steps(earlier)]).isin(given)
        X, y = pd.concat([earlier[kept], X], ignore_index=True), np.concatenate([task.labels[kept], y])
        past = pd.concat([task.past_of(np.flatnonzero(kept)), past], ignore_index=True)
        ids, steps = pd.factorize(series.ids(X))[0], series.steps(X)
    ages = steps - (pd.Series(steps).groupby(ids).transform("max").to_numpy() if series.own_ends else steps.max())
    order = np.argsort(ages, kind="stable")
    X, past = (frame.take(order).reset_index(drop=True) for frame in (X, past))
    return History(X, y[order], past, Splitter(ids[order], ages[order]))


def _rows_after(table: Table, features: pd.DataFrame, spec: TaskSpec) -> Table:
    """Return the run's horizon for each series of a history."""
    series, target = _series(spec), spec.targets[0]
    own = table.match(column.name for column in spec.columns)
    if needed := [name for name in (*series.known, *series.time_columns[1:]) if name in own]:
        raise DsrayError(
            f"The rows of {table.name} have {target!r}, so they are taken as history, and the model needs "
            f"{some_of(needed)} for the steps ahead. Add those rows, with {target!r} empty."
        )
    fixed = table.frame[[own[name] for name in (*series.keys, *series.fixed) if name in own]]
    ids, leads = pd.factorize(series.ids(features))[0], range(series.gap + 1, series.reach + 1)
    future = next_rows(fixed, ids, series.steps(features), series.step, series.time_columns[0], leads, series.own_ends)
    return Table(FUTURE, future, table.separator)


def _read(table: Table, columns: list[Column], options: TaskOptions) -> pd.DataFrame:
    if absent := [column.name for column in columns if not table.find(column.name)]:
        raise DsrayError(f"{table.name} lacks {some_of(absent)}, which the model needs.")
    return read_features(reader_for(table, columns, options), columns, Findings())


def _with_times(rows: pd.DataFrame, series: SeriesSpec, table: Table) -> pd.DataFrame:
    if (lacks := rows[list(series.time_columns)].isna().any(axis=1)).any():
        row = table.row_number(int(lacks.argmax()))
        raise DsrayError(f"Row {row:,} of {table.name} has no usable {series.time_columns[0]!r}. Give it one.")
    return rows


def _series(spec: TaskSpec) -> SeriesSpec:
    assert spec.series is not None
    return spec.series
