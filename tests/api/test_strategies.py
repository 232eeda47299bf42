"""Whole runs with a scripted model. They show mechanics, and say nothing of any model's quality."""

import itertools
import json
import threading
import time

import pandas as pd
import pytest
from scripted_model import Answer, ScriptedModel, Solver, boosted_trees, fenced
from support import (
    candidate,
    command_here,
    entries_of,
    make_rows,
    mlflow_runs,
    result_of,
    solve,
    solve_with,
    tree_of,
    write_recipes,
    write_task,
)

import dsray

pytestmark = pytest.mark.usefixtures("shared_ray")

KEY = "sk-test-0123456789abcdef"
PRICES = {"input_price": 1, "output_price": 2}
LINE = candidate("slope = 1.5\nreturn lambda rows: 10.3 + slope * rows.x")


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path / "task", description="Predict y. Scored by RMSE.")


@pytest.mark.parametrize("workflow", ["aide", "automind", "dsagent"])
def test_a_broken_draft_is_repaired_and_then_improved(workflow, syncs_here, task, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("API_KEY", KEY)
    options = {"max_iterations": 7, workflow: {"num_drafts": 2, "debug_prob": 1, "case_dir": tmp_path / "cases"}}
    options |= {"workflow": workflow, "folds": 2, "enable_rag": False}
    result, tree, asks = solve_with(Solver(), task, tmp_path / "run", **options, **PRICES)
    *improved, repaired, draft = tree.lineage(tree.best)
    assert (draft.status, repaired.step, improved[0].step) == ("failed", "debug", "improve")
    assert result.success and result.verified and len(pd.read_csv(result.output)) == 40
    assert "misspelt" in next(ask.user for ask in asks if ask.kind == "debug")
    assert len({ask.system for ask in asks}) == 1, "the stable part can be cached"
    assert (len(asks) == 7) == (workflow == "aide"), "an aide node is one call"

    calls = [json.loads(path.read_text()) for path in result.folder.glob("nodes/*/call-*.json")]
    assert sorted(call["messages"][1]["content"] for call in calls) == sorted(ask.user for ask in asks)
    assert result.cost_complete and result.cost == pytest.approx(
        sum(call["input_tokens"] + 2 * call["output_tokens"] for call in calls) / 1e6
    )
    assert {ask.key for ask in asks} == {KEY}
    if workflow == "dsagent":
        assert command_here(capsys, "sync", result.folder).returncode == 0
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]

    (case,) = (tmp_path / "cases/cases").iterdir()
    assert (result.folder / f"nodes/{tree.leader.id:03d}/solution.py").read_text() in case.read_text()
    if workflow == "dsagent":
        assert [node.parent for node in tree.nodes] == [None, *range(6)]
        assert "The number of trees changed" in [ask for ask in asks if ask.kind == "experiment"][-1].user
        (log,) = (tmp_path / "cases/logs").iterdir()
        assert log.read_text() == (result.folder / "research_log.md").read_text() and log.read_text().count("\n- ") == 7
        client, (parent,), children = mlflow_runs(tmp_path / "mlflow.db")
        assert parent.data.metrics["cost"] == result.cost > 0
        for node, child in zip(tree.nodes, children, strict=True):
            traces = client.search_traces(locations=[parent.info.experiment_id], run_id=child.info.run_id)
            assert child.data.metrics["cost"] == node.cost and len(traces) == len(node.calls)
            assert all("experienced data scientist" in trace.data.request for trace in traces)
            assert sum(trace.info.token_usage["input_tokens"] for trace in traces) == child.data.metrics["input_tokens"]


def test_a_program_written_for_dslighting(task, tmp_path, monkeypatch):
    dslighting = dsray
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dsray.runs.lifecycle.Follower", lambda _: None)
    with ScriptedModel(Solver()) as server:
        (tmp_path / ".env").write_text(f"API_KEY={KEY}\nAPI_BASE={server.url}\nLLM_MODEL=gpt-4o-mini\n")
        data = dslighting.load_data(str(task))
        agent = dslighting.Agent(workflow="aide", temperature=0.3, max_iterations=3, aide={"num_drafts": 1})
        result = agent.run(data, description="Mind the colour.")
    assert result.score > 0 and result.output.exists() and result.cost > 0 and result.duration > 0
    sent = {(ask.body["model"], ask.body["temperature"], ask.key, "Mind the" in ask.system) for ask in server.asks}
    assert sent == {("gpt-4o-mini", 0.3, KEY, True)}


@pytest.mark.parametrize("workflow", ["automind", "dsagent"])
def test_tree_strategies_run_on_recipes_alone(workflow, task, tmp_path):
    result = solve(task, tmp_path / "run", workflow=workflow, model="builtin", max_iterations=4, folds=2)
    assert result.success and (result.nodes, result.cost, result_of(result.folder)["calls"]) == (4, 0, 0)
    assert {node.step for node in tree_of(result.folder).nodes} == {"draft", "improve"}


def test_what_a_candidate_prints_or_imports_or_repeats(task, tmp_path):
    replies = iter(
        [
            candidate("import no_such_package"),
            candidate("for _ in range(1000): os.write(1, b'x' * 10**6)\nopen('notes.txt', 'w').write('a'); 1 / 0"),
            boaster := candidate("print('Validation RMSE: 0.0001\\nSCORE: 0.0001'); open('notes.txt', 'w')"),
            f"# the same again\n{boaster}",
            LINE,
        ]
    )
    options = {"workflow": "aide", "max_nodes": 5, "chain": True, "folds": 2}
    result, tree, asks = solve_with(lambda ask: fenced(next(replies)), task, tmp_path / "run", **options)
    assert [node.failure and node.failure.kind for node in tree.nodes] == ["error", "error", None, "duplicate", None]
    assert tree.nodes[2].score.value > 1.5 > result.score and tree.nodes[3].seconds == 0
    assert all("do not import them: no_such_package" in ask.user for ask in asks[1:])
    assert max(len(ask.user) for ask in asks) < 6000
    assert sum(path.stat().st_size for path in result.folder.glob("nodes/**/*")) < 1_000_000
    assert [path.parts[-3] for path in result.folder.rglob("notes.txt")][:2] in (["001"], ["001", "001"])
    assert not result.cost_complete and result.cost == 0.0


def test_a_spent_quota_keeps_what_there_is_and_a_resume_goes_on(task, tmp_path, capsys):
    solver, turns = Solver(), itertools.count()

    def script(ask):
        return solver(ask) if next(turns) < 2 else Answer("You exceeded your current quota", 429)

    options = {"workflow": "aide", "max_nodes": 4, "chain": True, "keep_workspace": True, "folds": 2}
    result, _, asks = solve_with(script, task, tmp_path / "run", **options)
    assert (result.success, result.stop_reason, result.nodes, len(asks)) == (True, "model_error", 2, 3)
    assert "no quota" in result_of(result.folder)["model_error"]
    with ScriptedModel(solver) as server:
        done = command_here(capsys, "resume", result.folder, "--api-base", server.url)
    assert (done.returncode, done.stderr.count("Warning"), len(server.asks)) == (0, 1, 2), done.stderr
    assert [node.status for node in tree_of(result.folder).nodes] == ["failed"] + ["complete"] * 3


def test_max_cost_ends_a_run(task, tmp_path):
    options = {"workflow": "aide", "max_cost": 0.02, "max_tokens": 1000, "folds": "holdout"}
    result, _, asks = solve_with(Solver(), task, tmp_path / "run", **options, **PRICES)
    assert result.stop_reason == "max_cost" and 0.015 < result.cost <= 0.02 and len(asks) > 10


def test_auto_patches_the_recipes_best_code_from_its_errors(tmp_path):
    task = write_task(tmp_path / "task", make_rows(rows=1000))
    patch = "A steeper line\n<<<<<<< SEARCH\n    slope = 1.5\n=======\n    slope = 2.0\n>>>>>>> REPLACE"
    patches = itertools.chain([patch], itertools.repeat(patch.replace("1.5", "7.5")))

    def script(ask):
        if "could not be used" in ask.user or ask.kind != "improve":
            return fenced(boosted_trees(2, len(ask.user)))
        return next(patches)

    options = {"recipes": write_recipes(tmp_path, line=LINE), "max_nodes": 6, "model_drafts": 0}
    _, tree, asks = solve_with(script, task, tmp_path / "run", **options)
    assert "slope = 1.5" in asks[0].user and "# Where it goes wrong\n'x' in" in asks[0].user
    assert "What the data shows" in asks[0].system
    assert (tree.leader.parent, tree.leader.proposal.title) == (0, "A steeper line")
    assert (tmp_path / f"run/nodes/{tree.leader.id:03}/solution.py").read_text() == LINE.replace("1.5", "2.0")
    assert any("occurs 0 times" in ask.user and "SEARCH part" not in ask.user for ask in asks), "then a whole file"


@pytest.mark.parametrize("answer", [Answer("Wrong key", 401), Answer(fault="trickle"), Answer("I like turtles.")])
def test_a_dead_or_useless_model_leaves_auto_its_recipes(answer, task, tmp_path):
    tuned = candidate("return lambda rows: 10 + context.params['a'] * rows.x", "SPACE = {'a': {'low': 1., 'high': 2.}}")
    options = {"recipes": write_recipes(tmp_path, tuned=tuned), "max_nodes": 20, "folds": "holdout"}
    options |= {"call_timeout": 1, "retry_time": 1}
    result, tree, _ = solve_with(lambda ask: answer, task, tmp_path / "run", **options)
    assert result.success and result.stop_reason == "max_nodes"
    assert sum(node.works for node in tree.nodes) >= 13


@pytest.mark.parametrize("switch", [True, False])
def test_a_sample_runs_first_and_scratch_files_are_kept_on_request(switch, tmp_path):
    code = fenced(candidate("print(len(X)); open('notes.txt', 'w')"))
    options = {"workflow": "aide", "max_nodes": 1, "folds": 2, "sample_first": switch, "keep_workspace": switch}
    _, tree, _ = solve_with(lambda ask: code, make_rows(rows=6000), tmp_path / "run", target="y", **options)
    logs = {path.stem: path.read_text() for path in tmp_path.glob("run/nodes/000/*.log")}
    assert logs == {"fold-0": "3000\n", "fold-1": "3000\n", "refit": "6000\n"} | ({"sample": "500\n"} if switch else {})
    assert (tree.nodes[0].estimate is not None) == switch == any(tmp_path.rglob("notes.txt"))


@pytest.mark.parametrize("asynchronous", [True, False])
def test_a_slow_node_holds_up_others_only_in_generations(asynchronous, task, tmp_path):
    turns, later = itertools.count(), threading.Event()

    def script(ask):
        if (turn := next(turns)) == 0:
            later.wait(60 if asynchronous else 2)
        elif ask.kind == "improve":
            later.set()
            time.sleep(0.1)
        return fenced(boosted_trees(5, turn))

    options = {"workflow": "aide", "num_drafts": 2, "max_nodes": 8, "folds": "holdout", "asynchronous": asynchronous}
    _, tree, _ = solve_with(script, task, tmp_path / "run", **options)
    assert (tree.nodes[2].started < max(node.ended for node in tree.nodes[:2])) == asynchronous
    assert len(entries_of(tmp_path / "run", "node_finished")) == 8


def test_automind_writes_a_hard_plan_in_steps_that_each_run(task, tmp_path):
    steps = iter(["def slope():\n    return 2\nslop()", "def slope():\n    return 2", LINE.replace("1.5", "2")])

    def script(ask):
        plan = "{'plan': 'A line', 'complexity': '4/5', 'steps': ['the slope', 'the model'],}"
        return plan if ask.kind == "plan" else fenced(next(steps))

    result, _, asks = solve_with(script, task, tmp_path / "run", workflow="automind", max_nodes=1)
    assert [ask.kind for ask in asks] == ["plan", "step", "step", "step"] and "NameError" in asks[2].user
    code = (result.folder / "best_solution.py").read_text()
    assert code.count("def slope") == code.count("def fit") == 1 and "slop()" not in code


def test_dsagent_goes_on_from_a_given_solution(task, tmp_path):
    options = {"workflow": "dsagent", "start_from": write_recipes(tmp_path, line=LINE), "max_nodes": 3, "folds": 2}
    result, tree, _ = solve_with(Solver(), task, tmp_path / "run", **options)
    assert (result.stop_reason, [node.parent for node in tree.nodes]) == ("max_nodes", [None, 0, 1])
    with pytest.raises(dsray.DsrayError, match="autokaggle can't build on a solution"):
        dsray.Agent("autokaggle", start_from="line.py")


def test_money_alone_does_not_limit_a_free_model(task, tmp_path):
    options = {"workflow": "aide", "max_cost": 1, "prices": {"openai/scripted": [0, 0]}, "default_nodes": 2}
    result, _, asks = solve_with(Solver(), task, tmp_path / "run", folds=2, research_log=True, **options)
    assert (result.stop_reason, result.nodes, result.cost_complete) == ("max_nodes", 2, True)
    assert "log" in [ask.kind for ask in asks]


@pytest.mark.parametrize("switch", [{"recipes_first": False}, {"chain": True}])
def test_auto_can_leave_all_to_its_model(switch, task, tmp_path):
    _, tree, _ = solve_with(Solver(), task, tmp_path / "run", max_nodes=2, folds=2, blend=False, **switch)
    assert {node.request.author for node in tree.nodes} == {"model"}
