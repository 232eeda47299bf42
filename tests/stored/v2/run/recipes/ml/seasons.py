"""Takes the season out of many series at once, by classical decomposition."""

from collections.abc import Callable

import numpy as np

from dsray.ml import Array
from dsray.ml.task import LENGTH, SEASON, STEP_DAYS

# Hours have a weekly pattern too, if the history shows it often enough.
CYCLE = SEASON * 7 if 0 < STEP_DAYS < 1 and SEASON <= 48 and LENGTH >= SEASON * 28 else SEASON
MEMORY = 0.75  # each season counts this much less than the next


def moving_mean(values: Array, width: int) -> Array:
    """Return the centred mean over `width` steps. At each end it stays at its last value."""
    totals = np.pad(values.cumsum(axis=1), ((0, 0), (1, 0)))
    means = (totals[:, width:] - totals[:, :-width]) / width
    means = means if width % 2 else (means[:, 1:] + means[:, :-1]) / 2
    return np.pad(means, ((0, 0), (width // 2, width // 2)), "edge")


def seasonal_pattern(values: Array, start: Array) -> Array:
    """Return each series' additive pattern, for the columns counted modulo CYCLE. It shrinks to 0 where it is noise."""
    count, width = values.shape
    if CYCLE == 1 or width <= CYCLE + 1:
        return np.zeros((count, CYCLE))
    steps = np.arange(width)
    weights = (steps >= start[:, None]) * MEMORY ** ((width - steps) / CYCLE)
    weights = weights * np.where((steps < start[:, None] + CYCLE // 2) | (steps >= width - CYCLE // 2), 0.5, 1)
    deviations = values - moving_mean(values, CYCLE)

    def by_place(cells: Array) -> Array:
        return np.asarray(np.pad(cells, ((0, 0), (0, -width % CYCLE))).reshape(count, -1, CYCLE).sum(axis=1))

    totals = by_place(weights) + 1e-12
    pattern = by_place(deviations * weights) / totals
    seasons = (totals**2 / (by_place(weights**2) + 1e-12)).mean(axis=1).clip(1.05)  # how many there are, in effect
    misses = deviations - pattern[:, steps % CYCLE]
    noise = (misses**2 * weights).sum(axis=1) / totals.sum(axis=1) / (seasons - 1)
    pattern -= pattern.mean(axis=1, keepdims=True)
    trust = (1 - noise / (pattern.var(axis=1) + 1e-300)).clip(0) * (width - start >= 1.5 * CYCLE)
    return np.asarray(pattern * trust[:, None])


def with_season(forecast: Callable[[Array, Array, int], Array], values: Array, start: Array, steps: int) -> Array:
    """Forecast the series without their seasons, and put those back. A positive series' season is a factor."""
    width, is_positive = values.shape[1], values.min(axis=1, keepdims=True) > 0
    logarithms = np.log(np.where(is_positive, values, 1))
    pattern = seasonal_pattern(np.where(is_positive, logarithms, values), start)[:, np.arange(width + steps) % CYCLE]
    factors, shifts = np.exp(np.where(is_positive, pattern, 0)), np.where(is_positive, 0, pattern)
    adjusted = (values - shifts[:, :width]) / factors[:, :width]
    return np.asarray(forecast(adjusted, start, steps) * factors[:, width:] + shifts[:, width:])


def linear_trend(values: Array, start: Array, memory: float = 1.0) -> tuple[Array, Array]:
    """Return each series' fitted line, as its value at its start and its slope. Old steps fade by `memory`."""
    steps = np.arange(values.shape[1]) - start[:, None]
    weights = (steps >= 0) * memory ** np.arange(values.shape[1])[::-1] + 1e-300
    middle, level = (np.average(part, axis=1, weights=weights) for part in (steps, values))
    centred = steps - middle[:, None]
    slope = (weights * centred * values).sum(axis=1) / ((weights * centred**2).sum(axis=1) + 1e-9)
    return level - slope * middle, slope


def likelihood_weights(squares: Array, counts: Array, sizes: Array | float, sharpness: float) -> Array:
    """Weigh each series' models by AIC, from their summed squared errors and their numbers of parameters."""
    criterion = counts[:, None] * np.log(squares + 1e-300) + 2 * sizes
    weights = np.exp(-0.5 * sharpness * (criterion - criterion.min(axis=1, keepdims=True)))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
