"""Weighted averages of predictions, and the weights that suit a task's metric."""

from collections.abc import Sequence

import numpy as np

from dsray.tasks.metrics import true_class_probability
from dsray.tasks.scoring import CROSS_FIT_PARTS
from dsray.tasks.task import Task

_LEAST_WEIGHT = 0.02
_MOST_ROWS = 100_000


def mix(task: Task, members: Sequence[np.ndarray], weights: Sequence[float] | np.ndarray) -> np.ndarray:
    mixed = np.tensordot(np.asarray(weights), np.stack([_mixable(task, member) for member in members]), axes=1)
    return np.expm1(mixed) if task.metric.name == "rmsle" else mixed


def _mixable(task: Task, values: np.ndarray) -> np.ndarray:
    return np.log1p(values.clip(0)) if task.metric.name == "rmsle" else values


class Mixer:
    """Minimises a convex stand-in for the metric: log loss, absolute error or squared error."""

    def __init__(self, task: Task, rows: np.ndarray, members: Sequence[np.ndarray]) -> None:
        self._task, self._members = task, members
        truth = task.labels[rows]
        self._likelihood = task.dataset.problem in ("binary", "multiclass")
        if self._likelihood:
            self._terms = np.column_stack([true_class_probability(truth, member) for member in members]) + 1e-6
        else:
            self._terms = np.column_stack([_mixable(task, member) - _mixable(task, truth) for member in members])

    def loss(self, weights: np.ndarray) -> float:
        return self._loss_and_slope(weights, self._terms)[0]

    def weights(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """They are not negative, and they sum to 1."""
        from scipy.optimize import minimize

        terms = self._terms[rows]
        terms = terms[:: len(terms) // _MOST_ROWS + 1]
        alone = [self._loss_and_slope(np.ones(1), column[:, None])[0] for column in terms.T]
        start, scale = np.zeros(len(alone)), min(alone)
        start[np.argmin(alone)] = 1
        if scale <= 0 or len(alone) == 1:
            return start
        # A member that is wildly off would wreck the solver's step sizes, and could get no weight anyway.
        usable = np.asarray(alone) < 1000 * scale
        terms = terms[:, usable]
        found = minimize(
            lambda weights: tuple(part / scale for part in self._loss_and_slope(weights, terms)),
            start[usable],
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * terms.shape[1],
            constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like},
            options={"maxiter": 40, "ftol": 1e-6},
        )
        weights = np.zeros(len(alone))
        weights[usable] = np.where(found.x >= _LEAST_WEIGHT, found.x, 0)
        return weights / weights.sum() if weights.any() and found.fun <= 1 else start

    def cross_fitted(self) -> np.ndarray:
        """Each part of the rows, mixed with weights that were fitted on the other parts."""
        everything, mixed = np.arange(len(self._terms)), []
        for part in np.array_split(everything, min(CROSS_FIT_PARTS, len(everything))):
            weights = self.weights(np.delete(everything, part))
            mixed.append(mix(self._task, [member[part] for member in self._members], weights))
        return np.concatenate(mixed)

    def _loss_and_slope(self, weights: np.ndarray, terms: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = terms @ weights
        if self._likelihood:
            mixed = mixed.clip(1e-9)
            losses, slopes = -np.log(mixed), -1 / mixed
        elif self._task.metric.name == "mae":
            losses, slopes = np.abs(mixed), np.sign(mixed)
        else:
            losses, slopes = mixed**2, 2 * mixed
        return float(losses.mean()), slopes @ terms / len(terms)
