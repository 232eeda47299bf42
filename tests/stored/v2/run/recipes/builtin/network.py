"""Multi-layer perceptrons in NumPy, with a learned scale for each input and weights averaged over time."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import another_seed, dense_changes, table_remedies
from dsray.ml.features import make_dense_features
from dsray.ml.splits import inner_folds
from dsray.ml.tables import fit_table
from dsray.ml.task import ABSOLUTE, CLASSIFIES, QUANTILE, ROWS, WEIGHTED
from dsray.recipes import Change, Profile, Recipe, recipe

PERIODIC = False  # embed the numbers in learned waves, use smooth units, and lower the rate along a cosine
NETWORKS = 3 if ROWS < 1500 and not PERIODIC else 1  # to average
LAYERS = 3 if PERIODIC else 2
EPOCHS = 150
ALL_ROWS = False  # train to the last epoch, with no rows held out to choose one
WAVES = 16  # for each number
EMBEDDING = 3  # values that a number's waves are mixed into
MOST_EMBEDDED = 60
FREQUENCY = 0.6  # the waves' spread at the start
SPACE = {
    "width": {"low": 32, "high": 384, "log": True, "default": 128},
    "learning_rate": {"low": 5e-4, "high": 3e-2, "log": True, "default": 1e-2 if PERIODIC else 4e-3},
    "decay": {"low": 1e-3, "high": 2.0, "log": True, "default": 0.1},
    "dropout": {"low": 0.0, "high": 0.5, "default": 0.15 if PERIODIC else 0.1},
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
        gain=1.5,
        seconds=0.2 + rows * (70 + 2 * data.columns) / 1e6,
        improvements=[
            *dense_changes(data),
            Change("more networks", more, {"NETWORKS": 6 if is_tiny else 3}, slowdown=2 if is_tiny else 3, longer=True),
            Change("all the rows", every, {"MOST_ROWS": 0}, slowdown=data.rows / rows, when=rows < data.rows),
            another_seed(),
        ],
        remedies=table_remedies(),
    )


@recipe
def periodic(data: Profile) -> Recipe:
    plain = network(data)
    rows = min(data.rows, max(2_000_000 // max(data.columns, 1), 30000))
    epochs = min(64, max(8, round(64 * (5000 / rows) ** 0.7)))
    sharper, whole = (
        "Start with shorter waves, which follow sudden changes.",
        "Hold out no rows, and keep the last epoch.",
    )
    return replace(
        plain,
        name="periodic network",
        plan="A deeper perceptron that embeds each number in learned waves, and trains through a whole schedule.",
        settings={
            "IDS": data.rows > 30000,
            "MOST_ROWS": rows if rows < data.rows else 0,
            "PERIODIC": True,
            "EPOCHS": epochs,
        },
        when=plain.when and not data.series,
        gain=1,
        seconds=0.6 + rows * epochs * (6 + 0.06 * data.columns) / 1e6,
        improvements=[
            *(change for change in dense_changes(data) if change.name != "ratios and products"),
            Change("shorter waves", sharper, {"FREQUENCY": 6.0}, when=data.numbers > 0),
            Change("no early stop", whole, {"ALL_ROWS": True}),
            Change(
                "longer training", "Train for three times the epochs.", {"EPOCHS": epochs * 3}, slowdown=3, longer=True
            ),
            another_seed(),
        ],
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
        outputs = np.mean([model.predict(inputs) for model in networks], axis=0)
        return outputs if CLASSIFIES else outputs[:, 0]

    return predict


def train_network(
    inputs: Array, targets: Array, held_out: Array, context: Context, number: int, reserve: float
) -> "Network":
    """Train with AdamW, and return the running average of the weights from its best epoch on the held-out rows."""
    params, random = context.params, np.random.default_rng([context.seed, number])
    embedded = np.zeros(0, int)
    if PERIODIC:
        embedded = np.flatnonzero(pd.DataFrame(inputs[:2000]).nunique() > 5)[:MOST_EMBEDDED]
    sizes = [inputs.shape[1] + len(embedded) * EMBEDDING, *[params["width"]] * LAYERS, targets.shape[1]]
    model, gradient, average, best, rates, decays = (Network(sizes, embedded) for _ in range(6))
    model.initialise(random)
    if CLASSIFIES:
        model.biases[-1][:] = np.log(targets.mean(axis=0))
    best.flat[:] = average.flat[:] = model.flat
    rates.flat[:], rates.scale[:] = params["learning_rate"], params["learning_rate"] * 5
    for decay in (*decays.weights, decays.scale):
        decay[:] = params["decay"]
    training, validation = (
        np.arange(len(inputs)) if ALL_ROWS else np.flatnonzero(~held_out),
        [inputs[held_out], targets[held_out]],
    )
    if WEIGHTED:
        # Rows are drawn, and their losses counted, by their weights.
        row_weights = np.asarray(context.weights)
        probabilities = row_weights[training] / row_weights[training].sum()
        validation.append(row_weights[held_out, None])
    batch = int(np.clip(len(training) // (32 if PERIODIC else 16), 32, 256 if ROWS < 30000 else 512))
    drawn = (random.random((batch * 16, params["width"])) >= params["dropout"]) / np.float32(1 - params["dropout"])
    momentum, variance = np.zeros_like(model.flat), np.zeros_like(model.flat)
    step, best_loss, best_epoch, patience = 0, np.inf, 0, 6 if ROWS < 30000 else 2
    rate, allowed = rates.flat, context.seconds_left - reserve
    for epoch in range(EPOCHS):
        if PERIODIC:  # the schedule speeds up if time is short
            progress = max(epoch / EPOCHS, 1 - (context.seconds_left - reserve) / max(allowed, 1e-3))
            rate = rates.flat * (0.5 + 0.5 * math.cos(math.pi * progress))
        shrink = 1 - rate * decays.flat
        order = random.choice(training, len(training), p=probabilities) if WEIGHTED else random.permutation(training)
        for rows in np.array_split(order, max(1, len(training) // batch)):
            step += 1
            masks = [drawn[start : start + len(rows)] for start in random.integers(batch * 14, size=LAYERS)]
            model.backward(inputs[rows], targets[rows], masks, gradient)
            gradient.flat += 1e-12  # keeps unused weights' moments clear of denormal numbers, which are slow
            momentum += 0.1 * (gradient.flat - momentum)
            variance += 0.02 * (gradient.flat**2 - variance)
            model.flat *= shrink
            model.flat -= rate * momentum / (np.sqrt(variance / (1 - 0.98**step)) + 1e-8)
            average.flat += (model.flat - average.flat) / (1 + step / (20 if PERIODIC else 6))
        loss = average.loss(*validation)
        if loss < best_loss * 0.9995:
            best_epoch = epoch
        if loss < best_loss:
            best.flat[:], best_loss = average.flat, loss
        if (not PERIODIC and epoch > best_epoch * 1.2 + patience) or context.seconds_left < reserve:
            break
    return average if ALL_ROWS else best


class Network:
    """A perceptron whose parameters are views of one array, so that an update is a few large operations."""

    def __init__(self, sizes: list[int], embedded: Array) -> None:
        waves = [(len(embedded), WAVES, 1), (len(embedded), WAVES, 1), (len(embedded), EMBEDDING, WAVES)]
        shapes = [*waves, (1, sizes[0]), *itertools.pairwise(sizes), *((1, size) for size in sizes[1:])]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        self.embedded, self.flat = embedded, np.zeros(ends[-1], np.float32)
        parts = [part.reshape(shape) for part, shape in zip(np.split(self.flat, ends[:-1]), shapes, strict=True)]
        self.frequencies, self.phases, self.mixes, self.scale, *layers = parts
        self.weights, self.biases = layers[: len(sizes) - 1], layers[len(sizes) - 1 :]

    def initialise(self, random: np.random.Generator) -> None:
        self.scale[:] = 1
        for weights in self.weights[:-1]:
            weights[:] = random.normal(scale=len(weights) ** -0.5, size=weights.shape)
        if PERIODIC:
            self.frequencies[:] = random.normal(scale=FREQUENCY, size=self.frequencies.shape)
            self.phases[:] = random.uniform(-np.pi, np.pi, self.phases.shape)
            self.mixes[:] = random.normal(scale=WAVES**-0.5, size=self.mixes.shape)

    def predict(self, inputs: Array) -> Array:
        parts = np.array_split(inputs, len(inputs) // 2000 + 1)
        return np.concatenate([self.forward(part, {})[-1] for part in parts])

    def forward(self, inputs: Array, kept: dict[str | int, Array], masks: list[Array] | None = None) -> list[Array]:
        """Return each layer's values, and leave in `kept` what else `backward` needs. `masks` are for dropout."""
        if PERIODIC:
            kept["numbers"] = inputs.T[self.embedded, None]
            kept["angles"] = self.frequencies * kept["numbers"] + self.phases
            kept["waves"] = np.cos(kept["angles"])
            embeddings = (self.mixes @ kept["waves"]).reshape(len(self.embedded) * EMBEDDING, len(inputs))
            inputs = np.hstack([inputs, embeddings.T])
        kept["inputs"], values = inputs, [inputs * self.scale]
        for layer, weights in enumerate(self.weights[:-1]):
            total = values[-1] @ weights + self.biases[layer]
            kept[layer] = 0.5 + 0.5 * np.tanh(total * 0.85) if PERIODIC else total > 0  # the gate of GELU, or of ReLU
            hidden = total * kept[layer]
            values.append(hidden * masks[layer] if masks else hidden)
        output = values[-1] @ self.weights[-1] + self.biases[-1]
        if CLASSIFIES:
            output = np.exp(output - output.max(axis=1, keepdims=True)) + 1e-12
            output /= output.sum(axis=1, keepdims=True)
        return [*values, output]

    def backward(self, inputs: Array, targets: Array, masks: list[Array], gradient: "Network") -> None:
        """Write the gradient of the batch's mean loss into `gradient`."""
        kept: dict[str | int, Array] = {}
        *values, output = self.forward(inputs, kept, masks)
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
            if layer:
                gate = kept[layer - 1]
                slope = masks[layer - 1] * gate
                error *= slope + 1.7 * values[layer] * (1 - gate) if PERIODIC else slope
        gradient.scale[:] = (error * kept["inputs"]).sum(axis=0)
        if PERIODIC:
            error = (error * self.scale).T[inputs.shape[1] :].reshape(len(self.embedded), EMBEDDING, len(inputs))
            gradient.mixes[:] = error @ kept["waves"].transpose(0, 2, 1)
            error = -(self.mixes.transpose(0, 2, 1) @ error) * np.sin(kept["angles"])
            gradient.phases[:] = error.sum(axis=2, keepdims=True)
            gradient.frequencies[:] = error @ kept["numbers"].transpose(0, 2, 1)

    def loss(self, inputs: Array, targets: Array, weights: Array | float = 1) -> float:
        output = self.predict(inputs)
        if CLASSIFIES:
            return -(weights * targets * np.log(output + 1e-6)).sum()
        if QUANTILE:
            return (weights * (targets - output) * (QUANTILE - (targets < output))).sum()
        return (weights * np.abs(output - targets)).sum() if ABSOLUTE else (weights * (output - targets) ** 2).sum()
