"""Folds keep apart what would flatter a score, and no row is predicted from later ones."""

import numpy as np
import pandas as pd
import pytest
from support import facts, infer, make_rows, submit, write_task

from dsray.problems import InvalidPredictions
from dsray.sandbox.other_rows import WithHistory, uses_earlier_rows, without_later_rows

RANDOM = np.random.default_rng(0)
PERSON = np.repeat(RANDOM.permutation(60), 4)
LUCK = RANDOM.integers(0, 2, 60)[PERSON]


def shares_nothing(task, values):
    values = np.asarray(values)[task.file_rows]
    return all(not set(values[fold.train]) & set(values[fold.held]) for fold in task.folds)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("patient_id", PERSON, {}),
        ("patient_id", PERSON, {"drop": "patient_id"}),
        ("Subject", [f"S{n}" for n in PERSON], {}),
        ("recording", [f"r{n}" for n in PERSON], {}),
    ],
)
def test_one_tables_individuals_stay_on_one_side(name, values, options):
    task, _ = infer(make_rows().assign(**{name: values, "y": LUCK}), target="y", **options)
    assert shares_nothing(task, PERSON)


@pytest.mark.parametrize(
    "columns",
    [
        {"patient_id": PERSON},
        {"age": PERSON, "y": PERSON > 30},
        {"child": PERSON + 0.5, "y": PERSON > 30},
        {"occupancy": [f"{n}%" for n in PERSON], "y": PERSON > 30},
        {"born": [f"03/15/{n + 1930}" for n in PERSON], "y": PERSON > 30},
        {"breed": [f"{chr(65 + n // 26)}{chr(97 + n % 26)}-hound" for n in PERSON], "y": LUCK},
        {"store": [f"S{n}" for n in PERSON], "y": LUCK},
    ],
)
def test_a_column_that_repeats_is_not_always_a_group(columns):
    assert "stratified" in facts(infer(make_rows().assign(**columns), target="y")[1])["validation"]


def test_individuals_that_the_test_has_too_need_no_groups(tmp_path):
    rows = make_rows().assign(patient_id=PERSON, y=LUCK).sample(frac=1, random_state=0)
    assert "stratified" in facts(infer(write_task(tmp_path, rows))[1])["validation"]


MEASURED = pd.DataFrame(RANDOM.normal(size=(60, 3)).round(2)[PERSON], columns=["a", "b", "c"])
TEXTS = pd.Series([f"message number {n} of some" for n in PERSON])


@pytest.mark.parametrize(
    "rows",
    [
        pd.DataFrame({"text": TEXTS.mask(TEXTS.index % 2 == 0, TEXTS.str.upper()) + ["", "", "!", " ."] * 60}),
        MEASURED.assign(counter=np.arange(240)),
        MEASURED.assign(copy=[1, 2, 3, 4] * 60),
        MEASURED.assign(copy=[1, 2, 3, 4] * 60, noise=RANDOM.normal(size=240)),
    ],
)
def test_near_copies_stay_on_one_side(rows):
    task, summary = infer(rows.assign(y=LUCK), target="y", split="random")
    assert shares_nothing(task, PERSON) and "180" in facts(summary)["repeated rows"]


MONTHS = pd.period_range("2021-01", periods=30, freq="M").repeat(8)


@pytest.mark.parametrize(
    "columns",
    [
        {"year": MONTHS.year, "month": MONTHS.month},
        {"YrSold": MONTHS.year, "MoSold": MONTHS.strftime("%b")},
        {"year": MONTHS.year, "week_of_year": MONTHS.month * 4},
        {"week": [f"{month.year}-W{month.month * 4:02d}" for month in MONTHS]},
    ],
)
def test_a_later_period_in_several_columns_gives_forward_folds(tmp_path, columns):
    rows = make_rows().assign(**columns)
    task, _ = infer(write_task(tmp_path, pd.concat([rows[:200], rows[200:][::-1]])))
    months = MONTHS[task.file_rows]
    assert all(months[fold.train].max() < months[fold.held].min() for fold in task.folds)
    assert set(task.dataset.test.x[:8]) == set(rows.x[200:208])
    assert list(submit(task, task.dataset.test.x).y.astype(float)) == list(rows.x[200:][::-1])


DAYS = pd.DataFrame({"day": np.arange(100.0), "lag": RANDOM.normal(size=100)})


@pytest.mark.parametrize("leak", [lambda lag: lag.shift(-14).fillna(lag), lambda lag: lag - lag.mean(), pd.Series.rank])
def test_a_prediction_from_later_rows_fails(leak):
    with pytest.raises(InvalidPredictions, match="uses later rows"):
        without_later_rows(lambda rows: leak(rows.lag).to_numpy(), DAYS, DAYS.day.to_numpy())


@pytest.mark.parametrize("honest", [pd.Series.cumsum, lambda lag: lag + RANDOM.normal(size=len(lag))])
def test_earlier_rows_and_chance_may_be_used(honest):
    assert len(without_later_rows(lambda rows: honest(rows.lag).to_numpy(), DAYS, DAYS.day.to_numpy())) == 100


def test_a_model_that_reads_earlier_rows_predicts_a_few_as_it_did_all():
    def predict(rows):
        return rows.lag.cumsum().to_numpy()

    whole = predict(DAYS)
    assert uses_earlier_rows(predict, DAYS, whole)
    assert not uses_earlier_rows(lambda rows: rows.lag.to_numpy(), DAYS, DAYS.lag.to_numpy())
    model = WithHistory(predict, DAYS[:90], ("day", "lag"), ("day",))
    np.testing.assert_allclose(model(DAYS.take([50, 7])), whole[[50, 7]])
    np.testing.assert_allclose(model(DAYS[:89:-1]), whole[:89:-1])
