"""One perceptron for all series, from a window of the history to the whole horizon."""

import itertools

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.lags import draw_targets
from dsray.ml.panel import LOGARITHMS, Model, Panel, fit_forecaster, series_weights
from dsray.ml.seasons import CYCLE
from dsray.ml.task import ABSOLUTE, QUANTILE, REACH, ROWS, ZEROS
from dsray.recipes import Change, Profile, Recipe, recipe

NETWORKS = 3 if ROWS > 20_000 else 6  # whose forecasts are averaged. Each has a window of its own length.
BATCH = 256
WINDOW = min(max(3 * CYCLE, 2 * REACH, 8), 400)
LEVEL = QUANTILE or 0.5  # the quantile to predict, unless the loss is squared
SPACE = {
    "updates": {"low": 150, "high": 3000, "log": True, "default": min(900, 150 + ROWS // 60)},
    "width": {"low": 48, "high": 384, "log": True, "default": 160},
    "learning_rate": {"low": 0.0005, "high": 0.008, "log": True, "default": 0.003},
    "memory": {"low": 0.15, "high": 5.0, "log": True, "default": 0.7},
}


@recipe
def series_network(data: Profile) -> Recipe:
    return Recipe(
        "series network",
        "A perceptron for all series, which reads a scaled window of the history and writes the whole horizon.",
        when=data.series > 0 and data.rows > 2000 and data.reach <= 400,
        forecasts=True,
        gain=14 if data.series > 50 else 4,
        seconds=0.2 + min(900, 150 + data.rows // 60) * (1 + data.reach / 100) / 200 + data.rows / 2e6,
        improvements=[Change("more networks", "Average more networks.", {"NETWORKS": 12}, slowdown=3)],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    def train(panel: Panel) -> Model:
        forecasts: list[Array] = []
        reserve = context.seconds_left * 0.5
        for number in range(NETWORKS):
            if not forecasts or context.seconds_left > reserve:
                window = round(WINDOW * (1.0, 1.7, 0.7)[number % 3])
                forecasts.append(forecast(panel, window, np.random.default_rng([context.seed, number]), context))
        ahead = np.mean(forecasts, axis=0)
        return lambda owners, leads, rows: ahead[
            owners, np.where(leads > REACH, leads - CYCLE, leads).clip(1, REACH) - 1
        ]

    return fit_forecaster(train, X, y, context)


def forecast(panel: Panel, window: int, random: np.random.Generator, context: Context) -> Array:
    """Train a network, and return its forecast of each series."""
    count, width = panel.values.shape
    pasts = np.lib.stride_tricks.sliding_window_view(
        np.pad(panel.filled.astype(np.float32), ((0, 0), (window, 0)), "edge"), window, 1
    )
    futures = np.pad(panel.values.astype(np.float32), ((0, 0), (0, REACH)), constant_values=np.nan)
    futures = np.lib.stride_tricks.sliding_window_view(futures, REACH, 1)
    importance, updates = series_weights(panel), context.params["updates"]

    def inputs(owners: Array, firsts: Array) -> tuple[Array, Array, Array]:
        """Return the scaled windows that end before `firsts`, with their level and scale."""
        past, ages = pasts[owners, firsts], np.minimum(firsts - panel.start[owners], window)[:, None]
        is_real = np.arange(window)[::-1] < ages
        level = past[:, -max(CYCLE, 14 if ZEROS > 0.3 else 1) :].mean(axis=1, keepdims=True)
        centred = (past - level) * is_real
        spread = np.abs(centred).sum(axis=1, keepdims=True) / ages
        scale = spread + (0.1 if LOGARITHMS else 0.03 * np.abs(level) + 1e-3 / (importance[owners, None] + 1e-9))
        extras = [ages / window, np.log(spread / (np.abs(level) + scale) + 0.01) / 2 + 1]
        return np.hstack([(centred / scale).clip(-8, 8), *extras]).astype(np.float32), level, scale

    owners, firsts = draw_targets(panel, updates * BATCH, context.params["memory"], random)
    if len(owners) < 20:
        return np.repeat(panel.filled[:, -1:], REACH, axis=1)
    network = Network([window + 2, context.params["width"], context.params["width"], REACH], random)
    for update in range(updates):
        batch = random.integers(len(owners), size=BATCH)
        features, level, scale = inputs(owners[batch], firsts[batch])
        errors = network.forward(features) - (futures[owners[batch], firsts[batch]] - level) / scale
        weights = scale * importance[owners[batch], None]
        weights = weights.clip(max=4 * weights.mean()) / (weights.mean() + 1e-300)
        slopes = (errors * 10).clip(-LEVEL, 1 - LEVEL) if ABSOLUTE or QUANTILE else errors.clip(-6, 6)
        rate = context.params["learning_rate"] * min(1, (update + 1) / 30) * (1 - update / updates)
        network.step(np.nan_to_num(slopes * weights).astype(np.float32), rate)
    features, level, scale = inputs(np.arange(count), np.full(count, width))
    return np.asarray(level + scale * network.forward(features))


class Network:
    """Layers with ReLU, beside a straight linear path. It learns by Adam."""

    def __init__(self, sizes: list[int], random: np.random.Generator) -> None:
        shapes = [*itertools.pairwise(sizes), (sizes[0], sizes[-1])]
        spreads = [(2 / rows) ** 0.5 for rows, _ in shapes[:-2]] + [0.0, 0.0]
        self.weights = [
            (random.normal(size=shape) * spread).astype(np.float32)
            for shape, spread in zip(shapes, spreads, strict=True)
        ]
        self.biases = [np.zeros(size, np.float32) for size in sizes[1:]]
        self.means, self.squares = ([np.zeros_like(part) for part in self.weights + self.biases] for _ in range(2))
        self.updates = 0

    def forward(self, features: Array) -> Array:
        self.layers = [features]
        for weight, bias in zip(self.weights[:-2], self.biases, strict=False):
            self.layers.append(np.maximum(self.layers[-1] @ weight + bias, 0))
        return np.asarray(self.layers[-1] @ self.weights[-2] + self.biases[-1] + features @ self.weights[-1])

    def gradients(self, slopes: Array) -> list[Array]:
        """Return the gradients of the weights and then the biases, given the loss's slope in the last outputs."""
        weights, biases = [self.layers[0].T @ slopes], list[Array]()
        for place in reversed(range(len(self.layers))):
            weights.insert(0, self.layers[place].T @ slopes)
            biases.insert(0, slopes.sum(axis=0))
            if place:
                slopes = (slopes @ self.weights[place].T) * (self.layers[place] > 0)
        return weights + biases

    def step(self, slopes: Array, rate: float) -> None:
        self.updates += 1
        size = rate * (1 - 0.99**self.updates) ** 0.5
        for part, gradient, mean, square in zip(
            self.weights + self.biases, self.gradients(slopes), self.means, self.squares, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            part -= size * mean / (np.sqrt(square) + 1e-6) + rate * 0.05 * part
