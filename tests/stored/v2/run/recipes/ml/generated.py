"""Many features, each made of a few columns that are drawn at random. Informative columns are drawn more often."""

import numpy as np
import pandas as pd

from dsray.ml import Array, Context
from dsray.ml.columns import Table
from dsray.ml.targets import rank_by_signal, rank_numbers_by_signal

SAMPLE = 10_000  # rows, to judge the columns by
OPERATIONS = ("+", "-", "scaled +", "scaled -", "*", "/")


class Formulas:
    """Adds sums, differences, products and ratios of two or three numbers."""

    def __init__(self, count: int) -> None:
        self.count = count

    def fit_transform(self, X: pd.DataFrame, table: Table, y: Array, context: Context) -> Table:
        random, numbers = np.random.default_rng(context.seed), pd.DataFrame(table.numbers[-SAMPLE:])
        self.scales = numbers.std().fillna(0).to_numpy() + 1e-12
        varied = np.flatnonzero(numbers.nunique() > 2)
        ranked = rank_numbers_by_signal([numbers[k] for k in varied], y[-SAMPLE:])
        formulas = (
            (tuple(varied[columns]), tuple(random.choice(OPERATIONS, len(columns) - 1)))
            for columns in draw_columns(ranked, self.count * 2, random)
        )
        self.formulas = list(dict.fromkeys(formulas))[: self.count]
        return self.transform(X, table)

    def transform(self, X: pd.DataFrame, table: Table) -> Table:
        numbers = np.asfortranarray(table.numbers)
        with np.errstate(all="ignore"):
            values = [self.compute(numbers, *formula) for formula in self.formulas]
        return table._replace(numbers=np.column_stack([numbers, *values]))

    def compute(self, numbers: Array, columns: tuple[int, ...], operations: tuple[str, ...]) -> Array:
        value, scale = numbers[:, columns[0]], self.scales[columns[0]]
        for k, operation in zip(columns[1:], operations, strict=True):
            if operation == "*":
                value, scale = value * numbers[:, k], scale * self.scales[k]
            elif operation == "/":
                value, scale = value / numbers[:, k], scale / self.scales[k]
            else:
                other = numbers[:, k] * (scale / self.scales[k] if "scaled" in operation else 1)
                value = value + other if "+" in operation else value - other
        return np.where(np.abs(value) < 1e30, value, np.nan)


class Crosses:
    """Makes new categories of two or three categories or rounded numbers."""

    def __init__(self, count: int) -> None:
        self.count = count

    def fit_transform(self, X: pd.DataFrame, table: Table, y: Array, context: Context) -> Table:
        numbers, eighths = pd.DataFrame(table.numbers[-SAMPLE:]), np.linspace(0, 1, 9)[1:-1]
        self.edges = [
            np.unique(column.dropna() if column.nunique() <= 60 else column.quantile(eighths))
            for _, column in numbers.items()
        ]
        keys, random = self.keys(table), np.random.default_rng(context.seed)
        drawn = draw_columns(rank_by_signal([key[-SAMPLE:] for key in keys], y[-SAMPLE:]), self.count * 3, random)
        crosses = list(dict.fromkeys(tuple(sorted(columns)) for columns in drawn))[: self.count]
        self.levels = {cross: pd.Index(pd.unique(self.crossed(keys, cross))) for cross in crosses}
        return self.transform(X, table)

    def transform(self, X: pd.DataFrame, table: Table) -> Table:
        keys = self.keys(table)
        codes = [levels.get_indexer(self.crossed(keys, cross)) + 1 for cross, levels in self.levels.items()]
        return table._replace(codes=table.codes + codes)

    def keys(self, table: Table) -> list[Array]:
        pairs = zip(self.edges, table.numbers.T, strict=True)
        return [*(np.searchsorted(edges, column) + np.isnan(column) for edges, column in pairs), *table.codes]

    def crossed(self, keys: list[Array], cross: tuple[int, ...]) -> Array:
        return np.sum([keys[k] << 21 * place for place, k in enumerate(cross)], axis=0)


def draw_columns(ranked: list[int], count: int, random: np.random.Generator) -> list[list[int]]:
    """Draw `count` lists of two or three of these columns, the earlier ones more often."""
    if len(ranked) < 2:
        return []
    drawn = np.argsort(random.exponential(size=(count, len(ranked))) * (np.arange(len(ranked)) + 4), axis=1)
    return [[ranked[place] for place in places[: random.integers(2, 4)]] for places in drawn]
