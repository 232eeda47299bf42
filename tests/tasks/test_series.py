"""Which tasks are forecasts, what is inferred of them, and how they are backtested."""

import numpy as np
import pandas as pd
import pytest
from series_support import make_series, write_series
from support import facts, infer

from dsray import DsrayError
from dsray.engine.tables.jobs import fit_job
from dsray.scoring.scores import score

PLAIN = ["date", "store", "units"]


def test_a_folder_is_recognised_with_its_keys_columns_horizon_and_gap(tmp_path):
    rows = make_series()
    write_series(tmp_path, pd.concat([rows.assign(item=1), rows.assign(item=2)], ignore_index=True), gap=3)
    task, summary = infer(tmp_path)
    series = task.spec.series
    assert (series.keys, series.season, series.horizon, series.gap) == (("store", "item"), 7, 14, 3)
    assert (series.known, series.past, series.fixed) == (("promo",), ("visits",), ("region",))
    assert facts(summary)["problem"] == "forecasting" and not summary.warnings
    dates = task.dataset.train.date
    for train, held in task.folds:
        assert sorted(set((dates[held] - dates[train].max()).dt.days)) == list(range(4, 18))
    job = fit_job(task, "", "", {}, task.folds[0], 0, 1, False)
    assert "visits" not in task.dataset.train and job.past.visits.tolist() == pytest.approx(job.labels * 2, abs=0.06)


@pytest.mark.parametrize(
    ("freq", "step", "season"),
    [
        ("h", "hour", 24),
        ("15min", "15 minutes", 96),
        ("B", "business day", 5),
        ("W-FRI", "week", 52),
        ("4W", "4 weeks", 13),
        ("MS", "month", 12),
        ("ME", "month", 12),
        ("QE", "quarter", 4),
        ("YS", "year", 1),
    ],
)
def test_one_table_gets_the_next_steps_of_each_series(freq, step, season):
    rows = make_series(2, 126, freq)[PLAIN]
    task, _ = infer(rows[:-12], target="units", time_column="date", group_column="store", horizon=6)
    assert (str(task.spec.series.step), task.spec.series.season) == (step, season)
    wanted = rows[-12:].sort_values(["store", "date"])
    assert list(task.layout.template) == ["store", "date"]
    assert pd.to_datetime(task.layout.template.date).tolist() == wanted.date.tolist()


def test_steps_that_are_numbers_have_their_season_measured():
    rows = make_series(3, 100, season=9)[PLAIN].assign(date=lambda rows: rows.date.dt.day_of_year)
    series = infer(rows.rename(columns={"date": "period"}), target="units", horizon=5)[0].spec.series
    assert (series.keys, series.time_columns, series.season) == (("store",), ("period",), 9)


def test_a_year_and_a_month_are_one_time(tmp_path):
    rows = make_series(3, 60, "MS", 12)[PLAIN]
    write_series(tmp_path, rows.assign(year=rows.date.dt.year, month=rows.date.dt.month), 6)
    series = infer(tmp_path, drop="date")[0].spec.series
    assert (series.time_columns, str(series.step), series.horizon) == (("year", "month"), "month", 6)


@pytest.mark.parametrize("with_offsets", [True, False])
@pytest.mark.parametrize("freq", ["h", "D"])
def test_daylight_saving_changes_nothing(with_offsets, freq):
    times = pd.date_range(end="2023-11-12", periods=600, freq=freq, tz="Europe/Berlin")
    rows = pd.DataFrame(
        {"date": (times if with_offsets else times.tz_localize(None)).astype(str), "y": np.arange(600) % 24 + 0.5}
    )
    task, _ = infer(rows, target="y", horizon=24)
    assert (task.spec.series.horizon, task.spec.series.gap, task.spec.series.step.days) == (
        24,
        0,
        1 if freq == "D" else 1 / 24,
    )


@pytest.mark.parametrize(
    "header",
    [lambda day: f"{day:%Y-%m-%d}", lambda day: f"{day.month}/{day.day}/{day:%y}", lambda day: f"d_{day.day_of_year}"],
)
def test_a_wide_table_is_read_as_the_long_one(header):
    rows = make_series()
    wide = rows.pivot(index=["store", "region"], columns="date", values="units").rename(columns=header).reset_index()
    task, _ = infer(wide, horizon=7)
    assert (task.spec.series.keys, task.spec.series.fixed, task.spec.series.season) == (("store",), ("region",), 7)
    assert task.labels.tolist() == rows.units.tolist()


def test_rows_without_a_value_yet_bring_what_is_known_ahead():
    rows = make_series()
    rows.loc[rows.index[-42:], ["units", "visits"]] = np.nan
    series = infer(rows, target="units", horizon=7)[0].spec.series
    assert (series.known, series.past, series.horizon) == (("promo",), ("visits",), 7)


def test_series_that_end_at_different_times_are_each_backtested_from_their_own_end(tmp_path):
    rows = make_series(8, 60, "MS", 12)[PLAIN]
    write_series(tmp_path, rows, 6)
    for file in (tmp_path / "train.csv", tmp_path / "test.csv"):
        part = pd.read_csv(file, parse_dates=["date"])
        part["date"] = [
            day - pd.DateOffset(months=7 * int(store[1])) for day, store in zip(part.date, part.store, strict=True)
        ]
        part.to_csv(file, index=False)
    task, _ = infer(tmp_path)
    assert task.spec.series.own_ends and task.spec.series.horizon == 6
    assert task.dataset.train.take(task.folds[0].held).store.value_counts().eq(6).all()


def test_new_and_stopped_series_are_named(tmp_path):
    rows = make_series()[PLAIN]
    is_test = rows.date > rows.date.max() - pd.Timedelta(days=14)
    write_series(tmp_path, rows[is_test | ((rows.store != "s1") & ((rows.store != "s2") | (rows.date < "2022-03-01")))])
    warnings = " ".join(infer(tmp_path)[1].warnings)
    assert "no history for 1 series, such as 's1'" in warnings and "ends early for 1 series, such as 's2'" in warnings


def test_events_with_a_time_stay_a_table(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"date": pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(0, 90, 3000), "D")})
    kinds = {name: random.integers(0, count, 3000) for name, count in (("carrier", 12), ("flight", 400), ("hour", 20))}
    write_series(tmp_path, rows.assign(**kinds, units=random.normal(size=3000)), metric="RMSE")
    task, summary = infer(tmp_path)
    assert task.spec.series is None and facts(summary)["validation"] == "5 folds, forward in date"


def test_the_option_forecast_switches_it_off(tmp_path):
    write_series(tmp_path, make_series(), metric="RMSE")
    assert infer(tmp_path, forecast=False)[0].spec.series is None


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows, {"group_column": "region"}, "'a' has several rows for 2022-01-03"),
        (lambda rows: rows.assign(date=rows.date.mask(rows.index == 4)), {}, "Row 5 of .* no usable 'date'"),
        (lambda rows: rows.assign(date=rows.date + pd.to_timedelta(rows.index**2, "s")), {}, "no regular step"),
        (lambda rows: rows, {"target": None}, "--target"),
        (lambda rows: rows, {"split": "random"}, "folds are backtests"),
        (lambda rows: rows.assign(units=rows.units.mask(rows.index > 700)), {}, "cover 3 of the 7 steps"),
    ],
)
def test_what_cannot_be_forecast_is_named(change, options, message):
    with pytest.raises(DsrayError, match=message):
        infer(change(make_series()), **{"target": "units", "horizon": 7} | options)


@pytest.mark.parametrize(("phrase", "power"), [("MASE with a season of 7", 1), ("RMSSE with a season of 7", 2)])
def test_scaled_errors_use_each_series_own_history(tmp_path, phrase, power):
    write_series(tmp_path, make_series(), metric=phrase)
    task, _ = infer(tmp_path)
    rows, held = task.dataset.train.assign(y=task.labels), task.folds[0].held
    scales = (rows.groupby("store").y.diff(7).abs() ** power).groupby(rows.store).mean()
    errors = (rows.y[held] ** power).groupby(rows.store).mean()
    assert score(task, held, np.zeros(len(held))).value == pytest.approx(((errors / scales) ** (1 / power)).mean())
