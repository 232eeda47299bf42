"""Faults that real tables have. Each is trained on, with the first built-in recipe that suits it."""

import numpy as np
import pandas as pd
import pytest
from recipe_support import catalog_for
from support import infer, make_rows, submit, train_here, write_task

from dsray import DsrayError
from dsray.runs.presets import resolve_options
from dsray.scoring.scores import score

pytestmark = pytest.mark.filterwarnings("ignore")


def learn(folder, recipes=("lightgbm",), **options):
    """The task, its warnings, its score over all folds, and its submission."""
    task, summary = infer(folder, **options)
    (code,), data = catalog_for(task, recipes).drafts.values(), task.dataset
    models = [train_here(code, task, fold, folder) for fold in task.folds]

    def predicted(model, rows):
        return data.kind.check(model(rows), len(rows))

    held = np.concatenate([predicted(m, data.train.take(f.held)) for m, f in zip(models, task.folds, strict=True)])
    submission = submit(task, predicted(models[0], data.test), held)
    return task, " ".join(summary.warnings), score(task, task.scored_rows, held).value, submission


def change_test(folder, change):
    change(pd.read_csv(folder / "test.csv", dtype=str, na_filter=False)).to_csv(folder / "test.csv", index=False)
    return folder


def test_awkward_names_are_kept(tmp_path):
    names = ["a,b", 'say "hi"', "[x]{y}", "温度", "a b", "a_b", "A B", "a b ", "Y"]
    rows = make_rows().assign(**{name: np.arange(240) % (n + 2) for n, name in enumerate(names)})
    task, _, rmse, _ = learn(write_task(tmp_path, rows))
    assert list(task.dataset.train)[3:] == names and rmse < 1
    assert [task.dataset.test[name].max() for name in names] == list(range(1, 10))
    task, told, _, _ = learn(change_test(tmp_path, lambda test: test.drop(columns=["a_b", "A B", "a b "])))
    assert "lacks 'a_b', 'A B', 'a b '" in told and "a_b" not in task.dataset.train


@pytest.mark.parametrize("metric", ["accuracy", "logloss", "auc", "macro_f1", "mcc"])
def test_classes_of_one_and_two_rows(tmp_path, metric):
    rows = make_rows("multiclass")
    rows.loc[:2, "y"] = ["once", "twice", "twice"]
    task, _, value, _ = learn(write_task(tmp_path, rows), metric=metric)
    assert len(task.spec.classes) == 5 and len(task.scored_rows) == 200 and 0.3 < value < 1


def test_unusable_numbers_count_as_missing_with_a_note(tmp_path):
    rows = make_rows().astype({"x": object})
    rows.loc[:2, "x"] = [np.inf, -np.inf, 1e300]
    write_task(tmp_path, rows)
    change_test(tmp_path, lambda test: test.assign(count=["many", "", *test["count"][2:]]))
    task, told, rmse, submission = learn(tmp_path)
    assert (task.dataset.train.x.isna().sum(), task.dataset.test["count"].isna().sum()) == (3, 2)
    assert "3 of the cells in 'x'" in told and "such as 'many'" in told and "missing values in 'count'" in told
    assert rmse < 1 and np.isfinite(submission.y.astype(float)).all()


def test_rows_without_a_usable_target_are_counted(tmp_path):
    rows = make_rows()
    rows.loc[1:4, "y"] = [np.nan, np.inf, -np.inf, 1e200]
    for task, summary in (infer(write_task(tmp_path, rows)), infer(rows[:200], target="y")):
        assert len(task.labels) == 196 and "Left out 4 of the rows" in summary.warnings[0]


def test_the_test_tables_order_and_target_make_no_difference(tmp_path):
    _, _, _, clean = learn(write_task(tmp_path))
    change_test(tmp_path, lambda test: test[test.columns[::-1]].assign(y="1000"))
    task, _, _, submission = learn(tmp_path)
    assert submission.equals(clean) and "y" not in task.dataset.test


def test_categories_that_only_one_table_has(tmp_path):
    rows = make_rows(rows=400).assign(y=lambda rows: rows.colour.map({"red": 10.0, "green": 20.0, "blue": 30.5}))
    rows.loc[:30, ["colour", "y"]], rows.loc[399, "colour"] = ["amber", 0.0], "aqua"
    submission = learn(write_task(tmp_path, rows), metric="rmse")[3]
    np.testing.assert_allclose(submission.y.astype(float)[:-1], rows.y[-40:-1], atol=1.5)


def test_dates_that_mix_zones_and_blanks(tmp_path):
    days = ["2024-01-01T10:00:00+02:00", "2024-01-01 08:00", "", "2024-01-01T08:00:00Z"] * 60
    task, _, rmse, _ = learn(write_task(tmp_path, make_rows().assign(day=days)))
    assert set(task.dataset.train.day.dropna()) == {pd.Timestamp("2024-01-01 08:00")} and rmse < 1


def test_only_constant_features_get_a_baseline(tmp_path):
    rows = make_rows().assign(x=1, count="", colour="red")
    _, told, _, submission = learn(write_task(tmp_path, rows), resolve_options("auto", {}).recipes)
    assert "Every feature is constant" in told
    np.testing.assert_allclose(submission.y.astype(float), rows.y[:200].mean(), atol=0.1)


def test_too_many_classes_are_refused():
    rows = pd.DataFrame({"x": range(30_000), "y": [f"c{n // 2}" for n in range(30_000)]})
    with pytest.raises(DsrayError, match="limit is 10,000 classes"):
        infer(rows, target="y")
