"""The forecasting recipes, trained in this process."""

import numpy as np
import pandas as pd
import pytest
from recipe_support import need_weights
from series_support import make_series, write_series
from support import infer, need, train_here

from dsray.core.utils.extras import has_extra
from dsray.engine.tables.jobs import rows_of
from dsray.recipes.catalog import Catalog
from dsray.recipes.files import gather_sources
from dsray.recipes.profile import profile_of
from dsray.sandbox.other_rows import without_later_rows
from dsray.scoring.bands import fit_bands, task_facts
from dsray.scoring.scores import score

RECIPES = ["seasonal_naive", "theta", "smoothing", "arima", "direct_trees", "recursive_trees", "series_network"]


def code_of(name, task):
    return Catalog([name], gather_sources([]), profile_of(task)).drafts[name]


def backtest(name, task, scratch, fold=0):
    held = task.folds[fold].held
    predict = train_here(code_of(name, task), task, task.folds[fold], scratch)
    return without_later_rows(
        predict, task.dataset.train.take(held).reset_index(drop=True), task.dataset.splitter.times[held]
    )


@pytest.mark.parametrize("name", [*RECIPES[1:], "chronos_bolt"])
def test_each_beats_the_last_season_and_never_reads_later_rows(name, tmp_path):
    need(name != "chronos_bolt" or has_extra("chronos"), "the chronos extra is missing")
    write_series(tmp_path, make_series(12, 200).drop(columns=["visits"]))
    task, _ = infer(tmp_path)
    need_weights(code_of(name, task))
    own, naive = (score(task, task.folds[0].held, backtest(one, task, tmp_path)).value for one in (name, RECIPES[0]))
    assert own < naive * (0.5 if "trees" in name else 0.95)  # only the trees see the promotions


@pytest.mark.parametrize("name", RECIPES)
def test_odd_series_get_sensible_forecasts(name, tmp_path):
    rows = make_series(1, 300)[["date", "units"]]
    step, is_test = np.arange(300), np.arange(300) >= 286
    series = {
        "constant": rows.assign(units=5.0),
        "zeros": rows.assign(units=0.0),
        "late": rows[step >= 283],
        "single": rows[step >= 285],
        "gaps": rows[(step % 5 > 0) & (abs(step - 200) > 20) | is_test],
        "stopped": rows[(step < 200) | is_test],
        "new": rows[is_test],
        "negative": rows.assign(units=-rows.units),
        **{f"plain{number}": make_series(1, 300, seed=number)[["date", "units"]] for number in range(6)},
    }
    answers = write_series(
        tmp_path, pd.concat([part.assign(store=name) for name, part in series.items()], ignore_index=True)
    )
    task, _ = infer(tmp_path)
    test = task.dataset.test
    predicted = pd.Series(train_here(code_of(name, task), task, rows_of(task, None), tmp_path)(test))
    means, true = predicted.groupby(test.store.astype(str)).mean(), answers.groupby("store").units.mean()
    assert means[["constant", "zeros"]].tolist() == pytest.approx([5, 0], abs=0.3)
    assert (means / true).drop(["zeros", "new"]).between(0.55, 1.5).all() and np.isfinite(predicted).all()


@pytest.mark.parametrize("name", ["theta", "smoothing", "arima", "direct_trees"])
def test_a_forecast_may_leave_the_training_range(name, tmp_path):
    rows = pd.DataFrame({"year": np.arange(1950, 2020), "y": np.arange(70) * 3.0 + np.arange(70) % 2})
    task, _ = infer(rows, target="y", horizon=5)
    assert (
        train_here(code_of(name, task), task, rows_of(task, None), tmp_path)(task.dataset.test)[-1] > rows.y.max() + 5
    )


@pytest.mark.parametrize("name", ["theta", "direct_trees", "series_network"])
def test_a_pinball_loss_gets_its_quantile(name, tmp_path):
    write_series(
        tmp_path, make_series(30, 120).assign(units=lambda rows: np.random.default_rng(0).gamma(4, 5, len(rows)))
    )
    task, _ = infer(tmp_path, metric="pinball@0.9", drop="visits")
    assert 0.8 < (task.labels[task.folds[0].held] < backtest(name, task, tmp_path)).mean() < 0.96


def test_sparse_demand_is_fitted_by_tweedie_and_follows_promotions(tmp_path):
    rows = make_series(20, 200).drop(columns="visits")
    write_series(tmp_path, rows.assign(units=np.random.default_rng(0).poisson(0.2 + 1.5 * rows.promo)), metric="RMSE")
    task, _ = infer(tmp_path)
    means = (
        pd.Series(backtest("direct_trees", task, tmp_path))
        .groupby(task.dataset.train.promo[task.folds[0].held].to_numpy())
        .mean()
    )
    assert '"tweedie"' in code_of("direct_trees", task) and means.tolist() == pytest.approx([0.2, 1.7], rel=0.3)


def test_the_holidays_that_series_follow_are_found(tmp_path):
    rows = make_series(3, 1185)[["date", "store", "units"]]
    easter = pd.to_datetime(["2022-04-15", "2022-04-18", "2023-04-07", "2023-04-10", "2024-03-29", "2024-04-01"])
    is_off = rows.date.isin(easter) | rows.date.dt.strftime("%m-%d").isin(["01-01", "05-01", "10-03", "12-25", "12-26"])
    rows = rows.assign(units=rows.units.mask(is_off, rows.units * 0.2))[rows.date <= "2024-04-05"]
    answers = write_series(tmp_path, rows)
    task, _ = infer(tmp_path)
    predicted = train_here(code_of("direct_trees", task), task, rows_of(task, None), tmp_path)(task.dataset.test)
    assert (predicted / answers.units)[answers.date.isin(easter)].mean() < 2.5  # it would be 5 without


def test_bands_cover_their_share_in_series_of_every_size(tmp_path):
    rows = pd.concat([make_series(6, 150, seed=seed).assign(chain=seed) for seed in range(8)], ignore_index=True)
    answers = write_series(tmp_path, rows.sort_values("date", kind="stable", ignore_index=True))
    task, _ = infer(tmp_path, folds=3)
    held = np.concatenate([backtest("theta", task, tmp_path, fold) for fold in range(3)])
    final = train_here(code_of("theta", task), task, rows_of(task, None), tmp_path)(test := task.dataset.test)
    low, middle, high = (
        fit_bands(task, range(3), held)[0].quantiles([0.1, 0.5, 0.9], final, task_facts(task, slice(None), test)).T
    )
    is_inside = answers.units.between(low, high)
    assert (low < middle).all() and (middle < high).all() and 0.75 < is_inside.mean() < 0.85
    assert is_inside.groupby(answers.store).mean().between(0.65, 0.93).all()


def test_the_networks_gradients_are_right(tmp_path):
    write_series(tmp_path, make_series(12, 200))
    exec(code_of("series_network", infer(tmp_path)[0]), module := {})
    random = np.random.default_rng(0)
    network, features = module["Network"]([3, 4, 4, 2], random), random.normal(size=(5, 3))
    network.weights, network.biases = (
        [random.normal(size=part.shape) for part in parts] for parts in (network.weights, network.biases)
    )
    before = network.forward(features).sum()
    for part, gradient in zip(network.weights + network.biases, network.gradients(np.ones((5, 2))), strict=True):
        part.flat[1] += 1e-6
        assert (network.forward(features).sum() - before) / 1e-6 == pytest.approx(gradient.flat[1], abs=1e-4)
        part.flat[1] -= 1e-6
