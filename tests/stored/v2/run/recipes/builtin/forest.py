"""A forest of randomised trees."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import code_pairs, formulas, log_target, table_remedies, whole_numbers, wider_features
from dsray.ml.encoders import TargetEncoder
from dsray.ml.interactions import make_columns
from dsray.ml.splits import inner_folds
from dsray.ml.tables import fit_table
from dsray.ml.task import CLASSIFIES, OUTPUTS, ROWS
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

BEST_SPLITS = False  # a random forest, in place of extra trees
TREES = 200 if ROWS < 8000 else 100
MOST_VALUES = 20_000_000  # every node of every tree stores 8 bytes for each class
SPACE = {
    "min_leaf": {"low": 1, "high": 50, "log": True, "default": 10 if ROWS > 30000 else 2},
    "colsample": {"low": 0.1, "high": 1.0, "default": 0.3 if ROWS > 30000 else 0.5},
}


@recipe
def forest(data: Profile) -> Recipe:
    best_splits = "Search for the best thresholds on bootstrap samples, in place of random ones."
    fewer = "Grow fewer trees with larger leaves, to need less memory and time."
    few_trees = 40 if data.rows < 8000 else 20
    return Recipe(
        "forest",
        "Extremely randomised trees on the numbers and on each category's out-of-fold mean target.",
        {"IDS": data.rows > 30000},
        when=data.tabular and not data.quantile,
        gain=0.6,
        seconds=0.3 + (min(data.rows, 40000) * data.columns * 9 + data.rows * 10) / 1e6,
        improvements=[
            *wider_features(data),
            Change("random forest", best_splits, {"BEST_SPLITS": True}, slowdown=2),
            formulas(data, 60, slowdown=2.5, colsample=0.2),
            whole_numbers(data),
            code_pairs(data, 4),
            log_target(data),
            Change("larger leaves", "Keep more rows in a leaf, to average out noise.", params={"min_leaf": 25}),
        ],
        remedies=[
            Remedy("fewer trees", fewer, {"TREES": few_trees}, {"min_leaf": 25}, kinds=("memory", "timeout")),
            *table_remedies(),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    columns, encoder = make_columns(), TargetEncoder()
    numbers, codes, _ = columns.fit_transform(X, y, context)
    below_all = pd.DataFrame(numbers).min().fillna(0).to_numpy() - 1

    def matrix(numbers: Array, means: list[Array]) -> Array:
        return np.column_stack([np.where(np.isnan(numbers), below_all, numbers), *means]).astype(np.float32)

    if CLASSIFIES:
        model = RandomForestClassifier() if BEST_SPLITS else ExtraTreesClassifier()
    else:
        model = RandomForestRegressor() if BEST_SPLITS else ExtraTreesRegressor()
    model.set_params(min_samples_leaf=context.params["min_leaf"], max_features=context.params["colsample"])
    model.set_params(warm_start=True, n_jobs=context.threads, random_state=context.seed)
    if ROWS > 30000:
        model.set_params(bootstrap=True, max_samples=min(len(y), 20_000))
    if OUTPUTS > 1:
        most_leaves = max(2, MOST_VALUES // (2 * 60 * (int(y.max()) + 1)))  # leaves room for 60 trees
        if most_leaves < (model.max_samples or len(y)) / model.min_samples_leaf:
            model.set_params(max_leaf_nodes=most_leaves)
    features = matrix(numbers, encoder.fit_transform(codes, y, inner_folds(len(y), context)))
    reserve = context.seconds_left * 0.65
    for trees in range(20, TREES + 1, 20):
        model.set_params(n_estimators=trees).fit(features, y, context.weights)
        if context.seconds_left < reserve:
            break
        if OUTPUTS > 1 and sum(tree.tree_.value.size for tree in model) / trees * (trees + 20) > MOST_VALUES:
            break

    def predict(rows: pd.DataFrame) -> Any:
        numbers, codes, _ = columns.transform(rows)
        features = matrix(numbers, encoder.transform(codes))
        return model.predict_proba(features) if CLASSIFIES else model.predict(features)

    return predict
