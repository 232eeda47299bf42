"""How predictions are combined, and the losses that a blend's weights are fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

PROBABILITY_FLOOR = 1e-6
Weights = Sequence[float] | np.ndarray


class Pooling:
    """A weighted mean. Subclasses take it on another scale."""

    name = "mean"

    def mix(self, members: Sequence[np.ndarray], weights: Weights) -> np.ndarray:
        return self._weighted_sum(members, weights).T

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Return the values to average. Rows are the last axis, which is much quicker when there are few classes."""
        return values.T

    def _weighted_sum(self, members: Sequence[np.ndarray], weights: Weights) -> np.ndarray:
        return np.asarray(sum(weight * self.scaled(member) for weight, member in zip(weights, members, strict=True)))


class LogPooling(Pooling):
    name = "logarithms"

    def mix(self, members: Sequence[np.ndarray], weights: Weights) -> np.ndarray:
        return np.asarray(np.expm1(super().mix(members, weights)))

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.log1p(values.T.clip(0)))


class OddsPooling(Pooling):
    """Adds log odds. A plain mean of models that each know something else is too unsure for log loss."""

    name = "odds"

    def mix(self, members: Sequence[np.ndarray], weights: Weights) -> np.ndarray:
        probabilities = _softmax(self._weighted_sum(members, weights))[0]
        return probabilities[1] if members[0].ndim == 1 else probabilities.T

    def scaled(self, values: np.ndarray) -> np.ndarray:
        by_class = np.stack([1 - values, values] if values.ndim == 1 else list(values.T))
        return np.asarray(np.log(by_class + PROBABILITY_FLOOR))


class SurrogateLoss:
    """Squared error. The errors of a blend must be the weighted sum of its members' errors."""

    weights_sum_to_one = True

    def errors(self, members: np.ndarray, perfect: np.ndarray) -> np.ndarray:
        """Return each member's errors. Both arguments are on the pooling's scale."""
        return np.asarray(members - perfect)

    def losses_and_slopes(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return errors**2, 2 * errors


class AbsoluteLoss(SurrogateLoss):
    def losses_and_slopes(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.abs(errors), np.sign(errors)


@dataclass(frozen=True)
class RelativeLoss(AbsoluteLoss):
    symmetric: bool  # divide by the prediction too, as SMAPE does

    def errors(self, members: np.ndarray, perfect: np.ndarray) -> np.ndarray:
        size = np.abs(perfect) + (np.abs(members).mean(axis=0) if self.symmetric else 0)
        return np.asarray((members - perfect) / (size + 1e-12))


@dataclass(frozen=True)
class PinballLoss(SurrogateLoss):
    quantile: float

    def losses_and_slopes(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = (errors > 0) - self.quantile
        return errors * slopes, slopes


class LogLoss(SurrogateLoss):
    """Log loss, for `OddsPooling`. The weights' sum may stray from 1, which corrects the blend's confidence."""

    weights_sum_to_one = False

    def errors(self, members: np.ndarray, perfect: np.ndarray) -> np.ndarray:
        return np.asarray(members - members[:, perfect.argmax(axis=0), np.arange(perfect.shape[1])][:, None])

    def losses_and_slopes(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, losses = _softmax(errors)
        return losses, slopes


def _softmax(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's share, and the logarithm of the total."""
    top = logs.max(axis=0)
    raised = np.exp(logs - top)
    total = raised.sum(axis=0)
    return raised / total, top + np.log(total)
