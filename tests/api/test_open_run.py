"""A real run, read from Python, exported, and built on."""

import json
import shutil
import socket
import time

import numpy as np
import pandas as pd
import pytest
from journals import search
from support import candidate, command_here, make_rows, mlflow_runs, solve, tree_of, write_recipes, write_task

import dsray
from dsray.cli.execution import execute
from dsray.report.document import write_report
from dsray.scoring.associations import important_features

pytestmark = pytest.mark.usefixtures("shared_ray")

SLOPE = candidate(
    "return lambda rows: 10.3 + context.params['slope'] * rows.x",
    "SPACE = {'slope': {'low': 1.0, 'high': 2.2, 'default': 1.0}}",
)
QUICK = {"folds": 2, "refit": False, "blend": False, "race": False}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, shared_ray):
    folder = tmp_path_factory.mktemp("tuned")
    recipes = write_recipes(folder, slope=SLOPE)
    return solve(write_task(folder / "task"), folder / "run", recipes=recipes, max_nodes=4, **QUICK)


def test_the_leaderboard_predictions_and_exports_agree(tuned, tmp_path):
    run, rows = dsray.open_run(tuned.folder), make_rows()
    board = run.leaderboard()
    assert (run.state, run.result["score"], run.winner) == ("ended", tuned.score, board.index[0])
    assert len(board) == 4 and board.score.is_monotonic_increasing
    for node, row in board.iterrows():
        held, line = run.predictions(node), 10.3 + row.params["slope"] * rows.x
        np.testing.assert_allclose(held[["actual", "predicted"]].T, [rows.y[held.index], line[held.index]], rtol=1e-6)
        assert ((held.actual - held.predicted) ** 2).mean() ** 0.5 == pytest.approx(row.score)
        np.testing.assert_allclose(run.predictions(node, rows="test").predicted, line[-40:], rtol=1e-6)
        assert execute(["export", str(run.folder), "--node", str(node), "--out", f"{tmp_path}/a.csv"], 0) == 0
        np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv").y, line[-40:], rtol=1e-6)
    assert run.export(tmp_path / "best.csv").read_bytes() == tuned.output.read_bytes()
    assert run.export(tmp_path / "best.py").read_text() == (tuned.folder / "best_solution.py").read_text()
    assert f"{tuned.score:.5g}" in tuned._repr_html_()
    page = (tuned.folder / "report.html").read_text()
    assert "Residuals of y" in page and "<tr><td>x</td>" in page


def test_dropped_predictions_are_explained(tuned, tmp_path):
    run = dsray.open_run(shutil.copytree(tuned.folder, tmp_path / "run"))
    for file in run.folder.glob("nodes/*/*.npz"):
        file.unlink()
    with pytest.raises(dsray.DsrayError, match="prediction_disk"):
        run.export(tmp_path / "a.csv", 0)
    assert "Residuals of" not in run.report().read_text()


def test_a_run_starts_from_a_file_a_node_and_an_earlier_run(tuned, tmp_path):
    board = dsray.open_run(tuned.folder).leaderboard()
    (own,) = write_recipes(tmp_path, mine=SLOPE)
    starts = [own, tuned.folder / "nodes/002", tuned.folder]
    again = solve(tuned.folder.parent / "task", tmp_path / "run", start_from=starts, max_nodes=3, **QUICK)
    nodes = tree_of(again.folder).nodes
    assert [node.name for node in nodes] == ["000 draft: from mine", "001 draft: from 002", "002 draft: from run"]
    assert [node.score.value for node in nodes] == pytest.approx([board.score[0], board.score[2], tuned.score])
    with pytest.raises(dsray.DsrayError, match="no solution to start from"):
        solve(tuned.folder.parent / "task", tmp_path / "other", start_from=[tmp_path / "missing.py"])


def test_json_is_all_that_a_script_reads_and_classes_keep_their_names(tmp_path, capsys):
    rows = make_rows("binary").replace({"yes": "<b>yes</b>"}).rename(columns={"x": "<i>x"})
    (recipe,) = write_recipes(tmp_path, odds=candidate("return lambda rows: 1 / (1 + np.exp(4 * rows['<i>x']))"))
    options = ["mlflow=false", "gpus=0", "threads=1", "positive_label=no", f"recipes={recipe}"]
    flags = ["--json", "--folds=2", "--metric=auc", "--workers=1", *(f"--set={option}" for option in options)]
    command = ["run", str(write_task(tmp_path / "task", rows)), "--out", str(tmp_path / "run"), *flags]
    assert execute(command, time.monotonic()) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["score"] > 0.9 and printed["output"] == f"{printed['folder']}/submission.csv"
    held = dsray.open_run(tmp_path / "run").predictions()
    assert list(held.actual) == list(rows.y[:200])
    np.testing.assert_allclose(held["p(no)"], 1 / (1 + np.exp(4 * rows["<i>x"][:200])), atol=1e-6)
    page = (tmp_path / "run/report.html").read_text()
    right = ((held["p(no)"] > 0.5) & (held.actual == "no")).sum()
    assert f">{right}<br>" in page and "&lt;b&gt;yes" in page and "<td>&lt;i&gt;x</td>" in page
    assert execute(command, time.monotonic()) == 1
    assert "already holds a run" in json.loads(capsys.readouterr().out)["error"]


def test_neither_a_hanging_mlflow_nor_a_failed_report_holds_up_a_run(syncs_here, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("dsray.results.view.write_report", lambda *_: 1 / 0)
    monkeypatch.setattr("dsray.runs.lifecycle._MLFLOW_PATIENCE", 0)
    options = {"recipes": write_recipes(tmp_path, slope=SLOPE), "max_nodes": 3, "mlflow": True, **QUICK}
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "600")
        result = solve(write_task(tmp_path / "task"), tmp_path / "run", **options)
        with deaf.accept()[0]:  # its first request is still unanswered
            assert result.success and result.nodes == 3
    warnings = capsys.readouterr().err
    assert "report.html was not written" in warnings and "`dsray sync` tries again" in warnings
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setattr("dsray.results.view.write_report", write_report)
    done = command_here(capsys, "sync", result.folder)
    client, (parent,), children = mlflow_runs(tmp_path / "mlflow.db")
    assert (done.returncode, parent.info.status, len(children)) == (0, "FINISHED", 3)
    assert {"report.html", "submission.csv"} <= {file.path for file in client.list_artifacts(parent.info.run_id)}


def test_predicted_texts_are_read_and_have_no_charts_of_errors(tmp_path):
    rows = pd.DataFrame({"word": [f"word {number}" for number in range(60)]})
    rows["y"] = rows.word.str.upper()
    recipes = write_recipes(tmp_path, upper=candidate("return lambda rows: rows.word.astype(str).str.upper().tolist()"))
    result = solve(rows, tmp_path / "run", recipes=recipes, target="y", problem="text", max_nodes=1, **QUICK)
    held = dsray.open_run(result.folder).predictions()
    assert list(held.predicted) == list(held.actual) == list(rows.y)
    assert "How the winner behaves" not in (result.folder / "report.html").read_text()


def test_a_view_follows_a_run_that_is_going(tmp_path):
    written = search(tmp_path / "run")
    run = dsray.open_run(written.path)
    assert (run.state, run.result, run.winner, run.code(0)) == ("running", None, 2, "depth = 3\nrate = 0.1\n")
    written.add("better still", 2.0, parent=2)
    assert list(run.leaderboard().index) == [5, 2, 0, 1, 3, 4] and run.leaderboard().error[3].startswith("IndexError")
    written.kill()
    assert run.state == "killed"


def test_features_are_ranked_by_what_they_add():
    rows = make_rows(rows=2000).astype({"colour": "category"}).assign(twin=lambda rows: rows.x)
    predicted = (2 * rows.x + 2 * (rows.colour == "red")).to_numpy()
    found = important_features(rows[["count", "colour", "x", "twin"]], np.arange(2000), predicted)
    assert [feature.name for feature in found] == ["x", "colour"]
    assert [feature.added for feature in found] == pytest.approx([0.79, 0.18], abs=0.04)
