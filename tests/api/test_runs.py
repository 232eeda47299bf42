"""Whole runs from Python, on real Ray, Optuna and MLflow."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    Story,
    candidate,
    command_here,
    entries_of,
    infer,
    make_rows,
    mlflow_runs,
    need_landlock,
    result_of,
    solve,
    tree_of,
    write_recipes,
    write_task,
)

import dsray
from dsray.core.code.space import read_space
from dsray.core.events import Limits, RunStopped
from dsray.runs.limits import resumed_limits
from dsray.runs.presets import resolve_options
from dsray.runs.search_setup import Templates, prepare_search
from dsray.scoring.selection import corrected_score
from dsray.tasks.task import Task

pytestmark = pytest.mark.usefixtures("shared_ray")

LINE = candidate("return lambda rows: 10.3 + 2 * rows.x")
SPACE = "SPACE = {'shift': {'low': 0.0, 'high': 0.1}}"


@pytest.fixture(scope="module")
def built_in(tmp_path_factory, shared_ray):
    """One run of the built-in recipes, which several tests look at."""
    folder = tmp_path_factory.mktemp("built-in")
    task = write_task(folder / "task", make_rows("binary", 500), "Scored on log loss.", {"y": 0.5}, test_rows=200)
    return solve(dsray.load_data(task), folder / "run", max_nodes=10, mlflow=True)


def test_the_result_and_submission(built_in):
    submission, answers = pd.read_csv(built_in.output), make_rows("binary", 500)[-200:]
    assert list(submission) == ["id", "y"] and list(submission.id) == list(answers.id)
    assert ((submission.y > 0.5).to_numpy() == (answers.y == "yes")).mean() > 0.85
    assert built_in.success and built_in.verified and built_in.cost == 0.0 and built_in.duration > 0
    stored = result_of(built_in.folder)
    assert (stored["nodes"], stored["failed_nodes"], stored["stop_reason"]) == (10, 0, "max_nodes")
    assert (stored["metric"], stored["direction"], stored["score"]) == ("logloss", "minimize", built_in.score)


def test_every_score_can_be_recomputed_from_the_kept_predictions(built_in):
    from scipy.special import expit, logit
    from sklearn.metrics import log_loss

    task, tree = Task.load(built_in.folder / "task"), tree_of(built_in.folder)
    for node in tree.nodes:
        kept = [np.load(built_in.folder / f"nodes/{node.id:03d}/fold-{fold}.npz") for fold in sorted(node.folds)]
        assert {len(arrays["test"]) for arrays in kept} == {200}
        if node.score:
            held = np.concatenate([arrays["held"] for arrays in kept])
            assert log_loss(task.labels[task.scored_rows], held) == pytest.approx(node.score.value)
        if node.id == tree.stop.winner:
            averaged = np.mean([logit(arrays["test"]) for arrays in kept], axis=0)
            weights = node.proposal.weights or {node.id: 1}
            refits = {n: np.load(built_in.folder / f"nodes/{n:03d}/refit.npz")["test"] for n in weights}
            refitted = sum(weight * logit(refits[member]) for member, weight in weights.items())
            np.testing.assert_allclose(pd.read_csv(built_in.output).y, expit((averaged + refitted) / 2), atol=1e-4)
    assert tree.winner.score.value == min(node.score.value for node in tree.nodes if node.score)
    assert built_in.score == (corrected_score(tree, tree.winner) or tree.winner.score.value)
    assert {"draft", "improve", "blend"} <= {node.step for node in tree.nodes}


def test_the_model_reproduces_the_submission(built_in, tmp_path):
    dsray.predict(built_in.folder, built_in.folder.parent / "task/test.csv", tmp_path / "again.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "again.csv"), pd.read_csv(built_in.output), rtol=1e-9)


def test_mlflow_holds_every_node(built_in):
    client, (parent,), children = mlflow_runs(built_in.folder.parent / "mlflow.db")
    tree = tree_of(built_in.folder)
    assert parent.info.status == "FINISHED" and parent.data.metrics["score"] == built_in.score
    for node, child in zip(tree.nodes, children, strict=True):
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert (child.data.params["operator"], child.data.params["parent"]) == (node.step, str(node.parent))
        assert child.data.metrics.get("score") == (node.score.value if node.score else None)
        assert ("partial_score" in child.data.metrics) == (node.status == "partial")
        refit = sum(e.event.seconds for e in entries_of(built_in.folder, "node_refitted") if e.event.node == node.id)
        assert child.data.metrics["cost"] == 0
        assert node.seconds - refit - 1e-6 <= child.data.metrics["seconds"] <= node.seconds
        assert ("winner" in child.data.tags) == (node.id == tree.stop.winner)
        code = Path(client.download_artifacts(child.info.run_id, "solution.py")).read_text()
        assert code == (built_in.folder / f"nodes/{node.id:03d}/solution.py").read_text()


def test_resuming_an_ended_run_fills_another_store_once(built_in, syncs_here, tmp_path, capsys):
    journal = (built_in.folder / "journal.jsonl").read_bytes()
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/a.db"
    done = command_here(capsys, "resume", built_in.folder)
    assert done.returncode == 0 and "already ended" in done.stdout
    assert len(mlflow_runs(tmp_path / "a.db")[2]) == 10
    assert command_here(capsys, "sync", built_in.folder).returncode == 0
    _, parents, children = mlflow_runs(tmp_path / "a.db")
    assert (len(parents), len(children)) == (1, 10)
    assert (built_in.folder / "journal.jsonl").read_bytes() == journal


def test_two_candidates_run_at_the_same_time(tmp_path):
    code = candidate("print(time.time()); time.sleep(2); print(time.time())")
    recipes = write_recipes(tmp_path, first=code, second=code)
    solve(write_task(tmp_path / "task"), tmp_path / "run", recipes=recipes, folds="holdout", refit=False, blend=False)
    logs = [(tmp_path / f"run/nodes/00{node}/fold-0.log").read_text().split() for node in (0, 1)]
    starts, ends = np.array(logs, dtype=float).T
    assert starts.max() < ends.min()
    assert result_of(tmp_path / "run")["stop_reason"] == "exhausted"
    assert not (tmp_path / "mlflow.db").exists(), "solve turns the option mlflow off"
    assert [(node.step, node.refitted) for node in tree_of(tmp_path / "run").nodes] == [("draft", False)] * 2


def test_a_better_branch_gets_more_nodes_and_the_journal_says_why(tmp_path):
    worse = candidate("return lambda rows: rows.x + 30 + context.params['shift']", SPACE)
    better = candidate("return lambda rows: 2 * rows.x + 10 + context.params['shift']", SPACE)
    recipes = write_recipes(tmp_path, worse=worse, better=better)
    result = solve(write_task(tmp_path / "task"), tmp_path / "run", recipes=recipes, max_nodes=24, branch_patience=2)
    tree = tree_of(result.folder)
    counts = Counter(node.branch for node in tree.nodes)
    assert counts[1] > 3 * counts[0]
    assert "pruner" in tree.dropped[0] and 1 not in tree.dropped
    reasons = [node.request.reason for node in tree.nodes if node.step == "tune"]
    assert all("Optuna" in reason for reason in reasons[:15]) and reasons[-1].startswith("late in the run")
    for node in (node for node in tree.nodes if node.step == "tune"):
        code = (result.folder / f"nodes/{node.id:03d}/solution.py").read_text()
        assert read_space(code)["shift"].start == node.proposal.params["shift"]
    assert all(len(node.folds) == 1 for node in tree.branch(0)[2:]), "a hopeless node stops after one fold"
    assert tree.leader.proposal.params["shift"] > 0.05


def test_a_bad_candidate_costs_only_its_own_node(tmp_path):
    need_landlock()
    task, out = write_task(tmp_path / "task"), tmp_path / "run"
    before = {path: path.read_bytes() for path in task.iterdir()}
    bad = {
        "crashes": ("crash", "os.abort()"),
        "hangs": ("timeout", "time.sleep(600)"),
        "eats_memory": ("memory", "hoard = b'x' * 10**9; time.sleep(600)"),
        "leaves_children": ("error", "subprocess.Popen(['sleep', '600.25'], start_new_session=True); 1 / 0"),
        "reads_the_training_file": ("error", f"open({str(task / 'train.csv')!r}).read()"),
        "reads_the_runs_labels": ("error", f"np.load({str(out / 'task/rows.npz')!r})"),
        "overwrites_its_input": ("error", f"open({str(task / 'train.csv')!r}, 'w')"),
        "forges_its_output": ("invalid", "os.write(3, b'12345678'); os._exit(0)"),
        "does_not_parse": ("invalid", "return ("),
    }
    codes = {name: candidate(body) for name, (_, body) in bad.items()}
    codes["spoils_its_copy"] = candidate("X['x'] = 0; context.test['x'] = 0; y[:] = 0; print('rmse: 0.0')")
    recipes = write_recipes(tmp_path, **codes, honest=LINE)
    result = solve(task, out, recipes=recipes, num_drafts=20, node_time="3s", memory="600MB", blend=False, race=False)
    nodes = {node.request.idea.name.removesuffix(".py"): node for node in tree_of(out).nodes}
    assert {name: nodes[name].failure.kind for name in bad} == {name: kind for name, (kind, _) in bad.items()}
    assert nodes["spoils_its_copy"].score.value > 9
    assert result.confined and result.score == nodes["honest"].score.value < 1
    np.testing.assert_allclose(pd.read_csv(result.output).y, 10.3 + 2 * make_rows().x[-40:])
    assert {path: path.read_bytes() for path in task.iterdir()} == before
    assert "600.25" not in subprocess.check_output(["ps", "-eo", "args"], text=True)


def test_a_blend_wins_where_it_is_better_and_its_code_reproduces_it(tmp_path):
    high = candidate("return lambda rows: 11.3 + 2 * rows.x  # ''' and \\n must survive", SPACE)
    recipes = write_recipes(tmp_path, high=high, low=candidate("return lambda rows: 9.3 + 2 * rows.x"))
    blended = solve(make_rows(), tmp_path / "run", recipes=recipes, target="y", tune_prob=0)
    tree = tree_of(blended.folder)
    assert tree.best.step == "blend" and blended.score < 0.7 * tree.leader.score.value
    assert len(pd.read_csv(blended.output)) == 240
    predicted = dsray.predict(blended.folder, make_rows()[:5]).y
    np.testing.assert_allclose(predicted, 10.3 + 2 * make_rows().x[:5], atol=0.2)
    again = solve(make_rows(), tmp_path / "again", recipes=[blended.folder / "best_solution.py"], target="y")
    assert again.score == pytest.approx(blended.score, rel=0.02)


def test_a_node_that_starts_well_and_falls_behind_loses_its_last_folds(tmp_path):
    lucky = candidate(
        "time.sleep(0.3)\nreturn lambda r: 10.3 + 2 * r.x + (9 if context.seed else r.colour == 'red') - 0.3"
    )
    recipes = write_recipes(tmp_path, line=LINE, lucky=lucky)
    options = {"recipes": recipes, "target": "y", "folds": 8, "asynchronous": False, "workers": 1}
    first, second = tree_of(solve(make_rows(), tmp_path / "run", **options).folder).nodes
    assert second.folds[0].loss < first.folds[0].loss
    assert (second.status, second.verdict) == ("partial", "behind node 0 on 2 folds, and no help to the blend")


@pytest.mark.parametrize("keep", [True, False])
def test_a_failed_job_leaves_its_scratch_files_on_request(keep, tmp_path):
    recipes = write_recipes(tmp_path, broken=candidate("open('notes.txt', 'w')\n1 / 0"))
    solve(make_rows(), tmp_path / "run", recipes=recipes, target="y", keep_workspace_on_failure=keep)
    assert any(tmp_path.rglob("notes.txt")) == keep


def test_a_template_is_debugged_improved_and_refitted(tmp_path):
    (tmp_path / "mine.py.j2").write_text(
        "{% block recipe %}\nname: mine\nsettings: {broken: true, slope: 0}\n"
        "improvements: [{name: use x, settings: {slope: 2}}]\n"
        "remedies: [{name: mend, kinds: [error], match: ZeroDivision, settings: {broken: false}}]\n{% endblock %}\n"
        "{% block code %}\n"
        + candidate("{{ '1 / 0' if broken }}\nreturn lambda rows: rows.x * {{ slope }} + len(y) / 16")
        + "{% endblock %}"
    )
    (tmp_path / "mine.yaml").write_text("recipes: [mine.py.j2]\nfolds: 3\nblend: false\n")
    result = solve(write_task(tmp_path / "task"), tmp_path / "run", strategy=tmp_path / "mine.yaml", folds="holdout")
    story = [(node.name, node.parent, node.status) for node in tree_of(result.folder).nodes]
    assert story == [
        ("000 draft: mine", None, "failed"),
        ("001 debug: mend", 0, "complete"),
        ("002 improve: use x", 1, "complete"),
    ]
    assert [entry.event.node for entry in entries_of(result.folder, "node_refitted")] == [2]
    np.testing.assert_allclose(pd.read_csv(result.output).y, 2 * make_rows().x[-40:] + 200 / 16)


def test_a_broken_mlflow_costs_only_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://user:hunter2@store")
    result = solve(
        write_task(tmp_path / "task"),
        tmp_path / "run",
        recipes=write_recipes(tmp_path, a=LINE),
        quiet=False,
        mlflow=True,
    )
    printed = capsys.readouterr()
    assert result.success and "MLflow lacks some of this run" in printed.err
    assert "hunter2" not in printed.out + printed.err + (result.folder / "mlflow.log").read_text()


def test_a_kill_just_after_invalid_code_was_proposed_does_not_wedge_the_run(tmp_path, capsys):
    recipes = write_recipes(tmp_path, invalid=candidate("pass", "GPU = 'yes'"))
    out = solve(write_task(tmp_path / "task"), tmp_path / "run", recipes=recipes).folder
    lines = (out / "journal.jsonl").read_text().splitlines(keepends=True)
    (out / "journal.jsonl").write_text("".join(lines[: ["node_proposed" in line for line in lines].index(True) + 1]))
    assert "GPU must be True, False or" in command_here(capsys, "resume", out).stderr
    assert tree_of(out).nodes[0].failure.kind == "invalid"


def test_a_resume_with_more_time_drafts_a_recipe_that_was_too_slow(tmp_path):
    options = resolve_options("auto", {})
    templates, (task, summary) = Templates.gather(options), infer(make_rows(), target="y")
    templates.recipes["builtin/slow.py"] = (
        "from dsray.recipes import Recipe, recipe\n@recipe\ndef slow(data):\n"
        "    return Recipe('slow', seconds=10, most_share=0.5)\ndef fit(X, y, context): pass"
    )
    story = Story(seconds=60)
    story.record(RunStopped(reason="time", winner=None), elapsed=60)
    limits = story.tree.limits, resumed_limits(story.tree, Limits(seconds=600))
    first, resumed = (prepare_search(task, summary, options, templates, 0, own, story.tree) for own in limits)
    assert "slow" not in first.catalog.drafts and "slow" in resumed.catalog.drafts
