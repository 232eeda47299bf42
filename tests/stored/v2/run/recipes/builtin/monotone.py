"""Models that keep to monotone constraints. No feature is derived from a constrained column."""

from dataclasses import replace
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import log_target, table_remedies, wider_features
from dsray.ml.columns import Columns
from dsray.ml.encoders import TargetEncoder
from dsray.ml.splits import inner_folds, validation_mask
from dsray.ml.tables import fit_table
from dsray.ml.task import ABSOLUTE, CLASSIFIES, ROWS
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

ADDITIVE = False  # each tree reads one column
EXTRA_TREES = False
ROUNDS = 3000
SPACE = {
    "learning_rate": {"low": 0.015, "high": 0.25, "log": True, "default": 0.06},
    "num_leaves": {"low": 3, "high": 255, "log": True, "default": 4 if ADDITIVE else 15 if ROWS < 8000 else 47},
    "min_leaf": {"low": 2, "high": 200, "log": True, "default": 8 if ROWS < 30000 else 60},
    "colsample": {"low": 0.15, "high": 1.0, "default": 0.5},
    "l2": {"low": 0.01, "high": 100.0, "log": True, "default": 2.0},
}


@recipe
def monotone(data: Profile) -> Recipe:
    fewer = "Take fewer and larger steps."
    return Recipe(
        "monotone LightGBM",
        "Boosted trees whose splits keep to the constraints.",
        when=bool(data.monotone),
        alone=True,
        gain=3,
        seconds=0.2 + data.rows * (35 + 2 * data.columns) / 1e6,
        improvements=[
            *wider_features(data),
            log_target(data),
            Change("slower learning", "Take more and smaller steps.", params={"learning_rate": 0.025}, slowdown=2),
        ],
        remedies=[
            Remedy("fewer rounds", fewer, {"ROUNDS": 150}, {"learning_rate": 0.2}, kinds=("timeout", "memory")),
            *table_remedies(),
        ],
    )


@recipe
def monotone_additive(data: Profile) -> Recipe:
    plan = "A sum of one curve for each column, each of which keeps to its constraint."
    return replace(monotone(data), name="monotone additive model", plan=plan, settings={"ADDITIVE": True}, gain=2)


@recipe
def monotone_random(data: Profile) -> Recipe:
    plan = "Boosted trees that keep to the constraints, and split at random thresholds."
    return replace(monotone(data), name="monotone extra trees", plan=plan, settings={"EXTRA_TREES": True}, gain=2)


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    columns, means = Columns(), TargetEncoder()
    table = columns.fit_transform(X, y, context)
    features = np.column_stack([table.numbers, *means.fit_transform(table.codes, y, inner_folds(len(y), context))])
    ways = [context.monotone.get(name, 0) for name in columns.number_names]
    booster = boost(features, y, ways + [0] * (features.shape[1] - len(ways)), context)

    def predict(rows: pd.DataFrame) -> Any:
        table = columns.transform(rows)
        features = np.column_stack([table.numbers, *means.transform(table.codes)])
        return booster.predict(features, num_threads=context.threads)

    return predict


def boost(features: Array, y: Array, ways: list[int], context: Context) -> lgb.Booster:
    params: dict[str, Any] = {
        # LightGBM can't keep an absolute or a quantile loss monotone.
        "objective": "binary" if CLASSIFIES else "huber" if ABSOLUTE else "l2",
        "alpha": 0.3,
        "monotone_constraints": ways,
        "learning_rate": context.params["learning_rate"],
        "num_leaves": context.params["num_leaves"],
        "min_data_in_leaf": context.params["min_leaf"],
        "feature_fraction": context.params["colsample"],
        "lambda_l2": context.params["l2"],
        "extra_trees": EXTRA_TREES,
        "force_col_wise": True,
        "num_threads": context.threads,
        "seed": context.seed,
        "verbose": -1,
    }
    if ADDITIVE:
        params["interaction_constraints"] = [[column] for column in range(len(ways))]
    held_out, reserve = validation_mask(y, context), context.seconds_left * 0.65

    def dataset(rows: Array | slice) -> lgb.Dataset:
        return lgb.Dataset(features[rows], y[rows], weight=None if context.weights is None else context.weights[rows])

    def stop_in_time(state: Any) -> None:
        if context.seconds_left < reserve:
            raise lgb.callback.EarlyStopException(state.iteration, state.evaluation_result_list)

    stops: list[Any] = [lgb.early_stopping(50, verbose=False), stop_in_time]
    trial = lgb.train(params, dataset(~held_out), ROUNDS, [dataset(held_out)], callbacks=stops)
    return lgb.train(params, dataset(slice(None)), round((trial.best_iteration or ROUNDS) * 1.1) + 5)
