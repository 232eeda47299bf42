"""Seasonal ARIMA for all series at once. It averages a grid of models by AIC."""

import itertools

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.panel import fit_local
from dsray.ml.seasons import CYCLE, likelihood_weights, with_season
from dsray.recipes import Profile, Recipe, recipe

STEPS_USED = max(160, 6 * CYCLE)
FEWEST_STEPS = 6  # a shorter series just stays where it is
SPACE = {"sharpness": {"low": 0.2, "high": 4.0, "log": True, "default": 1.0}}


@recipe
def arima(data: Profile) -> Recipe:
    return Recipe(
        "ARIMA",
        "ARIMA on each series' changes, with a seasonal difference where that fits better.",
        when=data.series > 0 and data.zeros < 0.3,
        forecasts=True,
        gain=5,
        seconds=0.1 + data.series * min(data.length * 1.3, max(160, 6 * data.season)) / 2e5,
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    sharpness = context.params["sharpness"]

    def plain(values: Array, start: Array, steps: int) -> Array:
        return integrate(values, start, steps, 0, sharpness)

    def forecast(values: Array, start: Array, steps: int) -> Array:
        adjusted = with_season(plain, values, start, steps)
        if CYCLE == 1 or values.shape[1] < 2 * CYCLE + 4:
            return adjusted
        is_positive = values.min(axis=1, keepdims=True) > 0
        ahead = integrate(np.where(is_positive, np.log(values.clip(1e-300)), values), start, steps, CYCLE, sharpness)
        ahead = np.where(is_positive, np.exp(ahead.clip(max=200)), ahead)
        # A seasonal difference suits a series whose changes repeat from season to season.
        changes = np.diff(values) * (np.arange(1, values.shape[1]) > start[:, None])
        likeness = (changes[:, CYCLE:] * changes[:, :-CYCLE]).sum(axis=1) / ((changes**2).sum(axis=1) + 1e-300)
        share = ((likeness * 1.5).clip(0, 0.9) * (values.shape[1] - start >= 2 * CYCLE + 4))[:, None]
        return np.asarray(share * ahead + (1 - share) * adjusted)

    return fit_local(forecast, STEPS_USED, X, y, context)


def integrate(values: Array, start: Array, steps: int, season: int, sharpness: float) -> Array:
    """Forecast by ARIMA(1, d, 1), with a seasonal difference and a seasonal moving average if there is a `season`."""
    base = values[:, season:] - values[:, :-season] if season else values
    count, width = base.shape
    # A model is its AR term, MA term, seasonal MA term, and whether it differences and has a mean.
    seasonal = (-0.85, -0.55, -0.2) if season else (0.0,)
    differenced = itertools.product(
        (-0.3, 0.0, 0.4, 0.7), (-0.85, -0.55, -0.25, 0.0, 0.3), seasonal, [1], (0, 1)[: 2 - bool(season)]
    )
    level = itertools.product((0.0, 0.5, 0.8, 0.93), (-0.5, 0.0), seasonal, [0], [1])
    ar, ma, seasonal_ma, differences, has_mean = np.array([*differenced, *level]).T
    is_real: Array = np.arange(width) > start[:, None]
    changes, counts = np.diff(base, prepend=base[:, :1]) * is_real, is_real.sum(axis=1).clip(1)
    means = np.where(
        differences, (changes.sum(axis=1) / counts)[:, None], ((base * is_real).sum(axis=1) / counts)[:, None]
    )
    means = np.where(is_real.any(axis=1, keepdims=True) | (differences > 0), means, base[:, -1:]) * has_mean
    errors = np.zeros((season + 2, count, len(ar)))  # the latest, in a ring
    centred, squares = np.where(differences, 0, base[np.arange(count), start.clip(max=width - 1), None] - means), 0.0

    def expected(step: int) -> Array:
        value = ar * centred + ma * errors[(step - 1) % len(errors)]
        if season:
            value += seasonal_ma * (
                errors[(step - season) % len(errors)] + ma * errors[(step - season - 1) % len(errors)]
            )
        return np.asarray(value)

    for step in range(width):
        seen = np.where(differences, changes[:, step, None], base[:, step, None]) - means
        error = (seen - expected(step)) * is_real[:, step, None]
        centred, errors[step % len(errors)] = np.where(is_real[:, step, None], seen, centred), error
        squares = squares + error**2
    weights = likelihood_weights(np.asarray(squares), counts, 1.0 * (ar != 0) + (ma != 0) + has_mean, sharpness)
    current, ahead = base[:, -1:] + np.zeros(len(ar)), np.hstack([values, np.zeros((count, steps))])
    for lead in range(steps):
        centred, errors[(width + lead) % len(errors)] = expected(width + lead), 0
        current = current * differences + centred + means
        place = values.shape[1] + lead
        ahead[:, place] = (weights * current).sum(axis=1) + (ahead[:, place - season] if season else 0)
    return np.where((counts < FEWEST_STEPS)[:, None] & (not season), values[:, -1:], ahead[:, -steps:])
