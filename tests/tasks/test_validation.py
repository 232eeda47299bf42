"""Folds that the user names, repeated rows, and warnings about the data."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from support import facts, infer, make_rows, write_task

from dsray import DsrayError

ROWS = make_rows("binary").assign(place=np.arange(240.0))


def places(task):
    """Each fold's training and held-out rows, by their place in the file."""
    place = task.dataset.train.place.astype(int)
    return [(set(place[fold.train]), set(place[fold.held])) for fold in task.folds]


def test_a_named_group_or_time_need_not_be_in_the_test_table(tmp_path):
    rows = ROWS.assign(ward=[f"{10**20 + n % 12}" for n in range(240)], seen=pd.date_range("2020", periods=240)[::-1])
    write_task(tmp_path, rows)
    pd.read_csv(tmp_path / "test.csv").drop(columns=["ward", "seen"]).to_csv(tmp_path / "test.csv", index=False)
    task, summary = infer(tmp_path, group_column="Ward")
    assert facts(summary)["validation"] == "5 folds, grouped by ward" and "'ward'" not in "".join(summary.warnings)
    assert all(not {n % 12 for n in train} & {n % 12 for n in held} for train, held in places(task))
    assert all(min(train) > max(held) for train, held in places(infer(tmp_path, time_column="seen")[0]))


def test_a_fold_column_is_followed_and_is_no_feature():
    task, _ = infer(ROWS.assign(part=np.arange(240) % 4 - 1), target="y", fold_column="part")
    assert [held for _, held in places(task)] == [set(range(first, 240, 4)) for first in (1, 2, 3)]
    assert "part" not in task.dataset.train
    task, _ = infer(ROWS.assign(part=["Train"] * 200 + ["valid"] * 40), target="y", fold_column="part")
    assert places(task) == [(set(range(200)), set(range(200, 240)))]


def test_a_splitter_sees_the_rows_in_the_files_order(tmp_path):
    splitter = model_selection.StratifiedKFold(3, shuffle=True, random_state=1)
    expected = [(set(train), set(held)) for train, held in splitter.split(ROWS, ROWS.y)]
    assert places(infer(ROWS, target="y", splitter=splitter)[0]) == expected
    (tmp_path / "cv.py").write_text("from sklearn.model_selection import TimeSeriesSplit\nforward = TimeSeriesSplit(3)")
    task, _ = infer(ROWS, target="y", splitter=f"{tmp_path}/cv.py:forward")
    assert places(task)[0] == (set(range(180)), set(range(180, 240))) and task.leaves_rows_unused
    task, _ = infer(ROWS, target="y", splitter=model_selection.LeaveOneGroupOut(), group_column="colour")
    assert [task.dataset.train.colour[fold.held].nunique() for fold in task.folds] == [1, 1, 1]
    task, _ = infer(ROWS, target="y", splitter=model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0))
    assert len(task.folds) == 6 and sorted(task.scored_rows) == sorted(2 * list(range(len(ROWS))))


class Leaky(model_selection.KFold):
    def split(self, X, y=None, groups=None):
        yield np.arange(len(X)), np.arange(10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_column": "color"}, "Did you mean 'colour'"),
        ({"time_column": "colour"}, "needs dates or numbers"),
        ({"fold_column": "place"}, "too many for folds"),
        ({"fold_column": "count", "folds": 3}, "both say how"),
        ({"fold_column": "count", "time_column": "place"}, "both say how"),
        ({"group_column": "y"}, "both the target"),
        ({"splitter": model_selection.GroupKFold(3)}, "--group-column"),
        ({"splitter": model_selection.LeaveOneOut()}, "over 100 folds"),
        ({"splitter": Leaky()}, "trains on rows that it holds out"),
        ({"weight_column": "x"}, "none below 0"),
    ],
)
def test_a_way_of_cutting_that_cannot_work(options, message):
    with pytest.raises(DsrayError, match=message):
        infer(ROWS, target="y", **options)


def crossings(task):
    place = task.dataset.train.place
    return sum(place[fold.held].isin(place[fold.train]).sum() for fold in task.folds)


def test_repeated_rows_stay_together_unless_the_test_repeats_them_too(tmp_path):
    thrice = pd.concat([ROWS] * 3).assign(id=range(720))
    for options in ({}, {"splitter": model_selection.KFold(4, shuffle=True, random_state=0)}):
        task, summary = infer(thrice, target="y", **options)
        assert crossings(task) == 0 and facts(summary)["repeated rows"].startswith("480, kept")
    assert crossings(infer(thrice, target="y", group_repeats=False, split="random")[0]) > 500
    assert "like any others" in facts(infer(write_task(tmp_path, thrice))[1])["repeated rows"]
    assert crossings(infer(tmp_path, group_repeats=True)[0]) == 0


def test_a_few_columns_with_few_values_are_not_repeats():
    assert infer(make_rows("binary", 2000), target="y", drop="x")[0].dataset.splitter.repeats is None


def warnings_of(folder, rows):
    return " ".join(infer(write_task(folder, rows, test_rows=len(rows) // 4))[1].warnings)


@pytest.mark.parametrize("problem", ["binary", "multiclass", "regression"])
def test_warnings_come_for_leaks_ids_and_drift_and_not_otherwise(tmp_path, problem):
    rows = make_rows(problem, 1200)
    assert warnings_of(tmp_path, rows) == ""
    codes = pd.factorize(rows.y, sort=True)[0]
    leaks = rows.assign(
        refund=codes * 10 + np.random.default_rng(0).random(1200),
        status=[f"s{c % 3}" for c in codes],
    )
    assert ("'refund' predicts" if problem == "regression" else "'refund', 'status' predicts") in warnings_of(
        tmp_path, leaks
    )
    assert "The id 'id' predicts" in warnings_of(tmp_path, rows.assign(id=rows.y.rank(method="first")))
    late = rows.id > 900
    drifted = rows.assign(x=rows.x + 2 * late, colour=rows.colour.mask(late & (rows.id % 2 == 0), "black"))
    assert "drift from the training rows in 'x', 'colour'," in warnings_of(tmp_path, drifted)
