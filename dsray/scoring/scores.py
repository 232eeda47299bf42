"""Scores predictions against the hidden labels.

A metric that reads labels needs a rule (a threshold, cut points or class weights). A rule is always
scored on other rows than those it was fitted on.
"""

from collections.abc import Callable

import numpy as np

from dsray.core.node import Score
from dsray.metrics.tallies import tally
from dsray.tasks.task import Task

CROSS_FIT_PARTS = 5


def score(task: Task, rows: np.ndarray, predicted: np.ndarray) -> Score:
    if task.metric.reads != "labels":
        return _score(task, rows, task.kind.unpacked(predicted))
    parts = _parts(rows)
    rules = _rules(task, predicted)
    judge, everything = _judge(task, rows, predicted, rules), range(len(parts))
    return judge({part: _best(judge, len(rules), [p for p in everything if p != part]) for part in everything})


def fit_rule(task: Task, rows: np.ndarray, predicted: np.ndarray) -> np.ndarray | None:
    """Fit the decision rule for new rows on all of these. There is none for values or texts."""
    if task.kind.plain_rule() is None:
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

    def decided(chosen: dict[int, int]) -> tuple[np.ndarray, np.ndarray]:
        labels = [task.kind.decide(predicted[parts[part]], rules[rule]) for part, rule in chosen.items()]
        return rows[np.concatenate([parts[part] for part in chosen])], np.concatenate(labels)

    def counts(part: int, rule: int) -> np.ndarray:
        used, labels = decided({part: rule})
        return tally(task.labels[used], labels, task.weights_of(used), task.kind.classes)

    if not metric.tallied:
        return lambda chosen: _score(task, *decided(chosen))
    tallies = {(part, rule): counts(part, rule) for part in range(len(parts)) for rule in range(len(rules))}
    return lambda chosen: metric.score(np.sum([tallies[pair] for pair in chosen.items()], axis=0))


def _score(task: Task, rows: np.ndarray, predicted: np.ndarray) -> Score:
    return task.metric.score(task.labels[rows], predicted, task.weights_of(rows), **task.metric_arguments(rows))


def _best(judge: _Judge, rules: int, parts: list[int]) -> int:
    if rules == 1 or not parts:
        return 0
    return int(np.argmin([judge(dict.fromkeys(parts, rule)).loss for rule in range(rules)]))


def _rules(task: Task, predicted: np.ndarray) -> list[np.ndarray]:
    """Return the decision rules to choose among, the plain one first."""
    plain, metric = task.kind.plain_rule(), task.metric
    assert plain is not None
    others = task.kind.other_rules(metric, task.labels, task.weights, predicted) if metric.reads == "labels" else []
    return [plain, *(others if metric.tallied else others[::2])]  # a user's metric is slower
