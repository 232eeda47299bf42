"""Works out the kind of problem and its metric, each of which narrows the other."""

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import Problem, TaskOptions
from dsray.tasks.description import mentioned_metrics
from dsray.tasks.findings import FROM_OPTION, Findings
from dsray.tasks.labels import Target, label_key
from dsray.tasks.metrics import METRICS, Metric, find_metric

MOST_CLASSES = 1000
_FEW_VALUES = 15  # with nothing else to go by, whole numbers with at most this many values are classes


def find_problem(
    target: Target, asked: pd.DataFrame | None, description: str, options: TaskOptions, findings: Findings
) -> tuple[Problem, Metric]:
    """`asked` is the part of the sample submission that predictions replace."""
    count = len(target.classes()[1]) if target.numbers is None else len(np.unique(target.numbers))
    if count < 2:
        held = f"only the value {target.text.iloc[0]!r}" if count else "no values"
        raise DsrayError(f"The target {target.name!r} has {held}, so there is nothing to learn. Check --target.")
    metric, metric_source = _stated_metric(target, count, description, options, findings)
    if options.problem:
        problem, problem_source = options.problem, FROM_OPTION
    elif metric:
        problem, problem_source = _problem_for(metric, count), f"the metric, and {count:,} distinct values"
    else:
        problem, problem_source = _problem_by_values(target, count, asked), f"{count:,} distinct values"
    if metric is None:
        metric, metric_source = _usual_metric(problem, target, asked), "a default; change it with --metric"
    if fault := _mismatch(metric, problem, target, count):
        raise DsrayError(f"{fault}. Check --target, --metric and --problem.")
    findings.add("problem", problem, problem_source)
    findings.add("metric", f"{metric.name}, {metric.direction}", metric_source)
    return problem, metric


def _stated_metric(
    target: Target, count: int, description: str, options: TaskOptions, findings: Findings
) -> tuple[Metric | None, str]:
    if options.metric is not None:
        return find_metric(options.metric), FROM_OPTION
    for name, phrase in mentioned_metrics(description):
        if name is None:
            findings.warn(f"The description names {phrase!r}, which dsray can't compute. It uses another metric.")
            break
        metric = METRICS["macro_f1" if name == "f1" and count > 2 else name]
        continuous = target.numbers is not None and count > max(_FEW_VALUES, len(target.rows) / 5)
        if continuous and metric.reads != "values":  # "accuracy" is also an everyday word
            continue
        if not _mismatch(metric, options.problem or _problem_for(metric, count), target, count):
            return metric, f"the description: {phrase[:70]!r}"
    return None, ""


def _problem_for(metric: Metric, count: int) -> Problem:
    if metric.reads == "values":
        return "regression"
    return "binary" if count == 2 else "ordinal" if metric.name == "qwk" else "multiclass"


def _problem_by_values(target: Target, count: int, asked: pd.DataFrame | None) -> Problem:
    if count == 2:
        return "binary"
    if target.numbers is None or (asked is not None and asked.shape[1] == count):
        return "multiclass"
    few_whole = (target.numbers % 1 == 0).all() and count <= min(_FEW_VALUES, len(target.rows) / 4)
    return "multiclass" if few_whole and (asked is None or _holds_labels(asked, target)) else "regression"


def _usual_metric(problem: Problem, target: Target, asked: pd.DataFrame | None) -> Metric:
    if problem in ("regression", "ordinal"):
        return METRICS["rmse" if problem == "regression" else "qwk"]
    if asked is not None and asked.shape[1] > 1:
        return METRICS["logloss"]
    wants_labels = problem == "multiclass" or (asked is not None and _holds_labels(asked, target))
    return METRICS["accuracy" if wants_labels else "auc"]


def _holds_labels(asked: pd.DataFrame, target: Target) -> bool:
    given = set(map(label_key, asked.iloc[:, 0].unique())) - {""}
    return bool(given) and given <= set(map(label_key, target.text.unique()))


def _mismatch(metric: Metric, problem: Problem, target: Target, count: int) -> str | None:
    name = repr(target.name)
    if problem == "regression" and target.numbers is None:
        return f"Regression and {metric.name} need numbers, but {name} holds text such as {target.text.iloc[0][:40]!r}"
    if (metric.reads == "values") != (problem == "regression") or (
        problem == "ordinal" and metric.reads == "probabilities"
    ):
        return f"The metric {metric.name} can't score a problem that is {problem}"
    if problem != "regression" and (count > MOST_CLASSES or count > max(_FEW_VALUES, len(target.rows) * 0.6)):
        return f"{name} has {count:,} distinct values in {len(target.rows):,} rows, too many to be classes"
    if problem != "regression" and (problem == "binary") != (count == 2):
        return f"{name} has {count} classes, so the problem can't be {problem}"
    if metric.name == "f1" and count > 2:
        return f"f1 is for two classes and {name} has {count}, which needs macro_f1"
    if metric.name == "rmsle" and target.numbers is not None and target.numbers.min() < 0:
        return f"rmsle can't score the negative values of {name}"
    return None
