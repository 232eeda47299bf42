"""Target transforms. Each `inverse_transform` turns a model's outputs into the task's predictions."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from dsray.core.targets.survival import observed_risks
from dsray.ml import Array
from dsray.ml.task import CLASSIFIES, METRIC, PROBLEM, TARGETS


class TargetScaler:
    """Standardises a numeric target, after an optional function such as a logarithm."""

    def __init__(self, func: Callable[..., Array] = np.asarray, inverse: Callable[..., Array] = np.asarray) -> None:
        self.func, self.inverse = func, inverse

    def fit_transform(self, y: Array) -> Array:
        y = self.func(y)
        self.mean, self.scale = y.mean(), y.std() or 1.0
        # Predictions may go a little beyond the training range, but not far.
        self.low, self.high = y.min() - self.scale, y.max() + self.scale
        return (y - self.mean) / self.scale

    def inverse_transform(self, outputs: Array) -> Array:
        return self.inverse((outputs * self.scale + self.mean).clip(self.low, self.high))


class ClassEncoder:
    """Numbers the classes that the training rows have, since a fold can lack a rare one."""

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def fit_transform(self, y: Array) -> Array:
        self.seen, codes = np.unique(y, return_inverse=True)
        return codes

    def inverse_transform(self, outputs: Array) -> Array:
        probabilities = np.full((len(outputs), self.classes), 1e-6)
        probabilities[:, self.seen] += outputs if outputs.ndim == 2 else np.column_stack([1 - outputs, outputs])
        return probabilities / probabilities.sum(axis=1, keepdims=True)


class TargetMatrix:
    """Turns the labels into a matrix, so that one model can learn every class or target."""

    def fit_transform(self, y: Array, classes: int) -> Array:
        if PROBLEM == "multilabel":
            return y.astype(np.float32)
        if CLASSIFIES:
            return (y[:, None] == np.arange(classes)).astype(np.float32)
        values = (observed_risks(y) if PROBLEM == "survival" else y).reshape(len(y), -1)
        if METRIC == "rmsle":
            values = np.log1p(values)
        self.mean, self.scale = values.mean(axis=0), values.std(axis=0) + 1e-12
        self.low, self.high = values.min(axis=0) - self.scale, values.max(axis=0) + self.scale
        return ((values - self.mean) / self.scale).astype(np.float32)

    def inverse_transform(self, outputs: Array) -> Array:
        if PROBLEM == "multilabel":
            return special.expit(outputs)
        if CLASSIFIES:
            return special.softmax(outputs, axis=1)
        values = (outputs * self.scale + self.mean).clip(self.low, self.high)
        if METRIC == "rmsle":
            values = np.expm1(values)
        return values[:, 0] if TARGETS == 1 else values


def target_columns(y: Array) -> list[Array]:
    """Return the target as columns of numbers that can be averaged."""
    if PROBLEM == "multiclass":
        return [(y == label).astype(float) for label in np.argsort(-np.bincount(y))[:10]]  # the commonest classes
    return [y.astype(float)]


def rank_numbers_by_signal(columns: list[pd.Series], y: Array) -> list[int]:
    """Order columns of numbers by their signal, once each is cut into bins of equal size."""
    return rank_by_signal([(column.rank(pct=True).fillna(0) * 16).to_numpy(int) for column in columns], y)


def rank_by_signal(codes: list[Array], y: Array) -> list[int]:
    """Order the columns by how well the other rows with the same code predict each row's target."""
    signals = [0.0] * len(codes)
    for target in target_columns(y)[:5]:
        centred = target - target.mean()
        for k, code in enumerate(codes):
            others = (np.bincount(code, centred)[code] - centred) / (np.bincount(code)[code] + 9)
            signals[k] += centred @ others / (np.linalg.norm(others) + 1e-9)
    return sorted(range(len(codes)), key=lambda k: -signals[k])
