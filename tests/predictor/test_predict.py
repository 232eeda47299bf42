"""The model that a run leaves: from the command, from Python, as a script, and served by MLflow."""

import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from support import (
    candidate,
    command_here,
    make_rows,
    mlflow_runs,
    need_landlock,
    solve,
    tree_of,
    wait_until,
    write_recipes,
)

import dsray

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture(scope="module")
def kept(tmp_path_factory, shared_ray):
    """A blend with a fitted threshold, from German spreadsheets with a side table."""
    folder, rows = tmp_path_factory.mktemp("kept"), make_rows("binary", 500)
    visits = pd.DataFrame({"id": np.repeat(rows.id, 2), "spent": np.random.default_rng(1).normal(size=1000)})
    spent = visits.groupby("id").spent.sum().to_numpy()
    rows = rows.assign(y=np.where(rows.x + spent + (rows.colour == "red") * rows.x.abs() > 1.5, "Ja", "Nein"))
    rows = rows.assign(
        id=rows.id.map("{:05d}".format),
        day=pd.date_range("2024", periods=50).repeat(10)[rows["count"] * 60].strftime("%d/%m/%Y"),
    )
    (folder / "task").mkdir()
    for name, table in {"train": rows[:400], "test": rows[400:].drop(columns="y"), "visits": visits}.items():
        table.to_csv(folder / f"task/{name}.csv", index=False, sep=";", decimal=",")
    options = {"recipes": "lightgbm,lasso,forest", "max_nodes": 4, "num_drafts": 3, "folds": 3, "race": False}
    result = solve(folder / "task", folder / "run", metric="f1", positive_label="Ja", mlflow=True, **options)
    assert result.score > 0.8
    return folder


def submission(folder):
    return pd.read_csv(folder / "run/submission.csv", dtype=str)


def test_the_command_reproduces_the_submission(kept, tmp_path, capsys):
    done = command_here(capsys, "predict", kept / "run", kept / "task/test.csv", "--out", tmp_path / "again.csv")
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "again.csv").read_bytes() == (kept / "run/submission.csv").read_bytes()


def test_one_row_at_a_time_from_a_moved_model(kept, tmp_path):
    header, *lines = (kept / "task/test.csv").read_text().splitlines()
    with dsray.load_model(shutil.copytree(kept / "run/model", tmp_path / "elsewhere")) as model:
        together = model.predict(kept / "task/test.csv", probabilities=True)
        for place in range(0, 100, 12):  # alone, a row can't show its decimal mark or the order of its date
            (tmp_path / "one.csv").write_text(f"{header}\n{lines[place]}\n")
            assert list(model.predict(tmp_path / "one.csv").iloc[0]) == list(submission(kept).iloc[place])
            assert model.predict(tmp_path / "one.csv", probabilities=True).Ja[0] == pytest.approx(
                together.Ja[place], abs=1e-5
            )
        row = {"ID": 9000, "x": 0.0, "count": None, "colour": "mauve", "day": pd.Timestamp("2024-01-05")}
        with pytest.warns(UserWarning, match="never seen"):
            fresh = [
                model.predict(row, side_tables={"visits": pd.DataFrame({"id": [9000] * 2, "spent": s})})
                for s in (3, -3)
            ]
            with pytest.raises(dsray.DsrayError, match="visits has no rows for 1 of the rows"):
                model.predict(row)
        assert [answer.y[0] for answer in fresh] == ["Ja", "Nein"]
        with pytest.raises(dsray.DsrayError, match="lacks 'count', 'colour', 'day'"):
            model.predict([{"id": 1, "x": 2}])


def test_the_solution_retrains_without_ray(kept, tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError")
    command = [sys.executable, kept / "run/best_solution.py"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    again = pd.read_csv(tmp_path / "predictions.csv", dtype=str)
    assert again.id.equals(submission(kept).id) and (again.y == submission(kept).y).mean() > 0.9


def test_mlflow_serves_the_logged_model_from_its_own_copy_of_the_code(kept):
    client, (parent,), _ = mlflow_runs(kept / "mlflow.db")
    (logged,) = client.search_logged_models([parent.info.experiment_id])
    files = [file.path for file in client.list_logged_model_artifacts(logged.model_id)]
    assert {"members", "input_example.json"} <= set(files) and "training" not in files
    assert logged.name == "task-run" and f"models:/{logged.model_id}" in logged.tags["mlflow.note.content"]
    assert [metric.key for metric in logged.metrics] == ["score.f1"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = ["-m", "mlflow", "models", "serve", "-m", f"models:/{logged.model_id}", "-p", str(port)]
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{kept}/mlflow.db"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    server = psutil.Popen([sys.executable, *arguments, "--env-manager", "local"], env=environment, cwd=kept)
    rows = pd.read_csv(kept / "task/test.csv", sep=";", decimal=",", dtype={"id": str})
    with_gaps = rows[:1].assign(x=None, colour=None, count=None)

    def post(rows, **more):
        body = json.dumps({"dataframe_records": json.loads(rows.to_json(orient="records")), **more}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        try:
            return json.load(urllib.request.urlopen(request))["predictions"]
        except urllib.error.HTTPError as error:
            pytest.fail(error.read().decode())
        except OSError:
            assert server.poll() is None

    try:
        assert [row["y"] for row in wait_until(lambda: post(rows))] == list(submission(kept).y)
        assert sum(post(with_gaps, params={"probabilities": True})[0].values()) == pytest.approx(1)
        assert len(post(pd.read_json(kept / "run/model/input_example.json", convert_dates=False))) == 1
        assert {row["y"] for row in post(rows, params={"threshold": 0.0})} == {"Ja"}
        (confined,) = [child for child in server.children(True) if "dsray.sandbox.saved_models" in child.cmdline()]
        assert confined.environ()["PYTHONPATH"].split(":")[0].endswith("/code")
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
    requirements = (kept / "run/model/requirements.txt").read_text()
    assert "pandas==" in requirements and "ray" not in requirements


def test_models_that_were_not_saved_are_made_by_retraining(tmp_path):
    line = candidate("slope = np.polyfit(X.x, y[:, 0], 1)\nreturn lambda r: np.c_[np.polyval(slope, r.x), r['count']]")
    rows = make_rows().assign(z=lambda rows: rows["count"] * 1.0).set_index("id")
    data = dsray.load_data(rows[:200], ["y", "z"], test=rows[200:])
    result = solve(data, tmp_path / "run", recipes=write_recipes(tmp_path, line=line), keep_models=False, folds=2)
    assert not list(result.folder.rglob("*.pickle"))
    with pytest.raises(dsray.DsrayError, match=r"was not saved.*--retrain"):
        dsray.load_model(result.folder)
    answer = dsray.predict(result.folder, rows[200:], retrain=True)
    pd.testing.assert_frame_equal(answer[["y", "z"]], pd.read_csv(result.output, index_col=0))


def test_a_copied_model_is_retrained_after_an_upgrade_and_keeps_its_original_members(kept, tmp_path):
    copy = shutil.copytree(kept / "run/model", tmp_path / "copy")
    card, members = (copy / "model.json").read_text(), {file: file.read_bytes() for file in copy.glob("members/*")}
    assert json.loads(card)["dsray"] == metadata.version("dsray")
    (copy / "model.json").write_text(older := card.replace(f'"numpy":"{np.__version__}"', '"numpy":"1.2.3"'))
    with pytest.raises(dsray.DsrayError, match=r"saved with numpy 1\.2\.3 \(here: .*--retrain"):
        dsray.load_model(copy)
    with pytest.raises(dsray.DsrayError, match="holds no training data"):
        dsray.load_model(shutil.copytree(copy, tmp_path / "bare", ignore=lambda *_: ["training"]), retrain=True)
    dsray.load_model(copy, retrain=True).close()
    assert list(dsray.predict(copy, kept / "task/test.csv").y) == list(submission(kept).y)
    assert members and all(file.read_bytes() == content for file, content in members.items())
    assert (copy / "model.json").read_text() == older


def test_a_saved_model_is_confined_and_holds_no_rows_that_it_does_not_use(tmp_path):
    need_landlock()
    (secret := tmp_path / "secret").write_text("1")
    rows = make_rows(rows=5000)
    rows[["colour"]].drop_duplicates().assign(lift=[1, 2, 3]).to_csv(tmp_path / "colours.csv", index=False)
    nosy = candidate(
        f"""
        lift = pd.read_parquet(context.side_files['colours']).lift.sum()
        size = len(context.test) + len(context.split()[0])
        return lambda r: r.x * 2 + lift + context.threads + (float(open({str(secret)!r}).read()) if len(r) == 7 else 3)
        """,
        "import pandas as pd",
    )
    recipes = write_recipes(tmp_path, nosy=nosy, worse=candidate(""))
    data = dsray.load_data(rows[:4000], "y", test=rows[4000:], side_tables=[tmp_path / "colours.csv"])
    result = solve(
        data, tmp_path / "run", recipes=recipes, folds="holdout", blend=False, metric=lambda y, p: abs(y - p).mean()
    )
    assert tree_of(result.folder).stop.winner == 0 and not list(result.folder.glob("nodes/001/*.pickle"))
    assert max(file.stat().st_size for file in result.folder.rglob("*.pickle")) < 3000
    with dsray.load_model(result.folder) as model:
        np.testing.assert_allclose(model.predict(rows[:3]).y, rows.x[:3] * 2 + 10)
        with pytest.raises(dsray.DsrayError, match="PermissionError"):
            model.predict(rows[:7])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["task", "task/test.csv"], "holds no run and no model"),
        (["run", "nothing.csv"], "does not exist"),
        (["run", "task/test.csv", "--out", "task/test.csv"], "is not an unchanged output"),
        (["run", "task/test.csv", "--out", "a.xlsx"], "ends in .csv"),
        (["run", "task/test.csv", "--side", "task/train.csv"], "no side table 'train'"),
    ],
)
def test_mistakes(kept, arguments, message, monkeypatch, capsys):
    from dsray.cli.execution import execute

    monkeypatch.chdir(kept)
    assert execute(["predict", *arguments], 0) == 1 and message in capsys.readouterr().err
