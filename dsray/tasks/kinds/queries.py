"""Finds the column of a ranking problem that says which query a row answers."""

import re

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.sources import Tables
from dsray.data.tables import Table
from dsray.data.typed_reader import TypedReader
from dsray.metrics.description import stated_metrics

_QUERY_NAME = re.compile(r"(?i)q[ _.-]?id|(query|search|srch|request|impression|session|ranker|question)([ _.-]?id)?")
_MEAN_PRECISION = re.compile(r"(?i)\bmap\b|mean average precision")


def query_column(train: Table, options: TaskOptions) -> str:
    if column := options.group_column or _named_query(train):
        return column
    raise DsrayError("Ranking needs to know each row's query. Name that column with --group-column.")


def ranks_by_precision(tables: Tables, options: TaskOptions) -> bool:
    """Return whether the metric is a mean average precision over queries, and not over each row's classes."""
    train, test = tables.train, tables.test
    if options.problem or not (_named_query(train) or options.group_column):
        return False
    said = options.metric or " ".join(
        f"mean {found.phrase}" if re.search(f"(?i)mean {re.escape(found.phrase)}", tables.description) else found.phrase
        for found in stated_metrics(tables.description).mentions
    )
    if not (isinstance(said, str) and _MEAN_PRECISION.search(said)):
        return False
    lacked = [name for name in train.frame if test and not test.find(name)]
    targets = list(train.match([options.target]).values()) if isinstance(options.target, str) else lacked
    return len(targets) == 1 and set(TypedReader(train, options).numbers(targets[0]).dropna()) == {0, 1}


def _named_query(train: Table) -> str | None:
    named = [name for name in train.frame if _QUERY_NAME.fullmatch(name) and not train.text(name).is_unique]
    ids = [name for name in named if name.lower().endswith("id")] or named
    return ids[0] if len(ids) == 1 else None
