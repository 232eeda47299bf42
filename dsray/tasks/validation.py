"""Chooses folds that differ from their training rows in the way that the test rows do."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import DsrayError
from dsray.core.options import Problem, TaskOptions
from dsray.core.splits import Fold, Splitter
from dsray.tasks.findings import FROM_OPTION, Findings

FEWEST_ROWS = 10
_FOLDS = 5
_HOLDOUT_SHARE = 0.2
_LARGE_ROWS, _LARGE_CELLS = 100_000, 10_000_000
_ROWS_FOR_A_SOUND_HOLDOUT = 20_000
_ROWS_A_SECOND = 1600  # of twenty columns and one output. Past this, five folds leave time for only a few nodes.
_NEARLY_ALL = 0.95
_TIME_NAME = re.compile(r"(?i:time|date|year|month|week|day|period|season|epoch|\b(ts|dt|t|era)\b)|DT$")


@dataclass(frozen=True)
class Scheme:
    kind: Literal["random", "group", "time"]
    column: str
    source: str

    def splitter(self, train: pd.DataFrame) -> Splitter:
        if self.kind == "group":
            codes = pd.factorize(train[self.column])[0]
            return Splitter(groups=np.where(codes < 0, len(codes) + np.arange(len(codes)), codes))
        if self.kind == "time":
            times = train[self.column]
            return Splitter(times=times.fillna(times.min()).to_numpy())  # a row with no time is never held out
        return Splitter()


def find_scheme(train: pd.DataFrame, test: pd.DataFrame, options: TaskOptions) -> Scheme:
    if options.split in (None, "time") and (column := _later_in_test(train, test)):
        return Scheme("time", column, "the test rows come later")
    if options.split in (None, "group") and (column := _unseen_in_test(train, test)):
        return Scheme("group", column, "its values repeat in train, and are new in test")
    if options.split in ("time", "group"):
        raise DsrayError(f"No column sets the test rows apart by {options.split}. Leave the option split out.")
    if options.split:
        return Scheme("random", "", FROM_OPTION)
    return Scheme("random", "", "no time or group sets the test rows apart" if len(test) else "there is no test file")


def _later_in_test(train: pd.DataFrame, test: pd.DataFrame) -> str | None:
    """Of the columns that tell the time and whose test values follow the training ones, the finest."""
    later = []
    for name, column in train.items():
        is_time = types.is_datetime64_any_dtype(column)
        if not (is_time or (types.is_numeric_dtype(column) and _TIME_NAME.search(name.replace("_", " ")))):
            continue
        seen, unseen = column.dropna(), test[name].dropna()
        if seen.nunique() < 3 or len(unseen) < 2 or len(seen) < len(column) / 2:
            continue
        end = seen.quantile(0.99, interpolation="higher")
        if (unseen >= end).mean() >= _NEARLY_ALL and (unseen > end).mean() > 0.5:
            later.append((is_time, seen.nunique(), name))
    return max(later)[2] if later else None


def _unseen_in_test(train: pd.DataFrame, test: pd.DataFrame) -> str | None:
    """Of the columns whose values repeat in train and hardly occur in test, the coarsest."""
    grouping = []
    for name, column in train.items():
        seen, unseen = column.dropna(), test[name].dropna()
        if len(seen) < len(column) / 2 or len(unseen) < FEWEST_ROWS or unseen.isin(seen).mean() > 1 - _NEARLY_ALL:
            continue
        if seen.duplicated(keep=False).mean() > 0.5 and seen.nunique() >= 3:
            grouping.append((seen.nunique(), types.is_numeric_dtype(column), name))
    return min(grouping)[2] if grouping else None


def _why_holdout(train: pd.DataFrame, outputs: int, seconds: float | None) -> str | None:
    if len(train) > _LARGE_ROWS or train.size > _LARGE_CELLS:
        return "the table is large"
    work = len(train) * outputs * max(1, train.shape[1] / 20)
    if seconds and len(train) > _ROWS_FOR_A_SOUND_HOLDOUT and work > _ROWS_A_SECOND * seconds:
        return "the table is large for the time allowed"
    return None


def make_folds(
    train: pd.DataFrame,
    test_rows: int,
    labels: np.ndarray,
    problem: Problem,
    scheme: Scheme,
    options: TaskOptions,
    findings: Findings,
    seconds: float | None,
) -> list[Fold]:
    large = _why_holdout(train, len(np.unique(labels)) if problem == "multiclass" else 1, seconds)
    wanted = options.folds or ("holdout" if large else _FOLDS)
    count, share = (1, _HOLDOUT_SHARE) if wanted == "holdout" else (wanted, 1 / wanted)
    if scheme.kind == "time":  # windows as long as the test's, which leave the earliest fold enough to train on
        share = min(max(test_rows / len(train), 0.05), 0.6 / count, _HOLDOUT_SHARE)
    folds = scheme.splitter(train).folds(labels, count, share, options.seed)
    if not folds:
        raise DsrayError(f"The rows can't be cut by {scheme.column!r}. Use --set split=random.")
    if len(folds) < count:
        findings.warn(f"The data allows only {len(folds)} of the {count} folds.")
    manner = {
        "random": "stratified by " + ("value" if problem == "regression" else "class"),
        "group": f"grouped by {scheme.column}",
        "time": f"forward in {scheme.column}",
    }[scheme.kind]
    how_many = f"{len(folds)} folds" if len(folds) > 1 else f"one holdout of {len(folds[0].held):,} rows"
    why = "; the count is your option" if options.folds else f"; {large}" if large else ""
    findings.add("validation", f"{how_many}, {manner}", scheme.source + why)
    return folds
