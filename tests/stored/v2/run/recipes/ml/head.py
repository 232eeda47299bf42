"""Kernel ridge regression on the columns that a recipe's `embed` adds."""

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import rbf_kernel

from dsray.ml import Array, Context, Predict
from dsray.ml.media import TableFeatures
from dsray.ml.targets import TargetMatrix
from dsray.ml.task import CLASSIFIES, MIXED, PROBLEM, QUANTILE, ROWS

KERNEL = True
MOST_LANDMARKS = 1500
LANDMARKS = min(MOST_LANDMARKS, 40_000_000 // ROWS)  # rows that the kernel compares every other with
RIDGE_SPACE = {
    **({"narrowness": {"low": 0.05, "high": 4.0, "log": True, "default": 0.5}} if KERNEL else {}),
    **({"table_weight": {"low": 0.05, "high": 4.0, "log": True, "default": 0.7}} if MIXED else {}),
    "penalty": {"low": 0.1, "high": 10.0, "log": True, "default": 1.0},
}
HEAD_SPACE = {} if PROBLEM == "text" else RIDGE_SPACE


def fit_head(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    """Train a small model on the embeddings."""
    scaler = EmbeddingScaler()
    inputs = scaler.fit_transform(X)
    if PROBLEM == "text":
        # Each row gets the text of the most similar training row.
        return lambda rows: y[pairwise_distances_argmin(scaler.transform(rows), inputs, metric="cosine")]
    if MIXED:
        table = TableFeatures()
        columns = table.fit_transform(X, y, context)
        share = context.params["table_weight"] / (columns.var(axis=0).sum() ** 0.5 + 1e-6)
        inputs = np.hstack([inputs, columns * share])
    inputs = inputs.astype(float)
    target = TargetMatrix()
    truth = target.fit_transform(y, context.classes)
    weights = np.ones(len(y)) if context.weights is None else context.weights
    if KERNEL:
        # The Nystroem approximation of a Gaussian kernel
        landmarks, gamma = inputs[-LANDMARKS:].copy(), context.params["narrowness"]
        factor = np.linalg.cholesky(rbf_kernel(landmarks, gamma=gamma) + 1e-5 * np.eye(len(landmarks)))
        inputs = linalg.solve_triangular(factor, rbf_kernel(inputs, landmarks, gamma=gamma).T, lower=True).T
    slopes, intercept, left_out = ridge(inputs, truth, weights[:, None], context.params["penalty"])
    if KERNEL:
        slopes = linalg.solve_triangular(factor.T, slopes)
    if CLASSIFIES:
        sharpness, shift = calibrate(left_out, truth, weights[:, None] / len(y), context.classes)
        slopes, intercept = slopes * sharpness, intercept * sharpness + shift
    elif QUANTILE:
        intercept += np.quantile(truth - left_out, QUANTILE, axis=0, weights=weights, method="inverted_cdf")

    def outputs(rows: pd.DataFrame) -> Array:
        features = scaler.transform(rows)
        if MIXED:
            features = np.hstack([features, table.transform(rows) * share])
        if KERNEL:
            features = rbf_kernel(features.astype(float), landmarks, gamma=gamma)
        return features @ slopes + intercept

    def predict(rows: pd.DataFrame) -> Array:
        return target.inverse_transform(np.vstack([outputs(rows[k : k + 4000]) for k in range(0, len(rows), 4000)]))

    return predict


def ridge(features: Array, targets: Array, weights: Array, penalty_factor: float) -> tuple[Array, Array, Array]:
    """Return the slopes, the intercept and leave-one-out predictions, which also choose the penalty."""
    mean, target_mean = ((values * weights).sum(axis=0) / weights.sum() for values in (features, targets))
    features, centred = (features - mean) * weights**0.5, (targets - target_mean) * weights**0.5
    eigenvalues, directions = np.linalg.eigh(features.T @ features)
    rotated = features @ directions
    squares, products = rotated**2, rotated.T @ centred

    def residuals(penalty: float) -> Array:
        shrink = 1 / (eigenvalues.clip(0) + penalty)[:, None]
        leverage = squares @ shrink + weights / weights.sum()
        return (centred - rotated @ (products * shrink)) / (1 - leverage).clip(1e-6)

    penalty = min(np.geomspace(1e-3, 1e3, 13), key=lambda penalty: (residuals(penalty) ** 2).sum()) * penalty_factor
    slopes = directions @ (products / (eigenvalues.clip(0) + penalty)[:, None])
    return slopes, target_mean - mean @ slopes, targets - residuals(penalty) / weights**0.5


def calibrate(scores: Array, truth: Array, weights: Array, classes: int) -> tuple[float, Array]:
    """Return one factor, and a shift for each output, which turn the scores into log odds."""
    smoothing = 1 / (len(scores) + 2)  # so that perfectly separated rows don't give certainty
    truth = truth * (1 - smoothing) + smoothing / classes

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        logits = scores * values[0] + values[1:]
        if PROBLEM == "multilabel":
            losses, probabilities = np.logaddexp(0, logits) - truth * logits, special.expit(logits)
        else:
            losses, probabilities = -truth * special.log_softmax(logits, axis=1), special.softmax(logits, axis=1)
        errors = (probabilities - truth) * weights
        return (losses * weights).sum(), np.r_[(errors * scores).sum(), errors.sum(axis=0)]

    start, bounds = np.r_[5.0, np.zeros(scores.shape[1])], [(0, 100), *[(None, None)] * scores.shape[1]]
    best = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-7).x
    return best[0], best[1:]


class EmbeddingScaler:
    """Centres the embeddings, and scales them to a length near 1. A column that hardly varies stays small."""

    def fit_transform(self, X: pd.DataFrame) -> Array:
        self.names = [name for name in X if name.startswith("embed_") and name[6:].isdecimal()]
        vectors = X[self.names].to_numpy(np.float32)
        self.mean, spread = vectors.mean(axis=0), vectors.std(axis=0)
        self.scale = spread + spread.mean() + 1e-9
        self.scale *= np.linalg.norm(spread / self.scale) + 1e-9
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> Array:
        return (X[self.names].to_numpy(np.float32) - self.mean) / self.scale
