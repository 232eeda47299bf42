"""Finds the columns that show that the test rows come later than the training rows."""

import re
from collections.abc import Iterator

import pandas as pd
from pandas.api import types

from dsray.core.periods import as_sortable, time_ranks
from dsray.data.samples import sample_of

NEARLY_ALL = 0.95
_TIME_NAME = re.compile(r"(?i:time|date|year|month|week|day|period|season|quarter|epoch|\b(ts|dt|t|era|yr)\b)|DT$")
# From the coarsest to the finest. A row has a week or a month, and a day only within a month.
_UNITS = {"year": "year|yr|yyyy", "quarter": "quarter|qtr", "month": "month|mon|mo|mnth|mm", "week": "week|wk"}
_UNITS |= {"day": "day|dd", "hour": "hour|hr|hh", "minute": "minute|min"}
_CHAINS = (("year", "month", "day", "hour", "minute"), ("year", "week"), ("year", "quarter"))
_FILLER = re.compile(r"\b(of (the )?(month|year|day)|number|num|no|name|fiscal|calendar|iso)\b")


def later_in_test(train: pd.DataFrame, test: pd.DataFrame) -> tuple[str, ...]:
    """Return the finest time that is later in the test rows: one column, or parts such as a year and a month."""
    later, (train, test) = [], (rows.iloc[sample_of(len(rows))] for rows in (train, test))
    for columns in time_columns(train):
        ranks = pd.Series(time_ranks(pd.concat([train[list(columns)], test[list(columns)]]), columns))
        seen, unseen = (part[part >= 0] for part in (ranks[: len(train)], ranks[len(train) :]))
        if seen.nunique() < 3 or len(unseen) < 2 or len(seen) < len(train) / 2:
            continue
        end = seen.quantile(0.99, interpolation="higher")
        if (unseen >= end).mean() >= NEARLY_ALL and (unseen > end).mean() > 0.5:
            later.append((types.is_datetime64_any_dtype(train[columns[0]]), seen.nunique(), -len(columns), columns))
    return max(later)[3] if later else ()


def time_columns(train: pd.DataFrame) -> Iterator[tuple[str, ...]]:
    """Yield each column, or chain of columns, that may hold a time."""
    by_stem: dict[str, dict[str, str]] = {}
    for name, column in train.items():
        if types.is_datetime64_any_dtype(column):
            yield (name,)
            continue
        words = " ".join(_FILLER.sub("", re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()).split())
        is_named = _TIME_NAME.search(name.replace("_", " "))
        if is_named and (types.is_numeric_dtype(column) or _is_written_in_order(column, r"\d{4}\D")):
            yield (name,)
        for unit, spellings in _UNITS.items():
            stem, count = re.subn(rf"\b({spellings})\b", "", words, count=1)
            if count and (types.is_numeric_dtype(as_sortable(column)) or _is_written_in_order(column, r"\D*\d")):
                by_stem.setdefault(" ".join(stem.split()), {}).setdefault(unit, name)
    for units in by_stem.values():
        for chain in _CHAINS:
            if len(parts := tuple(dict.fromkeys(units[unit] for unit in chain if unit in units))) > 1:
                yield parts


def _is_written_in_order(column: pd.Series, start: str) -> bool:
    """Return whether its categories sort by time as text, as `2024-W03` and `Q1` do."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    levels = column.cat.categories
    return bool(levels.str.match(start).all() and levels.str.len().nunique() == 1)
