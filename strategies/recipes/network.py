"""A multi-layer perceptron in NumPy, with a learned scale for each input and weights averaged over time."""

import itertools

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import dense_changes, table_remedies
from dsray.ml.features import make_dense_features
from dsray.ml.splits import inner_folds
from dsray.ml.tables import fit_table
from dsray.ml.task import ABSOLUTE, CLASSIFIES, QUANTILE, ROWS, WEIGHTED
from dsray.recipes import Change, Profile, Recipe, recipe

NETWORKS = 3 if ROWS < 1500 else 1  # to average
LAYERS = 2
SPACE = {
    "width": {"low": 32, "high": 384, "log": True, "default": 128},
    "learning_rate": {"low": 5e-4, "high": 2e-2, "log": True, "default": 4e-3},
    "decay": {"low": 1e-3, "high": 2.0, "log": True, "default": 0.1},
    "dropout": {"low": 0.0, "high": 0.5, "default": 0.1},
}


@recipe
def network(data: Profile) -> Recipe:
    rows = min(data.rows, max(5_000_000 // max(data.columns, 1), 30000))
    more, every = "Average more networks, each from its own start.", "Train on every row, which takes more memory."
    is_tiny = data.rows < 1500
    return Recipe(
        "neural network",
        "A perceptron on scaled features, whose errors differ from those of trees.",
        {"IDS": data.rows > 30000, "MOST_ROWS": rows if rows < data.rows else 0, "STEPS": 8},
        when=data.tabular and not data.texts,
        gain=4 if data.rows > 30000 or data.outputs >= 10 else 1.5,
        seconds=0.2 + rows * (70 + 2 * data.columns) / 1e6,
        improvements=[
            *dense_changes(data),
            Change("more networks", more, {"NETWORKS": 6 if is_tiny else 3}, slowdown=2 if is_tiny else 3),
            Change("all the rows", every, {"MOST_ROWS": 0}, slowdown=data.rows / rows, when=rows < data.rows),
        ],
        remedies=table_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    features, fold = (
        make_dense_features(),
        inner_folds(len(y), context, 6 if ROWS < 1500 else 10 if ROWS < 30000 else 20),
    )
    inputs = features.fit_transform(X, y, context)
    targets = np.eye(y.max() + 1, dtype=np.float32)[y] if CLASSIFIES else y[:, None].astype(np.float32)
    reserve, networks = context.seconds_left * 0.4, []
    for number in range(NETWORKS):
        networks.append(train_network(inputs, targets, fold == number, context, number, reserve))
        if context.seconds_left < reserve:
            break

    def predict(rows: pd.DataFrame) -> Array:
        inputs = features.transform(rows)
        outputs = np.mean([model.forward(inputs)[-1] for model in networks], axis=0)
        return outputs if CLASSIFIES else outputs[:, 0]

    return predict


def train_network(
    inputs: Array, targets: Array, held_out: Array, context: Context, number: int, reserve: float
) -> "Network":
    """Train with AdamW, and return the running average of the weights from its best epoch on the held-out rows."""
    params, random = context.params, np.random.default_rng([context.seed, number])
    sizes = [inputs.shape[1], *[params["width"]] * LAYERS, targets.shape[1]]
    model, gradient, average, best, rates, decays = (Network(sizes) for _ in range(6))
    model.scale[:] = 1
    for weights in model.weights[:-1]:
        weights[:] = random.normal(scale=len(weights) ** -0.5, size=weights.shape)
    if CLASSIFIES:
        model.biases[-1][:] = np.log(targets.mean(axis=0))
    best.flat[:] = average.flat[:] = model.flat
    rates.flat[:], rates.scale[:] = params["learning_rate"], params["learning_rate"] * 5
    for decay in (*decays.weights, decays.scale):
        decay[:] = params["decay"]
    shrink = 1 - rates.flat * decays.flat
    training, validation = np.flatnonzero(~held_out), [inputs[held_out], targets[held_out]]
    if WEIGHTED:
        # Rows are drawn, and their losses counted, by their weights.
        row_weights = np.asarray(context.weights)
        probabilities = row_weights[training] / row_weights[training].sum()
        validation.append(row_weights[held_out, None])
    batch = int(np.clip(len(training) // 16, 32, 256 if ROWS < 30000 else 512))
    kept = (random.random((batch * 16, params["width"])) >= params["dropout"]) / np.float32(1 - params["dropout"])
    momentum, variance = np.zeros_like(model.flat), np.zeros_like(model.flat)
    step, best_loss, best_epoch, patience = 0, np.inf, 0, 6 if ROWS < 30000 else 2
    for epoch in range(150):
        order = random.choice(training, len(training), p=probabilities) if WEIGHTED else random.permutation(training)
        for rows in np.array_split(order, max(1, len(training) // batch)):
            step += 1
            masks = [kept[start : start + len(rows)] for start in random.integers(batch * 14, size=LAYERS)]
            model.backward(inputs[rows], targets[rows], masks, gradient)
            gradient.flat += 1e-12  # keeps unused weights' moments clear of denormal numbers, which are slow
            momentum += 0.1 * (gradient.flat - momentum)
            variance += 0.02 * (gradient.flat**2 - variance)
            model.flat *= shrink
            model.flat -= rates.flat * momentum / (np.sqrt(variance / (1 - 0.98**step)) + 1e-8)
            average.flat += (model.flat - average.flat) / (1 + step / 6)
        loss = average.loss(*validation)
        if loss < best_loss * 0.9995:
            best_epoch = epoch
        if loss < best_loss:
            best.flat[:], best_loss = average.flat, loss
        if epoch > best_epoch * 1.2 + patience or context.seconds_left < reserve:
            break
    return best


class Network:
    """A perceptron whose parameters are views of one array, so that an update is a few large operations."""

    def __init__(self, sizes: list[int]) -> None:
        shapes = [(1, sizes[0]), *itertools.pairwise(sizes), *((1, size) for size in sizes[1:])]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        self.flat: Array = np.zeros(ends[-1], np.float32)
        parts = [part.reshape(shape) for part, shape in zip(np.split(self.flat, ends[:-1]), shapes, strict=True)]
        self.scale, self.weights, self.biases = parts[0], parts[1 : len(sizes)], parts[len(sizes) :]

    def forward(self, inputs: Array, masks: list[Array] | None = None) -> list[Array]:
        """Return each layer's values. `masks` are for dropout."""
        values = [inputs * self.scale]
        for layer, weights in enumerate(self.weights[:-1]):
            hidden = np.maximum(values[-1] @ weights + self.biases[layer], 0)
            values.append(hidden * masks[layer] if masks else hidden)
        output = values[-1] @ self.weights[-1] + self.biases[-1]
        if CLASSIFIES:
            output = np.exp(output - output.max(axis=1, keepdims=True)) + 1e-12
            output /= output.sum(axis=1, keepdims=True)
        return [*values, output]

    def backward(self, inputs: Array, targets: Array, masks: list[Array], gradient: "Network") -> None:
        """Write the gradient of the batch's mean loss into `gradient`."""
        *values, output = self.forward(inputs, masks)
        if QUANTILE:
            error = ((output > targets) - np.float32(QUANTILE)) / len(inputs)
        elif ABSOLUTE:
            error = (output - targets).clip(-0.05, 0.05) / len(inputs)
        else:
            error = (output - targets) / len(inputs)
        for layer in reversed(range(len(self.weights))):
            np.matmul(values[layer].T, error, out=gradient.weights[layer])
            gradient.biases[layer][:] = error.sum(axis=0)
            error = error @ self.weights[layer].T
            error *= masks[layer - 1] * (values[layer] > 0) if layer else inputs
        gradient.scale[:] = error.sum(axis=0)

    def loss(self, inputs: Array, targets: Array, weights: Array | float = 1) -> float:
        output = self.forward(inputs)[-1]
        if CLASSIFIES:
            return -(weights * targets * np.log(output + 1e-6)).sum()
        if QUANTILE:
            return (weights * (targets - output) * (QUANTILE - (targets < output))).sum()
        return (weights * np.abs(output - targets)).sum() if ABSOLUTE else (weights * (output - targets) ** 2).sum()
