"""Encoders and scalers for single columns."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from dsray.ml import Array
from dsray.ml.targets import target_columns


class TargetEncoder:
    """Encodes each category by its log count and its smoothed mean target.

    scikit-learn's encoder scores the same, but takes five to ten times as long.
    """

    def fit_transform(self, codes: list[Array], y: Array, fold: Array) -> list[Array]:
        """Return out-of-fold means, so that no row's own target leaks into its features."""
        targets, folds = target_columns(y), fold.max() + 1
        self.tables: list[list[Array]] = []
        encoded = []
        for code in codes:
            cell, size = code * folds + fold, (code.max() + 1) * folds
            counts = np.bincount(cell, minlength=size).reshape(-1, folds)
            count = counts.sum(axis=1)
            self.tables.append([np.log(count.clip(1))])
            encoded.append(np.log(count[code]))
            for target in targets:
                sums = np.bincount(cell, target - target.mean(), size).reshape(-1, folds)
                total = sums.sum(axis=1)
                self.tables[-1].append(total / (count + 10))
                encoded.append((total[code] - sums[code, fold]) / (count[code] - counts[code, fold] + 10))
        return encoded

    def transform(self, codes: list[Array]) -> list[Array]:
        return [table[code] for code, tables in zip(codes, self.tables, strict=True) for table in tables]


class PiecewiseLinearEncoder:
    """Encodes a number by how far it fills each of its column's quantile bins."""

    def __init__(self, bins: int) -> None:
        self.bins = bins

    def fit_transform(self, numbers: Array) -> Array:
        self.edges = [np.unique(np.quantile(column, np.linspace(0, 1, self.bins + 1))) for column in numbers.T]
        return self.transform(numbers)

    def transform(self, numbers: Array) -> Array:
        blocks = [np.empty((len(numbers), 0), np.float32)]
        for column, edges in zip(numbers.T, self.edges, strict=True):
            if len(edges) > 2:
                blocks.append(((column[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1).astype(np.float32) - 0.5)
        return np.hstack(blocks)


class LogScaler:
    """Takes the logarithm of each column with a long upper tail, from just below its smallest value."""

    def fit_transform(self, numbers: Array) -> Array:
        self.low, self.offsets = numbers.min(axis=0), {}
        skew = (((numbers - numbers.mean(axis=0)) / (numbers.std(axis=0) + 1e-12)) ** 3).mean(axis=0)
        for k in np.flatnonzero(skew > 1):
            column, low = numbers[:, k], self.low[k]
            self.offsets[k] = max(low, np.quantile(column[column > low], 0.05) - low)
        return self.transform(numbers)

    def transform(self, numbers: Array) -> Array:
        numbers = numbers.copy()
        for k, offset in self.offsets.items():
            numbers[:, k] = np.log((numbers[:, k] - self.low[k]).clip(-offset / 2) + offset)
        return numbers


class RankScaler:
    """Maps each column's ranks to a bell shape."""

    def fit_transform(self, numbers: Array) -> Array:
        self.levels = np.linspace(0, 1, 101)
        self.quantiles = np.quantile(numbers, self.levels, axis=0).T
        return self.transform(numbers)

    def transform(self, numbers: Array) -> Array:
        # Ranked from both ends, so that a value which many rows share gets the middle of their ranks.
        ranks = [
            np.interp(column, quantiles, self.levels) - np.interp(-column, -quantiles[::-1], self.levels)
            for column, quantiles in zip(numbers.T, self.quantiles, strict=True)
        ]
        return np.arctanh(np.column_stack(ranks) * 0.98)


class Standardizer(StandardScaler):
    """Centres and scales each column. One that is constant in training stays 0, whatever new rows hold."""

    def fit_transform(self, numbers: Array) -> Array:
        self.fit(numbers).scale_[np.ptp(numbers, axis=0) == 0] = np.inf
        return self.transform(numbers)


class Whitener:
    """Decorrelates standardised columns, so that small differences between similar ones count."""

    def fit_transform(self, numbers: Array) -> Array:
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(numbers.T)))
        floor = np.median(variances) + 1e-6 * variances[-1] + 1e-12
        kept = max(15, int((variances > 0.02).sum()))
        self.rotation = (directions / np.sqrt(variances.clip(0) + floor))[:, -kept:]
        return self.transform(numbers)

    def transform(self, numbers: Array) -> Array:
        return numbers @ self.rotation
