"""A small convolutional network, trained from scratch on small images."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import nn

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import batch_remedies, longer_training, training_seconds
from dsray.ml.media import read_image, read_once
from dsray.ml.task import IMAGES
from dsray.ml.training import fine_tune
from dsray.recipes import Change, Profile, Recipe, recipe

SIZE = 32
WIDTH = 16  # channels of the first layer
MOST_CACHED = 500_000_000 // (3 * SIZE**2)  # decoded images, which later epochs need not read again
GPU = True
SPACE = {"learning_rate": {"low": 5e-4, "high": 1e-2, "log": True, "default": 2.5e-3}}


@recipe
def small_network(data: Profile) -> Recipe:
    size, epochs = min(max(data.image_side, 8), 48), min(max(600_000 // data.rows, 8), 40)
    epoch = data.rows * (5e-5 if data.gpus else 3e-4 * (size / 32) ** 2)
    settings = {"SIZE": size, "WIDTH": 48 if data.gpus else 16, "EPOCHS": epochs, "BATCH": 64}
    return Recipe(
        "small convolutional network",
        "Train three convolutions from scratch, which is quick on small images.",
        {**settings, "TIME_SHARE": 0.6, "PREDICTION_COST": 0.6},
        when=bool(data.images) and data.numeric and data.image_side <= 64 and data.rows >= 3000,
        extra="network",
        gain=30,
        seconds=min(training_seconds(data, epoch, epochs, fewest=1), epoch * 2),
        once=3,
        joint=True,
        improvements=[
            Change("wider layers", "Double the channels.", {"WIDTH": settings["WIDTH"] * 2}, slowdown=2.5),
            longer_training(epochs),
        ],
        remedies=batch_remedies(64),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    torch.manual_seed(context.seed)
    return fine_tune(Convolutions(), X, y, context)


class Convolutions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        channels, self.width = [3 * len(IMAGES), WIDTH, 2 * WIDTH, 4 * WIDTH], 8 * WIDTH
        layers: list[nn.Module] = []
        for before, after in pairwise(channels):
            layers += [
                nn.Conv2d(before, after, 3, padding=1, bias=False),
                nn.MaxPool2d(2),
                nn.BatchNorm2d(after),
                nn.ReLU(),
            ]
        layers += [nn.Flatten(), nn.Dropout(0.15), nn.Linear(4 * WIDTH * (SIZE // 8) ** 2, self.width), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def read(self, rows: pd.DataFrame, context: Context, cache: dict[str, Array] | None = None) -> torch.Tensor:
        def load(path: str) -> Array:
            return read_once(path, read_image, SIZE, cache, MOST_CACHED)

        return torch.from_numpy(np.concatenate([np.stack(list(map(load, rows[name]))) for name in IMAGES], axis=3))

    def forward(self, pixels: torch.Tensor, device: str) -> torch.Tensor:
        return self.layers((pixels.to(device) / 255 - 0.4).permute(0, 3, 1, 2))
