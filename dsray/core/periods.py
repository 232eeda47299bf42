"""Orders rows by time, where that is held in one column or in several, such as a year and a month."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def time_ranks(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return each row's place among the distinct times, or -1 if it has none. The coarsest column comes first."""
    parts = pd.DataFrame({name: as_sortable(rows[name]) for name in columns}).reset_index(drop=True)
    return np.asarray(parts.groupby(list(columns)).ngroup().fillna(-1), dtype=np.int64)


def time_order(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return the rows' positions from the earliest to the latest. Without columns, they stay as they are."""
    return np.argsort(time_ranks(rows, columns), kind="stable") if columns else np.arange(len(rows))


def as_sortable(column: pd.Series) -> pd.Series:
    """Return months' names as numbers, and other categories as text, which orders `2024-W03` and `Q1`."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    text = column.astype("str")
    months = text.str[:3].str.lower().map({name: number for number, name in enumerate(_MONTHS)})
    return months if months.count() == text.count() else text


def as_times(rows: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """Return the rows' times. Several columns are a year and its parts, the coarsest first."""
    if len(columns) == 1:
        return rows[columns[0]]
    year, second, *finer = (pd.to_numeric(as_sortable(rows[name]), errors="coerce") for name in columns)
    if not pd.api.types.is_numeric_dtype(rows[columns[1]]) and not rows[columns[1]].astype("str").str.isdigit().any():
        second = second + 1  # months' names count from 0
    if re.search("(?i)week|wk", columns[1]):
        mondays = (year * 1000 + second * 10 + 1).map("{:.0f}".format)
        return pd.to_datetime(mondays, format="%G%V%u", errors="coerce")
    month = second * 3 - 2 if re.search("(?i)quarter|qtr", columns[1]) else second
    parts = dict(zip(("year", "month", "day", "hour", "minute"), (year, month, *(finer or [1])), strict=False))
    return pd.Series(pd.to_datetime(pd.DataFrame(parts), errors="coerce"))
