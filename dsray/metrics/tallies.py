"""Metrics of decided labels. They are computed from counts, so that many thresholds can be tried quickly."""

import numpy as np


def tally(truth: np.ndarray, decided: np.ndarray, weights: np.ndarray | None, classes: int) -> np.ndarray:
    """Count, by target and class: the hits, true rows, decided rows, squared misses and absolute misses.

    Tallies of parts add up. A confusion matrix would say more, but grows with the square of the classes.
    """
    truth, decided = truth.reshape(len(truth), -1), decided.reshape(len(truth), -1)
    first = np.arange(truth.shape[1]) * classes
    weights = np.ones(truth.size) if weights is None else np.repeat(weights, truth.shape[1])
    actual, guessed = (truth + first).ravel(), (decided + first).ravel()
    misses = np.abs(actual - guessed)
    counted = [(actual, misses == 0), (actual, 1), (guessed, 1), (actual, misses**2), (actual, misses)]
    sums = [np.bincount(cells, weights * amounts, len(first) * classes) for cells, amounts in counted]
    return np.reshape(sums, (len(counted), -1, classes))


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.asarray(part / np.where(whole > 1e-9, whole, np.inf))


def accuracy(counts: np.ndarray) -> float:
    return float(counts[0].sum() / counts[1].sum())


def balanced_accuracy(counts: np.ndarray) -> float:
    hits, actual = counts[:2]
    return float(np.mean(_share(hits, actual).sum(axis=1) / (actual > 1e-9).sum(axis=1)))


def _f_scores(beta: float, hits: np.ndarray, actual: np.ndarray, decided: np.ndarray) -> np.ndarray:
    """Return each class's F-score. A beta of 0 gives precision, and an infinite one gives recall."""
    on_precision = 1 / (1 + beta**2)
    return _share(hits, (1 - on_precision) * actual + on_precision * decided)


def f_beta(beta: float, average: str, counts: np.ndarray) -> float:
    """`average` is macro, micro, weighted, or empty for the positive class alone."""
    by_class = counts.shape[1] == 1 and bool(average)  # or else by label, each for the rows that have it
    hits, actual, decided = counts[:3, 0] if by_class else counts[:3, :, 1]
    if average == "micro":
        return float(_f_scores(beta, hits.sum(), actual.sum(), decided.sum()))
    scores = _f_scores(beta, hits, actual, decided)
    if average == "weighted":
        return float(_share(scores @ actual, actual.sum()))
    return float(np.mean(scores[actual + decided > 1e-9] if by_class else scores))


def f_beta_by_row(beta: float, truth: np.ndarray, decided: np.ndarray, weights: np.ndarray | None) -> float:
    scores = _f_scores(beta, (truth * decided).sum(axis=1), truth.sum(axis=1), decided.sum(axis=1))
    return float(np.average(scores, weights=weights))


def matthews(counts: np.ndarray) -> float:
    hits, actual, decided = counts[:3] / counts[1].sum(axis=1, keepdims=True)
    spreads = (1 - (actual**2).sum(axis=1)) * (1 - (decided**2).sum(axis=1))
    return float(_share((hits - actual * decided).sum(axis=1), np.sqrt(spreads * (spreads > 1e-12))).mean())


def kappa(counts: np.ndarray) -> float:
    hits, actual, decided = counts[:3, 0] / counts[1].sum()
    return _beyond_chance(1 - hits.sum(), 1 - actual @ decided)


def linear_kappa(counts: np.ndarray) -> float:
    _, actual, decided, _, misses = counts[:, 0] / counts[1].sum()
    below, decided_below = actual.cumsum(), decided.cumsum()
    return _beyond_chance(misses.sum(), below @ (1 - decided_below) + decided_below @ (1 - below))


def quadratic_kappa(counts: np.ndarray) -> float:
    _, actual, decided, misses, _ = counts[:, 0] / counts[1].sum()
    ratings = np.arange(len(actual))
    return _beyond_chance(misses.sum(), (actual + decided) @ ratings**2 - 2 * (actual @ ratings) * (decided @ ratings))


def _beyond_chance(disagreement: float, by_chance: float) -> float:
    return float(1 - disagreement / by_chance) if by_chance > 1e-9 else 0.0
