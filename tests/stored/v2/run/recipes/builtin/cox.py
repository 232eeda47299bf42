"""Cox's proportional hazards, on splines or as boosted trees."""

from dataclasses import replace
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
from scipy import optimize, special

from dsray.core.targets.survival import cox_terms
from dsray.ml import Array, Context, Predict
from dsray.ml.changes import another_seed, table_remedies
from dsray.ml.encoders import TargetEncoder
from dsray.ml.features import SparseFeatures
from dsray.ml.interactions import make_columns
from dsray.ml.splits import inner_folds, stop_in_time
from dsray.ml.tables import fit_table
from dsray.ml.task import ROWS
from dsray.recipes import Change, Profile, Recipe, recipe

TREES = False
EXTRA_TREES = True
KNOTS = 5  # of each number's spline
TREE_SPACE = {
    "rounds": {"low": 40, "high": 1200, "log": True, "default": 150 if ROWS < 2000 else 400},
    "num_leaves": {"low": 2, "high": 64, "log": True, "default": 5 if ROWS < 2000 else 10},
    "min_leaf": {"low": 3, "high": 200, "log": True, "default": 10 if ROWS < 2000 else 30},
}
SPACE = TREE_SPACE if TREES else {"penalty": {"low": 0.1, "high": 300.0, "log": True, "default": 10.0}}


@recipe
def cox(data: Profile) -> Recipe:
    return Recipe(
        "Cox model",
        "Proportional hazards, on splines of the numbers and one-hot categories.",
        when=data.tabular and data.problem == "survival",
        gain=6,
        seconds=0.1 + data.rows * (30 + 2 * data.columns) / 1e6,
        improvements=[
            Change("stronger penalty", "Shrink the coefficients more.", params={"penalty": 50.0}),
            Change("weaker penalty", "Shrink the coefficients less.", params={"penalty": 2.0}),
        ],
        remedies=table_remedies(),
    )


@recipe
def boosted_cox(data: Profile) -> Recipe:
    return replace(
        cox(data),
        name="boosted Cox model",
        plan="Boosted trees, trained on Cox's partial likelihood.",
        settings={"TREES": True},
        seconds=0.2 + data.rows * (80 + 3 * data.columns) / 1e6,
        improvements=[
            Change(
                "best thresholds", "Search for the best thresholds, in place of random ones.", {"EXTRA_TREES": False}
            ),
            Change("more rounds", "Boost for longer.", params={"rounds": 800}, slowdown=2.5, longer=True),
            another_seed(),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(lambda rows, risks, view: train(rows, risks, y[-len(rows) :], view), X, y, context)


def train(X: pd.DataFrame, risks: Array, outcomes: Array, context: Context) -> Predict:
    columns, weights = make_columns(), np.ones(len(X)) if context.weights is None else context.weights
    table = columns.fit_transform(X, risks, context)
    if TREES:
        means = TargetEncoder()
        features = np.column_stack(
            [table.numbers, *means.fit_transform(table.codes, risks, inner_folds(len(X), context))]
        )
        booster = boost_hazards(features, outcomes, weights, context)
    else:
        splines = SparseFeatures(KNOTS)
        slopes = fit_hazards(splines.fit_transform(table), outcomes, weights, context.params["penalty"])

    def log_hazards(rows: pd.DataFrame) -> Any:
        own = columns.transform(rows)
        if TREES:
            return booster.predict(np.column_stack([own.numbers, *means.transform(own.codes)]))
        return splines.transform(own) @ slopes

    # A row with the relative hazard h has its event before a typical row with the chance h / (1 + h).
    seen = log_hazards(X)
    middle = seen.mean()
    slope, intercept = np.linalg.lstsq(np.vander(special.expit(seen - middle), 2), risks)[0]
    return lambda rows: special.expit(log_hazards(rows) - middle) * slope + intercept


def fit_hazards(matrix: Any, outcomes: Array, weights: Array, penalty: float) -> Array:
    def loss_and_gradient(slopes: Array) -> tuple[float, Array]:
        loss, expected = cox_terms(matrix @ slopes, outcomes, weights)
        return loss + penalty / 2 * slopes @ slopes, matrix.T @ (
            weights * (expected - outcomes[:, 1])
        ) + penalty * slopes

    start = np.zeros(matrix.shape[1])
    return optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x


def boost_hazards(features: Array, outcomes: Array, weights: Array, context: Context) -> lgb.Booster:
    def slopes(scores: Array, _: Any) -> tuple[Array, Array]:
        expected = cox_terms(scores, outcomes, weights)[1]
        return weights * (expected - outcomes[:, 1]), weights * expected + 1e-6

    params: dict[str, Any] = {
        "objective": slopes,
        "learning_rate": 0.03,
        "num_leaves": context.params["num_leaves"],
        "min_data_in_leaf": context.params["min_leaf"],
        "feature_fraction_bynode": 0.5,
        "feature_pre_filter": False,
        "extra_trees": EXTRA_TREES,
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
        "lambda_l2": 3.0,
        "num_threads": context.threads,
        "seed": context.seed,
        "verbose": -1,
    }
    return lgb.train(params, lgb.Dataset(features), context.params["rounds"], callbacks=[stop_in_time(context, 0.7)])
