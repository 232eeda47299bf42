"""A model writes the reader and the metric of a task that dsray can't read. The replies are scripted."""

import json

import numpy as np
import pandas as pd
import pytest
from scripted_model import ScriptedModel
from support import make_rows, need_landlock, result_of, solve_with

from dsray import DsrayError
from dsray.core.options import TaskOptions
from dsray.journal.folder import RunFolder
from dsray.runs.inputs import Inputs
from dsray.runs.presets import resolve_options
from dsray.sandbox.task_code import TaskCodeFailed
from dsray.scoring.scores import score
from dsray.tasks.scripts import Folder
from dsray.tasks.task import Task
from dsray.tasks.written.reading import read_written_task

CODE = '''"""A row is a line of a log."""
import numpy as np
import pandas as pd

PROBLEM = "regression"
TARGETS = ["y"]
METRIC = "worst_colour"
DIRECTION = "minimize"


def read(folder):
    train, test = (pd.read_csv(next(folder.glob(name)), sep="~") for name in ("old*", "new*"))
    return train, test


def score(rows, predicted):
    return (rows.y - predicted).abs().groupby(rows.colour).mean().max()


def submit(test, predicted, sample):
    return pd.DataFrame({"key": "k" + test.id.astype(str), "answer": predicted})
'''
ROWS = make_rows()


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "task").mkdir()
    ROWS[:200].to_csv(folder / "old.log", sep="~", index=False)
    ROWS[200:].drop(columns=["y", "colour"]).to_csv(folder / "new.log", sep="~", index=False)
    pd.DataFrame({"key": "k" + ROWS.id[200:].astype(str), "answer": 0}).to_csv(
        folder / "sample_submission.csv", index=False
    )
    (folder / "description.md").write_text("Submissions are scored by how far off they are for the hardest colour.")
    (folder / "private").mkdir()
    ROWS[200:].to_csv(folder / "private/answers.csv", index=False)
    return folder


def read(code, folder):
    (scratch := folder.parent / "scratch").mkdir()
    return read_written_task(code, Folder.of(folder, None), scratch, TaskOptions(), 60, False)


def test_the_metric_sees_columns_that_candidates_dont_and_survives_storage(folder, tmp_path):
    task, summary = read(CODE, folder)
    assert summary.written_by_model and list(task.dataset.train) == ["x", "count"]
    task.save(tmp_path / "saved")
    loaded, rows = Task.load(tmp_path / "saved"), task.scored_rows
    off = (ROWS.colour[task.file_rows[rows]] == "red").to_numpy() * np.resize([3.0, -3.0], len(rows))
    assert score(loaded, rows, task.labels[rows] + off).value == pytest.approx(3, rel=0.1)
    assert loaded.submission(np.arange(40.0), None).iloc[5].tolist() == ["k206", 5]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"minimize"', '"maximize"', "right predictions minimize"),
        ("(rows.y - predicted)", "rows.y", "the same score"),
        ('"k" + ', '"j" + ', "left out 'k201'"),
        ('["y"]', '["z"]', "lack 'z'"),
        ("    return train", "    open(FOLDER + '/private/answers.csv')\n    return train", "PermissionError"),
        ("    return train", "    open(FOLDER + '/old.log', 'w')\n    return train", "Read-only|PermissionError"),
        (
            "train, test\n",
            "[t.assign(a_path=[FOLDER + f'/../{i}.npy' for i in t.id]) for t in (train, test)]\n",
            "outside the task",
        ),
    ],
)
def test_code_that_is_wrong_or_reaches_too_far_is_refused(folder, old, new, fault):
    need_landlock()
    for row in ROWS.id if "npy" in new else ():
        np.save(folder.parent / f"{row}.npy", np.zeros(9))
    with pytest.raises(TaskCodeFailed, match=fault):
        read(CODE.replace(old, new) + f"FOLDER = {str(folder)!r}\n", folder)


def test_a_run_mends_the_code_pays_for_it_and_says_whose_metric_it_is(shared_ray, folder, tmp_path):
    replies = [f"```python\n{code}```" for code in (CODE.replace("sep=", "cut="), CODE)]
    options = {"max_nodes": 1, "recipes": ["linear"], "input_price": 1, "output_price": 1, "folds": 2}
    result, tree, asks = solve_with(lambda ask: replies.pop(0), folder, tmp_path / "run", **options)
    assert result.verified and result.model_written_metric and result_of(result.folder)["calls"] == 2 == len(asks)
    assert result.cost > 0 and "task_code.py" in tree.start.task.warnings[0]
    assert (
        "`read` raised TypeError"
        in json.loads((result.folder / "task/calls/1.json").read_text())["messages"][0]["content"]
    )
    assert (result.folder / "task_code.py").read_text().strip() == CODE.strip()
    assert (pd.read_csv(result.output).answer - ROWS.y[200:].to_numpy()).abs().mean() < 0.8


def read_with(script, folder, **options):
    with ScriptedModel(script) as server:
        options = resolve_options("auto", {"model": "openai/scripted", "api_base": server.url} | options)
        return Inputs(folder, None).read(options, lambda name: RunFolder(folder.parent / "run"))


def test_scripts_are_left_where_the_code_keeps_failing(folder):
    task, summary = read_with(lambda ask: f"```python\n{CODE.replace('sep=', 'cut=')}```", folder)
    assert (summary.verified, summary.direction, summary.written_by_model, len(summary.calls)) == (
        False,
        "minimize",
        False,
        3,
    )
    assert "own reader failed too" in summary.warnings[0] and len(task.inputs) == 4


def test_a_model_may_decline_and_a_task_that_is_no_competition_costs_no_call(folder):
    (folder / "description.md").write_text("Lower is better.")
    assert len(read_with(lambda ask: "NO_ROWS", folder)[1].calls) == 1
    (folder / "sample_submission.csv").unlink()
    assert read_with(lambda ask: pytest.fail("the model was asked"), folder)[1].calls == ()


def test_a_mistake_in_the_users_own_options_costs_no_call(folder):
    with pytest.raises(DsrayError, match=r"nope\.csv"):
        read_with(lambda ask: pytest.fail("the model was asked"), folder, train="nope.csv")
