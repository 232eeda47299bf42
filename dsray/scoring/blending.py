"""Weighted averages of predictions, and the weights that suit a task's metric."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dsray.core.node import Record
from dsray.problems.pooling import Pooling, SurrogateLoss
from dsray.scoring.scores import cross_fit_parts, fit_adjustment, loss_of
from dsray.scoring.voting import Voter
from dsray.tasks.task import Task

_LEAST_WEIGHT = 0.02
_MOST_VALUES = 100_000  # of each member, to fit the weights on
# A few backtests say little of the next period, so for a forecast nearly equal weights do better than fitted ones.
_FITTED_SHARE, _TOLERANCE = 0.25, 0.1
_STEP, _GAIN, _MOST_ROWS = 0.25, 0.002, 5000  # of a search under the user's own metric
_TRIAL_WEIGHT = 0.15
_NOISE = 0.5  # over the rows. Even a useless node lowers the loss of a blend that is fitted to the same ones.
_CLEAR_ROWS = 2500  # past these, a gain is clear but too small to count
_SHRINKAGE = 5.0  # of the weights towards equal ones
_PULL_TO_ONE = 10  # on the weights' sum, in units of one row's log loss


class Fitted(Record):
    """One trained model: a node on one fold, or with no fold, on all rows."""

    node: int
    fold: int | None


class Mixture(Record):
    """How a winner's predictions are made from those of trained models."""

    weights: list[float]
    parts: list["Mixture | Fitted"]

    def models(self) -> Iterator[Fitted]:
        for part in self.parts:
            yield from part.models() if isinstance(part, Mixture) else [part]

    def predict(self, pooling: Pooling, of: Callable[[Fitted], np.ndarray]) -> np.ndarray:
        members = [part.predict(pooling, of) if isinstance(part, Mixture) else of(part) for part in self.parts]
        return members[0] if self.weights == [1.0] else pooling.mix(members, self.weights)


class Mixer:
    """Fits a blend's weights, to the surrogate loss that the kind of problem gives for the metric.

    With each member's branch in `branches`, most of the weight is spread over the good branches, and not fitted.
    """

    def __init__(
        self, task: Task, rows: np.ndarray, members: Sequence[np.ndarray], branches: Sequence[int | None] = ()
    ) -> None:
        self._branches, self._task, self._rows = branches, task, rows
        surrogate, pooling = task.kind.surrogate_loss(task.spec.trained_for), task.spec.pooling
        self._members, self._pooling, self._surrogate = members, pooling, surrogate
        self._used = np.arange(0, len(rows), members[0].size // _MOST_VALUES + 1)
        values = np.stack([pooling.scaled(member[self._used]) for member in members])
        truth, weights = task.labels[rows[self._used]], task.weights_of(rows[self._used])
        if task.metric.lag:  # a series with large errors must not outweigh the rest
            weights = (1.0 if weights is None else weights) / task.naive_errors(rows[self._used]).mean(axis=1)
        self._row_weights = np.ones(len(truth)) if weights is None else weights / weights.mean()
        self._errors = surrogate.errors(values, pooling.scaled(task.kind.perfect_predictions(truth)))

    def loss(self, weights: np.ndarray) -> float:
        return self._loss_and_slope(weights, self._errors, self._row_weights)[0]

    def second_helps(self) -> bool:
        """Return whether a little of the second of two members lowers the first one's loss."""
        return self.loss(np.array([1 - _TRIAL_WEIGHT, _TRIAL_WEIGHT])) < self.loss(np.array([1.0, 0.0]))

    def weights(self, without: np.ndarray | None = None) -> np.ndarray:
        """Return the best weights that are not negative, fitted without these rows."""
        weights = self._fitted(without)
        if not self._task.spec.adjusts or self._branches or len(weights) == 1:
            return weights
        used = np.delete(np.arange(len(self._rows)), [] if without is None else without)
        return self._refined(weights, used[:: len(used) // _MOST_ROWS + 1])

    def cross_fitted(self) -> np.ndarray:
        """Blend each part of the rows with weights that were fitted on the other parts."""
        mixed = np.empty_like(self._members[0])
        for part in cross_fit_parts(self._rows):
            mixed[part] = self._pooling.mix([member[part] for member in self._members], self.weights(without=part))
        return mixed

    def _refined(self, weights: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Move weight to each member in turn, as long as the metric itself gains after its adjustment."""
        task, rows, members = self._task, self._rows[used], [member[used] for member in self._members]

        def loss(weights: np.ndarray) -> float:
            mixed = self._pooling.mix(members, weights)
            return loss_of(task, rows, fit_adjustment(task, rows, mixed).apply(mixed))

        least = loss(weights)
        for member in np.eye(len(weights)):
            while (tried := loss(moved := (1 - _STEP) * weights + _STEP * member)) < least - _GAIN * abs(least):
                weights, least = moved, tried
        kept = np.where(weights < _LEAST_WEIGHT, 0, weights)
        return np.asarray(kept * weights.sum() / kept.sum())

    def _fitted(self, without: np.ndarray | None) -> np.ndarray:
        kept = slice(None) if without is None else ~np.isin(self._used, without)
        errors, rows = self._errors[..., kept], self._row_weights[kept]
        alone = [self._loss_and_slope(np.ones(1), member[None], rows)[0] for member in errors]
        start, scale = np.zeros(len(alone)), min(alone)
        start[np.argmin(alone)] = 1
        if scale <= 0 or len(alone) == 1:
            return start
        from scipy.optimize import minimize

        penalty = 0.0 if self._branches else self._penalty(errors[np.argmin(alone)], rows)
        # A member that is wildly off would wreck the solver's step sizes, and could get no weight anyway.
        usable = np.asarray(alone) < 1000 * scale
        errors = np.ascontiguousarray(errors[usable])
        sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}

        def penalised(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, slope = self._loss_and_slope(weights, errors, rows)
            return loss / scale + penalty * (weights @ weights - 1), slope / scale + 2 * penalty * weights

        found = minimize(
            penalised,
            start[usable],
            jac=True,
            method="SLSQP",
            bounds=[(0, 2)] * len(errors),
            constraints=[sums_to_one] if self._surrogate.weights_sum_to_one else [],
            options={"maxiter": 40, "ftol": 1e-6},
        )
        weights = np.zeros(len(alone))
        weights[usable] = found.x
        if self._branches:
            weights = _FITTED_SHARE * weights + (1 - _FITTED_SHARE) * self._spread(np.asarray(alone) / scale)
            weights[weights < _LEAST_WEIGHT] = 0
            return np.asarray(weights / weights.sum())
        weights[weights < _LEAST_WEIGHT] = 0
        total = 1 if self._surrogate.weights_sum_to_one else found.x.sum()
        return weights * total / weights.sum() if weights.any() and found.fun <= 1 else start

    def _penalty(self, errors: np.ndarray, rows: np.ndarray) -> float:
        """Return the penalty on the squared weights. It grows with the squared relative error of the mean loss."""
        losses = self._surrogate.losses_and_slopes(errors)[0] * rows
        by_row = losses.reshape(-1, len(rows)).sum(axis=0)
        return float(_SHRINKAGE * (1 + by_row.var() / by_row.mean() ** 2) / len(rows))

    def _spread(self, losses: np.ndarray) -> np.ndarray:
        """Give each branch's best member a weight that falls with its loss over the lowest."""
        errors = np.sqrt(losses) if type(self._surrogate) is SurrogateLoss else losses
        bests = list({self._branches[member]: member for member in np.argsort(-errors, kind="stable")}.values())
        weights = np.zeros(len(errors))
        weights[bests] = np.exp(-(errors[bests] - 1) / _TOLERANCE)
        return np.asarray(weights / weights.sum())

    def _loss_and_slope(self, weights: np.ndarray, errors: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = self._surrogate.losses_and_slopes(np.tensordot(weights, errors, axes=1))
        excess = 0.0 if self._surrogate.weights_sum_to_one else weights.sum() - 1
        slope = np.tensordot(errors, slopes * rows, axes=slopes.ndim) + 2 * _PULL_TO_ONE * excess
        return float((losses * rows).sum() + _PULL_TO_ONE * excess**2) / errors.shape[-1], slope / errors.shape[-1]


def mixer_for(
    task: Task, rows: np.ndarray, members: Sequence[np.ndarray], branches: Sequence[int | None] = ()
) -> Mixer | Voter:
    return Mixer(task, rows, members, branches) if task.kind.is_numeric else Voter(task, rows, members)


def beyond_chance(gain: float, rows: int) -> float:
    """Return the share by which a blend's loss fell, or 0 if chance would give as much on these rows."""
    return gain if gain > _NOISE / min(rows, _CLEAR_ROWS) else 0.0
