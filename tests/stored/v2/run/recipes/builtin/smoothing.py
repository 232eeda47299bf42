"""Exponential smoothing and the Theta method, for all series at once. Each averages a grid of models by AIC."""

import itertools

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.panel import fit_local
from dsray.ml.seasons import CYCLE, likelihood_weights, linear_trend, with_season
from dsray.ml.task import ZEROS
from dsray.recipes import Change, Profile, Recipe, recipe

THETA = False
ON_LOGARITHMS = False  # of the series that are positive
STEPS_USED = max(200, 8 * CYCLE)
LEVEL_RATES = (0.01, 0.03, 0.08, 0.15, 0.25, 0.4, 0.55, 0.7, 0.85, 0.99)
SPACE = {
    "sharpness": {"low": 0.2, "high": 4.0, "log": True, "default": 1.0},
    "drift": {"low": 0.0, "high": 1.0, "default": 0.5},
}


@recipe
def smoothing(data: Profile) -> Recipe:
    logarithms = "Smooth the logarithms, since errors and growth are often in proportion to the level."
    return Recipe(
        "exponential smoothing",
        "A level, with or without a damped trend, on each series less its season.",
        when=data.series > 0,
        forecasts=True,
        gain=6,
        seconds=0.1 + data.series * min(data.length * 1.3, max(200, 8 * data.season)) / 6e5,
        improvements=[Change("logarithms", logarithms, {"ON_LOGARITHMS": True}, when=data.positive_target)],
    )


@recipe
def theta(data: Profile) -> Recipe:
    return Recipe(
        "Theta",
        "A smoothed level with part of the long-run trend, on each series less its season.",
        settings={"THETA": True},
        when=data.series > 0,
        forecasts=True,
        gain=6,
        seconds=0.1 + data.series * min(data.length * 1.3, max(200, 8 * data.season)) / 2e6,
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    params = context.params

    def adjusted(values: Array, start: Array, steps: int) -> Array:
        if ON_LOGARITHMS:
            is_positive = values.min(axis=1, keepdims=True) > 0
            ahead = smooth(np.where(is_positive, np.log(values.clip(1e-300)), values), start, steps, **params)
            return np.where(is_positive, np.exp(ahead.clip(max=200)), ahead)
        return smooth(values, start, steps, **params)

    return fit_local(lambda *given: with_season(adjusted, *given), STEPS_USED, X, y, context)


def smooth(values: Array, start: Array, steps: int, sharpness: float, drift: float) -> Array:
    """Run every model of the grid through every series, and average their forecasts."""
    # A model is its level's rate, its trend's rate, its damping, and its share of the long-run slope.
    if THETA:
        grid = [(rate, 0.0, 1.0, share) for rate in LEVEL_RATES for share in (drift, (1 + drift) / 2)]
    else:
        trends = itertools.product(LEVEL_RATES[2:], (0.02, 0.1, 0.3), (0.85, 0.97), [0.0])
        grid = [(rate, 0.0, 0.0, share) for rate in LEVEL_RATES for share in (0.0, drift)] + list(trends)
    rate, trend_rate, damping, share = np.array(grid).T
    width, rows = values.shape[1], np.arange(len(values))
    counts, slope = width - start, linear_trend(values, start)[1]
    slope = slope * (ZEROS < 0.3) * (counts > 3)
    opening = values[rows[:, None], (start[:, None] + np.arange(10)).clip(max=width - 1)]
    first_slope = linear_trend(opening, np.zeros(len(values), int))[1]
    # The quicker a level moves, the fewer of the first values it starts from.
    firsts = (1 - rate[:, None]) ** np.arange(10) / ((1 - rate[:, None]) ** np.arange(10)).sum(axis=1, keepdims=True)
    first_trend = np.where(trend_rate > 0, first_slope[:, None], 0)
    steady = slope[:, None] * share
    first_level = opening @ firsts.T - (first_trend + steady) * (1 + firsts @ np.arange(10))
    level, trend, squares = first_level, first_trend, np.zeros((len(values), len(grid)))
    for step in range(width):
        trend = trend * damping
        expected = level + trend + steady
        error = values[:, step, None] - expected
        level, trend = expected + rate * error, trend + rate * trend_rate * error
        squares += error**2
        if len(waiting := np.flatnonzero(start == step + 1)):
            level[waiting], trend[waiting], squares[waiting] = first_level[waiting], first_trend[waiting], 0
    weights = likelihood_weights(squares, counts, 3.0 * (trend_rate > 0) + (share > 0), sharpness)
    leads = np.arange(1, steps + 1)
    ahead = (weights * trend) @ (damping[:, None] ** leads).cumsum(axis=1)
    return np.asarray(ahead + (weights * level).sum(axis=1)[:, None] + (weights * steady).sum(axis=1)[:, None] * leads)
