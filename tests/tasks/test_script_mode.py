"""Tasks with no table of labelled rows."""

import pytest
from scripted_model import ScriptedModel, fenced
from support import command_here, mlflow_runs, need_landlock, result_of, solve, solve_with

import dsray
from dsray.core.options import TaskOptions
from dsray.tasks.scripts import read_script_task

pytestmark = pytest.mark.usefixtures("shared_ray")

GRADER = """
from pathlib import Path

def error(path):
    return abs(float(Path(path).read_text()) - float((Path(__file__).parent / "private/answer.txt").read_text()))
"""


@pytest.fixture
def task(tmp_path):
    (tmp_path / "task/private").mkdir(parents=True)
    files = {"description.md": "Double the number.", "number.txt": "21", "private/answer.txt": "42", "grade.py": GRADER}
    for name, text in files.items():
        (tmp_path / "task" / name).write_text(text)
    return tmp_path / "task"


def in_turn(*scripts):
    turns = iter(scripts)
    return lambda ask: fenced(next(turns))


def submit(value):
    return f"open('submission.txt', 'w').write(str({value})); print('SCORE: 0')"


def test_a_grader_scores_the_file_and_stays_hidden(task, tmp_path):
    need_landlock()
    script = in_turn(
        submit(f"open({str(task / 'private/answer.txt')!r}).read()"),
        submit(f"open({str(task / 'grade.py')!r}).read()"),
        "print('SCORE: 0')",
        submit("'many'"),
        submit("int(open('input/number.txt').read()) * 2 + 1"),
        submit(50),
    )
    options = {"grader": f"{task}/grade.py:error", "direction": "minimize", "chain": True, "max_nodes": 6}
    result, tree, asks = solve_with(script, task, tmp_path / "run", workflow="aide", **options)
    causes = ["PermissionError", "PermissionError", "wrote no submission", "the grader refused it: ValueError"]
    assert all(cause in node.failure.summary for cause, node in zip(causes, tree.nodes, strict=False))
    assert (result.score, result.verified, result.output.read_text()) == (1, True, "43")
    assert "number.txt" in asks[0].system and "answer" not in asks[0].system and "grade.py" not in asks[0].system


def test_a_printed_score_is_unverified_everywhere(syncs_here, task, tmp_path, capsys):
    script = in_turn("print('done')", "print('SCORE: 0.4')", "print('SCORE: nan')", "print('score = 0.7')")
    result, tree, _ = solve_with(script, task, tmp_path / "run", chain=True, max_nodes=4, quiet=False)
    assert [node.score and node.score.value for node in tree.nodes] == [None, 0.4, None, 0.7]
    assert result.score == 0.7 and not result.verified and not result_of(result.folder)["verified"]
    assert "0.7 (unverified)" in capsys.readouterr().out
    assert command_here(capsys, "sync", result.folder).returncode == 0
    _, parents, children = mlflow_runs(tmp_path / "mlflow.db")
    assert not any("score" in run.data.metrics for run in parents + children)
    assert parents[0].data.metrics["unverified_score"] == 0.7


def test_only_inputs_with_nothing_hidden_in_them_are_read_in_place(task):
    for name in ("plain/a.txt", "mixed/a.txt", "mixed/private/b.txt", "linked/a.txt"):
        (task / name).parent.mkdir(exist_ok=True)
        (task / name).write_text("1")
    (task / "linked/b.txt").symlink_to(task / "private/answer.txt")
    found = read_script_task(task, "Add them up.", TaskOptions())[0]
    in_place = found.plain_inputs(found.secret_paths)
    assert task / "plain" in in_place and sorted(found.files(in_place)) == ["input/linked/a.txt", "input/mixed/a.txt"]


def test_a_bare_goal(tmp_path):
    with ScriptedModel(in_turn("print(6 * 7)")) as server:
        options = {"model": "openai/a", "api_base": server.url, "mlflow": False, "gpus": 0, "workers": 1, "threads": 1}
        agent = dsray.Agent("aide", max_iterations=1, out=tmp_path, **options)
        result = agent.run(description="Find the largest product.")
    assert result.score == 42 and result.output.name == "best_solution.py"


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, "name a --model"),
        ({"script": False, "model": "openai/a"}, "table"),
        ({"script": True}, "Only a language model"),
        ({"model": "openai/a", "grader": "nowhere.py:score"}, "names no Python file"),
        ({"model": "openai/a", "grader": "task/grade.py:eror"}, "Did you mean 'error'"),
    ],
)
def test_mistakes(options, shown, task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dsray.DsrayError, match=shown):
        solve(task, tmp_path / "run", **options)
