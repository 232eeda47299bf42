"""Finds what sets new rows apart from the training rows: a time, a group, or nothing."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.core.periods import time_ranks
from dsray.core.splits import Splitter
from dsray.data.findings import FROM_OPTION
from dsray.data.sources import Tables
from dsray.data.typed_reader import TypedReader
from dsray.tasks.assembly import Features
from dsray.tasks.groups import group_codes, names_individuals, sharing_targets, unseen_in_test
from dsray.tasks.roles import Roles
from dsray.tasks.series.recognition import FoundSeries
from dsray.tasks.times import later_in_test


@dataclass(frozen=True)
class Scheme:
    kind: Literal["random", "group", "time"]
    column: str
    source: str
    splitter: Splitter
    time_columns: tuple[str, ...] = ()


def named_scheme(reader: TypedReader, rows: np.ndarray, roles: Roles, options: TaskOptions) -> Scheme | None:
    """Return the scheme that options name. Its columns are read from the file, as new rows need not have them."""
    ways = ("group_column", "time_column", "fold_column", "split")
    given = [
        way
        for way in ways
        if getattr(options, way) is not None and not (way == "split" and getattr(roles, str(options.split), None))
    ]
    if options.splitter is not None:  # it is given the groups, and the rows in order of time
        given = ["splitter", *(way for way in given if way not in ways[:2])]
    if given == list(ways[:2]):  # forward in time, and the groups are for the metric and the candidates
        given = given[1:]
    if options.folds and (options.splitter is not None or roles.fold):
        given.append("folds")
    if len(given) > 1:
        raise DsrayError(f"The options {given[0]} and {given[1]} both say how to cut the rows. Give one.")
    groups = times = None
    if roles.group:
        groups = group_codes(reader.table.text(roles.group).take(rows))
    if roles.time:
        if (kind := reader.kind(roles.time)) not in ("time", "number"):
            example = reader.table.text(roles.time).iloc[0][:40]
            raise DsrayError(f"--time-column needs dates or numbers, and {roles.time!r} has {example!r}.")
        times = _times((reader.times if kind == "time" else reader.numbers)(roles.time).take(rows))
    if column := roles.time or roles.group:
        splitter, time_columns = Splitter(groups, times), (roles.time,) if roles.time else ()
        return Scheme("time" if roles.time else "group", column, FROM_OPTION, splitter, time_columns)
    named = options.split == "random" or options.splitter is not None or roles.fold
    return Scheme("random", "", FROM_OPTION, Splitter()) if named else None


def series_scheme(found: FoundSeries) -> Scheme:
    columns = found.spec.time_columns
    return Scheme("time", " and ".join(columns), "", Splitter(found.ids, found.ages), columns)


def evident_scheme(
    tables: Tables, features: Features, roles: Roles, rows: np.ndarray, labels: np.ndarray, options: TaskOptions
) -> Scheme:
    train, test = features.own
    if options.split in (None, "time") and (columns := later_in_test(train, test)):
        times = _times(train[columns[0]]) if _is_one_time(train, columns) else _ranks(train, columns)
        return Scheme("time", " and ".join(columns), "the test rows come later", Splitter(times=times), columns)
    if options.split in (None, "group"):
        if column := unseen_in_test(train, test):
            source = "its values repeat in train, and are new in test"
            return Scheme("group", column, source, Splitter(groups=group_codes(train[column])))
        others = [name for name in tables.train.frame if name not in (*roles.targets, roles.weight)]
        measured = {column.name for column in features.columns if column.fractional}
        # A column that only training has may be another outcome, unless its name says that it is an id.
        usable = [name for name in others if name not in measured and (name in train or names_individuals(name))]
        if column := sharing_targets(tables.train, tables.test, train, usable, rows, labels):
            source = "rows that share it agree on the target; if new rows will have the same values, --set split=random"
            return Scheme("group", column, source, Splitter(groups=group_codes(tables.train.text(column).take(rows))))
    if options.split:
        raise DsrayError(
            f"No column sets the test rows apart by {options.split}. Name it with --{options.split}-column."
        )
    source = "no time or group sets the test rows apart" if len(test) else "there is no test file"
    return Scheme("random", "", source, Splitter())


def _is_one_time(train: pd.DataFrame, columns: tuple[str, ...]) -> bool:
    return len(columns) == 1 and not isinstance(train[columns[0]].dtype, pd.CategoricalDtype)


def _times(values: pd.Series) -> np.ndarray:
    return np.asarray(values.fillna(values.min()))  # a row with no time is never held out


def _ranks(train: pd.DataFrame, columns: tuple[str, ...]) -> np.ndarray:
    return time_ranks(train, columns).clip(0).astype(np.float64)
