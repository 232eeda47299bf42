"""One LightGBM for all series, on lags, rolling means, the calendar and the other columns."""

from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.calendars import Calendar
from dsray.ml.lags import PADDING, Covariates, Lags, draw_targets
from dsray.ml.panel import LOGARITHMS, Model, Panel, fit_forecaster, series_weights
from dsray.ml.task import ABSOLUTE, QUANTILE, REACH, ROWS, ZEROS
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

RECURSIVE = False  # forecast one step, and feed it back
SAMPLES = min(max(20_000, 2 * ROWS), 60_000 if ROWS < 1_000_000 else 300_000)
SPARSE_LOSS = "l1" if ABSOLUTE else "l2" if LOGARITHMS else "tweedie"
LOSS = "quantile" if QUANTILE else SPARSE_LOSS if ZEROS > 0.3 else "huber" if ABSOLUTE else "l2"
SPACE = {
    "rounds": {"low": 60, "high": 600, "log": True, "default": 160},
    "num_leaves": {"low": 6, "high": 127, "log": True, "default": 15 if ROWS < 20_000 else 40},
    "min_leaf": {"low": 10, "high": 500, "log": True, "default": 150 if ROWS < 20_000 else 60},
    "colsample": {"low": 0.15, "high": 0.9, "default": 0.4},
    "memory": {"low": 0.15, "high": 5.0, "log": True, "default": 0.7},
}


@recipe
def direct_trees(data: Profile) -> Recipe:
    return Recipe(
        "direct LightGBM",
        "Boosted trees for all series, which forecast each step ahead straight from the origin.",
        when=data.series > 0,
        forecasts=True,
        gain=16 if data.covariates or data.length > 200 else 9,
        seconds=seconds_for(data),
        improvements=improvements(data),
        remedies=[Remedy("fewer samples", "Learn from fewer rows.", {"SAMPLES": 15_000}, kinds=("timeout", "memory"))],
    )


@recipe
def recursive_trees(data: Profile) -> Recipe:
    return Recipe(
        "recursive LightGBM",
        "Boosted trees for all series, which forecast one step and build on their own forecasts.",
        settings={"RECURSIVE": True},
        when=data.series > 0 and data.reach <= 400 and not data.quantile,
        forecasts=True,
        gain=5,
        seconds=seconds_for(data) + data.reach * (0.006 + data.series / 2e4),
        improvements=improvements(data),
    )


def seconds_for(data: Profile) -> float:
    return 0.3 + min(max(20_000, 2 * data.rows), 60_000 if data.rows < 1e6 else 300_000) / 30_000 + data.rows / 1.5e6


def improvements(data: Profile) -> list[Change]:
    more = 200_000 if data.rows < 1e6 else 1_000_000
    robust = "Train on Huber loss, so that spikes pull less."
    return [
        Change("Huber loss", robust, {"LOSS": "huber"}, when=not data.quantile and data.zeros <= 0.3),
        Change(
            "more samples",
            "Learn from more origins.",
            {"SAMPLES": more},
            {"rounds": 300},
            slowdown=4,
            when=data.rows > 20_000,
        ),
        Change("recent rows", "Learn mostly from the latest rows.", params={"memory": 0.25}),
    ]


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_forecaster(lambda panel: train(panel, X, context), X, y, context)


def train(panel: Panel, X: pd.DataFrame, context: Context) -> Model:
    random, width = np.random.default_rng(context.seed), panel.values.shape[1]
    calendar, covariates, last = Calendar(panel, context), Covariates(panel, X, context), panel.last
    owners, targets = draw_targets(panel, SAMPLES, context.params["memory"], random)
    if len(owners) < 20:
        final = panel.filled[:, -1].copy()
        return lambda owners, leads, rows: final[owners]
    longest = np.minimum(1 if RECURSIVE else REACH, targets - panel.start[owners])
    leads = 1 + (random.random(len(owners)) * longest).astype(int)
    columns, level, scale = Lags(panel.filled, panel.start).transform(owners, targets - leads, leads)
    columns += covariates.transform(owners, targets - leads, [known[owners, targets] for known in covariates.history])
    features = np.column_stack([*columns, calendar.transform(last[owners] - (width - 1 - targets))]).astype(np.float32)
    # Weights turn errors on the shared scale back into those that the metric counts.
    weights = (scale * series_weights(panel)[owners]) ** (1 if LOSS in ("l1", "quantile", "huber", "tweedie") else 2)
    weights = weights.clip(max=np.quantile(weights, 0.98)) + 1e-300
    booster = boost(features, (panel.values[owners, targets] - level) / scale, weights / weights.mean(), context)
    covariates.keep_only_last()
    kept = min(width, PADDING)
    recent, start, threads = panel.filled[:, -kept:].copy(), panel.start - (width - kept), context.threads

    def step(lags: Lags, owners: Array, origin: int, leads: Array, known: list[Array], steps: Array) -> Array:
        columns, level, scale = lags.transform(owners, np.full(len(owners), origin), leads)
        columns += covariates.transform(owners, np.full(len(owners), -1), known)
        features = np.column_stack([*columns, calendar.transform(steps)]).astype(np.float32)
        return np.asarray(level + scale * booster.predict(features, num_threads=threads))

    def model(owners: Array, leads: Array, rows: pd.DataFrame) -> Array:
        known = [covariates.numbers(rows, name) for name in covariates.known]
        if not RECURSIVE:
            return step(Lags(recent, start), owners, kept - 1, leads, known, last[owners] + leads)
        everyone, ahead = np.arange(len(recent)), np.zeros((len(recent), leads.max()))
        known_ahead = np.full((len(known), *ahead.shape), np.nan)
        known_ahead[:, owners, leads - 1] = np.reshape(known, (len(known), len(rows)))
        for lead in range(leads.max()):
            lags = Lags(np.hstack([recent, ahead[:, :lead]])[:, lead:], start - lead)
            ahead[:, lead] = step(
                lags, everyone, kept - 1, np.ones_like(everyone), list(known_ahead[:, :, lead]), last + lead + 1
            )
        return np.asarray(ahead[owners, leads - 1])

    return model


def boost(features: Array, target: Array, weights: Array, context: Context) -> lgb.Booster:
    rounds, low, high = context.params["rounds"], *np.quantile(target, [0.0005, 0.9995])
    is_tweedie = LOSS == "tweedie" and low >= 0 and high > 0
    # A median fed back would wear a sparse series down to 0.
    loss = "l2" if (LOSS == "tweedie" and not is_tweedie) or (RECURSIVE and ZEROS > 0.3 and LOSS == "l1") else LOSS
    params: dict[str, Any] = {
        "objective": loss,
        "alpha": QUANTILE or float(np.median(np.abs(target))) * 0.7 + 1e-9,
        "tweedie_variance_power": 1.2,
        "learning_rate": min(0.2, 1.0 / rounds**0.5),
        "num_leaves": context.params["num_leaves"],
        "min_data_in_leaf": min(context.params["min_leaf"], len(target) // 20 + 1),
        "feature_fraction": context.params["colsample"],
        "lambda_l2": 5.0,
        "max_bin": 127,
        "force_col_wise": True,
        "num_threads": context.threads,
        "seed": context.seed,
        "verbose": -1,
    }
    reserve = context.seconds_left * 0.35

    def stop_in_time(state: Any) -> None:
        if context.seconds_left < reserve:
            raise lgb.callback.EarlyStopException(state.iteration, [])

    return lgb.train(
        params, lgb.Dataset(features, target.clip(low, high), weight=weights), rounds, callbacks=[stop_in_time]
    )
