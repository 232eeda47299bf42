"""Scores predictions against the hidden labels.

A metric that reads labels needs a rule (a threshold, cut points or class weights), and a user's own metric gets an
adjustment. Each is always scored on other rows than those it was fitted on.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsray.core.node import Score
from dsray.metrics.tallies import tally
from dsray.scoring.adjustments import Adjustment, best_adjustment
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task

CROSS_FIT_PARTS = 5
_FEWEST_ROWS, _MOST_ROWS = 20, 10_000  # to fit an adjustment to
_HUGE = 1e100


def score(task: Task, rows: np.ndarray, predicted: np.ndarray) -> Score:
    if task.metric.reads != "labels":
        return _score(task, rows, task.kind.unpacked(_cross_adjusted(task, rows, predicted)))
    parts = cross_fit_parts(rows)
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
    return rules[_best(_judge(task, rows, predicted, rules), len(rules), list(range(len(cross_fit_parts(rows)))))]


def score_by_rule(task: Task, rows: np.ndarray, predicted: np.ndarray, rule: np.ndarray | None) -> Score:
    """Score final predictions, and fit nothing."""
    if task.metric.reads != "labels" or rule is None:
        return _score(task, rows, task.kind.unpacked(predicted))
    return _judge(task, rows, predicted, [rule])(dict.fromkeys(range(len(cross_fit_parts(rows))), 0))


def fit_adjustment(task: Task, rows: np.ndarray, predicted: np.ndarray) -> Adjustment:
    if not task.spec.adjusts or len(rows) < _FEWEST_ROWS:
        return Adjustment()
    step = len(rows) // _MOST_ROWS + 1
    rows, predicted = rows[::step], predicted[::step]
    return best_adjustment(partial(loss_of, task, rows), task.labels[rows], predicted, task.kind.has_probabilities)


def loss_of(task: Task, rows: np.ndarray, predicted: np.ndarray) -> float:
    """Return the loss of values or probabilities as they are. It is huge where a user's metric can't score them."""
    try:
        return _score(task, rows, predicted).loss
    except MetricFailed:
        return _HUGE


def cross_fit_parts(rows: np.ndarray) -> list[np.ndarray]:
    """Cut the places of some rows into parts. A row that repeated folds score twice stays in one part."""
    _, firsts, original = np.unique(rows, return_index=True, return_inverse=True)
    runs = np.array_split(np.sort(firsts), min(CROSS_FIT_PARTS, len(firsts)))
    part = np.searchsorted([run[-1] for run in runs], firsts[original])
    return [np.flatnonzero(part == number) for number in range(len(runs))]


def _cross_adjusted(task: Task, rows: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if not task.spec.adjusts:
        return predicted
    adjusted = np.empty_like(predicted)
    for part in cross_fit_parts(rows):
        others = np.delete(np.arange(len(rows)), part)
        adjusted[part] = fit_adjustment(task, rows[others], predicted[others]).apply(predicted[part])
    return adjusted if loss_of(task, rows, adjusted) < _HUGE else predicted


_Judge = Callable[[dict[int, int]], Score]  # scores some parts of the rows, each under the rule given for it


def _judge(task: Task, rows: np.ndarray, predicted: np.ndarray, rules: list[np.ndarray]) -> _Judge:
    parts, metric = cross_fit_parts(rows), task.metric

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
