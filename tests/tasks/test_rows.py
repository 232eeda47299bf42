"""Each prediction goes to the row that it is for."""

import numpy as np
import pandas as pd
import pytest
from support import facts, infer, make_rows, submit, write_task

from dsray import DsrayError
from dsray.core.options import TaskOptions
from dsray.predictor.rows import lay_out, read_new_rows


def task_with(folder, rows, ids, name="Id"):
    """The sample lists the test rows backwards, under these ids."""
    write_task(folder, rows.assign(id=0))
    rows[:200].to_csv(folder / "train.csv", index=False)
    rows[200:].drop(columns="y").to_csv(folder / "test.csv", index=False)
    sample = ids if isinstance(ids, pd.DataFrame) else pd.DataFrame({name: ids})
    sample[200:][::-1].assign(y=0.5).to_csv(folder / "sample_submission.csv", index=False)
    return infer(folder)[0]


ROWS = make_rows().drop(columns="id").assign(shop=np.arange(240) % 12 + 1, item=np.arange(240) // 12 + 100)
LOANS = np.random.default_rng(0).permutation(5000)[:240]
DAY = (pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS.item, "D")).astype("str")


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        (ROWS.assign(loan_id=LOANS), LOANS),
        (ROWS.assign(loan=LOANS), [f"loan-{loan:05d}" for loan in LOANS]),
        (ROWS, ROWS.shop.astype("str") + "_" + ROWS.item.astype("str")),
        (ROWS, "item" + ROWS.item.astype("str") + "shop" + ROWS.shop.astype("str")),
        (ROWS, ROWS.item.astype("str") + ROWS.shop.astype("str")),
        (ROWS.drop(columns="item").assign(day=DAY), ROWS.shop.astype("str") + "|" + DAY),
        (ROWS, ROWS[["shop", "item"]]),
        (ROWS, np.arange(240) - 199),
    ],
)
def test_the_samples_rows_are_matched_by_their_values(tmp_path, rows, ids):
    task = task_with(tmp_path, rows, ids)
    assert list(submit(task, task.dataset.test.x).y.astype(float)) == list(rows.x[200:][::-1])


def test_a_renamed_id_is_no_feature_and_later_rows_get_it(tmp_path):
    task = task_with(tmp_path, ROWS.assign(loan=LOANS), LOANS)
    table, _ = read_new_rows(tmp_path / "test.csv", task.spec, TaskOptions())
    assert "loan" not in task.dataset.train
    assert list(lay_out(table, task.spec, np.zeros(40), None, False).Id.astype(int)) == list(LOANS[200:])


def test_ids_that_match_only_in_part_stop_the_run(tmp_path):
    with pytest.raises(DsrayError, match="seems to come from 'loan_id'"):
        task_with(tmp_path, ROWS.assign(loan_id=LOANS), [*LOANS[:-3], 7001, 7005, 7009])


def test_a_class_that_only_the_sample_has(tmp_path):
    write_task(tmp_path, make_rows("multiclass"), sample={"rare": 1, "top": 0, "low": 0, "mid": 0})
    probabilities = submit(infer(tmp_path)[0], np.tile([0.5, 0.25, 0.25], (40, 1))).drop(columns="id").astype(float)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert 0 < probabilities.rare.max() < 0.01 and probabilities.low[0] == 2 * probabilities.top[0]


@pytest.mark.parametrize(("label", "is_sum", "kept"), [("Total", True, 30), ("Summe", True, 30), ("Total", False, 31)])
def test_a_last_row_is_dropped_only_if_it_holds_the_sums(tmp_path, label, is_sum, kept):
    rows = make_rows(rows=30)[["colour", "x", "count", "y"]]
    last = rows.sum(numeric_only=True) if is_sum else rows.iloc[0, 1:] + 1
    rows = pd.concat([rows, pd.DataFrame([{"colour": label if label == "Total" else "", **last}])])
    rows.assign(**{"colour": [*rows.colour[:-1], label]} if label == "Total" else {}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert len(infer(tmp_path / "t.csv", target="y")[0].labels) == kept


def test_every_new_row_gets_its_own_prediction(tmp_path):
    make_rows()[["colour", "x", "y"]].to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "test.csv").write_text("colour,x\nred,1\n,\nblue,2\nred,4\nTotal,7\n\n")
    task, summary = infer(tmp_path)
    assert facts(summary)["test"] == "test.csv, 5 rows"
    assert list(submit(task, task.dataset.test.x.fillna(0)).y.astype(float)) == [1, 0, 2, 4, 7]
    table, _ = read_new_rows(tmp_path / "test.csv", task.spec, TaskOptions())
    assert list(lay_out(table, task.spec, np.zeros(5), None, False).row) == [1, 2, 3, 4, 5]
