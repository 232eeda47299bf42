"""Boosted trees that learn the order of each query's rows."""

from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import another_seed, table_remedies
from dsray.ml.encoders import TargetEncoder
from dsray.ml.interactions import make_columns
from dsray.ml.splits import inner_folds, stop_in_time
from dsray.ml.tables import fit_table
from dsray.ml.task import METRIC, ROWS
from dsray.recipes import Change, Profile, Recipe, recipe

LOSS = "lambdarank"
EXTRA_TREES = False
MOST_IN_A_QUERY = 10_000  # LightGBM takes no more
SPACE = {
    "learning_rate": {"low": 0.01, "high": 0.2, "log": True, "default": 0.04 if ROWS < 30000 else 0.08},
    "rounds": {"low": 50, "high": 1000, "log": True, "default": 150 if ROWS < 30000 else 300},
    "num_leaves": {"low": 4, "high": 255, "log": True, "default": 20 if ROWS < 30000 else 63},
    "min_leaf": {"low": 5, "high": 200, "log": True, "default": 30},
    "colsample": {"low": 0.1, "high": 1.0, "default": 0.5},
}


@recipe
def lambdarank(data: Profile) -> Recipe:
    return Recipe(
        "LambdaRank",
        "Boosted trees that learn which of a query's rows should come first.",
        when=data.tabular and data.problem == "ranking",
        gain=8,
        seconds=0.2 + data.rows * (60 + 2 * data.columns) / 1e6,
        improvements=[
            Change("random thresholds", "Split at random thresholds, which smooths the model.", {"EXTRA_TREES": True}),
            Change("listwise loss", "Train on each query's whole list, and not on pairs.", {"LOSS": "rank_xendcg"}),
            Change("more rounds", "Boost for longer.", params={"rounds": 600}, slowdown=2.5, longer=True),
            another_seed(),
        ],
        remedies=table_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(lambda rows, scaled, view: train(rows, scaled, y[-len(rows) :], view), X, y, context)


def train(X: pd.DataFrame, scaled: Array, relevance: Array, context: Context) -> Predict:
    columns, means = make_columns(), TargetEncoder()
    numbers, codes, _ = columns.fit_transform(X, scaled, context)
    features = np.column_stack([numbers, *means.fit_transform(codes, scaled, inner_folds(len(X), context))])
    queries = pd.Series(context.groups)
    order = np.flatnonzero(queries.groupby(queries).cumcount() < MOST_IN_A_QUERY)
    order = order[np.argsort(queries[order], kind="stable")]
    levels, grades = np.unique(relevance, return_inverse=True)
    params: dict[str, Any] = {
        "objective": LOSS,
        "label_gain": list(np.exp2(levels) - 1 if METRIC.startswith("ndcg") else levels),
        "learning_rate": context.params["learning_rate"],
        "num_leaves": context.params["num_leaves"],
        "min_data_in_leaf": context.params["min_leaf"],
        "feature_fraction": context.params["colsample"],
        "extra_trees": EXTRA_TREES,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "num_threads": context.threads,
        "seed": context.seed,
        "verbose": -1,
    }
    weights = None if context.weights is None else context.weights[order]
    rows = lgb.Dataset(
        features[order], grades[order], weight=weights, group=np.unique(queries[order], return_counts=True)[1]
    )
    booster = lgb.train(params, rows, context.params["rounds"], callbacks=[stop_in_time(context, 0.7)])
    scores = np.asarray(booster.predict(features))
    mean, slope = scores.mean(), 0.5 / (scores.std() or 1)  # near the spread of a regression's, to be blended with it

    def predict(rows: pd.DataFrame) -> Array:
        numbers, codes, _ = columns.transform(rows)
        own = booster.predict(np.column_stack([numbers, *means.transform(codes)]), num_threads=context.threads)
        return (own - mean) * slope

    return predict
