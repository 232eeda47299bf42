"""A model that takes several turns for a node, in whole runs."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from machine_rows import machine_rows
from scripted_model import Answer, fenced
from support import candidate, infer, make_rows, solve_with, write_recipes, write_task

from dsray.core.options import TaskOptions
from dsray.data.sources import read_tables
from dsray.engine.tables.trials import trial_rows
from dsray.runs.presets import resolve_options
from dsray.tasks.infer import infer_task
from dsray.tasks.task import Task

MEMORISER = """import numpy as np
KNOWN = {known}
def fit(X, y, context):
    print("trained on", len(X))
    return lambda rows: np.array([KNOWN.get(x, y.mean()) for x in rows.x])"""


def test_a_model_that_memorises_every_label_that_it_sees_gains_nothing(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"id": range(1240), "x": random.permutation(1240) + 0.5, "y": random.normal(size=1240).round(2)}
    )

    def script(ask):
        if "# Improve" in ask.text:
            return fenced(candidate("nothing = 1"))
        if ask.turn == 0:
            return fenced("print(dict(zip(X.x.tolist(), y.tolist())))", "Let me look.")
        if ask.turn == 1:
            return fenced("# try\n" + MEMORISER.format(known=re.search(r"\{.*\}", ask.user)[0]))
        return "Final answer: Recall the labels. It is a table."

    options = {"recipes": write_recipes(tmp_path, mean=candidate("pass")), "max_nodes": 4, "blend": False}
    _, tree, asks = solve_with(script, write_task(tmp_path / "task", rows), tmp_path / "run", race=False, **options)
    tried = next(ask.user for ask in asks if ask.turn == 2)
    assert re.search(r"It scored 0(\.0+)? in .* The best solution so far scores", tried), "it knows those rows"
    node = next(node for node in tree.nodes if node.by_model and node.step == "draft")
    assert node.proposal.title == "Recall the labels" and len(node.calls) == 3
    assert node.score.value == pytest.approx(tree.nodes[0].score.value) and node.training_score < node.score.value
    assert len(Task.load(tmp_path / "run/task").scored_rows) == 1000


def test_a_module_that_fails_is_mended_in_its_own_node_and_its_results_are_shown_later(tmp_path):
    broken = candidate("print('slope found'); slop = 2\nreturn lambda rows: 10 + slope * rows.x")
    line = "print('slope found'); slop = 2"
    fix = f"A line\n<<<<<<< SEARCH\n{line}\n=======\n{line.replace('slop =', 'slope =')}\n>>>>>>> REPLACE"

    def script(ask):
        if ask.turn == 0:
            return Answer(calls=[("run_python", {"code": "X.join(pd.DataFrame(np.eye(len(X), 20))).describe()"})])
        return fenced(broken, "A line") if ask.turn == 1 else fix

    options = {"recipes": write_recipes(tmp_path, mean=candidate("pass")), "max_nodes": 5, "asynchronous": False}
    task = write_task(tmp_path / "task", make_rows(rows=1240))
    _, tree, asks = solve_with(script, task, tmp_path / "run", parallel_calls=1, **options)
    assert "up to 4 turns" in asks[0].user and "..." not in asks[1].user and "NameError" in asks[2].user
    assert tree.leader.step == "draft" and len(tree.leader.calls) == 3
    prompt = next(ask.user for ask in asks if ask.kind == "improve")
    assert re.search(r"By fold: .* s\)\.\nOn the first fold's own training rows", prompt)
    assert "# The end of what it printed\nslope found" in prompt


@pytest.mark.parametrize("options", [{}, {"group_column": "shop"}, {"time_column": "shop"}, {"folds": "holdout"}])
def test_no_row_that_cells_see_is_scored_or_shares_a_group_with_one(tmp_path, options):
    folder = write_task(tmp_path, make_rows(rows=1240).assign(shop=np.arange(1240) // 10))
    task, _ = infer_task(read_tables(folder, given := TaskOptions(**options)), given, spare_rows=True)
    seen = np.concatenate(trial_rows(task, 0))
    assert len(seen) >= 190 and not np.isin(seen, task.scored_rows).any()
    if (groups := task.dataset.splitter.groups) is not None:
        assert not np.isin(groups[seen], groups[task.scored_rows]).any()


def test_where_every_row_is_scored_there_are_no_turns():
    assert trial_rows(infer(make_rows(rows=1240), target="y")[0], 0) is None


@pytest.mark.parametrize(
    ("strategy", "limits", "turns"),
    [("auto", {}, 4), ("auto", {"time": 60}, 1), ("auto", {"max_cost": 0.2}, 1), ("aide", {}, 1)],
)
def test_turns_are_autos_default_where_the_budget_allows(strategy, limits, turns):
    assert resolve_options(strategy, {"model": "openai/scripted"} | limits).most_turns == turns


def test_a_real_models_conversation_replays(tmp_path):
    """A language model wrote these replies through experiments/relay.py, from the prompts alone."""
    replies = [file.read_text() for file in sorted(Path(__file__).with_name("recorded").iterdir())]
    options = {"recipes": write_recipes(tmp_path, mean=candidate("pass")), "max_nodes": 2, "tool_calls": "text"}
    task = write_task(tmp_path / "task", machine_rows(), test_rows=600)
    _, tree, asks = solve_with(lambda ask: replies[ask.turn], task, tmp_path / "run", **options)
    assert [ask.user[:7] for ask in asks[1:]] == ["Cell 1:", "Cell 2:"]
    assert tree.leader.proposal.title == "Fitted formula" and tree.leader.score.value < 0.32
