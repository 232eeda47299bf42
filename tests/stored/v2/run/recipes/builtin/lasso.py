"""A linear model that chooses its own penalty."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import ElasticNet, LogisticRegression

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import dense_changes, table_remedies
from dsray.ml.features import make_dense_features
from dsray.ml.splits import inner_folds
from dsray.ml.tables import fit_table
from dsray.ml.task import CLASSIFIES, PROBLEM
from dsray.recipes import Profile, Recipe, recipe

SPARSE = PROBLEM != "multiclass"  # an L1 penalty is too slow for many classes


@recipe
def lasso(data: Profile) -> Recipe:
    return Recipe(
        "lasso",
        "A linear model on scaled features, with its penalty chosen by cross-validation.",
        when=data.tabular and data.rows <= 20000 and not (data.texts or data.quantile),
        gain=2 if data.rows < 10 * data.columns * data.outputs else 0.4,
        seconds=0.05 + data.rows * data.outputs**0.5 * data.columns * 1.5 / 1e6,
        improvements=dense_changes(data),
        remedies=table_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    features, fold = make_dense_features(), inner_folds(len(y), context, 4)
    inputs = features.fit_transform(X, y, context).astype(np.float64)
    weights = np.ones(len(y)) if context.weights is None else context.weights
    trials = [(fold == number, make_model()) for number in np.unique(fold)[: 4 if len(y) < 2000 else 2]]
    if CLASSIFIES:
        for held_out, _ in trials:
            held_out[np.unique(y, return_index=True)[1]] = False  # each trial must train on every class
    penalties = 30 * 0.4 ** np.arange(16) if SPARSE else 1000 * 0.4 ** np.arange(16)
    best, least = penalties[0], np.inf
    for penalty in penalties:  # from strong to weak, until it stops paying
        loss = 0.0
        for held_out, model in trials:
            if held_out.any():
                solve(model, penalty, inputs[~held_out], y[~held_out], weights[~held_out])
                loss += weights[held_out] @ row_losses(model, inputs[held_out], y[held_out])
        if loss < least * 0.9999:
            best, least = penalty, loss
        elif penalty < (best * 0.3 if CLASSIFIES else best * 0.1):
            break
    model = solve(trials[0][1], best, inputs, y, weights)
    if CLASSIFIES:
        return lambda rows: model.predict_proba(features.transform(rows).astype(np.float64))
    return lambda rows: model.predict(features.transform(rows).astype(np.float64))


def make_model() -> Any:
    if not CLASSIFIES:
        return ElasticNet(l1_ratio=0.7, warm_start=True, precompute=True, max_iter=300)
    if not SPARSE:
        return LogisticRegression(warm_start=True, max_iter=60)
    limits = {"tol": 1e-3, "max_iter": 30}
    return LogisticRegression(l1_ratio=1, solver="liblinear", intercept_scaling=5, random_state=0, **limits)


def solve(model: Any, penalty: float, inputs: Array, y: Array, weights: Array) -> Any:
    strength = {"C": 1 / penalty} if CLASSIFIES else {"alpha": 3 * penalty / len(y)}
    return model.set_params(**strength).fit(inputs, y, weights)


def row_losses(model: Any, inputs: Array, y: Array) -> Array:
    if CLASSIFIES:
        return -np.log(model.predict_proba(inputs)[np.arange(len(y)), y] + 1e-4)
    return (model.predict(inputs) - y) ** 2
