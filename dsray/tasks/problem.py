"""Works out the kind of problem and its metric, each of which narrows the other."""

import re
from collections.abc import Sequence

import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import Problem, TaskOptions
from dsray.tasks.description import stated_metrics
from dsray.tasks.findings import FROM_OPTION, Findings
from dsray.tasks.labels import Target, label_key, label_separator
from dsray.tasks.limits import MOST_CLASSES
from dsray.tasks.metrics import METRICS, ORDINAL_METRICS, Metric, asks_for_weights, find_metric

_FEW_VALUES = 15  # with nothing else to go by, whole numbers with at most this many values are classes
_ADVICE = "Check --target, --metric and --problem."


def find_problem(
    targets: Sequence[Target],
    asked: pd.DataFrame | None,
    description: str,
    weighted: bool,
    options: TaskOptions,
    findings: Findings,
) -> tuple[Problem, Metric, str]:
    """Return the problem and the metric, and where the metric was found.

    `asked` is the part of the sample submission that predictions replace.
    """
    if all(target.count < 2 for target in targets):
        held = f"only the value {targets[0].text.iloc[0]!r}"
        raise DsrayError(f"The target {targets[0].name!r} has {held}, so there is nothing to learn. Check --target.")
    name, metric_source = _stated_metric(targets, description, options)
    if name and asks_for_weights(name) and not weighted:
        raise DsrayError(
            f"The metric {name} needs a weight for each row. Name their column with --weight-column, "
            "or give another --metric."
        )
    metric = _for_targets(name, targets, literally=bool(options.metric)) if name else None
    is_ordinal = options.class_order and (metric is None or "ordinal" in metric.problems) and targets[0].count > 2
    problem = options.problem or ("ordinal" if is_ordinal else _evident_problem(targets, metric, asked))
    if metric is None:
        metric, metric_source = _usual_metric(problem, targets, asked), "a default; change it with --metric"
    metric = _for_problem(metric, problem)
    if fault := _mismatch(metric, problem, targets):
        raise DsrayError(f"{fault}. {_ADVICE}")
    count = max(target.count for target in targets)
    evidence = f"{'the metric, and ' * ('default' not in metric_source)}{count:,} distinct values"
    findings.add("problem", problem, FROM_OPTION if options.problem else evidence)
    return problem, metric, metric_source


def _stated_metric(targets: Sequence[Target], description: str, options: TaskOptions) -> tuple[str | None, str]:
    """Return the name of the user's metric, and where it was found. Raise if the description leaves it in doubt."""
    if isinstance(options.metric, str):
        return options.metric, FROM_OPTION
    mentions, where = stated_metrics(description)
    suited = [found for found in mentions if found.metric is None or _suits(found.metric, targets, options)]
    if len(suited) == 1 and suited[0].metric:
        return suited[0].metric, f"the description: {suited[0].phrase[:70]!r}"
    if not suited and not where and all(found.is_everyday_word for found in mentions):
        return None, ""
    phrases = some_of(found.phrase[:70] for found in suited or mentions)
    if len(suited) > 1:
        cause = f"The description names several metrics: {phrases}"
    elif suited:
        cause = f"The description names the metric {phrases}, which dsray lacks, or without a number that it needs"
    elif mentions:
        cause = f"The description names {phrases}, which can't score the target {targets[0].name!r}"
    else:
        cause = f"The description names no metric that dsray knows: {where[:150]!r}"
    raise DsrayError(f"{cause}. Choose one with --metric NAME, or give your own with --metric FILE:FUNCTION.")


def _suits(name: str, targets: Sequence[Target], options: TaskOptions) -> bool:
    metric, target = _for_targets(name, targets, literally=False), targets[0]
    continuous = target.numbers is not None and target.count > max(_FEW_VALUES, len(target.rows) / 5)
    if continuous and "regression" not in metric.problems:
        return False
    problem = options.problem or _evident_problem(targets, metric, None)
    if metric.reads == "texts" and not options.problem and not _is_wordy(target, metric):
        return False
    return not _mismatch(_for_problem(metric, problem), problem, targets)


def _for_targets(name: str, targets: Sequence[Target], literally: bool) -> Metric:
    """Return the metric. A description's plain F1 is the mean over the classes, where there are several."""
    if literally:
        return find_metric(name)
    target = targets[0]
    lists_labels = len(targets) > 1 or bool(label_separator(target, insist=False))
    if name.startswith("mean_"):  # the mean over the rows, where each has a list of labels
        name = "samples_" * lists_labels + name.removeprefix("mean_")
    if name == "exact_match" and not lists_labels and not _is_wordy(target, METRICS[name]):
        return METRICS["accuracy"]
    return find_metric(f"macro_{name}" if _is_about_one_class(name) and target.count > 2 else name)


def _is_about_one_class(name: str) -> bool:
    return bool(re.fullmatch(r"f[\d.]+|precision|recall", name))


def _for_problem(metric: Metric, problem: Problem) -> Metric:
    return METRICS["exact_match"] if problem == "text" and metric.name == "accuracy" else metric


def _too_many_for_classes(target: Target) -> bool:
    return target.count > min(MOST_CLASSES, max(_FEW_VALUES, len(target.rows) * 0.6))


def _is_wordy(target: Target, metric: Metric) -> bool:
    return metric.name == "edit_distance" or target.count > max(_FEW_VALUES, min(1000, len(target.rows) / 10))


def _evident_problem(targets: Sequence[Target], metric: Metric | None, asked: pd.DataFrame | None) -> Problem:
    target, count = targets[0], max(target.count for target in targets)
    free_text = len(targets) == 1 and target.numbers is None and _too_many_for_classes(target)
    if metric and (metric.reads == "texts" or (free_text and metric.name == "accuracy")):
        return "text"
    if metric and "regression" in metric.problems and (metric.reads == "values" or count > 2):
        return "regression"
    if len(targets) > 1:
        return "multilabel" if count == 2 or metric else "regression"
    if count == 2:
        return "binary"
    if label_separator(target, insist=False):
        return "multilabel"
    if metric:
        return "ordinal" if metric.name in ORDINAL_METRICS else "multiclass"
    if free_text and asked is not None and asked.shape[1] == 1:
        return "text"
    if target.numbers is None or (asked is not None and asked.shape[1] == count):
        return "multiclass"
    few_whole = (target.numbers % 1 == 0).all() and count <= min(_FEW_VALUES, len(target.rows) / 4)
    return "multiclass" if few_whole and (asked is None or _holds_labels(asked, target)) else "regression"


def _usual_metric(problem: Problem, targets: Sequence[Target], asked: pd.DataFrame | None) -> Metric:
    if usual := {"regression": "rmse", "ordinal": "qwk", "text": "exact_match"}.get(problem):
        return METRICS[usual]
    if problem == "multilabel":
        return METRICS["auc" if len(targets) > 1 or (asked is not None and asked.shape[1] > 1) else "micro_f1"]
    if asked is not None and asked.shape[1] > 1:
        return METRICS["logloss"]
    wants_labels = problem == "multiclass" or (asked is not None and _holds_labels(asked, targets[0]))
    return METRICS["accuracy" if wants_labels else "auc"]


def _holds_labels(asked: pd.DataFrame, target: Target) -> bool:
    given = set(map(label_key, asked.iloc[:, 0].unique())) - {""}
    return bool(given) and given <= set(map(label_key, target.text.unique()))


def _mismatch(metric: Metric, problem: Problem, targets: Sequence[Target]) -> str | None:
    if fault := next(filter(None, (_unsuited(metric, problem, target, len(targets) > 1) for target in targets)), None):
        return fault
    return None if problem in metric.problems else f"The metric {metric.name} can't score a problem that is {problem}"


def _unsuited(metric: Metric, problem: Problem, target: Target, several: bool) -> str | None:
    name, count = repr(target.name), target.count
    if problem == "text":
        return "Only one target can be a text" if several else None
    if problem == "regression":
        if target.numbers is None:
            words = target.text[pd.to_numeric(target.text, errors="coerce").isna()]
            example = (words if len(words) else target.text).iloc[0][:40]
            return f"Regression and {metric.name} need numbers, but {name} holds text such as {example!r}"
        if metric.name == "rmsle" and target.numbers.min() < 0:
            return f"rmsle can't score the negative values of {name}"
        if metric.name == "mape" and (target.numbers == 0).any():
            return f"mape can't score the zeros of {name}, though smape can"
    elif several:
        if count > 2 or (problem != "multilabel" and target.numbers is None):
            return f"Several targets must all be numbers, or each have two classes, and {name} has {count:,} values"
    elif problem != "multilabel":
        hint = " (free text needs --problem text)" * (target.numbers is None)
        if count > MOST_CLASSES:
            return f"{name} has {count:,} distinct values, and the limit is {MOST_CLASSES:,} classes{hint}"
        if _too_many_for_classes(target):
            return f"{name} has {count:,} distinct values in {len(target.rows):,} rows, too many to be classes{hint}"
        if (problem == "binary") != (count == 2):
            return f"{name} has {count} classes, so the problem can't be {problem}"
        if _is_about_one_class(metric.name) and count > 2:
            return f"{metric.name} is for two classes and {name} has {count}, which needs macro_{metric.name}"
    return None
