"""The metrics. They are written in NumPy because the driver computes thousands of them.

With several targets, a metric is the mean over the columns.
"""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.node import Score
from dsray.core.options import Problem
from dsray.tasks import tallies

Reads = Literal["probabilities", "labels", "values", "texts"]
OfRows = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
ABSOLUTE_ERRORS = ("mae", "mape", "smape", "wape", "mase", "median_ae")  # a median suits them better than a mean
ORDINAL_METRICS = ("qwk", "linear_kappa")
_LEAST_SHARE = 1e-3


@dataclass(frozen=True)
class Metric:
    """`compute` takes a `tally` if the metric is `tallied`, and else the truth, the predictions and any weights."""

    name: str
    direction: Literal["maximize", "minimize"]
    reads: Reads
    problems: tuple[Problem, ...]
    compute: Callable[..., float]
    tallied: bool = False
    perfect: float | None = None  # 1 or 0 unless it is given
    top: int | None = None  # how many ranked labels count
    beta: float | None = None  # of an F-score. Precision's is 0, and recall's is infinite.
    quantile: float | None = None  # of a pinball loss
    lag: int | None = None  # errors are divided by those of repeating the value from this many steps before

    def score(self, *evidence: np.ndarray | None) -> Score:
        value, rises = float(self.compute(*evidence)), self.direction == "maximize"
        perfect = float(rises) if self.perfect is None else self.perfect
        return Score(value=value, loss=perfect - value if rises else value - perfect)


def _by_column(compute: OfRows) -> OfRows:
    """Several targets are scored one by one, and so is each class of one target against the rest."""

    @functools.wraps(compute)
    def averaged(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None) -> float:
        if predicted.ndim == 1:
            return compute(truth, predicted, weights)
        columns = enumerate(truth.T) if truth.ndim == 2 else ((label, truth == label) for label in np.unique(truth))
        return float(np.mean([compute(column, predicted[:, place], weights) for place, column in columns]))

    return averaged


def _by_rank(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """For each distinct prediction, from the lowest: the truth's sum, and the rows."""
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
    """With more than two classes, the squared errors of all classes add up."""
    if predicted.ndim == truth.ndim:
        return _mean((truth - predicted) ** 2, weights)
    return _mean((predicted**2).sum(axis=1) - 2 * true_class_probability(truth, predicted) + 1, weights)


def as_shares(predicted: np.ndarray) -> np.ndarray:
    """Return rows that add up to 1. No share is 0, which KL divergence would punish without bound."""
    positive = predicted.clip(_LEAST_SHARE)
    return np.asarray(positive / positive.sum(axis=1, keepdims=True))


def kl_divergence(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean((truth * np.log(truth.clip(1e-300) / as_shares(predicted))).sum(axis=1), weights)


@_by_column
def rmse(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.sqrt(_mean((truth - predicted) ** 2, weights)))


def rmsle(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return rmse(np.log1p(truth), np.log1p(predicted.clip(0)), weights)


def mae(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(np.abs(truth - predicted), weights)


def mape(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(np.abs(1 - predicted / truth), weights)


def smape(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return _mean(2 * np.abs(truth - predicted) / (np.abs(truth) + np.abs(predicted)).clip(1e-300), weights)


@_by_column
def rmspe(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Rows whose truth is 0 have no percentage error, and are left out."""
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
    """Tau-b, which allows for ties. It takes no weights."""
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


_RANKED: tuple[Problem, ...] = ("binary", "multiclass", "multilabel")
_DECIDED: tuple[Problem, ...] = (*_RANKED, "ordinal")
_VALUES: tuple[Problem, ...] = ("regression",)
_ONE_CLASS: tuple[Problem, ...] = ("binary", "multiclass", "ordinal")


def _f_score(beta: float, average: str) -> Metric:
    name = f"{average}_" * bool(average) + {0: "precision", math.inf: "recall"}.get(beta, f"f{beta:g}")
    if average == "samples":
        by_row = functools.partial(tallies.f_beta_by_row, beta)
        return Metric(name, "maximize", "labels", ("multilabel",), by_row, beta=beta)
    compute = functools.partial(tallies.f_beta, beta, average)
    return Metric(name, "maximize", "labels", _DECIDED, compute, tallied=True, beta=beta)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("auc", "maximize", "probabilities", _RANKED, auc),
        Metric("gini", "maximize", "probabilities", ("binary", "multilabel", "regression"), gini),
        Metric("average_precision", "maximize", "probabilities", _RANKED, average_precision),
        Metric("logloss", "minimize", "probabilities", _RANKED, log_loss),
        Metric("brier", "minimize", "probabilities", _RANKED, brier),
        Metric("accuracy", "maximize", "labels", _DECIDED, tallies.accuracy, tallied=True),
        Metric("balanced_accuracy", "maximize", "labels", _DECIDED, tallies.balanced_accuracy, tallied=True),
        *(_f_score(beta, average) for beta in (1, 0, math.inf) for average in ("", "macro", "micro", "weighted")),
        Metric("mcc", "maximize", "labels", _DECIDED, tallies.matthews, tallied=True),
        Metric("kappa", "maximize", "labels", _ONE_CLASS, tallies.kappa, tallied=True),
        Metric("linear_kappa", "maximize", "labels", _ONE_CLASS, tallies.linear_kappa, tallied=True),
        Metric("qwk", "maximize", "labels", _ONE_CLASS, tallies.quadratic_kappa, tallied=True),
        Metric("rmse", "minimize", "values", _VALUES, rmse),
        Metric("rmsle", "minimize", "values", _VALUES, rmsle),
        Metric("mae", "minimize", "values", _VALUES, mae),
        Metric("mape", "minimize", "values", _VALUES, mape),
        Metric("smape", "minimize", "values", _VALUES, smape),
        Metric("rmspe", "minimize", "values", _VALUES, rmspe),
        Metric("wape", "minimize", "values", _VALUES, wape),
        Metric("mase", "minimize", "values", _VALUES, mae, lag=1),
        Metric("median_ae", "minimize", "values", _VALUES, median_ae),
        Metric("kl", "minimize", "values", _VALUES, kl_divergence),
        Metric("r2", "maximize", "values", _VALUES, r2),
        Metric("pearson", "maximize", "values", _VALUES, pearson),
        Metric("spearman", "maximize", "values", _VALUES, spearman),
        Metric("kendall", "maximize", "values", _VALUES, kendall),
        Metric("exact_match", "maximize", "texts", ("text",), exact_match),
        Metric("edit_distance", "minimize", "texts", ("text",), mean_edit_distance),
    )
}
_COLUMN_MEAN = r"(mc|(mean|macro)(column(wise)?)?|columns?(wise)?(mean)?)?"
_PINBALL = "(?:mean)?(?:pinball|quantile)(?:loss)?"
_OTHER_NAMES = {
    "auc": rf"{_COLUMN_MEAN}(auc|rocauc|aucroc|auroc)",
    "gini": "(normali[sz]ed)?gini(coefficient)?",
    "average_precision": "ap|prauc|aucpr|averageprecision(score)?",
    "logloss": rf"(m|multi|binary|multiclass|{_COLUMN_MEAN})logloss|crossentropy",
    "accuracy": "acc(uracy)?",
    "balanced_accuracy": "balancedacc(uracy)?",
    "brier": "brier(score)?(loss)?",
    "recall": "sensitivity",
    "kappa": "(cohen'?s?)?kappa(score)?",
    "linear_kappa": "lwk|linear(ly)?(weighted)?kappa",
    "mcc": "mcc|matthews(corrcoef|correlation)?",
    "qwk": "qwk|quadratic(weighted)?kappa",
    "rmse": rf"{_COLUMN_MEAN}rmse|w(eighted)?rmse|rootmeansquarederror",
    "rmsle": rf"{_COLUMN_MEAN}rmsle|rootmeansquaredlogerror",
    "mae": "(w|weighted)?mae|meanabsoluteerror",
    "mape": "mape|meanabsolutepercentageerror",
    "smape": "smape",
    "rmspe": "rmspe",
    "wape": "wm?ape|weightedmape",
    "mase": "mase|meanabsolutescalederror",
    "median_ae": "m(edian|ed|d)ae|medianabsoluteerror",
    "kl": "(kl|kullbackleibler)(d|div|divergence)?",
    "pearson": "pearson(r|correlation)?",
    "spearman": "spearman(r|rho|correlation)?",
    "kendall": "kendall(tau)?",
    "r2": r"r\^?2(score)?|r²|rsquared",
    "exact_match": "em|exact(match)?",
    "edit_distance": "(mean)?(editdistance|levenshtein(distance)?)",
}


def find_metric(name: str) -> Metric:
    """Return the metric of this name, however it is spelled."""
    letters = re.sub(r"[\s_()=-]", "", name.lower())
    if metric := METRICS.get(name) or _with_parameters(letters):
        return metric
    for known, pattern in _OTHER_NAMES.items():
        if re.fullmatch(pattern, letters):
            return METRICS[known]
    if re.match(_PINBALL, letters):
        raise DsrayError("A pinball loss needs a quantile between 0 and 1, as in --metric pinball@0.9.")
    hint = did_you_mean(name, [*METRICS, "f2", "map@3", "top_3_accuracy", "pinball@0.9"])
    raise DsrayError(f"There is no metric {name!r}. {hint} Your own is written FILE:FUNCTION.")


def asks_for_weights(name: str) -> bool:
    """Return whether this is a name such as `weighted_mae`, which means its metric with a weight for each row."""
    return bool(re.fullmatch(r"w(eighted)?(mae|rmse)", re.sub(r"[\s_-]", "", name.lower())))


def _with_parameters(letters: str) -> Metric | None:
    if at := re.fullmatch(r"map(?:@|at)?([1-9]\d{0,3})", letters):
        compute = functools.partial(mean_average_precision, top := int(at[1]))
        return Metric(f"map@{top}", "maximize", "probabilities", ("multiclass", "multilabel"), compute, top=top)
    if at := re.fullmatch(r"top([1-9]\d{0,3})(?:acc(?:uracy)?)?|acc(?:uracy)?@([1-9]\d{0,3})", letters):
        compute = functools.partial(top_accuracy, top := int(at[1] or at[2]))
        metric = Metric(f"top_{top}_accuracy", "maximize", "probabilities", ("multiclass",), compute, top=top)
        return metric if top > 1 else METRICS["accuracy"]
    if (at := re.fullmatch(rf"{_PINBALL}@?(0?\.\d{{1,4}})", letters)) and (level := float(at[1])):
        compute = functools.partial(pinball, level)
        return Metric(f"pinball@{level:g}", "minimize", "values", _VALUES, compute, quantile=level)
    if at := re.fullmatch(r"mase@?([1-9]\d{0,3})", letters):
        return replace(METRICS["mase"], name=f"mase@{at[1]}".removesuffix("@1"), lag=int(at[1]))
    average = "(binary|macro|micro|weighted|samples)?"
    if at := re.fullmatch(
        rf"{average}(?:f(?:beta@?)?(\d{{1,2}}(?:\.\d{{1,3}})?)|(precision|recall))(?:score)?{average}", letters
    ):
        if (at[2] and re.match(r"0\d", at[2])) or (at[1] and at[4]):  # `f0_5` must not pass for f5
            return None
        beta = float(at[2]) if at[2] else 0 if at[3] == "precision" else math.inf
        return _f_score(beta, (at[1] or at[4] or "").replace("binary", ""))
    return None
