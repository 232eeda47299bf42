"""Explaining, evaluating, constraining and exporting a run's model."""

import json
import os
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from series_support import make_series
from side_support import make_orders, snapshots
from side_support import write_task as write_related
from support import candidate, command_here, make_rows, open_report, solve, tree_of, write_recipes

import dsray

pytestmark = pytest.mark.usefixtures("shared_ray")
ROWS = make_rows("binary", 700).assign(y=lambda rows: np.where(rows.x + rows.id % 7 / 4 > 1, "left", "stayed"))
ROWS = ROWS.assign(shop=ROWS.id % 7, price=[f"{n % 9},{n % 10} €" if n % 50 else "on request" for n in range(700)])


@pytest.fixture(scope="module")
def run(tmp_path_factory, shared_ray):
    """A blend of two classes, from files with semicolons, a title, odd cells, a side table and a shuffled sample."""
    (task := tmp_path_factory.mktemp("after") / "task").mkdir()
    tables = {"train": ROWS[:500], "test": ROWS[500:].drop(columns="y")}
    tables["shops"] = pd.DataFrame({"shop": range(7), "distance": np.arange(7) / 4})
    tables["sample_submission"] = ROWS[500:][["id"]].sample(frac=1, random_state=0).assign(y=0.5)
    for name, table in tables.items():
        (task / f"{name}.csv").write_text("Exported on Monday\n" + table.to_csv(index=False, sep=";", decimal=","))
    options = {"recipes": "lightgbm,linear", "max_nodes": 3, "num_drafts": 2, "folds": 3, "race": False}
    return solve(task, task.parent / "run", metric="auc", positive_label="left", **options).folder


def run_alone(script, task, folder):
    for name in ("dsray", "ray", "pydantic", "mlflow"):
        (folder / f"{name}.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, script, task, "--out", "again.csv"], cwd=folder, env=environment, check=True)
    return pd.read_csv(folder / "again.csv")


def test_a_phone_shows_all_of_a_classifiers_report(run, browser):
    page, _ = open_report(browser, run, viewport={"width": 390, "height": 800})
    for chart in ("roc", "precision", "lift", "calibration", "dependence-0"):
        assert page.locator(f"#{chart} .scatterlayer path").count() > 0
        assert page.text_content(f"#{chart} .g-xtitle") and page.text_content(f"#{chart} .g-ytitle")
    assert "shops.distance" in page.inner_text("main") and page.evaluate("document.documentElement.scrollWidth") == 390


def test_contributions_add_up_under_the_users_names(run, tmp_path, capsys):
    with dsray.load_model(run) as model:
        found, predicted = model.explain(ROWS[500:520]), model.predict(ROWS[500:520]).y
    names = ["x", "count", "colour", "shop", "price", "shops.distance"]
    assert list(found) == ["id", *names, "base_value", "prediction"] and found.index.equals(predicted.index)
    np.testing.assert_allclose(found[[*names, "base_value"]].sum(axis=1), predicted, atol=1e-9)
    assert found[names].abs().mean().idxmax() == "x" and found.base_value.iloc[0] == pytest.approx(0.41, abs=0.06)
    ROWS[:1].assign(x=2.5).to_csv(tmp_path / "one.csv", index=False)
    lines = command_here(capsys, "explain", run, tmp_path / "one.csv").stdout.splitlines()
    assert lines[0].startswith("id 1: the probability of 'left' is 0.9") and lines[1].startswith(
        "  x (2.5) raises it by"
    )


def test_evaluate_scores_new_rows_and_names_what_drifted(run, tmp_path, capsys):
    from sklearn.metrics import roc_auc_score

    new = ROWS[500:].assign(y=ROWS.y.str.upper(), count=ROWS["count"] + 5)
    new.to_csv(tmp_path / "new.csv", index=False)
    found = json.loads(command_here(capsys, "evaluate", run, tmp_path / "new.csv", "--json").stdout)
    with dsray.load_model(run) as model:
        probabilities = model.predict(new).y
        assert list(model.predict(new, threshold=0.2).y == "left") == list(probabilities > 0.2)
        assert not model.evaluate(ROWS[500:])["drift"]
        with pytest.raises(dsray.DsrayError, match="has 'gone' in 'y'"):
            model.evaluate(new.assign(y="gone"))
        with pytest.raises(dsray.DsrayError, match="for a numeric target"):
            model.predict(new, interval=0.9)
    assert found["score"] == pytest.approx(roc_auc_score(new.y == "LEFT", probabilities))
    assert list(found["drift"]) == ["count"] and found["validation_score"] > 0.9


def test_any_node_is_served_and_has_its_size(run):
    view = dsray.open_run(run)
    for node in (0, 1):
        assert list(dsray.predict(run, ROWS[500:], node=node).y) == pytest.approx(
            list(view.predictions(node, "test")["p(left)"])
        )
    board, kept = view.leaderboard(), sum(file.stat().st_size for file in run.glob("model/members/*"))
    assert board.model_bytes[view.winner] == kept and (board.predict_seconds > 0).all()


def test_the_report_explains_a_classifier_and_fits_a_phone(run, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(dsray.open_run(run).report().as_uri())
    page.wait_for_selector("body[aria-busy=false]", timeout=90_000)
    features = page.locator("#features td:first-child").all_inner_texts()
    assert features[0] == "x" and "shops.distance" in features and "auc is worse by" in page.inner_text("#features")
    for chart in ("roc", "precision", "lift", "calibration", "dependence-0", "folds"):
        assert page.locator(f"#{chart} .scatterlayer path").count() and page.locator(f"#{chart} .ytitle").count()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(
        "[...confusion.querySelectorAll('td')].every(cell => cell.getBoundingClientRect().right < 380)"
    )
    assert page.locator("#leaderboard .node").first.bounding_box()["height"] < 70


def test_a_standalone_script_and_notebook_need_only_the_tasks_files(run, tmp_path, monkeypatch):
    view, submitted = dsray.open_run(run), pd.read_csv(run / "submission.csv")
    again = run_alone(view.export(tmp_path / "solution.py", standalone=True), run.parent / "task", tmp_path)
    assert again.id.equals(submitted.id) and again.y.corr(submitted.y) > 0.98
    cells = nbformat.read(view.export(tmp_path / "solution.ipynb"), 4).cells
    monkeypatch.chdir(shutil.copytree(run.parent / "task", tmp_path / "input"))
    monkeypatch.setattr(sys, "argv", ["kernel", "-f", "connection.json"])
    variables = {"__name__": "__main__"}
    for cell in (cell for cell in cells if cell.cell_type == "code"):
        exec(cell.source, variables)
    assert pd.read_csv("submission.csv").y.corr(again.y) > 0.99


@pytest.mark.parametrize("kind", ["related", "forecast"])
def test_a_standalone_script_of_related_tables_or_a_forecast(kind, tmp_path):
    if kind == "related":
        write_related(task := tmp_path / "task", snapshots(orders := make_orders()), orders=orders)
    else:
        rows = make_series(3, 100)[["date", "store", "units"]].rename(columns={"units": "left"})
        write_related(task := tmp_path / "task", rows, rows.date > rows.date.max() - pd.Timedelta(days=7))
    run = solve(task, tmp_path / "run", recipes="linear" if kind == "related" else "smoothing", max_nodes=1).folder
    again = run_alone(dsray.open_run(run).export(tmp_path / "solution.py", standalone=True), task, tmp_path)
    pd.testing.assert_frame_equal(again, pd.read_csv(run / "submission.csv"), atol=0.02)


def test_a_blend_keeps_monotone_constraints_and_code_that_breaks_them_fails(tmp_path):
    rows = make_rows(rows=600).assign(y=lambda rows: rows.x + np.sin(5 * rows.x) - rows["count"] / 3)
    starts = write_recipes(tmp_path, wavy=candidate("return lambda rows: rows.x + np.sin(5 * rows.x)"))
    options = {"target": "y", "monotone": "X:up,count:down", "start_from": starts, "debug_prob": 0, "race": False}
    run = solve(rows, tmp_path / "run", max_nodes=5, folds=2, **options).folder
    assert "must never fall as 'x' grows" in tree_of(run).nodes[0].failure.summary
    grid = rows[:20].drop(columns="x").merge(pd.DataFrame({"x": np.linspace(-4, 4, 300)}), how="cross")
    found = dsray.predict(run, grid, interval=0.8)
    assert (np.diff(found.y.to_numpy().reshape(20, -1)) >= -1e-12).all() and found.y.std() > 0.5
    assert (found.y_low < found.y_high).all()


def test_limits_bind_the_winner_and_a_resume_adds_a_solution(tmp_path, capsys):
    def holding(column, size, delay=0):
        body = (
            f"kept = np.random.rand({size} // 8)\nreturn lambda rows: (time.sleep({delay}), kept, 2 * rows.{column})[2]"
        )
        return candidate(body)

    rows = make_rows().assign(z=lambda rows: rows.x[::-1].to_numpy(), y=lambda rows: rows.x + rows.z)
    codes = {"one": holding("x", 60_000), "other": holding("z", 60_000), "large": holding("x", 200_000)}
    recipes = write_recipes(tmp_path, **codes, slow=holding("x", 8, 0.3))
    limits = {"max_model_size": "100kB", "max_predict_time": 0.2, "debug_prob": 0, "folds": 2, "race": False}
    run = solve(rows, tmp_path / "run", target="y", recipes=recipes, max_nodes=5, **limits).folder
    assert sorted(node.failure.kind for node in tree_of(run).nodes if node.failure) == ["memory", "timeout"]
    assert 60_000 < sum(file.stat().st_size for file in run.glob("model/members/*")) < 100_000
    (mine,) = write_recipes(tmp_path, mine=candidate("return lambda rows: rows.x + rows.z"))
    assert command_here(capsys, "resume", run, "--start-from", mine).returncode == 0
    assert tree_of(run).winner.name.endswith("draft: from mine")
