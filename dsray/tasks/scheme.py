"""Finds what sets new rows apart from the training rows: a time, a group, or nothing."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.core.periods import as_times, time_ranks
from dsray.core.splits import Splitter
from dsray.data.findings import FROM_OPTION
from dsray.data.sides.events import as_days
from dsray.data.sources import Tables
from dsray.data.typed_reader import TypedReader
from dsray.tasks.assembly import Features
from dsray.tasks.groups import group_codes, names_individuals, sharing_targets, unseen_in_test
from dsray.tasks.roles import Roles
from dsray.tasks.series.recognition import FoundSeries
from dsray.tasks.times import NEARLY_ALL, later_in_test


@dataclass(frozen=True)
class Scheme:
    kind: Literal["random", "group", "time"]
    column: str
    source: str
    splitter: Splitter
    time_columns: tuple[str, ...] = ()
    gap: tuple[np.ndarray, float] | None = None  # each row's time as a number, and the test's distance from the last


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
    if options.split in (None, "time") and (scheme := _as_of_scheme(features)):
        return scheme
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


def _as_of_scheme(features: Features) -> Scheme | None:
    """Go forward in the rows' time, unless the test rows are no later. A key's later rows tell its earlier labels."""
    if not features.dated:
        return None
    events, (train, test) = features.dated[0], features.own
    seen, unseen = (as_days(as_times(rows, events.as_of)) for rows in (train, test))
    if len(distinct := np.unique(seen[~np.isnan(seen)])) < 2:
        return None
    if len(test) and not ((unseen >= distinct[-1]).mean() >= NEARLY_ALL and (unseen > distinct[-1]).mean() > 0.5):
        return None
    times = _times(train[events.as_of[0]]) if len(events.as_of) == 1 else np.nan_to_num(seen, nan=distinct[0])
    source = "the test rows come later" if len(test) else "new rows will come later"
    gap = max(0.0, float(np.nanmin(unseen) - distinct[-1])) if len(test) else 0.0
    days = np.nan_to_num(seen, nan=distinct[0])
    return Scheme("time", " and ".join(events.as_of), source, Splitter(times=times), events.as_of, (days, gap))


def _is_one_time(train: pd.DataFrame, columns: tuple[str, ...]) -> bool:
    return len(columns) == 1 and not isinstance(train[columns[0]].dtype, pd.CategoricalDtype)


def _times(values: pd.Series) -> np.ndarray:
    return np.asarray(values.fillna(values.min()))  # a row with no time is never held out


def _ranks(train: pd.DataFrame, columns: tuple[str, ...]) -> np.ndarray:
    return time_ranks(train, columns).clip(0).astype(np.float64)
