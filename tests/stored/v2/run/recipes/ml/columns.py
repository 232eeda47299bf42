"""Reads any table as numbers, category codes and texts."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from dsray.ml import Array, Context
from dsray.ml.task import FORWARD_IN_TIME, GROUPED, TEXTS, TIMES


class Table(NamedTuple):
    numbers: np.ndarray  # a matrix, with NaN for missing values
    codes: list[np.ndarray]  # whole numbers for each category column. 0 is missing or unseen.
    texts: list[pd.Series]


class Step(Protocol):
    """Adds derived features to a Table."""

    def fit_transform(self, X: pd.DataFrame, table: Table, y: Array, context: Context) -> Table: ...

    def transform(self, X: pd.DataFrame, table: Table) -> Table: ...


class Columns:
    """Turns a DataFrame into a Table, to which each of `steps` adds features."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.steps = steps

    def fit_transform(self, X: pd.DataFrame, y: Array, context: Context) -> Table:
        if GROUPED:
            # New rows come from new groups, so a group's own id can only be overfitted.
            X = X[[name for name in X if not is_group_id(X[name], context.groups)]]
        self.find_columns(X)
        self.levels = [pd.Index(column.dropna().unique()) for column in self.categories(X)]
        table = self.read(X)
        for step in self.steps:
            table = step.fit_transform(X, table, y, context)
        return table

    def transform(self, X: pd.DataFrame) -> Table:
        table = self.read(X)
        for step in self.steps:
            table = step.transform(X, table)
        return table

    def find_columns(self, X: pd.DataFrame) -> None:
        self.number_names = list(X.select_dtypes("number"))
        self.category_names = list(X.select_dtypes("category"))
        self.text_names = [name for name in X if isinstance(X[name].dtype, pd.StringDtype)]
        if TIMES:
            self.time_names = list(X.select_dtypes("datetime"))

    def categories(self, X: pd.DataFrame) -> list[pd.Series]:
        columns = [X[name].cat.codes.where(X[name].notna()) for name in self.category_names]
        if TIMES:
            for name in self.time_names:
                columns += [X[name].dt.day_of_week, X[name].dt.month]
        return columns

    def read(self, X: pd.DataFrame) -> Table:
        numbers = [X[name] for name in self.number_names]
        texts = [X[name].fillna("") for name in self.text_names]
        if TIMES:
            for dates in (X[name] for name in self.time_names):
                days = (dates - pd.Timestamp("2000-01-01")) / pd.Timedelta(days=1)
                numbers += [days, dates.dt.day_of_year, dates.dt.day_of_week, dates.dt.day, days % 1]
        if TEXTS:
            for text in texts:
                length = text.str.len()
                numbers += [np.log1p(length), *(text.str.count(marks) / (length + 1) for marks in ("[A-Z]", "[!?]"))]
        pairs = zip(self.levels, self.categories(X), strict=True)
        codes = [levels.get_indexer(column).astype(np.int64) + 1 for levels, column in pairs]
        return Table(np.column_stack(numbers or [np.zeros(len(X))]).astype(np.float64, copy=False), codes, texts)


class ColumnsWithIds(Columns):
    """Reads whole numbers that repeat as categories too, since they may be codes and not amounts."""

    def find_columns(self, X: pd.DataFrame) -> None:
        super().find_columns(X)
        repeating = [name for name in self.number_names if 2 < X[name].nunique() <= len(X) / 4]
        self.id_names = [name for name in repeating if (X[name].dropna() % 1 == 0).all()]
        if TIMES and not FORWARD_IN_TIME:
            self.hourly = [name for name in self.time_names if X[name].dt.hour.nunique() > 1]

    def categories(self, X: pd.DataFrame) -> list[pd.Series]:
        columns = super().categories(X)
        if TIMES and FORWARD_IN_TIME:
            columns += [X[name].dt.month * 32 + X[name].dt.day for name in self.time_names]  # a day recurs each year
        elif TIMES:
            columns += [X[name].dt.floor("D") for name in self.time_names]
            columns += [X[name].dt.floor("h") for name in self.hourly]
        return columns + [X[name] for name in self.id_names]


def is_group_id(column: pd.Series, groups: Array | None) -> bool:
    is_measurement = column.dtype.kind == "f" and (column.dropna() % 1 != 0).any()
    return not is_measurement and np.array_equal(pd.factorize(column)[0], pd.factorize(groups)[0])
