"""An ensemble of perceptrons in PyTorch, after TabM. Each has its own input scales and last layer."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional as F

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import batch_remedies, dense_changes, longer_training, table_remedies, training_seconds
from dsray.ml.features import make_dense_features
from dsray.ml.splits import validation_mask
from dsray.ml.tables import fit_table
from dsray.ml.task import ABSOLUTE, CLASSIFIES, GPUS, QUANTILE
from dsray.ml.training import BATCH, learn
from dsray.recipes import Profile, Recipe, recipe

GPU = True
HEADS = 32 if GPUS else 8
SPACE = {
    "width": {"low": 64, "high": 512, "log": True, "default": 384 if GPUS else 160},
    "learning_rate": {"low": 5e-4, "high": 1e-2, "log": True, "default": 3e-3},
    "dropout": {"low": 0.0, "high": 0.5, "default": 0.1},
}


@recipe
def tabular_network(data: Profile) -> Recipe:
    batch = 64 if data.rows < 3000 else 256 if data.rows < 100000 else 1024
    epoch = data.targets * data.rows * (0.005 / batch if data.gpus else (300 + 6 * data.columns) / 1e6)
    return Recipe(
        "networks that share weights",
        "Many perceptrons that share most of their weights, trained side by side and averaged.",
        {
            "IDS": data.rows > 30000,
            "STEPS": 8,
            "BATCH": batch,
            "EPOCHS": 40,
            "TIME_SHARE": 0.3 / data.targets,
            "PREDICTION_COST": 0.3,
        },
        when=data.tabular and not data.texts and data.rows >= 500,
        extra="network",
        gain=3,
        seconds=training_seconds(data, epoch, epochs=40, fewest=10),
        once=5,
        joint=True,
        most_share=0.6 if data.gpus else 0.25,
        improvements=[*dense_changes(data), longer_training(40, time_share=0.6 / data.targets)],
        remedies=[*batch_remedies(batch), *table_remedies()],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    torch.manual_seed(context.seed)
    features, held_out = make_dense_features(), validation_mask(y, context)
    inputs = torch.from_numpy(features.fit_transform(X, y, context))
    truth = torch.tensor(y).long() if CLASSIFIES else torch.tensor(y).float()
    network = Ensemble(inputs.shape[1], int(y.max()) + 1 if CLASSIFIES else 1, context.params).to(context.device)

    def losses(batch: torch.Tensor, rows: Array) -> torch.Tensor:
        outputs = network(batch.to(context.device)).float()
        wanted = truth[rows].to(context.device)[:, None].expand(-1, HEADS)
        if CLASSIFIES:
            return F.cross_entropy(outputs.transpose(1, 2), wanted, reduction="none").mean(1)
        return residual_losses(wanted - outputs[:, :, 0]).mean(1)

    def average(inputs: torch.Tensor) -> Array:
        network.eval()
        with torch.inference_mode():
            outputs = (network(part.to(context.device)) for part in inputs.split(BATCH * 4))
            means = [output.softmax(2).mean(1) if CLASSIFIES else output[:, :, 0].mean(1) for output in outputs]
        return torch.cat(means).cpu().double().numpy()

    def validate() -> float:
        if CLASSIFIES:
            each = -np.log(average(inputs[held_out])[np.arange(held_out.sum()), y[held_out]] + 1e-6)
        else:
            each = residual_losses(y[held_out] - average(inputs[held_out]))
        return float(np.average(each, weights=None if context.weights is None else context.weights[held_out]))

    rates = [(network.parameters(), context.params["learning_rate"])]
    learn(network, rates, lambda rows: inputs[rows], losses, np.flatnonzero(~held_out), context, validate)
    return lambda rows: average(torch.from_numpy(features.transform(rows)))


def residual_losses(residuals: Any) -> Any:
    """Return the loss of each residual, in an array or a tensor."""
    if QUANTILE:
        return abs(residuals) / 2 + (QUANTILE - 0.5) * residuals  # pinball
    return abs(residuals) if ABSOLUTE else residuals**2


class Ensemble(nn.Module):
    def __init__(self, inputs: int, outputs: int, params: dict[str, Any]) -> None:
        super().__init__()
        width, dropout = params["width"], nn.Dropout(params["dropout"])
        self.scales = nn.Parameter(torch.randn(HEADS, inputs))
        first, second = nn.Linear(inputs, width), nn.Linear(width, width)
        self.shared = nn.Sequential(first, nn.ReLU(), dropout, second, nn.ReLU(), dropout)
        self.last = nn.Parameter(torch.randn(HEADS, width, outputs) * 0.5 / width**0.5)
        self.bias = nn.Parameter(torch.zeros(HEADS, outputs))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.einsum("bmw,mwo->bmo", self.shared(inputs[:, None] * self.scales), self.last) + self.bias
