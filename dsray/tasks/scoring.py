"""Scores predictions against the hidden labels, and turns them into a submission.

A metric that reads labels needs a rule (a threshold, cut points or class weights). A rule is always
scored on other rows than those it was fitted on.
"""

import numpy as np

from dsray.core.node import Score
from dsray.tasks.task import Task

CROSS_FIT_PARTS = 5


def score(task: Task, rows: np.ndarray, predicted: np.ndarray) -> Score:
    truth, metric = task.labels[rows], task.metric
    if metric.reads != "labels":
        return metric.score(truth, predicted)
    confusions = _confusions(task, truth, predicted, _rules(task, predicted))
    whole = confusions.sum(axis=0)
    return metric.score(np.sum([part[_best(task, whole - part)] for part in confusions], axis=0))


def render_submission(task: Task, rows: np.ndarray, held: np.ndarray, final: np.ndarray) -> str:
    """`held` are the predictions for `rows`, on which any rule is fitted. `final` are those to submit."""
    if task.layout.labels is None:
        return task.layout.fill(final.clip(0) if task.metric.name == "rmsle" else final)
    rules = _rules(task, held)
    chosen = _best(task, _confusions(task, task.labels[rows], held, rules).sum(axis=0))
    return task.layout.fill(_decide(final, rules[chosen]))


def _rules(task: Task, predicted: np.ndarray) -> list[np.ndarray]:
    """The rules to choose among, the plain one first. One-parameter families leave little room to overfit."""
    classes, problem = task.dataset.classes, task.dataset.problem
    plain = np.ones(classes) if problem == "multiclass" else np.arange(classes - 1) + 0.5
    if task.metric.reads != "labels" or (task.metric.name == "accuracy" and problem != "ordinal"):
        return [plain]
    if problem == "multiclass":
        shares = np.bincount(task.labels, minlength=classes) / len(task.labels)
        return [shares**-power for power in np.linspace(0, 1, 11)]
    if problem == "binary":  # close together around the positive class's share, however rare it is
        flagged = np.unique((task.labels.mean() * np.geomspace(0.25, 8, 41)).clip(0, 1))
        return [plain, *np.quantile(predicted, 1 - flagged)[:, None]]
    # Expected ratings crowd around their mean, and kappa pays for spreading them out again.
    step = predicted.std() / task.labels.std()
    offsets = plain - task.labels.mean()
    spreads, shifts = np.linspace(0.6, 1.3, 8), (0, -0.15, 0.15)
    return [plain, *(predicted.mean() + (offsets + shift) * step * spread for spread in spreads for shift in shifts)]


def _decide(predicted: np.ndarray, rule: np.ndarray) -> np.ndarray:
    return np.asarray((predicted * rule).argmax(axis=1) if predicted.ndim == 2 else np.searchsorted(rule, predicted))


def _confusions(task: Task, truth: np.ndarray, predicted: np.ndarray, rules: list[np.ndarray]) -> np.ndarray:
    """Indexed by part of the rows, rule, true class and decided class."""
    classes = task.dataset.classes
    shape = (CROSS_FIT_PARTS, classes, classes)
    cell = (np.arange(len(truth)) * CROSS_FIT_PARTS // len(truth) * classes + truth) * classes
    counts = (np.bincount(cell + _decide(predicted, rule), minlength=np.prod(shape)) for rule in rules)
    return np.stack([count.reshape(shape) for count in counts], axis=1)


def _best(task: Task, confusions: np.ndarray) -> int:
    if len(confusions) == 1 or not confusions.any():
        return 0
    return int(np.argmin([task.metric.score(confusion).loss for confusion in confusions]))
