"""Whole runs that forecast, and what follows them."""

import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
from scripted_model import fenced
from series_support import make_series, write_series
from support import command_here, make_rows, solve, solve_with, write_task

import dsray
from dsray.results.view import RunView
from dsray.tracking.winner import describe_model

ROWS = make_series(4, 150)[["date", "store", "units"]]
EARLY, LATE = ROWS[: 4 * 100], ROWS[4 * 100 : 4 * 143]
BANDS = ["units_q0.1", "units_q0.5", "units_q0.9"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"recipes": "seasonal_naive,theta,arima", "max_nodes": 4, "quantiles": "0.1,0.5,0.9", "race": False}
    folder = tmp_path_factory.mktemp("forecast") / "run"
    solve(EARLY, folder, target="units", time_column="date", group_column="store", horizon=7, **options)
    return folder


def errors_of(forecast, rows=ROWS):
    both = forecast.assign(date=pd.to_datetime(forecast.date)).merge(rows, on=["date", "store"])
    assert len(both) == len(forecast)
    return (both.units_x / both.units_y - 1).abs()


def test_one_table_gives_the_next_steps_with_quantiles_and_the_model_gives_the_same(run):
    submission = pd.read_csv(run / "submission.csv")
    assert list(submission) == ["store", "date", "units", *BANDS] and len(submission) == 28
    assert submission.date.min() == "2022-04-13" and errors_of(submission).median() < 0.15
    assert (submission[BANDS].diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
    again = dsray.predict(run, submission[["store", "date"]][::-1])
    pd.testing.assert_frame_equal(again[::-1], submission)


def test_newer_history_is_forecast_from_its_end(run, tmp_path, capsys):
    newer = pd.concat([LATE, LATE[LATE.store == "s3"].assign(store="opened")]).assign(units=lambda rows: rows.units * 3)
    newer.to_csv(tmp_path / "newer.csv", index=False)
    assert command_here(capsys, "predict", run, tmp_path / "newer.csv", "--out", tmp_path / "out.csv").returncode == 0
    forecast = pd.read_csv(tmp_path / "out.csv")
    assert (forecast.date.min(), len(forecast), list(forecast)[-3:]) == ("2022-05-26", 35, BANDS)
    truth = pd.concat([ROWS, ROWS[ROWS.store == "s3"].assign(store="opened")]).assign(units=lambda rows: rows.units * 3)
    assert errors_of(forecast, truth).groupby(forecast.store).median().max() < 0.25
    with pytest.warns(UserWarning, match="past the 7 steps"):
        dsray.predict(run, ROWS[-4:].drop(columns="units"))
    given = dsray.predict(run, ROWS[-4:].drop(columns="units"), history=LATE)
    assert given.index.equals(ROWS.index[-4:]) and errors_of(given).median() < 0.2


def test_the_served_model_takes_history_without_the_runs_data(run, tmp_path):
    shutil.copytree(run / "model", tmp_path / "model", ignore=shutil.ignore_patterns("training"))
    describe_model(tmp_path / "model")
    forecast = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(ROWS[:-28])
    assert len(forecast) == 28 and errors_of(forecast).median() < 0.15


def test_the_report_has_the_forecasts_and_the_error_by_step(run):
    page = RunView(run).report().read_text()
    assert page.count('id="forecast-') == 4 and 'id="by-step"' in page


def test_a_model_is_told_of_the_series_and_writes_a_forecaster(tmp_path):
    code = """import pandas as pd
def fit(X, y, context):
    assert (context.past.visits - 2 * y).abs().max() < 0.1
    recent = pd.Series(y).groupby(context.series.ids(X)).apply(lambda values: values.tail(7).mean())
    return lambda rows: recent[context.series.ids(rows)].to_numpy() * {}"""
    write_series(tmp_path / "task", make_series())
    options = {"workflow": "aide", "num_drafts": 1, "max_nodes": 2, "error_analysis": True, "folds": 2}
    _, tree, asks = solve_with(
        lambda ask: fenced(code.format(len(ask.user) // 10**4 + (ask.kind == "draft"))),
        tmp_path / "task",
        tmp_path / "run",
        **options,
    )
    assert "6 series, by 'store'" in asks[0].system and "The horizon is 14 steps" in asks[0].system
    assert "By step ahead: 1 to 3:" in asks[1].user and "By place in the season: " in asks[1].user
    assert tree.winner.refitted and len(pd.read_csv(tmp_path / "run/submission.csv")) == 84


def test_plain_regression_has_quantiles_that_widen_with_the_noise(tmp_path):
    rows = make_rows(rows=3000)
    rows["y"] = np.exp(rows.x / 2) * np.random.default_rng(0).normal(10, 1.5, 3000)
    options = {"recipes": "lightgbm", "max_nodes": 1, "folds": 2, "quantiles": [0.1, 0.9]}
    solve(write_task(tmp_path / "task", rows, test_rows=1000), tmp_path / "run", **options)
    assert list(pd.read_csv(tmp_path / "run/submission.csv")) == ["id", "y"]
    bands, test = pd.read_csv(tmp_path / "run/quantiles.csv"), rows[-1000:].reset_index()
    shares = test.y.between(bands["y_q0.1"], bands["y_q0.9"]).groupby(test.x > 0).mean()
    assert shares.between(0.72, 0.89).all()
