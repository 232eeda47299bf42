"""Each series' last season, repeated."""

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.panel import fit_local
from dsray.ml.task import REACH, SEASON
from dsray.recipes import Change, Profile, Recipe, recipe

SEASONS = 1  # whose median is taken


@recipe
def seasonal_naive(data: Profile) -> Recipe:
    median = "Take the median of several seasons, which is steadier than the last one."
    return Recipe(
        "seasonal naive",
        "Repeat each series' last season.",
        when=data.series > 0,
        forecasts=True,
        gain=1000,
        seconds=0.05 + data.rows / 5e6,
        improvements=[Change("median of seasons", median, {"SEASONS": 5}, when=0 < data.step_days <= 1)],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_local(repeat, SEASON * SEASONS + REACH, X, y, context)


def repeat(values: Array, start: Array, steps: int) -> Array:
    season = min(SEASON, values.shape[1])
    count = min(SEASONS, values.shape[1] // season)
    last = np.median(values[:, -season * count :].reshape(len(values), count, season), axis=1)
    return last[:, np.arange(steps) % season]
