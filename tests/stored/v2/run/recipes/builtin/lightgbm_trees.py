"""Gradient-boosted trees, by LightGBM."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import (
    another_seed,
    code_pairs,
    crosses,
    feature_count,
    group_means,
    log_target,
    ratios,
    table_remedies,
    whole_numbers,
    wider_features,
)
from dsray.ml.columns import Table
from dsray.ml.encoders import TargetEncoder
from dsray.ml.features import LinearStacker
from dsray.ml.interactions import FORMULAS, make_columns
from dsray.ml.splits import inner_folds, stop_in_time
from dsray.ml.tables import fit_table
from dsray.ml.task import ABSOLUTE, CLASSIFIES, COLUMNS, FORWARD_IN_TIME, OUTPUTS, QUANTILE, ROWS, TEST_ROWS
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

MEANS = False  # add each category's out-of-fold mean target
STACK = False  # add a linear model's out-of-fold predictions
NATIVE_CATEGORIES = True
EXTRA_TREES = False
LOSS = "l2"
NARROW = COLUMNS * OUTPUTS < 200 and not FORMULAS
BINS = 255 if NARROW else 63 if COLUMNS * OUTPUTS < 200 else 31
ROUNDS = min(3000, 12000 // OUTPUTS)
RETRAIN = ROWS < 30000 or FORWARD_IN_TIME  # on all the rows, after early stopping
# A leaf needs several rows beyond the quantile, or its estimate falls short of it.
TAIL_LEAF = int(min(6 / min(QUANTILE, 1 - QUANTILE), ROWS / 15, 200)) if QUANTILE else 0
MIN_LEAF = max(4 if ROWS < 500 else 8 if ROWS < 30000 else 60, TAIL_LEAF)
LEAVES = 15 if (100000 if STACK else 8000) > ROWS else 47
COLUMN_SHARE = 0.25 if FORMULAS else 0.6 if COLUMNS <= 20 or FORWARD_IN_TIME else 0.3
SPACE = {
    "learning_rate": {"low": 0.015, "high": 0.25, "log": True, "default": 0.05 if ROWS * OUTPUTS < 30000 else 0.1},
    "num_leaves": {"low": 4, "high": 255, "log": True, "default": LEAVES},
    "min_leaf": {"low": 2, "high": 200, "log": True, "default": MIN_LEAF},
    "colsample": {"low": 0.1, "high": 1.0, "default": COLUMN_SHARE},
    "l2": {"low": 0.01, "high": 100.0, "log": True, "default": 2.0},
}


@recipe
def lightgbm(data: Profile) -> Recipe:
    fewer, coarse = "Take fewer and larger steps, to finish in time.", "Use coarse bins and small trees."
    return Recipe(
        "LightGBM",
        "Boosted trees on the columns as they are, with early stopping.",
        when=data.tabular,
        gain=3 if data.outputs < 10 else 1.5,
        seconds=0.15 + data.rows * data.outputs * (35 + 2 * data.columns) / 1e6,
        improvements=improvements(data),
        remedies=[
            Remedy(
                "fewer rounds", fewer, {"ROUNDS": 150, "RETRAIN": False}, {"learning_rate": 0.2}, kinds=("timeout",)
            ),
            Remedy(
                "less memory",
                coarse,
                {"BINS": 31, "PAIRS": 0, "FORMULAS": 0, "CROSSES": 0, "STACK": False},
                {"num_leaves": 15},
                kinds=("memory",),
            ),
            *table_remedies(),
        ],
    )


@recipe
def stacked(data: Profile) -> Recipe:
    return replace(
        lightgbm(data),
        name="LightGBM on a linear model",
        plan="Boosted trees that also see target encodings and a linear model's out-of-fold predictions.",
        settings={"IDS": data.rows > 8000, "MEANS": True, "STACK": True},
        gain=3 if data.rows > 30000 else 1.4,
        seconds=0.2 + data.rows * (data.outputs * (55 + 3 * data.columns) + 400 * data.texts) / 1e6,
    )


@recipe
def generated(data: Profile) -> Recipe:
    count, wider = feature_count(data, 200), "Generate three times as many features."
    more = Change("more features", wider, {"FORMULAS": count * 3}, {"colsample": 0.15}, slowdown=2.2, longer=True)
    unneeded = ("ratios and products", "pairs of codes")
    return replace(
        lightgbm(data),
        name="LightGBM on generated features",
        plan="Boosted trees that also see many sums, differences, products and ratios of the numbers.",
        settings={"FORMULAS": count, "MEANS": True},
        when=data.tabular and data.numbers > 1 and not data.series,
        gain=1,
        seconds=0.25 + data.rows * data.outputs * (45 + 0.6 * count + data.columns) / 1e6,
        improvements=[more, *(change for change in improvements(data) if change.name not in unneeded)],
    )


def improvements(data: Profile) -> list[Change]:
    is_small = data.rows < 30000
    absolute = "Train on absolute error, which is what the metric measures."
    encoded = "Split on categories' counts and out-of-fold mean targets, because native splits overfit rare ones."
    shallow = "Use few leaves, in case the signal is nearly additive."
    randomised = "Split at random thresholds, which smooths the model."
    large = "Use many leaves, to catch deeper interactions."
    huber = "Train on Huber loss, so that outliers pull less."
    slower = "Take more and smaller steps."
    slow_rate = 0.02 if data.rows * data.outputs < 30000 else 0.05
    return [
        Change("absolute loss", absolute, {"LOSS": "l1"}, slowdown=1.5, when=data.absolute),
        *wider_features(data),
        Change("categories as numbers", encoded, {"MEANS": True, "NATIVE_CATEGORIES": False}, when=data.categories > 0),
        whole_numbers(data, slowdown=1.6, MEANS=True),
        group_means(data),
        ratios(data),
        Change("shallow trees", shallow, params={"num_leaves": 5}, when=is_small),
        Change("random thresholds", randomised, {"EXTRA_TREES": True}, slowdown=1.3),
        crosses(data, MEANS=True),
        code_pairs(data, 5, slowdown=2.5, MEANS=True),
        Change("large trees", large, params={"num_leaves": 127, "min_leaf": 5 if is_small else 40}, slowdown=2),
        log_target(data),
        Change("Huber loss", huber, {"LOSS": "huber"}, slowdown=1.2, when=not (data.classifies or data.quantile)),
        Change("slower learning", slower, params={"learning_rate": slow_rate}, slowdown=2, longer=True),
        another_seed(),
    ]


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    columns = make_columns()
    table = columns.fit_transform(X, y, context)
    categories = len(columns.category_names)

    def matrix(table: Table) -> list[Array]:
        return [*table.codes[:categories], table.numbers]

    features = matrix(table)
    if MEANS:
        means = TargetEncoder()
        features += means.fit_transform(table.codes, y, inner_folds(len(y), context))
    if STACK:
        linear = LinearStacker()
        features.append(linear.fit_transform(table, y, inner_folds(len(y), context)))
    if NATIVE_CATEGORIES:
        # Native splits suit categories with few values. The rest are better read as numbers.
        native = [k for k in range(categories) if 2 < table.codes[k].max() <= 200]
    joined = as_matrix(features)
    del table, features  # boosting needs their memory
    booster = boost(joined, y, native if NATIVE_CATEGORIES else [], context)

    def predict(rows: pd.DataFrame) -> Any:
        table = columns.transform(rows)
        features = matrix(table)
        if MEANS:
            features += means.transform(table.codes)
        if STACK:
            features.append(linear.transform(table))
        return booster.predict(as_matrix(features), num_threads=context.threads)

    return predict


def as_matrix(features: list[Array]) -> Array:
    if ROWS > 400_000:  # half the memory, and still far finer than the bins
        return np.concatenate([part.reshape(len(part), -1) for part in features], axis=1, dtype=np.float32)
    return np.column_stack(features)


def boost(features: Array, y: Array, categorical: list[int], context: Context) -> lgb.Booster:
    params: dict[str, Any] = {
        "learning_rate": context.params["learning_rate"],
        "num_leaves": context.params["num_leaves"],
        "min_data_in_leaf": context.params["min_leaf"],
        "feature_fraction_bynode" if NARROW else "feature_fraction": context.params["colsample"],
        "lambda_l2": context.params["l2"],
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "extra_trees": EXTRA_TREES,
        "min_data_per_group": 5 if ROWS < 30000 else 50,
        "cat_l2": 2 if ROWS < 30000 else 10,
        "max_bin": BINS,
        "force_col_wise": True,
        "num_threads": context.threads,
        "seed": context.seed,
        "verbose": -1,
    }
    if CLASSIFIES:
        params |= {"objective": "binary"} if y.max() == 1 else {"objective": "multiclass", "num_class": y.max() + 1}
    elif QUANTILE:
        params |= {"objective": "quantile", "alpha": QUANTILE}
    else:
        params |= {"objective": LOSS, "metric": "l1" if ABSOLUTE else "l2"}
        if LOSS == "huber":
            params["alpha"] = 0.5

    def dataset(rows: Array | slice, **more: Any) -> lgb.Dataset:
        weights = None if context.weights is None else context.weights[rows]
        return lgb.Dataset(features[rows], y[rows], weight=weights, categorical_feature=categorical, **more)

    if FORWARD_IN_TIME:
        held_out = np.arange(len(y))[::-1] < max(1, len(y) // 6 if RETRAIN else len(y) // 16)
    else:
        held_out = inner_folds(len(y), context, 5 if RETRAIN else 16) == 0
    if RETRAIN:
        # A quick trial with longer steps shows how far to go. The real model then trains on all the rows.
        rate = params["learning_rate"]
        params["learning_rate"] = min(rate * 3, 0.3)
    patience = max(15, round(2.5 / params["learning_rate"]))
    callbacks: list[Callable[..., None]] = [
        lgb.early_stopping(patience, verbose=False, min_delta=1e-4 if CLASSIFIES else 1e-5),
        stop_in_time(context, 0.2 if RETRAIN else 0.55),
    ]
    training, most = dataset(~held_out), ROUNDS
    if ROWS > 400_000:  # on a sample, predicting would take far longer than training
        affordable = 0.3 * context.seconds_left * context.threads / (OUTPUTS * (TEST_ROWS + 250_000) * 7e-8)
        most = int(min(ROUNDS, max(50, min(len(y) / 400, affordable))))
    booster = lgb.train(params, training, most, [dataset(held_out, reference=training)], callbacks=callbacks)
    if RETRAIN:
        distance = (booster.best_iteration or most) * params["learning_rate"] * 1.3 + 0.3
        params["learning_rate"], rounds = rate, min(round(distance / rate), most)
        booster = lgb.train(params, dataset(slice(None)), rounds, callbacks=[stop_in_time(context, 0.7)])
    return booster
