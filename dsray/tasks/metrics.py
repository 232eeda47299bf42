"""The metrics. They are written in NumPy because the driver computes thousands of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.node import Score


@dataclass(frozen=True)
class Metric:
    """`compute` takes a confusion matrix if the metric `reads` labels, and else the truth and the predictions."""

    name: str
    direction: Literal["maximize", "minimize"]
    reads: Literal["probabilities", "labels", "values"]
    compute: Callable[..., float]

    def score(self, *evidence: np.ndarray) -> Score:
        value = float(self.compute(*evidence))
        return Score(value=value, loss=1 - value if self.direction == "maximize" else value)


def auc(truth: np.ndarray, predicted: np.ndarray) -> float:
    if predicted.ndim == 2:
        return float(np.mean([auc(truth == label, predicted[:, label]) for label in np.unique(truth)]))
    positives = int(truth.sum())
    if positives in (0, len(truth)):
        return 0.5  # a small fold can lack a class, and then says nothing about ranking
    _, place, ties = np.unique(predicted, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - (ties - 1) / 2)[place]
    return float((ranks[truth == 1].sum() - positives * (positives + 1) / 2) / (positives * (len(truth) - positives)))


def true_class_probability(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if predicted.ndim == 1:
        return np.where(truth == 1, predicted, 1 - predicted)
    return np.asarray(predicted[np.arange(len(truth)), truth])


def log_loss(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(-np.log(true_class_probability(truth, predicted).clip(1e-15)).mean())


def rmse(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((truth - predicted) ** 2)))


def rmsle(truth: np.ndarray, predicted: np.ndarray) -> float:
    return rmse(np.log1p(truth), np.log1p(predicted.clip(0)))


def mae(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.abs(truth - predicted).mean())


def accuracy(confusion: np.ndarray) -> float:
    return float(np.trace(confusion) / confusion.sum())


def f1(confusion: np.ndarray) -> float:
    return float(2 * confusion[1, 1] / max(1, confusion[1].sum() + confusion[:, 1].sum()))


def macro_f1(confusion: np.ndarray) -> float:
    totals = confusion.sum(axis=0) + confusion.sum(axis=1)
    return float(np.mean(2 * np.diag(confusion)[totals > 0] / totals[totals > 0]))


def quadratic_kappa(confusion: np.ndarray) -> float:
    ratings = np.arange(len(confusion))
    penalty = (ratings[:, None] - ratings) ** 2
    by_chance = (penalty * np.outer(confusion.sum(axis=1), confusion.sum(axis=0) / confusion.sum())).sum()
    return float(1 - (penalty * confusion).sum() / by_chance) if by_chance else 0.0


METRICS = {
    metric.name: metric
    for metric in (
        Metric("auc", "maximize", "probabilities", auc),
        Metric("logloss", "minimize", "probabilities", log_loss),
        Metric("accuracy", "maximize", "labels", accuracy),
        Metric("f1", "maximize", "labels", f1),
        Metric("macro_f1", "maximize", "labels", macro_f1),
        Metric("qwk", "maximize", "labels", quadratic_kappa),
        Metric("rmse", "minimize", "values", rmse),
        Metric("rmsle", "minimize", "values", rmsle),
        Metric("mae", "minimize", "values", mae),
    )
}
_OTHER_NAMES = {
    "auc": ("rocauc", "aucroc", "auroc"),
    "logloss": ("multilogloss", "mlogloss", "binarylogloss", "multiclasslogloss", "crossentropy"),
    "accuracy": ("acc",),
    "f1": ("binaryf1", "f1binary", "f1score"),
    "macro_f1": ("macrof1", "f1macro"),
    "qwk": ("quadratickappa", "quadraticweightedkappa"),
    "rmse": ("rootmeansquarederror",),
    "rmsle": ("rootmeansquaredlogerror",),
    "mae": ("meanabsoluteerror",),
}


def find_metric(name: str) -> Metric:
    letters = re.sub(r"[\s_-]", "", name.lower())
    for metric in METRICS.values():
        if letters == metric.name or letters in _OTHER_NAMES[metric.name]:
            return metric
    raise DsrayError(f"There is no metric {name!r}. {did_you_mean(name, METRICS)}")
