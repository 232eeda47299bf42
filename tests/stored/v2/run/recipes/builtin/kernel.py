"""Support-vector regression."""

import pandas as pd
from sklearn.svm import SVR

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import dense_changes, table_remedies
from dsray.ml.features import make_dense_features
from dsray.ml.tables import fit_table
from dsray.recipes import Profile, Recipe, recipe

SPACE = {
    "C": {"low": 0.1, "high": 20.0, "log": True, "default": 2.0},
    "sharpness": {"low": 0.03, "high": 3.0, "log": True, "default": 0.3},
    "epsilon": {"low": 0.01, "high": 0.5, "log": True, "default": 0.08},
}


@recipe
def kernel(data: Profile) -> Recipe:
    return Recipe(
        "support vectors",
        "Support-vector regression with a Gaussian kernel, which suits small tables.",
        when=data.tabular and data.rows <= 6000 and not (data.texts or data.classifies or data.quantile),
        gain=0.7,
        seconds=0.03 + data.rows**2 * 0.04 / 1e6,
        improvements=dense_changes(data),
        remedies=table_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    features, params = make_dense_features(), context.params
    inputs = features.fit_transform(X, y, context)
    gamma = params["sharpness"] / (float(inputs.var(axis=0).sum()) + 1e-6)
    model = SVR(C=params["C"], gamma=gamma, epsilon=params["epsilon"]).fit(inputs, y, context.weights)
    return lambda rows: model.predict(features.transform(rows))
