"""Scores predictions against the hidden labels.

A metric that reads labels needs a rule (a threshold, cut points or class weights). A rule is always
scored on other rows than those it was fitted on.
"""

from collections.abc import Callable

import numpy as np

from dsray.core.node import Score
from dsray.core.texts import unpack_texts
from dsray.tasks.submission import decide
from dsray.tasks.tallies import tally
from dsray.tasks.task import Task

CROSS_FIT_PARTS = 5


def score(task: Task, rows: np.ndarray, predicted: np.ndarray) -> Score:
    if task.spec.problem == "text":
        predicted = unpack_texts(predicted)
    if task.metric.reads != "labels":
        return task.metric.score(task.labels[rows], predicted, task.weights_of(rows))
    parts = _parts(rows)
    rules = _rules(task, predicted)
    judge, everything = _judge(task, rows, predicted, rules), range(len(parts))
    return judge({part: _best(judge, len(rules), [p for p in everything if p != part]) for part in everything})


def fit_rule(task: Task, rows: np.ndarray, predicted: np.ndarray) -> np.ndarray | None:
    """The rule for new rows, fitted on all of these. There is none for values or texts."""
    if not task.dataset.classes:
        return None
    rules = _rules(task, predicted)
    if len(rules) == 1:
        return rules[0]
    return rules[_best(_judge(task, rows, predicted, rules), len(rules), list(range(len(_parts(rows)))))]


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(np.arange(len(rows)), min(CROSS_FIT_PARTS, len(rows)))


_Judge = Callable[[dict[int, int]], Score]  # scores some parts of the rows, each under the rule given for it


def _judge(task: Task, rows: np.ndarray, predicted: np.ndarray, rules: list[np.ndarray]) -> _Judge:
    parts, metric = _parts(rows), task.metric

    def evidence(chosen: dict[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        used = rows[np.concatenate([parts[part] for part in chosen])]
        decided = np.concatenate([decide(task.spec.problem, predicted[parts[p]], rules[r]) for p, r in chosen.items()])
        return task.labels[used], decided, task.weights_of(used)

    if not metric.tallied:
        return lambda chosen: metric.score(*evidence(chosen))
    pairs = ((part, rule) for part in range(len(parts)) for rule in range(len(rules)))
    tallies = {pair: tally(*evidence(dict([pair])), task.dataset.classes) for pair in pairs}
    return lambda chosen: metric.score(np.sum([tallies[pair] for pair in chosen.items()], axis=0))


def _best(judge: _Judge, rules: int, parts: list[int]) -> int:
    if rules == 1 or not parts:
        return 0
    return int(np.argmin([judge(dict.fromkeys(parts, rule)).loss for rule in range(rules)]))


def _rules(task: Task, predicted: np.ndarray) -> list[np.ndarray]:
    """The rules to choose among, the plain one first. One-parameter families leave little room to overfit."""
    classes, problem, metric = task.dataset.classes, task.dataset.problem, task.metric
    plain = np.arange(classes - 1) + 0.5
    plain = {"multiclass": np.ones(classes), "multilabel": np.full(task.dataset.targets, 0.5)}.get(problem, plain)
    plain_is_best = metric.name == "accuracy" or (metric.name == "micro_f1" and problem != "multilabel")
    if metric.reads != "labels" or (plain_is_best and problem != "ordinal"):
        return [plain]
    return [plain, *_other_rules(task, predicted, plain)[:: 1 if metric.tallied else 2]]  # a user's metric is slower


def _other_rules(task: Task, predicted: np.ndarray, plain: np.ndarray) -> list[np.ndarray]:
    labels, problem = task.labels, task.dataset.problem
    if problem == "multiclass":
        shares = np.bincount(labels, task.weights, task.dataset.classes)
        return [(shares / shares.sum()) ** -power for power in np.linspace(0.1, 1, 10)]
    if problem == "binary":  # close together around the positive class's share, however rare it is
        flagged = np.unique((labels.mean() * np.geomspace(0.25, 8, 41)).clip(0, 1))
        at_prior = np.full((1, 1), np.average(labels, weights=task.weights))  # where balanced accuracy peaks
        return [*at_prior, *np.quantile(predicted, 1 - flagged)[:, None]]
    if problem == "multilabel":  # from one threshold for all labels to each label's own share
        shares, levels = labels.mean(axis=0), (0.1, 0.2, 0.3, 0.4, 0.5)
        return [level * (2 * shares) ** power for power in (0, 0.25, 0.5, 1) for level in levels]
    # Expected ratings crowd around their mean, and kappa pays for spreading them out again.
    step, offsets = predicted.std() / labels.std(), plain - labels.mean()
    spreads, shifts = np.linspace(0.6, 1.3, 8), (0, -0.15, 0.15)
    return [predicted.mean() + (offsets + shift) * step * spread for spread in spreads for shift in shifts]
