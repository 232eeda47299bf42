"""Weighted averages of predictions, and the weights that suit a task's metric."""

from collections.abc import Sequence

import numpy as np

from dsray.tasks.scoring import CROSS_FIT_PARTS
from dsray.tasks.task import Task

PROBABILITY_FLOOR = 1e-6
_LEAST_WEIGHT = 0.02
_MOST_VALUES = 100_000  # of each member, to fit the weights on
_PULL_TO_ONE = 10  # on the weights' sum, in units of one row's log loss


def mix(task: Task, members: Sequence[np.ndarray], weights: Sequence[float] | np.ndarray) -> np.ndarray:
    mixed = np.tensordot(np.asarray(weights), np.stack([_mixable(task, member) for member in members]), axes=1)
    if _pools_logarithms(task):
        shares = _softmax(mixed)[0]
        return shares[1] if task.dataset.problem == "binary" else shares.T
    return np.expm1(mixed) if task.metric.name == "rmsle" else mixed.T


def _pools_logarithms(task: Task) -> bool:
    """Log loss punishes timidity, and a plain average of models that each know something else is timid."""
    return task.metric.name == "logloss"


def _mixable(task: Task, values: np.ndarray) -> np.ndarray:
    """Rows are the last axis, which is much quicker when there are few classes."""
    if _pools_logarithms(task):
        by_class = np.stack([1 - values, values] if values.ndim == 1 else list(values.T))
        return np.asarray(np.log(by_class + PROBABILITY_FLOOR))
    return np.log1p(values.clip(0)) if task.metric.name == "rmsle" else values.T


def _softmax(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share, and the logarithm of the total."""
    raised = np.exp(logs - (top := logs.max(axis=0)))
    return raised / (total := raised.sum(axis=0)), top + np.log(total)


class Mixer:
    """Minimises log loss or absolute error if that is the metric, and otherwise squared error."""

    def __init__(self, task: Task, rows: np.ndarray, members: Sequence[np.ndarray]) -> None:
        self._task, self._members = task, members
        self._used = np.arange(0, len(rows), members[0].size // _MOST_VALUES + 1)
        values, truth = (
            np.stack([_mixable(task, member[self._used]) for member in members]),
            task.labels[rows[self._used]],
        )
        if _pools_logarithms(task):
            self._errors = values - values[:, truth, np.arange(len(truth))][:, None]
        else:
            self._errors = values - _mixable(task, np.eye(task.dataset.classes)[truth] if values.ndim == 3 else truth)

    def loss(self, weights: np.ndarray) -> float:
        return self._loss_and_slope(weights, self._errors)[0]

    def weights(self, without: np.ndarray | None = None) -> np.ndarray:
        """They are not negative, and they sum to 1. For log loss the sum may stray, to correct the confidence."""
        from scipy.optimize import minimize

        errors = self._errors if without is None else self._errors[..., ~np.isin(self._used, without)]
        alone = [self._loss_and_slope(np.ones(1), member[None])[0] for member in errors]
        start, scale = np.zeros(len(alone)), min(alone)
        start[np.argmin(alone)] = 1
        if scale <= 0 or len(alone) == 1:
            return start
        # A member that is wildly off would wreck the solver's step sizes, and could get no weight anyway.
        usable = np.asarray(alone) < 1000 * scale
        errors = np.ascontiguousarray(errors[usable])
        sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}
        found = minimize(
            lambda weights: tuple(part / scale for part in self._loss_and_slope(weights, errors)),
            start[usable],
            jac=True,
            method="SLSQP",
            bounds=[(0, 2)] * len(errors),
            constraints=[] if _pools_logarithms(self._task) else [sums_to_one],
            options={"maxiter": 40, "ftol": 1e-6},
        )
        weights = np.zeros(len(alone))
        weights[usable] = np.where(found.x >= _LEAST_WEIGHT, found.x, 0)
        total = found.x.sum() if _pools_logarithms(self._task) else 1
        return weights * total / weights.sum() if weights.any() and found.fun <= 1 else start

    def cross_fitted(self) -> np.ndarray:
        """Each part of the rows, mixed with weights that were fitted on the other parts."""
        rows, mixed = len(self._members[0]), []
        for part in np.array_split(np.arange(rows), min(CROSS_FIT_PARTS, rows)):
            mixed.append(mix(self._task, [member[part] for member in self._members], self.weights(without=part)))
        return np.concatenate(mixed)

    def _loss_and_slope(self, weights: np.ndarray, errors: np.ndarray) -> tuple[float, np.ndarray]:
        mixed, excess = np.tensordot(weights, errors, axes=1), 0.0
        if _pools_logarithms(self._task):
            (slopes, losses), excess = _softmax(mixed), weights.sum() - 1
        elif self._task.metric.name == "mae":
            losses, slopes = np.abs(mixed), np.sign(mixed)
        else:
            losses, slopes = mixed**2, 2 * mixed
        slope = np.tensordot(errors, slopes, axes=slopes.ndim) + 2 * _PULL_TO_ONE * excess
        return float(losses.sum() + _PULL_TO_ONE * excess**2) / errors.shape[-1], slope / errors.shape[-1]
