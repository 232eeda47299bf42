"""A linear model on sparse features."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import code_pairs, log_target, table_remedies, whole_numbers, wider_features
from dsray.ml.features import SparseFeatures
from dsray.ml.interactions import make_columns
from dsray.ml.tables import fit_table
from dsray.ml.task import CLASSIFIES, QUANTILE, ROWS, TEXTS
from dsray.recipes import Change, Profile, Recipe, recipe

KNOTS = 6  # of each number's spline
SPACE = {"penalty": {"low": 0.02, "high": 200.0, "log": True, "default": 0.3 if TEXTS else 1.0 if ROWS < 1000 else 6.0}}


@recipe
def linear(data: Profile) -> Recipe:
    return Recipe(
        "linear model",
        "A regularised linear model on splines of the numbers, one-hot categories and TF-IDF of any text.",
        {"IDS": data.rows > 8000},
        when=data.tabular,
        gain=2 if data.texts else 0.6,
        seconds=0.05 + data.rows * (data.outputs**0.5 * (10 + data.columns) + 200 * data.texts) / 1e6,
        improvements=[
            *wider_features(data),
            whole_numbers(data),
            code_pairs(data, 5, slowdown=2.5),
            log_target(data),
            Change("finer splines", "Use more knots, to follow each number's curve more closely.", {"KNOTS": 16}),
            Change("stronger penalty", "Shrink the coefficients more.", {}, {"penalty": 1.0 if data.texts else 25.0}),
            Change("weaker penalty", "Shrink the coefficients less.", {}, {"penalty": 0.1 if data.texts else 0.5}),
        ],
        remedies=table_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    columns, features = make_columns(), SparseFeatures(KNOTS)
    matrix, penalty = features.fit_transform(columns.fit_transform(X, y, context)), context.params["penalty"]
    if CLASSIFIES:
        model = LogisticRegression(C=1 / penalty, max_iter=200).fit(matrix, y, context.weights)
        return lambda rows: model.predict_proba(features.transform(columns.transform(rows)))
    if QUANTILE:
        # Least squares, reweighted again and again, approaches the least pinball loss.
        weights = np.ones(len(y)) if context.weights is None else context.weights
        factors, reserve = np.ones(len(y)), context.seconds_left * 0.4
        for _ in range(15):
            model = Ridge(alpha=penalty).fit(matrix, y, factors * weights)
            residuals = y - model.predict(matrix)
            factors = np.abs(QUANTILE - (residuals < 0)) / np.maximum(np.abs(residuals), 0.01)
            if context.seconds_left < reserve:
                break
        model.intercept_ += np.quantile(residuals, QUANTILE, weights=weights, method="inverted_cdf")
    else:
        model = Ridge(alpha=penalty).fit(matrix, y, context.weights)
    return lambda rows: model.predict(features.transform(columns.transform(rows)))
