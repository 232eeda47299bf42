"""A last scaling or shift of the predictions, for a metric whose loss the models were not trained on."""

from collections.abc import Callable

import numpy as np

from dsray.core.node import Record

_STEPS = 9  # of the search for each of the two
_LEAST_GAIN = 0.01  # of the loss. Less is likely to be chance.
_SURE = 1e-9


class Adjustment(Record):
    """It keeps the predictions' order. Probabilities are adjusted as log odds."""

    scale: float = 1.0
    shift: float = 0.0
    of_odds: bool = False

    def apply(self, predicted: np.ndarray) -> np.ndarray:
        if (self.scale, self.shift) == (1, 0):
            return predicted
        if not self.of_odds:
            return np.asarray(predicted * self.scale + self.shift)
        odds = (predicted.clip(_SURE) / (1 - predicted).clip(_SURE)) ** self.scale * np.exp(self.shift)
        return np.asarray(odds / (1 + odds))


def best_adjustment(
    loss: Callable[[np.ndarray], float], truth: np.ndarray, predicted: np.ndarray, of_odds: bool
) -> Adjustment:
    """Return the scaling or the shift that lowers the loss the most, if either lowers it clearly."""
    from scipy.optimize import minimize_scalar

    if of_odds:
        ranges = {"shift": np.array([-4.0, 4.0]), "scale": np.array([0.3, 3.0])}
    else:
        ranges = {"shift": np.quantile(truth - predicted, [0.01, 0.99])}
        if (is_positive := predicted > 0).mean() > 0.95 and truth.min() >= 0:
            ranges["scale"] = np.quantile(truth[is_positive] / predicted[is_positive], [0.01, 0.99]).clip(0.05, 20)
    plain = loss(predicted)
    found = [(plain - _LEAST_GAIN * abs(plain), Adjustment())]
    for name, (low, high) in ranges.items():

        def adjusted(value: float, name: str = name) -> Adjustment:
            return Adjustment.model_validate({name: value, "of_odds": of_odds})

        if low < high:
            options = {"maxiter": _STEPS, "xatol": (high - low) / 200}
            best = minimize_scalar(
                lambda value: loss(adjusted(value).apply(predicted)), None, (low, high), options=options
            )
            found.append((best.fun, adjusted(best.x)))
    return min(found, key=lambda one: one[0])[1]
