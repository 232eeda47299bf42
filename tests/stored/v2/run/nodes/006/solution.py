import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from dsray.sandbox.embedding import embedding_fit
from scipy import sparse
from sklearn.linear_model import Ridge


def fit(X, y, context):
    members = [
        # 001 draft: linear model
        (0.9552, fit_1, {"penalty": 1.0}),
        # 000 draft: line.py
        (0.0448, embedding_fit(fit_0, embed_0_), {}),
    ]
    return fit_blend(members, X, y, context)


def fit_blend(members, X, y, context):
    """Train each member with its own params, and return a function that gives their weighted average."""
    models = []
    for number, (weight, train, params) in enumerate(members):
        scratch = context.scratch / f"member_{number}"  # so that no member loads another's checkpoint
        scratch.mkdir(exist_ok=True)
        models.append((weight, train(X.copy(), y.copy(), dataclasses.replace(context, params=params, scratch=scratch))))

    def predict(rows):
        total = sum(weight * averageable(model(rows.copy())) for weight, model in models)
        return np.asarray(total)

    return predict


def averageable(predictions):
    """Bring a member's predictions to the shape and scale on which they are averaged."""
    values = np.asarray(predictions, dtype=float).reshape(len(predictions), -1)
    if values.shape[1] == 1:
        values = values[:, 0]
    return values


KNOTS = 6  # of each number's spline


def fit_1(X, y, context):
    return fit_table(train, X, y, context)


def train(X, y, context):
    columns, features = make_columns(), SparseFeatures(KNOTS)
    matrix, penalty = features.fit_transform(columns.fit_transform(X, y, context)), context.params["penalty"]
    model = Ridge(alpha=penalty).fit(matrix, y, context.weights)
    return lambda rows: model.predict(features.transform(columns.transform(rows)))


def fit_table(train, X, y, context):
    """Call `train` on the prepared rows and target, and return a function that predicts on the target's scale."""
    target = TargetScaler()
    y = target.fit_transform(y)
    model = train(X, y, context)

    def predict(rows):
        return target.inverse_transform(model(rows))

    return predict


class TargetScaler:
    """Standardises a numeric target, after an optional function such as a logarithm."""

    def __init__(self, func=np.asarray, inverse=np.asarray):
        self.func, self.inverse = func, inverse

    def fit_transform(self, y):
        y = self.func(y)
        self.mean, self.scale = y.mean(), y.std() or 1.0
        # Predictions may go a little beyond the training range, but not far.
        self.low, self.high = y.min() - self.scale, y.max() + self.scale
        return (y - self.mean) / self.scale

    def inverse_transform(self, outputs):
        return self.inverse((outputs * self.scale + self.mean).clip(self.low, self.high))


def make_columns():
    """Choose the features to derive from the table."""
    return Columns()


class SparseFeatures:
    """Linear splines of the numbers, one-hot codes, and TF-IDF of any texts."""

    def __init__(self, knots):
        self.levels = np.linspace(0, 1, knots)

    def fit_transform(self, table):
        numbers = pd.DataFrame(table.numbers)
        self.mean, self.scale = numbers.mean().fillna(0).to_numpy(), numbers.std().fillna(0).to_numpy() + 1e-9
        self.knots = [np.unique(numbers[k].quantile(self.levels).fillna(0)) for k in numbers]
        self.sizes = [code.max() + 1 for code in table.codes]
        return self.transform(table)

    def transform(self, table):
        rows = np.arange(len(table.numbers))
        scaled = np.nan_to_num((table.numbers - self.mean) / self.scale).clip(-5, 5)
        blocks = [sparse.csr_matrix(scaled * 0.5)]
        for column, knots in zip(table.numbers.T, self.knots, strict=True):
            # Each value is shared between the knots on either side of it. A missing value has a column of its own.
            place = np.nan_to_num(np.interp(column, knots, np.arange(len(knots))), nan=len(knots) + 1)
            below, share = place.astype(int), place % 1
            cells = np.r_[1 - share, share], (np.r_[rows, rows], np.r_[below, below + 1])
            blocks.append(sparse.csr_matrix(cells, shape=(len(rows), len(knots) + 3)))
        for code, size in zip(table.codes, self.sizes, strict=True):
            blocks.append(sparse.csr_matrix((np.ones(len(rows)), (rows, code)), shape=(len(rows), size)))
        return sparse.hstack(blocks, format="csr")


class Table(NamedTuple):
    numbers: np.ndarray  # a matrix, with NaN for missing values
    codes: list[np.ndarray]  # whole numbers for each category column. 0 is missing or unseen.
    texts: list[pd.Series]


class Columns:
    """Turns a DataFrame into a Table, to which each of `steps` adds features."""

    def __init__(self, steps=()):
        self.steps = steps

    def fit_transform(self, X, y, context):
        self.find_columns(X)
        self.levels = [pd.Index(column.dropna().unique()) for column in self.categories(X)]
        table = self.read(X)
        for step in self.steps:
            table = step.fit_transform(X, table, y, context)
        return table

    def transform(self, X):
        table = self.read(X)
        for step in self.steps:
            table = step.transform(X, table)
        return table

    def find_columns(self, X):
        self.number_names = list(X.select_dtypes("number"))
        self.category_names = list(X.select_dtypes("category"))
        self.text_names = [name for name in X if isinstance(X[name].dtype, pd.StringDtype)]

    def categories(self, X):
        columns = [X[name].cat.codes.where(X[name].notna()) for name in self.category_names]
        return columns

    def read(self, X):
        numbers = [X[name] for name in self.number_names]
        texts = [X[name].fillna("") for name in self.text_names]
        pairs = zip(self.levels, self.categories(X), strict=True)
        codes = [levels.get_indexer(column).astype(np.int64) + 1 for levels, column in pairs]
        return Table(np.column_stack(numbers or [np.zeros(len(X))]).astype(np.float64, copy=False), codes, texts)


def embed_0_(rows, context):
    return rows[["x"]].to_numpy()


def fit_0(X, y, context):
    line = np.polyfit(X.embed_0, y, 1)
    return lambda rows: np.polyval(line, rows.embed_0) + 0 * len(context.split())
