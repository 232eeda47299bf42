"""Nothing of the user's is overwritten, and what a run needs of the user's code stays with it."""

import errno
import json
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from support import candidate, command_here, make_rows, result_of, solve, tree_of, write_recipes, write_task

import dsray

pytestmark = pytest.mark.usefixtures("shared_ray")

SPACE = "SPACE = {'slope': {'low': 0.0, 'high': 2.0, 'default': 0.0}}\nfrom tools.lines import line"
METRIC = "from my_maths import mean\n\ndef error(truth, predicted):\n    return mean(abs(truth - predicted))\n"


@pytest.fixture(scope="module")
def run(tmp_path_factory, shared_ray):
    """A run whose candidate and metric import modules that are gone afterwards."""
    folder = tmp_path_factory.mktemp("own")
    task = write_task(folder / "task", make_rows().assign(id=lambda rows: "=" + rows.id.astype("str")))
    (code := folder / "code/tools").mkdir(parents=True)
    (code / "lines.py").write_text("def line(slope):\n    return lambda rows: 10 + slope * rows.x\n")
    write_recipes(code.parent, my_maths="def mean(values):\n    return values.mean()\n", my_metric=METRIC)
    recipes = write_recipes(code.parent, mine=candidate("return line(context.params['slope'])", SPACE))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(code.parent)
        solve(task, folder / "run", recipes=recipes, metric=__import__("my_metric").error, max_nodes=1, folds=2)
    del sys.modules["my_metric"], sys.modules["my_maths"]
    code.parent.rename(folder / "gone")
    return folder / "run"


def test_a_resume_keeps_the_users_files_and_edits(run, capsys):
    before, edited = (run / "submission.csv").read_text(), (run / "best_solution.py").read_text() + "# mine\n"
    for name in ("submission.csv.bak", "submission.zip", "best_solution.py"):
        (run / name).write_text(edited)
    level = optuna.logging.get_verbosity()
    done = command_here(capsys, "resume", run, "--max-nodes", "3")
    assert done.returncode == 0 and "best_solution-edited.py" in done.stdout + done.stderr
    assert (run / "submission.csv").read_text() != before and "# mine" not in (run / "best_solution.py").read_text()
    assert {
        (run / name).read_text() for name in ("submission.csv.bak", "submission.zip", "best_solution-edited.py")
    } == {edited}
    assert optuna.logging.get_verbosity() == level


def test_predictions_replace_only_earlier_predictions(run, tmp_path):
    test, train = run.parent / "task/test.csv", run.parent / "task/train.csv"
    for taken in (train, test, run.parent / "task/sample_submission.csv"):
        with pytest.raises(dsray.DsrayError, match="is not an unchanged output"):
            dsray.predict(run, test, out=taken)
    assert len(pd.read_csv(train)) == 200
    for rows in (train, test):
        dsray.predict(run, rows, out=tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), pd.read_csv(run / "submission.csv"))


def test_formulas_stay_text_except_in_a_submission(run, tmp_path):
    with pytest.warns(UserWarning, match="apostrophe"):
        dsray.predict(run, run.parent / "task/test.csv", out=tmp_path / "out.csv")
    exported = dsray.open_run(run).export(tmp_path / "exported.csv")
    assert [pd.read_csv(file).id[0] for file in (tmp_path / "out.csv", exported)] == ["'=201", "=201"]


def test_a_folder_that_cannot_be_written_gets_a_message(run, capsys, monkeypatch):
    opened = Path.open

    def read_only(path, mode="r", *more, **how):
        if mode.startswith("a"):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        return opened(path, mode, *more, **how)

    monkeypatch.setattr(Path, "open", read_only)
    done = command_here(capsys, "resume", run, "--json")
    assert done.returncode == 1 and "Read-only file system" in json.loads(done.stdout)["error"]


def test_a_run_whose_files_cannot_be_written_still_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("dsray.engine.tables.publisher.write_winner", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        solve(write_task(tmp_path), tmp_path / "run", recipes=write_recipes(tmp_path, a=candidate("")), max_nodes=1)
    assert tree_of(tmp_path / "run").stop.reason == "error"
    assert "could not be written" in result_of(tmp_path / "run")["error"]


def test_later_rows_fail_a_node_and_earlier_rows_travel_with_the_model(tmp_path):
    rows = make_rows().assign(day=pd.date_range("2024", periods=240), lag=lambda rows: rows.y.shift(1))
    recipes = write_recipes(
        tmp_path,
        peeks=candidate("return lambda rows: rows.lag.shift(-1).fillna(10)"),
        smooths=candidate("return lambda rows: rows.lag.fillna(10).rolling(5, min_periods=1).mean()"),
    )
    result = solve(write_task(tmp_path / "task", rows), tmp_path / "run", recipes=recipes, max_nodes=2, folds=2)
    (failed,) = (node for node in tree_of(result.folder).nodes if node.failure)
    assert "peeks" in failed.name and "uses later rows" in failed.failure.message
    test = pd.read_csv(tmp_path / "task/test.csv", dtype=str)
    with dsray.load_model(result.folder) as model:
        np.testing.assert_allclose(model.predict(test[30:32]).y, pd.read_csv(result.output).y[30:32])
        with pytest.warns(UserWarning, match="depend on earlier rows"):
            model.predict(test[-1:].assign(day="2030-01-01"))
