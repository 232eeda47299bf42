"""Features that combine two columns, chosen among those that say most about the target."""

import itertools

import numpy as np
import pandas as pd

from dsray.ml import Array, Context
from dsray.ml.columns import Columns, ColumnsWithIds, Step, Table
from dsray.ml.generated import Crosses, Formulas
from dsray.ml.targets import rank_by_signal, rank_numbers_by_signal

IDS = False  # also read repeated whole numbers and days as categories
PAIRS = 0  # how many categories to combine in pairs
RATIOS = False
AGGREGATES = False
FORMULAS = 0
CROSSES = 0


def make_columns() -> Columns:
    """Choose the features to derive from the table."""
    if not (RATIOS or AGGREGATES or PAIRS or FORMULAS or CROSSES):
        return ColumnsWithIds() if IDS else Columns()
    steps: list[Step] = []
    if AGGREGATES:
        steps.append(GroupMeans())
    if CROSSES:
        steps.append(Crosses(CROSSES))
    if FORMULAS:
        steps.append(Formulas(FORMULAS))
    if RATIOS:
        steps.append(Ratios())
    if PAIRS:
        steps.append(CodePairs(PAIRS))
    return ColumnsWithIds(steps) if IDS else Columns(steps)


class CodePairs:
    """Makes a new category of each pair among the `count` most informative ones."""

    def __init__(self, count: int) -> None:
        self.count = count

    def fit_transform(self, X: pd.DataFrame, table: Table, y: Array, context: Context) -> Table:
        codes = table.codes
        pairs = itertools.combinations(rank_by_signal(codes, y)[: self.count], 2)
        self.levels = {(a, b): pd.Index(np.unique(codes[a] << 32 | codes[b])) for a, b in pairs}
        return self.transform(X, table)

    def transform(self, X: pd.DataFrame, table: Table) -> Table:
        codes = table.codes
        pairs = [levels.get_indexer(codes[a] << 32 | codes[b]) + 1 for (a, b), levels in self.levels.items()]
        return table._replace(codes=codes + pairs)


class Ratios:
    """Adds what trees can't see: a quotient, or the small gap between two columns that move together."""

    def fit_transform(self, X: pd.DataFrame, table: Table, y: Array, context: Context) -> Table:
        names = informative_numbers(X, y)
        correlation = X[names[:40]].head(5000).corr().abs()
        similar = sorted(itertools.combinations(correlation, 2), key=lambda pair: -np.nan_to_num(correlation.loc[pair]))
        pairs = [*itertools.combinations(names[:5], 2), *similar[:6]]
        self.never_negative = {(a, b): min(X[a].min(), X[b].min()) >= 0 for a, b in pairs}
        return self.transform(X, table)

    def transform(self, X: pd.DataFrame, table: Table) -> Table:
        columns = []
        for (a, b), never_negative in self.never_negative.items():
            if never_negative:
                columns += [X[a] / (X[a].abs() + X[b].abs() + 1e-12), X[a] * X[b]]
            else:
                columns += [X[a] - X[b], X[a] + X[b]]
        return table._replace(numbers=np.column_stack([table.numbers, *columns]))


class GroupMeans:
    """Adds a number's mean within a category, and each row's distance from that mean."""

    def fit_transform(self, X: pd.DataFrame, table: Table, y: Array, context: Context) -> Table:
        codes = table.codes
        categories = [k for k in rank_by_signal(codes, y) if codes[k].max() > 4]
        self.means = {
            (k, name): X[name].groupby(codes[k]).mean().reindex(range(codes[k].max() + 1)).to_numpy()
            for k, name in itertools.product(categories[:3], informative_numbers(X, y)[:4])
        }
        return self.transform(X, table)

    def transform(self, X: pd.DataFrame, table: Table) -> Table:
        columns = []
        for (k, name), means in self.means.items():
            columns += [means[table.codes[k]], X[name] - means[table.codes[k]]]
        return table._replace(numbers=np.column_stack([table.numbers, *columns]))


def informative_numbers(X: pd.DataFrame, y: Array) -> list[str]:
    """Return the names of the continuous columns, the most informative first."""
    names = [name for name in X.select_dtypes("number") if X[name].nunique() > 10]
    return [names[k] for k in rank_numbers_by_signal([X[name] for name in names], y)]
