"""Feature matrices for models that need scaled numbers and no missing values."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from dsray.ml import Array, Context
from dsray.ml.columns import Columns, Table
from dsray.ml.encoders import LogScaler, PiecewiseLinearEncoder, RankScaler, Standardizer, TargetEncoder, Whitener
from dsray.ml.interactions import IDS, make_columns
from dsray.ml.splits import inner_folds
from dsray.ml.targets import target_columns
from dsray.ml.task import PROBLEM, TEXTS

SCALING = "logs"  # or "ranks"
WHITEN = False
STEPS = 0  # quantile bins for each number


def make_dense_features() -> "DenseFeatures":
    """Choose how the numbers are scaled and encoded."""
    features = DenseFeatures(make_columns(), most_one_hot=12 if IDS else 40)
    features.scalers = [RankScaler() if SCALING == "ranks" else LogScaler(), Standardizer()]
    if WHITEN:
        features.scalers.append(Whitener())
    if STEPS:
        features.encoders.append(PiecewiseLinearEncoder(STEPS))
    return features


class DenseFeatures:
    """Scaled numbers, the commonest codes one-hot, and target means for columns with many codes."""

    def __init__(self, columns: Columns, most_one_hot: int) -> None:
        self.columns, self.most_one_hot, self.means = columns, most_one_hot, TargetEncoder()
        self.scalers: list[LogScaler | RankScaler | Standardizer | Whitener] = []
        self.encoders: list[PiecewiseLinearEncoder] = []

    def fit_transform(self, X: pd.DataFrame, y: Array, context: Context) -> Array:
        numbers, codes, _ = self.columns.fit_transform(X, y, context)
        self.common = []
        for counts in map(np.bincount, codes):
            common = np.argsort(-counts)[: min(self.most_one_hot, np.count_nonzero(counts > 2))]
            self.common.append(common if np.count_nonzero(counts) > 2 else common[:1])
        self.large = [k for k, code in enumerate(codes) if code.max() > 12]
        means = self.means.fit_transform([codes[k] for k in self.large], y, inner_folds(len(y), context))
        numbers = np.column_stack([numbers, *means])
        missing = np.isnan(numbers)
        self.medians, self.has_missing = pd.DataFrame(numbers).median().fillna(0).to_numpy(), missing.any(axis=0)
        numbers = np.where(missing, self.medians, numbers)
        encoded = [encoder.fit_transform(numbers) for encoder in self.encoders]
        for scaler in self.scalers:
            numbers = scaler.fit_transform(numbers)
        return self.join(numbers, missing, codes, encoded)

    def transform(self, X: pd.DataFrame) -> Array:
        numbers, codes, _ = self.columns.transform(X)
        numbers = np.column_stack([numbers, *self.means.transform([codes[k] for k in self.large])])
        missing = np.isnan(numbers)
        numbers = np.where(missing, self.medians, numbers)
        encoded = [encoder.transform(numbers) for encoder in self.encoders]
        for scaler in self.scalers:
            numbers = scaler.transform(numbers)
        return self.join(numbers, missing, codes, encoded)

    def join(self, scaled: Array, missing: Array, codes: list[Array], encoded: list[Array]) -> Array:
        bounded = scaled / np.sqrt(1 + (scaled / 6) ** 2)
        one_hot = [code[:, None] == common for code, common in zip(codes, self.common, strict=True)]
        return np.concatenate([bounded, missing[:, self.has_missing], *one_hot, *encoded], axis=1, dtype=np.float32)


class SparseFeatures:
    """Linear splines of the numbers, one-hot codes, and TF-IDF of any texts."""

    def __init__(self, knots: int) -> None:
        self.levels = np.linspace(0, 1, knots)

    def fit_transform(self, table: Table) -> sparse.csr_matrix:
        numbers = pd.DataFrame(table.numbers)
        self.mean, self.scale = numbers.mean().fillna(0).to_numpy(), numbers.std().fillna(0).to_numpy() + 1e-9
        self.knots = [np.unique(numbers[k].quantile(self.levels).fillna(0)) for k in numbers]
        self.sizes = [code.max() + 1 for code in table.codes]
        if TEXTS:
            options = {"token_pattern": r"\w+|^", "ngram_range": (1, 2), "sublinear_tf": True, "max_features": 50_000}
            self.vectorizers = [TfidfVectorizer(**options).fit(text) for text in table.texts]
        return self.transform(table)

    def transform(self, table: Table) -> sparse.csr_matrix:
        rows = np.arange(len(table.numbers))
        scaled = np.nan_to_num((table.numbers - self.mean) / self.scale).clip(-5, 5)
        blocks = [sparse.csr_matrix(scaled * 0.1 if TEXTS else scaled * 0.5)]
        for column, knots in zip(table.numbers.T, self.knots, strict=True):
            # Each value is shared between the knots on either side of it. A missing value has a column of its own.
            place = np.nan_to_num(np.interp(column, knots, np.arange(len(knots))), nan=len(knots) + 1)
            below, share = place.astype(int), place % 1
            cells = np.r_[1 - share, share], (np.r_[rows, rows], np.r_[below, below + 1])
            blocks.append(sparse.csr_matrix(cells, shape=(len(rows), len(knots) + 3)))
        for code, size in zip(table.codes, self.sizes, strict=True):
            blocks.append(sparse.csr_matrix((np.ones(len(rows)), (rows, code)), shape=(len(rows), size)))
        if TEXTS:
            blocks[1:] = [block * 0.3 for block in blocks[1:]]  # the words should count most
            blocks += [tfidf.transform(text) for tfidf, text in zip(self.vectorizers, table.texts, strict=True)]
        return sparse.hstack(blocks, format="csr")


class LinearStacker:
    """Turns a ridge model's predictions into features. Those of the training rows are out-of-fold."""

    def fit_transform(self, table: Table, y: Array, fold: Array) -> Array:
        self.features = SparseFeatures(knots=8)
        matrix = self.features.fit_transform(table)
        targets = np.column_stack(target_columns(y)) if PROBLEM == "multiclass" else y.astype(float)
        predicted, self.models = np.zeros(targets.shape), []
        for held_out in (fold == number for number in np.unique(fold)):
            model = Ridge(alpha=1.0 if TEXTS else 12.0, tol=1e-3).fit(matrix[~held_out], targets[~held_out])
            predicted[held_out] = model.predict(matrix[held_out])
            self.models.append(model)
        return predicted

    def transform(self, table: Table) -> Array:
        matrix = self.features.transform(table)
        return np.mean([model.predict(matrix) for model in self.models], axis=0)
