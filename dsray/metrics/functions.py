"""The metrics of values, probabilities and texts. They are in NumPy because the driver computes thousands of them.

With several targets, a metric is the mean over the columns.
"""

import functools
from collections import Counter
from collections.abc import Callable

import numpy as np

OfRows = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
_LEAST_SHARE = 1e-3


def _by_column(compute: OfRows) -> OfRows:
    """Make a metric the mean over several targets, or over each class against the rest."""

    @functools.wraps(compute)
    def averaged(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None) -> float:
        if predicted.ndim == 1:
            return compute(truth, predicted, weights)
        columns = enumerate(truth.T) if truth.ndim == 2 else ((label, truth == label) for label in np.unique(truth))
        return float(np.mean([compute(column, predicted[:, place], weights) for place, column in columns]))

    return averaged


def _by_rank(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the truth's sum and the number of rows for each distinct prediction, from the lowest."""
    place = np.unique(predicted, return_inverse=True)[1]
    return np.bincount(place, truth if weights is None else truth * weights), np.bincount(place, weights)


@_by_column
def gini(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    def lift(order: np.ndarray) -> float:
        sums, rows = _by_rank(truth, order, weights)
        return float(sums @ (np.cumsum(rows) - rows / 2 - rows.sum() / 2))

    # A small fold can lack a class, and then says nothing about ranking.
    return lift(predicted) / lift(truth) if truth.min() != truth.max() else 0.0


def auc(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None) -> float:
    return (gini(truth, predicted, weights) + 1) / 2


@_by_column
def average_precision(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    hits, rows = _by_rank(truth, -predicted, weights)
    return float(hits @ (np.cumsum(hits) / np.cumsum(rows)) / hits.sum()) if hits.any() else 0.0


def ranked(predicted: np.ndarray, top: int) -> np.ndarray:
    return np.argsort(-predicted, axis=1, kind="stable")[:, :top]


def mean_average_precision(top: int, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    guesses = ranked(predicted, top)
    hits = guesses == truth[:, None] if truth.ndim == 1 else np.take_along_axis(truth, guesses, axis=1)
    possible = 1 if truth.ndim == 1 else truth.sum(axis=1).clip(1, top)
    precisions = hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return float(np.average(precisions.sum(axis=1) / possible, weights=weights))


def label_weighted_precision(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return lwlrap: for each true label, the share of true ones among those that rank as high in its row."""
    from scipy.stats import rankdata

    among_all, among_true = (rankdata(-scores, "max", axis=1) for scores in (predicted, np.where(truth, predicted, -1)))
    counted = truth * (1.0 if weights is None else weights[:, None])
    return float((among_true / among_all * counted).sum() / (counted.sum() or 1))


def top_accuracy(top: int, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean((ranked(predicted, top) == truth[:, None]).any(axis=1), weights)


def true_class_probability(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if predicted.ndim == truth.ndim:
        return np.where(truth == 1, predicted, 1 - predicted)
    return np.asarray(predicted[np.arange(len(truth)), truth])


def _mean(losses: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.average(losses, axis=0, weights=weights).mean())


def log_loss(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(-np.log(true_class_probability(truth, predicted).clip(1e-15)), weights)


def brier(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the Brier score. With more than two classes, the squared errors of all classes add up."""
    if predicted.ndim == truth.ndim:
        return _mean((truth - predicted) ** 2, weights)
    return _mean((predicted**2).sum(axis=1) - 2 * true_class_probability(truth, predicted) + 1, weights)


def share_of(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return part / whole, or 1 where there was nothing to get right."""
    return np.where(whole > 0, part / np.maximum(whole, 1e-12), 1.0)


def as_shares(predicted: np.ndarray) -> np.ndarray:
    """Return rows that add up to 1. No share is 0, which KL divergence would punish without bound."""
    positive = predicted.clip(_LEAST_SHARE)
    return np.asarray(positive / positive.sum(axis=1, keepdims=True))


def kl_divergence(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    truth = truth / truth.sum(axis=1, keepdims=True)  # they may be counts of votes
    return _mean((truth * np.log(truth.clip(1e-300) / as_shares(predicted))).sum(axis=1), weights)


@_by_column
def rmse(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.sqrt(_mean((truth - predicted) ** 2, weights)))


def rmsle(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return rmse(np.log1p(truth), np.log1p(predicted.clip(0)), weights)


def mae(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(np.abs(truth - predicted), weights)


def naive_errors(lag: int, power: int, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each group's mean error, to a power, of repeating the value from `lag` rows before. Rows are in order."""
    order = np.argsort(groups, kind="stable")
    series, history = groups[order], labels.reshape(len(labels), -1)[order]
    same = series[lag:] == series[:-lag]
    steps, series = np.abs(history[lag:] - history[:-lag])[same] ** power, series[lag:][same]
    count = groups.max() + 1
    totals = np.column_stack([np.bincount(series, column, count) for column in steps.T])
    scales = totals / np.bincount(series, minlength=count).clip(1)[:, None]
    return np.where(scales > 0, scales, steps.mean(axis=0) if steps.any() else 1.0).clip(1e-300)  # if flat or short


def mase(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, scales: np.ndarray) -> float:
    """Divide each error by the `naive_errors` of its group."""
    return _mean(np.abs(truth - predicted).reshape(scales.shape) / scales, weights)


def rmsse(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, scales: np.ndarray, groups: np.ndarray | None
) -> float:
    """Return the mean over the groups of their root mean squared scaled errors."""
    squares = ((truth - predicted).reshape(scales.shape) ** 2 / scales).mean(axis=1)
    place = np.zeros(len(truth), int) if groups is None else np.unique(groups, return_inverse=True)[1]
    weights = np.ones(len(truth)) if weights is None else weights
    totals = np.bincount(place, weights)
    return float(
        np.average(np.sqrt(np.bincount(place, squares * weights) / totals), weights=totals / np.bincount(place))
    )


def mape(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(np.abs(1 - predicted / truth), weights)


def smape(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(2 * np.abs(truth - predicted) / (np.abs(truth) + np.abs(predicted)).clip(1e-300), weights)


@_by_column
def rmspe(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the root mean squared percentage error, without the rows whose truth is 0."""
    if not (kept := truth != 0).any():
        return 0.0
    return rmse(np.ones(kept.sum()), predicted[kept] / truth[kept], None if weights is None else weights[kept])


@_by_column
def wape(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return mae(truth, predicted, weights) / (_mean(np.abs(truth), weights) or 1.0)  # a small fold can be all zeros


@_by_column
def median_ae(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    errors = np.abs(truth - predicted)
    return float(
        np.median(errors) if weights is None else np.quantile(errors, 0.5, weights=weights, method="inverted_cdf")
    )


def pinball(quantile: float, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean((truth - predicted) * (quantile - (truth < predicted)), weights)


@_by_column
def pearson(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    if np.ptp(truth) == 0 or np.ptp(predicted) == 0:
        return 0.0
    spreads = np.cov(truth, predicted, aweights=weights, ddof=0)
    return float(spreads[0, 1] / np.sqrt(spreads[0, 0] * spreads[1, 1]))


@_by_column
def spearman(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    def ranks(values: np.ndarray) -> np.ndarray:
        place = np.unique(values, return_inverse=True)[1]
        rows = np.bincount(place, weights)
        return np.asarray((rows.cumsum() - rows / 2)[place])

    return pearson(ranks(truth), ranks(predicted), weights)


@_by_column
def kendall(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return Kendall's tau-b, which allows for ties. It takes no weights."""
    from scipy.stats import kendalltau

    return float(kendalltau(truth, predicted).statistic) if np.ptp(truth) and np.ptp(predicted) else 0.0


@_by_column
def r2(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    spread, error = (_mean((truth - guess) ** 2, weights) for guess in (_mean(truth, weights), predicted))
    return 1 - error / spread if truth.min() != truth.max() else float(error == 0)


def exact_match(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(truth == predicted, weights)


def mean_edit_distance(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    from rapidfuzz.distance import Levenshtein

    return _mean(np.fromiter(map(Levenshtein.distance, truth, predicted), float, len(truth)), weights)


def word_jaccard(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the mean share of two texts' distinct words that both have, in any letter case."""
    pairs = zip(*([set(text.lower().split()) for text in texts] for texts in (truth, predicted)), strict=True)
    return _mean(np.array([len(true & own) / len(true | own) if true or own else 1.0 for true, own in pairs]), weights)


def word_f1(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the mean F1 of each text's words, in any letter case. A word counts as often as it occurs."""
    pairs = zip(*([Counter(text.lower().split()) for text in texts] for texts in (truth, predicted)), strict=True)
    scores = [2 * (true & own).total() / (true + own).total() if true or own else 1.0 for true, own in pairs]
    return _mean(np.array(scores), weights)
