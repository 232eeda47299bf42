"""A long table is predicted in parts, here or on a cluster, and gets the same answers."""

import pandas as pd
import pytest
from support import candidate, make_rows, solve, write_recipes, write_task

import dsray
from dsray.data import formats

LINE = candidate("slope = np.polyfit(X.x, y, 1); return lambda rows: np.polyval(slope, rows.x) + rows.colour.isna()")
LAGGED = candidate("return lambda rows: 10 + 2 * rows.x + rows.x.shift().fillna(0)")


def model_of(code, folder):
    options = {"recipes": write_recipes(folder, own=code), "max_nodes": 1, "folds": 2, "workers": 1}
    return dsray.load_model(solve(write_task(folder / "task"), folder / "run", **options).folder)


def in_parts(monkeypatch):
    monkeypatch.setattr(formats, "LARGE_FILE", 0)
    monkeypatch.setattr("dsray.data.large_csv._BATCH_BYTES", 2000)
    monkeypatch.setattr("dsray.predictor.parts._CELLS", 300)
    monkeypatch.setattr("dsray.predictor.parts._FEWEST_ROWS", 1)


def test_parts_give_the_answers_of_the_whole(shared_ray, tmp_path, monkeypatch):
    rows = make_rows(rows=450, seed=1).drop(columns="y").assign(colour=["red"] * 250 + ["pink"] * 200)
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    with model_of(LINE, tmp_path) as model, pytest.warns(UserWarning) as warned:
        whole = model.predict(file, interval=0.8)
        in_parts(monkeypatch)
        pd.testing.assert_frame_equal(model.predict(file, interval=0.8), whole)
        pd.testing.assert_frame_equal(model.predict(file, interval=0.8, address="auto"), whole)
        assert list(model.predict(rows.set_axis(rows.index + 7)).y.loc[7:]) == list(whole.y)
    assert len(warned) == 4 and str(warned[-1].message).startswith("Up to row 300: Some values of 'colour'")


def test_a_model_that_reads_earlier_rows_gets_them_all(shared_ray, tmp_path, monkeypatch):
    rows = make_rows(rows=450, seed=1).drop(columns="y")
    with model_of(LAGGED, tmp_path) as model, pytest.warns(UserWarning, match="depend on earlier rows"):
        in_parts(monkeypatch)
        expected = 10 + 2 * rows.x + rows.x.shift()
        assert list(model.predict(rows).y[1:]) == pytest.approx(list(expected[1:]))
        with pytest.raises(dsray.DsrayError, match="can't be divided"):
            model.predict(rows, address="auto")
