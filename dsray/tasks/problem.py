"""Works out the kind of problem and its metric, each of which narrows the other."""

from collections.abc import Sequence
from dataclasses import replace

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import Problem
from dsray.data.findings import FROM_OPTION
from dsray.data.labels import Target, label_key, label_separator
from dsray.metrics.catalog import METRICS, ORDINAL_METRICS, Metric, asks_for_weights, find_metric
from dsray.metrics.description import stated_metrics, unscored_part
from dsray.problems import KINDS
from dsray.problems.base import Given
from dsray.problems.classification import FEW_VALUES, has_too_many_values, is_about_one_class, shows_labels


def find_problem(given: Given, weighted: bool) -> tuple[Problem, Metric, str]:
    """Return the problem and the metric, and where the metric was found."""
    targets, options = given.targets, given.options
    if all(target.count < 2 for target in targets):
        held = f"only the value {targets[0].text.iloc[0]!r}"
        raise DsrayError(f"The target {targets[0].name!r} has {held}, so there is nothing to learn. Check --target.")
    name, metric_source = _stated_metric(given)
    if name and asks_for_weights(name) and not weighted:
        raise DsrayError(
            f"The metric {name} needs a weight for each row. Name their column with --weight-column, "
            "or give another --metric."
        )
    if name and not (options.metric or weighted) and (exception := unscored_part(given.description)):
        raise DsrayError(
            f"The description scores only a part: {exception[:150]!r}. Mark the rows that count with --weight-column, "
            f"or the targets with --target, and confirm with --metric {name}."
        )
    metric = _for_targets(name, targets, literally=bool(options.metric)) if name else None
    is_ordinal = options.class_order and (metric is None or "ordinal" in metric.problems) and targets[0].count > 2
    problem = options.problem or ("ordinal" if is_ordinal else _evident_problem(given, metric))
    if metric is None:
        metric, metric_source = find_metric(KINDS[problem].usual_metric(given)), "a default; change it with --metric"
    metric = _for_problem(metric, problem)
    if fault := _mismatch(metric, problem, targets):
        raise DsrayError(f"{fault}. Check --target, --metric and --problem.")
    count = max(target.count for target in targets)
    evidence = f"the metric, and {count:,} distinct values" if name else f"{count:,} distinct values"
    given.findings.add("problem", problem, FROM_OPTION if options.problem else evidence)
    return problem, metric, metric_source


def _stated_metric(given: Given) -> tuple[str | None, str]:
    """Return the name of the user's metric, and where it was found. Raise if the description leaves it in doubt."""
    if isinstance(given.options.metric, str):
        return given.options.metric, FROM_OPTION
    mentions, where = stated_metrics(given.description)
    suited = [found for found in mentions if found.metric is None or _suits(found.metric, given)]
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
        cause = f"The description names {phrases}, which can't score the target {given.targets[0].name!r}"
    else:
        cause = f"The description names no metric that dsray knows: {where[:150]!r}"
    raise DsrayError(f"{cause}. Choose one with --metric NAME, or give your own with --metric FILE:FUNCTION.")


def _suits(name: str, given: Given) -> bool:
    targets, options = given.targets, given.options
    metric, target = _for_targets(name, targets, literally=False), targets[0]
    continuous = target.numbers is not None and target.count > max(FEW_VALUES, len(target.rows) / 5)
    if continuous and metric.reads != "values" and "regression" not in metric.problems:
        return False
    problem = options.problem or _evident_problem(replace(given, asked=None), metric)
    if metric.reads == "texts" and not options.problem and not _is_wordy(target, metric):
        return False
    return not _mismatch(_for_problem(metric, problem), problem, targets)


def _for_targets(name: str, targets: Sequence[Target], literally: bool) -> Metric:
    """Return the metric. A description's plain F1 is the mean over the classes, where there are several."""
    if literally:
        return find_metric(name)
    target = targets[0]
    lists_labels = len(targets) > 1 or bool(label_separator(target, insist=False))
    if name.startswith("mean_"):  # lists of labels are pooled
        name = name.replace("mean_", "micro_" if lists_labels else "")
    if name == "exact_match" and not lists_labels and not _is_wordy(target, METRICS[name]):
        return METRICS["accuracy"]
    return find_metric(f"macro_{name}" if is_about_one_class(name) and target.count > 2 else name)


def _for_problem(metric: Metric, problem: Problem) -> Metric:
    if problem == "ranking" and (metric.name.startswith("map@") or metric.name == "average_precision"):
        return find_metric(f"query_map@{metric.top}" if metric.top else "query_map")
    return METRICS["exact_match"] if problem == "text" and metric.name == "accuracy" else metric


def _is_wordy(target: Target, metric: Metric) -> bool:
    return metric.name != "exact_match" or target.count > max(FEW_VALUES, min(1000, len(target.rows) / 10))


def _evident_problem(given: Given, metric: Metric | None) -> Problem:
    targets, asked = given.targets, given.asked
    target, count = targets[0], max(target.count for target in targets)
    free_text = len(targets) == 1 and target.numbers is None and has_too_many_values(target)
    if metric and metric.reads in ("values", "texts"):
        return metric.problems[0]
    if metric and metric.name == "accuracy" and (free_text or _sample_has_new_words(given)):
        return "text"
    if metric and "regression" in metric.problems and count > 2:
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
    few_whole = (target.numbers % 1 == 0).all() and count <= min(FEW_VALUES, len(target.rows) / 4)
    return "multiclass" if few_whole and (asked is None or shows_labels(given)) else "regression"


def _sample_has_new_words(given: Given) -> bool:
    """Return whether the sample shows that answers need not be among the training rows' many."""
    target, asked = given.targets[0], given.asked
    if asked is None or asked.shape[1] > 1 or target.numbers is not None or target.count <= FEW_VALUES:
        return False
    return len(set(map(label_key, asked.iloc[:10_000, 0])) - set(map(label_key, target.text.unique()))) > 2


def _mismatch(metric: Metric, problem: Problem, targets: Sequence[Target]) -> str | None:
    for target in targets:
        if fault := KINDS[problem].fault_in(target, metric, several=len(targets) > 1):
            return fault
    return None if problem in metric.problems else f"The metric {metric.name} can't score a problem that is {problem}"
