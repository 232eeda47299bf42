"""Gradient-boosted trees, by CatBoost."""

from typing import Any

import pandas as pd
from catboost import CatBoost, Pool

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import depth_changes, depth_remedies
from dsray.ml.columns import Table
from dsray.ml.interactions import make_columns
from dsray.ml.splits import validation_mask
from dsray.ml.tables import fit_table
from dsray.ml.task import ABSOLUTE, CLASSIFIES, COLUMNS, OUTPUTS, QUANTILE, ROWS
from dsray.recipes import Profile, Recipe, recipe

GPU = ROWS * COLUMNS * OUTPUTS > 500_000
BINS = 254 if COLUMNS * OUTPUTS < 200 else 32
ROUNDS = min(3000, 12000 // OUTPUTS)
SPACE = {
    "learning_rate": {"low": 0.02, "high": 0.3, "log": True, "default": 0.07 if ROWS * OUTPUTS < 30000 else 0.12},
    "depth": {"low": 3, "high": 10, "default": 6},
    "l2": {"low": 0.5, "high": 50.0, "log": True, "default": 3.0},
}


@recipe
def catboost(data: Profile) -> Recipe:
    on_gpu, work = data.gpus > 0 and GPU, data.outputs * (data.numbers + 5 * data.times + 6 * data.categories + 10)
    return Recipe(
        "CatBoost",
        "Boosted symmetric trees, which encode categories and their pairs by ordered target means.",
        when=data.tabular,
        extra="boosting",
        gain=2,
        seconds=15 + data.rows * work / 4e6 if on_gpu else 1.5 + work * (0.01 + data.rows * 8 / 1e6),
        once=2,
        most_share=0.6 if on_gpu else 0.15,
        improvements=depth_changes(data),
        remedies=depth_remedies(),
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    columns, held_out = make_columns(), validation_mask(y, context)
    table = columns.fit_transform(X, y, context)

    def pool(table: Table, rows: Array | slice, **more: Any) -> Pool:
        codes = {f"code {k}": code[rows] for k, code in enumerate(table.codes)}
        frame = pd.concat([pd.DataFrame(table.numbers[rows]).rename(columns=str), pd.DataFrame(codes)], axis=1)
        return Pool(frame, cat_features=list(codes), thread_count=context.threads, **more)

    def dataset(rows: Array) -> Pool:
        return pool(table, rows, label=y[rows], weight=None if context.weights is None else context.weights[rows])

    params = {
        "iterations": ROUNDS,
        "learning_rate": context.params["learning_rate"],
        "depth": context.params["depth"],
        "l2_leaf_reg": context.params["l2"],
        "border_count": BINS,
        "one_hot_max_size": 8,
        "max_ctr_complexity": 2,
        "early_stopping_rounds": max(20, round(3 / context.params["learning_rate"])),
        "thread_count": context.threads,
        "random_seed": context.seed,
        "verbose": False,
    }
    if CLASSIFIES:
        params["loss_function"] = "Logloss" if y.max() == 1 else "MultiClass"
    else:
        params["loss_function"] = f"Quantile:alpha={QUANTILE}" if QUANTILE else "MAE" if ABSOLUTE else "RMSE"
    training, validation = dataset(~held_out), dataset(held_out) if held_out.any() else None
    callbacks: list[StopInTime] | None = [StopInTime(context)]
    if GPU and context.device == "cuda":
        # On a GPU it takes no callback, so a short trial shows how many rounds fit. That is remembered for a retry.
        params, callbacks = params | {"task_type": "GPU", "gpu_ram_part": 0.4}, None
        remembered, before = context.scratch / "rounds", context.seconds_left
        if not remembered.exists():
            CatBoost(params | {"iterations": 50, "allow_writing_files": False}).fit(training, eval_set=validation)
            remembered.write_text(str(int(30 * context.seconds_left / max(0.1, before - context.seconds_left)) + 1))
        params["iterations"] = min(ROUNDS, int(remembered.read_text()))
    model, checkpoint = CatBoost(params | {"train_dir": str(context.scratch)}), context.scratch / "checkpoint"
    snapshots = {"save_snapshot": True, "snapshot_file": str(checkpoint), "snapshot_interval": 60}
    model.fit(training, eval_set=validation, callbacks=callbacks, **snapshots)
    checkpoint.unlink(missing_ok=True)
    output = "Probability" if CLASSIFIES else "RawFormulaVal"
    return lambda rows: model.predict(pool(columns.transform(rows), slice(None)), output, thread_count=context.threads)


class StopInTime:
    def __init__(self, context: Context) -> None:
        self.context, self.reserve = context, context.seconds_left * 0.3

    def after_iteration(self, info: Any) -> bool:
        return self.context.seconds_left > self.reserve
