"""The built-in metrics, and the names that they go by."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.node import Score
from dsray.core.options import Problem
from dsray.metrics import functions, orders, regions, tallies

Reads = Literal["probabilities", "labels", "values", "texts"]
ABSOLUTE_ERRORS = ("mae", "mape", "smape", "wape", "mase", "median_ae")  # a median suits them better than a mean
ORDINAL_METRICS = ("qwk", "linear_kappa")
# What a metric may ask to see, beside the scored rows' labels. `y_train` holds all labels, in order of time.
MORE_ARGUMENTS = ("groups", "y_train", "groups_train", "rows")


@dataclass(frozen=True)
class Metric:
    """A way to score. `compute` takes a `tally` if `tallied`, and else the truth, the predictions and any weights."""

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
    needs: tuple[str, ...] = ()  # those of MORE_ARGUMENTS that `compute` takes, or "scales"
    lag: int | None = None  # of the naive forecast that scales the errors

    def score(self, *evidence: np.ndarray | None, **more: np.ndarray | None) -> Score:
        value, rises = float(self.compute(*evidence, **more)), self.direction == "maximize"
        perfect = float(rises) if self.perfect is None else self.perfect
        return Score(value=value, loss=perfect - value if rises else value - perfect)


_RANKED: tuple[Problem, ...] = ("binary", "multiclass", "multilabel")
_DECIDED: tuple[Problem, ...] = (*_RANKED, "ordinal")
_VALUES: tuple[Problem, ...] = ("regression",)
_ONE_CLASS: tuple[Problem, ...] = ("binary", "multiclass", "ordinal")


def _f_score(beta: float, average: str) -> Metric:
    name = {0: "precision", math.inf: "recall"}.get(beta, f"f{beta:g}")
    name = f"{average}_{name}" if average else name
    if average == "samples":
        by_row = partial(tallies.f_beta_by_row, beta)
        return Metric(name, "maximize", "labels", ("multilabel",), by_row, beta=beta)
    compute = partial(tallies.f_beta, beta, average)
    return Metric(name, "maximize", "labels", _DECIDED, compute, tallied=True, beta=beta)


def _scaled_error(name: str, lag: int) -> Metric:
    compute, needs = (functions.mase, ("scales",)) if name == "mase" else (functions.rmsse, ("scales", "groups"))
    return Metric(f"{name}@{lag}" if lag > 1 else name, "minimize", "values", _VALUES, compute, needs=needs, lag=lag)


def _query_metric(name: str, top: int | None) -> Metric:
    cut = top or math.inf
    compute = partial(orders.query_map, cut) if name == "query_map" else partial(orders.ndcg, cut, name != "ndcg")
    return Metric(f"{name}@{top}" if top else name, "maximize", "values", ("ranking",), compute, needs=("groups",))


def _box_metric(name: str, overlap: float | None) -> Metric:
    overlaps = [overlap] if overlap else [0.5] if name == "voc_map" else list(regions.USUAL_OVERLAPS)
    compute = partial(regions.box_map, overlaps, name == "voc_map")
    return Metric(f"{name}@{overlap:g}" if overlap else name, "maximize", "texts", ("boxes",), compute)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("auc", "maximize", "probabilities", _RANKED, functions.auc),
        Metric("gini", "maximize", "probabilities", ("binary", "multilabel", "regression"), functions.gini),
        Metric("average_precision", "maximize", "probabilities", _RANKED, functions.average_precision),
        Metric("lwlrap", "maximize", "probabilities", ("multilabel",), functions.label_weighted_precision),
        Metric("logloss", "minimize", "probabilities", _RANKED, functions.log_loss),
        Metric("brier", "minimize", "probabilities", _RANKED, functions.brier),
        Metric("accuracy", "maximize", "labels", _DECIDED, tallies.accuracy, tallied=True),
        Metric("balanced_accuracy", "maximize", "labels", _DECIDED, tallies.balanced_accuracy, tallied=True),
        *(_f_score(beta, average) for beta in (1, 0, math.inf) for average in ("", "macro", "micro", "weighted")),
        Metric("mcc", "maximize", "labels", _DECIDED, tallies.matthews, tallied=True),
        Metric("kappa", "maximize", "labels", _ONE_CLASS, tallies.kappa, tallied=True),
        Metric("linear_kappa", "maximize", "labels", _ONE_CLASS, tallies.linear_kappa, tallied=True),
        Metric("qwk", "maximize", "labels", _ONE_CLASS, tallies.quadratic_kappa, tallied=True),
        Metric("rmse", "minimize", "values", _VALUES, functions.rmse),
        Metric("rmsle", "minimize", "values", _VALUES, functions.rmsle),
        Metric("mae", "minimize", "values", _VALUES, functions.mae),
        Metric("mape", "minimize", "values", _VALUES, functions.mape),
        Metric("smape", "minimize", "values", _VALUES, functions.smape),
        Metric("rmspe", "minimize", "values", _VALUES, functions.rmspe),
        Metric("wape", "minimize", "values", _VALUES, functions.wape),
        _scaled_error("mase", 1),
        _scaled_error("rmsse", 1),
        Metric("median_ae", "minimize", "values", _VALUES, functions.median_ae),
        Metric("kl", "minimize", "values", _VALUES, functions.kl_divergence),
        Metric("r2", "maximize", "values", _VALUES, functions.r2),
        Metric("pearson", "maximize", "values", _VALUES, functions.pearson),
        Metric("spearman", "maximize", "values", _VALUES, functions.spearman),
        Metric("kendall", "maximize", "values", _VALUES, functions.kendall),
        Metric("exact_match", "maximize", "texts", ("text",), functions.exact_match),
        Metric("edit_distance", "minimize", "texts", ("text",), functions.mean_edit_distance),
        Metric("word_jaccard", "maximize", "texts", ("text",), functions.word_jaccard),
        Metric("word_f1", "maximize", "texts", ("text",), functions.word_f1),
        *(_query_metric(name, None) for name in ("ndcg", "linear_ndcg", "query_map")),
        Metric("concordance", "maximize", "values", ("survival",), orders.concordance),
        Metric("dice", "maximize", "texts", ("masks",), regions.dice),
        Metric("global_dice", "maximize", "texts", ("masks",), regions.global_dice),
        Metric("iou", "maximize", "texts", ("masks",), regions.iou),
        Metric("iou_precision", "maximize", "texts", ("masks",), regions.iou_precision),
        *(_box_metric(name, None) for name in ("box_map", "voc_map")),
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
    "rmsse": "rmsse|rootmeansquaredscalederror",
    "median_ae": "m(edian|ed|d)ae|medianabsoluteerror",
    "kl": "(kl|kullbackleibler)(d|div|divergence)?",
    "pearson": "pearson(r|correlation)?",
    "spearman": "spearman(r|rho|correlation)?",
    "kendall": "kendall(tau)?",
    "r2": r"r\^?2(score)?|r²|rsquared",
    "lwlrap": "lwlrap",
    "word_jaccard": "word(level)?jaccard",
    "word_f1": "(word|token)(level)?f1",
    "concordance": "(harrell'?s?)?(concordance(index)?|cindex)",
    "dice": "(mean)?dice(coefficient|score)?",
    "global_dice": "globaldice",
    "iou": "iou|intersectionoverunion",
    "iou_precision": "iouprecision",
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
        compute = partial(functions.mean_average_precision, top := int(at[1]))
        return Metric(f"map@{top}", "maximize", "probabilities", ("multiclass", "multilabel"), compute, top=top)
    if at := re.fullmatch(r"top([1-9]\d{0,3})(?:acc(?:uracy)?)?|acc(?:uracy)?@([1-9]\d{0,3})", letters):
        compute = partial(functions.top_accuracy, top := int(at[1] or at[2]))
        metric = Metric(f"top_{top}_accuracy", "maximize", "probabilities", ("multiclass",), compute, top=top)
        return metric if top > 1 else METRICS["accuracy"]
    if (at := re.fullmatch(rf"{_PINBALL}@?(0?\.\d{{1,4}})", letters)) and (level := float(at[1])):
        compute = partial(functions.pinball, level)
        return Metric(f"pinball@{level:g}", "minimize", "values", _VALUES, compute, quantile=level)
    if at := re.fullmatch(r"(ndcg|linearndcg|querymap)(?:(?:@|at)?([1-9]\d{0,3}))?", letters):
        return _query_metric(re.sub("^(linear|query)", r"\1_", at[1]), int(at[2]) if at[2] else None)
    if at := re.fullmatch(r"(?:(box|voc)map)|(box|voc)?map@(0?\.[1-9]\d?)", letters):
        return _box_metric(f"{at[1] or at[2] or 'box'}_map", float(at[3]) if at[3] else None)
    if at := re.fullmatch(r"(mase|rmsse)@?([1-9]\d{0,3})", letters):
        return _scaled_error(at[1], int(at[2]))
    average = "(binary|macro|micro|weighted|samples)?"
    if at := re.fullmatch(
        rf"{average}(?:f(?:beta@?)?(\d{{1,2}}(?:\.\d{{1,3}})?)|(precision|recall))(?:score)?{average}", letters
    ):
        if (at[2] and re.match(r"0\d", at[2])) or (at[1] and at[4]):  # `f0_5` must not pass for f5
            return None
        beta = float(at[2]) if at[2] else 0 if at[3] == "precision" else math.inf
        return _f_score(beta, (at[1] or at[4] or "").replace("binary", ""))
    return None
