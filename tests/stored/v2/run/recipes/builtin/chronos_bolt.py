"""Chronos-Bolt, a pretrained forecaster, which needs no training."""

import numpy as np
import pandas as pd
import torch
from chronos import BaseChronosPipeline

from dsray.ml import Array, Context, Predict
from dsray.ml.panel import Model, Panel, fit_forecaster
from dsray.ml.task import ABSOLUTE, GPUS, QUANTILE, REACH, SEASON
from dsray.recipes import Profile, Recipe, recipe

GPU = GPUS > 0
PRETRAINED = ["amazon/chronos-bolt-small"]
STEPS_USED = 2048
BATCH = 128


@recipe
def chronos_bolt(data: Profile) -> Recipe:
    return Recipe(
        "Chronos-Bolt",
        "A pretrained forecaster, which reads each series by itself.",
        when=data.series > 0 and data.reach <= 400,
        forecasts=True,
        extra="chronos",
        gain=8,
        seconds=1
        + data.series * (3 + min(data.length, 2048) / 16) * (1 + data.reach // 64 * 9) / (30_000 if data.gpus else 900),
        once=8 * (data.folds + 1),  # each job loads the libraries
        most_share=1.0,
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    def train(panel: Panel) -> Model:
        pipeline = BaseChronosPipeline.from_pretrained(PRETRAINED[0], device_map=str(context.device))
        ahead, steps = np.zeros((len(panel.values), REACH)), np.arange(1, REACH + SEASON + 1)
        for rows in np.array_split(np.argsort(panel.start), -(-len(ahead) // BATCH)):
            history = torch.tensor(panel.values[rows, panel.start[rows].min() :][:, -STEPS_USED:], dtype=torch.float32)
            levels = [QUANTILE or 0.5] if QUANTILE or ABSOLUTE else [0.1, 0.3, 0.5, 0.7, 0.9]  # these give the mean
            ahead[rows] = pipeline.predict_quantiles(history, REACH, levels)[0].mean(dim=2).numpy()
        ahead = ahead[:, np.where(steps > REACH, steps - SEASON, steps).clip(1) - 1]
        return lambda owners, leads, rows: ahead[owners, leads - 1]

    return fit_forecaster(train, X, y, context)
