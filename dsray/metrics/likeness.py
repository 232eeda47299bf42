"""Finds the built-in metric that a user's own is equivalent to, so that recipes can train on its loss."""

from collections.abc import Callable

import numpy as np

from dsray.metrics.catalog import find_metric

_TRIALS = 30
_OF_VALUES = ("rmse", "mae", "rmsle", "mape", "smape")


def equivalent_metric(loss: Callable[[np.ndarray], float], truth: np.ndarray, perfect: np.ndarray) -> str | None:
    """Return a metric that ranks any predictions as `loss` does. `perfect` are the right predictions for `truth`."""
    random, are_classes = np.random.default_rng(0), truth.dtype.kind != "f"
    trials = [(_probabilities if are_classes else _values)(perfect, random) for _ in range(_TRIALS)]
    losses = np.array([loss(predicted) for predicted in trials])
    names = ["logloss"] if are_classes else [*_OF_VALUES, *_pinball(losses, [one - perfect for one in trials])]
    for metric in map(find_metric, names):
        with np.errstate(all="ignore"):
            theirs = np.array([metric.score(truth, predicted, None).loss for predicted in trials])
        if np.isfinite(theirs).all() and (np.diff(losses[np.argsort(theirs)]) > 0).all():
            return metric.name
    return None


def _values(perfect: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return wrong values with a bias, tails and a tie to the truth's size of their own, which metrics weigh apart."""
    noise = random.standard_t(random.uniform(1.5, 8), perfect.shape).clip(-20, 20) + random.uniform(-1, 1)
    noise *= (np.abs(perfect) + np.abs(perfect).mean() / 20) ** random.uniform(0, 1)
    values = perfect + noise / np.abs(noise).mean() * perfect.std() * random.uniform(0.15, 0.2)
    return np.asarray(values.clip(perfect / 20) if perfect.min() >= 0 else values)


def _probabilities(perfect: np.ndarray, random: np.random.Generator) -> np.ndarray:
    odds = np.exp(random.normal(size=perfect.shape) * random.uniform(0.5, 2) + 2 * perfect + random.uniform(-2, 0))
    is_one_of_several = perfect.ndim > 1 and (perfect.sum(axis=1) == 1).all()
    return np.asarray(odds / (odds.sum(axis=1, keepdims=True) if is_one_of_several else 1 + odds))


def _pinball(losses: np.ndarray, errors: list[np.ndarray]) -> list[str]:
    """Return the pinball loss whose prices of too little and too much would explain these losses best."""
    sides = np.array([[(-error).clip(0).mean(), error.clip(0).mean(), 1] for error in errors])
    under, over, _ = np.linalg.lstsq(sides, losses)[0]
    level = round(under / (under + over), 4) if min(under, over) > 0 else 0
    return [f"pinball@{level:g}"] if 0 < level < 1 else []
