"""A Gaussian process with a Matern kernel, a linear trend and a length scale for each feature."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import dense_changes, table_remedies
from dsray.ml.features import make_dense_features
from dsray.ml.tables import fit_table
from dsray.ml.task import CLASSIFIES
from dsray.recipes import Change, Profile, Recipe, recipe

ROUGH = False  # Matern 1/2, in place of 3/2
ROTATE = False  # also learn a linear map of the features
BATCH = 400  # rows for each step on the likelihood
MOST_EXACT = 4200  # rows for one exact process
SPACE = {
    "updates": {"low": 15, "high": 200, "log": True, "default": 50},
    "prior": {"low": 0.02, "high": 5.0, "log": True, "default": 0.3},
}


@recipe
def process(data: Profile) -> Recipe:
    rotate = "Learn which combinations of features matter, and not only which features."
    return Recipe(
        "Gaussian process",
        "A Gaussian process that learns how much each feature matters, from the likelihood of small batches of rows.",
        {"IDS": data.rows > 8000},
        when=data.tabular and data.rows <= 60000 and not (data.texts or data.weighted or data.quantile),
        gain=3 if data.rows < 15000 else 1.2,
        seconds=0.4 + data.rows * (170 + 4 * data.columns) / 1e6,
        improvements=[
            *dense_changes(data),
            Change("rough kernel", "Allow sudden changes between close rows.", {"ROUGH": True}),
            Change("learned directions", rotate, {"ROTATE": True}, slowdown=1.2, when=data.columns <= 100),
        ],
        remedies=table_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    features, kernel, random = make_dense_features(), Kernel(), np.random.default_rng(context.seed)
    inputs = features.fit_transform(X, y, context)
    targets = np.eye(y.max() + 1)[y][:, int(y.max() == 1) :] if CLASSIFIES else y[:, None]
    targets = (targets - targets.mean(axis=0)) / (targets.var(axis=0).mean() ** 0.5 or 1)
    mean = inputs.mean(axis=0, dtype=np.float64)
    kernel.fit(inputs - mean, targets, context, random)
    points = kernel.transform(inputs - mean)
    # The cost is cubic in the rows, so a large table gets a process for each of several overlapping clusters.
    centres = k_means(points, 1 if len(y) <= MOST_EXACT else len(y) // 1200, random)
    to_centres, experts = squared_distances(points, centres), []
    if CLASSIFIES:
        left_out = np.full(targets.shape, np.nan)
    for cluster in range(len(centres)):
        own = to_centres.argmin(axis=1) == cluster
        rows = np.argsort(np.where(own, -1, to_centres[:, cluster]))[: MOST_EXACT if len(centres) == 1 else 2400]
        factor = kernel.cholesky(kernel.covariance(points[rows], points[rows]))
        weights = linalg.cho_solve((factor, True), targets[rows], check_finite=False)
        experts.append((points[rows], weights))
        if CLASSIFIES:
            inverse = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
            scores = targets[rows] - weights / np.einsum("ij,ij->j", inverse, inverse)[:, None]
            left_out[rows[own[rows]]] = scores[own[rows]]
    if CLASSIFIES:
        known = ~np.isnan(left_out[:, 0])
        to_probabilities = fit_calibration(left_out[known], y[known], y.max() + 1)

    def predict(rows: pd.DataFrame) -> Array:
        points = kernel.transform(features.transform(rows) - mean)
        nearest, result = squared_distances(points, centres).argmin(axis=1), np.zeros((len(rows), targets.shape[1]))
        for cluster, (support, weights) in enumerate(experts):
            own = np.flatnonzero(nearest == cluster)
            for part in np.array_split(own, len(own) // 2000 + 1):
                result[part] = kernel.covariance(points[part], support) @ weights
        return to_probabilities(result) if CLASSIFIES else result[:, 0]

    return predict


class Kernel:
    """The covariance function. Its parameters are the logs of its amplitude, trend, noise and length scales."""

    def fit(self, inputs: Array, targets: Array, context: Context, random: np.random.Generator) -> None:
        """Maximise the likelihood of batches of rows, with Adam."""
        width, updates = inputs.shape[1], context.params["updates"]
        logs = np.r_[np.log([0.5, 0.2, 0.3, (inputs.var(axis=0).sum() + 1e-9) ** -0.5]), np.zeros(width)]
        rates, priors = np.full(4 + width, 0.2), np.r_[np.zeros(4), np.full(width, context.params["prior"])]
        if ROTATE:
            logs, rates = np.r_[logs, np.zeros(width**2)], np.r_[rates, np.full(width**2, 0.1 / width**0.5)]
            priors = np.r_[priors, np.full(width**2, context.params["prior"] * 30 * width)]
        momentum, variance, reserve = np.zeros(len(logs)), np.zeros(len(logs)), context.seconds_left * 0.7
        for update in range(1, updates + 1):
            self.set_parameters(logs, width)
            rows = random.permutation(len(inputs))[: BATCH * 20]
            if update % 2 and len(inputs) > BATCH * 3:  # neighbours show the fine detail that scattered rows can't
                points = self.transform(inputs[rows])
                rows = rows[np.argsort(squared_distances(points, points[:1])[:, 0])]
            gradient = self.gradient(inputs[rows[:BATCH]], targets[rows[:BATCH]]) * max(1, len(inputs) / BATCH)
            gradient += priors * logs
            momentum, variance = 0.7 * momentum + 0.3 * gradient, 0.95 * variance + 0.05 * gradient**2
            schedule = min(1, 2 * (1 - update / (updates + 1)))
            logs -= rates * schedule * momentum / (np.sqrt(variance / (1 - 0.95**update)) + 1e-9)
            logs[:3] = logs[:3].clip(-9, 6)
            if context.seconds_left < reserve:
                break
        self.set_parameters(logs, width)

    def set_parameters(self, logs: Array, width: int) -> None:
        self.amplitude, self.trend, self.noise = np.exp(logs[:3])
        self.scales = np.exp(logs[3] + logs[4 : 4 + width])
        if ROTATE:
            self.rotation = np.eye(width) + logs[4 + width :].reshape(width, width)

    def transform(self, inputs: Array) -> Array:
        return (inputs * self.scales) @ self.rotation if ROTATE else inputs * self.scales

    def covariance(self, some: Array, others: Array) -> Array:
        result, squares = np.empty((len(some), len(others))), (others**2).sum(axis=1)
        for start in range(0, len(some), 32):  # a strip at a time stays in the processor's cache
            strip = some[start : start + 32]
            products = strip @ others.T
            distance = np.sqrt(((strip**2).sum(axis=1)[:, None] + squares - 2 * products).clip(0))
            height = self.amplitude if ROUGH else self.amplitude * (1 + distance)
            result[start : start + 32] = height * np.exp(-distance) + self.trend * products + 1
        return result

    def cholesky(self, covariance: Array) -> Array:
        covariance[np.diag_indices_from(covariance)] += self.noise
        return linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)

    def gradient(self, inputs: Array, targets: Array) -> Array:
        """Return the gradient of the negative log likelihood."""
        points = self.transform(inputs)
        products, distance = points @ points.T, np.sqrt(squared_distances(points, points))
        falloff = self.amplitude * np.exp(-distance)
        matern = falloff if ROUGH else (1 + distance) * falloff
        half = linalg.lapack.dpotri(self.cholesky(matern + self.trend * products + 1), lower=True)[0]
        inverse = half + half.T - np.diag(half.diagonal())
        weights = inverse @ targets
        by_entry = (inverse * targets.shape[1] - weights @ weights.T) / 2
        by_pair = by_entry * falloff / (distance + 1e-4) if ROUGH else by_entry * falloff
        by_point = 2 * ((by_pair + self.trend * by_entry) @ points - by_pair.sum(axis=1)[:, None] * points)
        if ROTATE:
            by_rotation = ((inputs * self.scales).T @ by_point).ravel()
            by_point = by_point @ self.rotation.T
        by_scale = (by_point * inputs * self.scales).sum(axis=0)
        overall = np.vdot(by_entry, matern), self.trend * np.vdot(by_entry, products), self.noise * by_entry.trace()
        if ROTATE:
            return np.r_[overall, by_scale.sum(), by_scale, by_rotation]
        return np.r_[overall, by_scale.sum(), by_scale]


def squared_distances(some: Array, others: Array) -> Array:
    return ((some**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * some @ others.T).clip(0)


def k_means(points: Array, count: int, random: np.random.Generator) -> Array:
    centres = points[random.choice(len(points), count, replace=False)]
    for _ in range(5):
        centres = pd.DataFrame(points).groupby(squared_distances(points, centres).argmin(axis=1)).mean().to_numpy()
    return centres


def fit_calibration(scores: Array, y: Array, classes: int) -> Callable[[Array], Array]:
    """Fit a temperature and each class's offset to leave-one-out scores. Return what turns scores to probabilities."""
    truth = np.eye(classes)[y]

    def logits(values: Array, scores: Array) -> Array:
        return values[0] * (np.c_[-scores, scores] if classes == 2 else scores) + values[1:]

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        logs = special.log_softmax(logits(values, scores), axis=1)
        error = np.exp(logs) - truth
        gradient = np.r_[np.vdot(error, logits(np.eye(classes + 1)[0], scores)), error.sum(axis=0)]
        return -np.vdot(truth, logs) + 0.05 * values @ values, gradient + 0.1 * values

    best = optimize.minimize(loss_and_gradient, np.eye(classes + 1)[0], jac=True, method="L-BFGS-B").x
    return lambda scores: special.softmax(logits(best, scores), axis=1)
