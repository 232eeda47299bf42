"""Adds derived columns to the table, around a `fit` that a user or a language model wrote."""

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict, Train
from dsray.ml.changes import another_seed, code_pairs, crosses, formulas, group_means, log_target, ratios
from dsray.ml.columns import Table
from dsray.ml.encoders import TargetEncoder
from dsray.ml.interactions import make_columns
from dsray.ml.splits import inner_folds
from dsray.ml.tables import SEED, reseeded
from dsray.ml.task import METRIC
from dsray.recipes import Change, Profile, Recipe

MEANS = False  # also encode the table's own categories
LOG_TARGET = False


def added_features(data: Profile) -> Recipe:
    """Declare the changes. It is no draft, so it is not marked as a recipe."""
    means = "Add each category's count and out-of-fold mean target."
    changes = [
        ratios(data),
        Change("target means", means, {"MEANS": True}, slowdown=1.2, when=data.categories > 0),
        group_means(data),
        formulas(data, 40, slowdown=2),
        code_pairs(data, 5, slowdown=1.5),
        crosses(data),
        log_target(data),
        another_seed(),
    ]
    suits = data.tabular and data.targets == 1 and not (data.media or data.series or data.monotone or data.flat)
    return Recipe("added features", improvements=changes if suits else [])


def fit_with_features(train: Train, X: pd.DataFrame, y: Array, context: Context) -> Predict:
    if SEED:
        context = reseeded(context)
    columns, encoder = make_columns(), TargetEncoder()
    target = np.log1p(y) if LOG_TARGET or METRIC == "rmsle" else y
    table, plain = columns.fit_transform(X, target, context), columns.read(X.head(1))
    first_number, first_code = plain.numbers.shape[1], 0 if MEANS else len(plain.codes)

    def derived(table: Table, means: list[Array]) -> pd.DataFrame:
        return pd.DataFrame(np.column_stack([table.numbers[:, first_number:], *means])).add_prefix("derived_")

    added = derived(table, encoder.fit_transform(table.codes[first_code:], target, inner_folds(len(y), context)))
    usual = added.median().fillna(0)  # the code may not expect missing values

    def joined(rows: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
        added = added.fillna(usual).rename(columns={name: f"{name}_again" for name in rows})
        return pd.concat([rows, added.set_axis(rows.index)], axis=1)

    model = train(joined(X, added), target if LOG_TARGET else y, context)

    def predict(rows: pd.DataFrame) -> Array:
        table = columns.transform(rows)
        predicted: Array = model(joined(rows, derived(table, encoder.transform(table.codes[first_code:]))))
        return np.expm1(predicted) if LOG_TARGET else predicted

    return predict
