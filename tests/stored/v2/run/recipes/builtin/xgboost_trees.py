"""Gradient-boosted trees, by XGBoost."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import depth_changes, depth_remedies
from dsray.ml.encoders import TargetEncoder
from dsray.ml.interactions import make_columns
from dsray.ml.splits import inner_folds, validation_mask
from dsray.ml.tables import fit_table
from dsray.ml.task import ABSOLUTE, CLASSIFIES, COLUMNS, OUTPUTS, QUANTILE, ROWS
from dsray.recipes import Profile, Recipe, recipe

GPU = ROWS * COLUMNS * OUTPUTS > 500_000
BINS = 254 if COLUMNS * OUTPUTS < 200 else 32
ROUNDS = min(3000, 12000 // OUTPUTS)
SPACE = {
    "learning_rate": {"low": 0.015, "high": 0.25, "log": True, "default": 0.04 if ROWS * OUTPUTS < 30000 else 0.08},
    "depth": {"low": 2, "high": 11, "default": 5 if ROWS < 8000 else 7},
    "min_weight": {"low": 0.1, "high": 50.0, "log": True, "default": 1.0},
    "colsample": {"low": 0.15, "high": 1.0, "default": 0.5},
}


@recipe
def xgboost(data: Profile) -> Recipe:
    on_gpu, values = data.gpus > 0 and GPU, data.rows * data.outputs
    return Recipe(
        "XGBoost",
        "Boosted trees that grow level by level, on the numbers and on each category's out-of-fold mean target.",
        when=data.tabular,
        extra="boosting",
        gain=3 if on_gpu else 0.8,
        seconds=4 + values * data.columns / 4e6 if on_gpu else 0.5 + values * (60 + 5 * data.columns) / 1e6,
        once=2,
        most_share=0.6 if on_gpu else 0.06,
        improvements=depth_changes(data),
        remedies=depth_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    columns, encoder = make_columns(), TargetEncoder()
    numbers, codes, _ = columns.fit_transform(X, y, context)
    features = np.column_stack([numbers, *encoder.fit_transform(codes, y, inner_folds(len(y), context))])
    params = {
        "learning_rate": context.params["learning_rate"],
        "max_depth": context.params["depth"],
        "min_child_weight": context.params["min_weight"],
        "colsample_bynode": context.params["colsample"],
        "subsample": 0.8,
        "max_bin": BINS,
        "device": str(context.device),
        "nthread": context.threads,
        "seed": context.seed,
    }
    if CLASSIFIES:
        many_classes = {"objective": "multi:softprob", "num_class": y.max() + 1}
        params |= {"objective": "binary:logistic"} if y.max() == 1 else many_classes
    elif QUANTILE:
        params |= {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE}
    else:
        params["objective"] = "reg:absoluteerror" if ABSOLUTE else "reg:squarederror"

    def dataset(rows: Array) -> xgb.DMatrix:
        return xgb.DMatrix(features[rows], y[rows], weight=None if context.weights is None else context.weights[rows])

    held_out, checkpoint = validation_mask(y, context), context.scratch / "checkpoint.ubj"
    booster = xgb.Booster(model_file=checkpoint) if checkpoint.exists() else None
    rounds, training = max(1, ROUNDS - (booster.num_boosted_rounds() if booster else 0)), dataset(~held_out)
    evals = [(dataset(held_out) if held_out.any() else training, "validation")]
    patience = xgb.callback.EarlyStopping(rounds=max(15, round(2.5 / params["learning_rate"])))
    callbacks = [patience, SaveAndStop(context, checkpoint)]
    booster = xgb.train(params, training, rounds, evals=evals, callbacks=callbacks, xgb_model=booster, verbose_eval=0)
    checkpoint.unlink(missing_ok=True)
    best = booster[: booster.best_iteration + 1]
    best.set_param({"device": "cpu"})

    def predict(rows: pd.DataFrame) -> Array:
        numbers, codes, _ = columns.transform(rows)
        return best.inplace_predict(np.column_stack([numbers, *encoder.transform(codes)])).astype(float)

    return predict


class SaveAndStop(xgb.callback.TrainingCallback):
    """Saves a checkpoint each minute, and stops with time to spare."""

    def __init__(self, context: Context, checkpoint: Path) -> None:
        self.context, self.checkpoint = context, checkpoint
        self.reserve, self.saved_at = context.seconds_left * 0.3, context.seconds_left

    def after_iteration(self, model: xgb.Booster, epoch: int, evals_log: Any) -> bool:
        if self.saved_at - self.context.seconds_left > 60:
            model.save_model(self.checkpoint.with_stem("new"))
            self.checkpoint.with_stem("new").replace(self.checkpoint)
            self.saved_at = self.context.seconds_left
        return self.context.seconds_left < self.reserve
