"""What released versions stored, which every later one must open whole. stored/make.py wrote it."""

import json
import pickletools
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scripted_model import ScriptedModel, Solver
from support import command_here, entries_of, mlflow_runs, result_of, tree_of

import dsray
from dsray.analysis.questions.library import Library
from dsray.bench.results import load_outcomes
from dsray.knowledge.cases import CaseFolder
from dsray.predictor.card import MODEL_FORMAT, find_model, read_card

STORED = Path(__file__).parents[1] / "stored"
SMALL = ["--set", "mlflow=false", "--set", "threads=1", "--set", "gpus=0"]


@pytest.fixture(params=sorted(folder.parent.name for folder in STORED.glob("*/run")))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / request.param, tmp_path / "stored"))
    return Path.cwd()


def test_a_run_is_read_reported_and_synced(syncs_here, stored, capsys):
    run, submission = dsray.open_run("run"), pd.read_csv("run/submission.csv")
    board = run.leaderboard()
    assert (run.state, len(board), board.index[0]) == ("ended", run.result["nodes"], run.result["winner"])
    assert board.score.iloc[0] <= run.result["score"], "which may be corrected for the winner's luck"
    if run.result["format"] == 1:  # which has no such correction
        assert board.score.iloc[0] == run.result["score"]
    for node in board.dropna(subset="score").query("step != 'blend'").index:
        held, files = run.predictions(node), stored.glob(f"run/nodes/{node:03}/fold-*.npz")
        saved = np.sort(np.concatenate([np.load(one)["held"] for one in files]))
        shown = np.sort(held.predicted)
        assert min(np.ptp(shown - saved), np.ptp(shown / saved)) < 1e-9, "an adjustment may shift or scale them"
        if not read_card(stored / "run/model").task.adjusts:  # or its score is that of adjusted predictions
            assert (held.actual - held.predicted).abs().max() == pytest.approx(board.score[node], rel=1e-5)
    journal = map(json.loads, (stored / "run/journal.jsonl").read_text().splitlines())
    ends = [entry["event"] for entry in journal if entry["event"]["type"] == "node_finished"]
    assert board.query("status == 'complete'").score.to_dict() == {
        end["node"]: end["score"]["value"] for end in ends if end["score"]
    }
    pd.testing.assert_frame_equal(pd.read_csv(run.export("again.csv")), submission)
    assert board.name.iloc[0] in run.report().read_text()
    assert command_here(capsys, "sync", "run").returncode == 0
    assert len(mlflow_runs(stored / "mlflow.db")[2]) == len(board)


def test_its_model_predicts_and_its_solution_runs(shared_ray, stored):
    submission = pd.read_csv("run/submission.csv")
    np.testing.assert_allclose(dsray.predict("run", "task/test.csv", retrain=True).y, submission.y, rtol=1e-3)
    subprocess.run([sys.executable, "run/best_solution.py"], check=True, capture_output=True)
    np.testing.assert_allclose(pd.read_csv("predictions.csv").y, submission.y, rtol=0.05)


def test_its_model_is_retrained_after_an_upgrade(shared_ray, stored):
    card = json.loads(Path("run/model/model.json").read_text())
    card["versions"] = {node: saved | {"numpy": "1.2.3"} for node, saved in card["versions"].items()}
    Path("run/model/model.json").write_text(json.dumps(card))
    before = {file: file.read_bytes() for file in stored.rglob("*") if file.is_file()}
    answer = dsray.predict("run", "task/test.csv", retrain=True)
    np.testing.assert_allclose(answer.y, pd.read_csv("run/submission.csv").y, rtol=1e-3)
    assert all(file.read_bytes() == content for file, content in before.items())


def test_what_its_saved_models_hold_of_dsray_is_still_there(stored):
    texts = [text for file in stored.rglob("*.pickle") for _, text, _ in pickletools.genops(file.read_bytes()) if text]
    modules = {text for text in texts if isinstance(text, str) and text.startswith("dsray.")}
    assert "dsray.sandbox.context" in modules and all(map(pkgutil.resolve_name, modules))


def test_it_resumes_with_its_own_recipes_and_prompts(shared_ray, stored, capsys):
    before, journal = result_of(stored / "run"), (stored / "run/journal.jsonl").read_text()
    # It would add its case to the folder that it was made with.
    (stored / "run/journal.jsonl").write_text(journal.replace("/tmp/example/cases", str(stored / "cases")))
    with ScriptedModel(Solver()) as server:
        done = command_here(capsys, "resume", "run", "--max-nodes", 6, "--api-base", server.url, *SMALL)
    assert done.returncode == 0 and result_of(stored / "run")["score"] <= before["score"]
    added = tree_of(stored / "run").nodes[before["nodes"] :]
    assert {node.request.author for node in added if node.works} == {"builtin", "model"}
    assert read_card(stored / "run/model").format == MODEL_FORMAT and entries_of(stored / "run")[-1].version > 1
    np.testing.assert_allclose(
        dsray.predict("run", "task/test.csv", retrain=True).y, pd.read_csv("run/submission.csv").y, rtol=1e-3
    )
    assert not list(stored.rglob("*-edited*"))


def test_a_conversation_takes_a_follow_up(shared_ray, stored, capsys):
    def script(ask):
        return f"Final answer: {ask.user[-20:]}" if "Cell" in ask.user else "```python\nprint(len(rows) * 2)\n```"

    with ScriptedModel(script) as server:
        done = command_here(capsys, "ask", "Twice?", "--continue", "chat", "--quiet", "--api-base", server.url)
    assert "120" in done.stdout and "It has 60 rows." in server.asks[0].text
    assert not list(stored.rglob("*-edited*"))


def test_a_case_folder_is_read(stored):
    (case,) = CaseFolder(stored / "cases").entries()
    assert "tabular" in case.labels and "def fit" in case.content


def test_a_helper_library_passes_its_seeds(shared_ray, stored):
    assert "def rows_of" in Library.read(stored / "library").helper
    assert dsray.qa.check("library", "task/train.csv", mlflow=False, quiet=True).score == 1


def test_benchmark_results_are_read(stored):
    assert [outcome.score for outcome in load_outcomes(stored / "results.jsonl").values()] == [0.5]


@pytest.mark.parametrize(
    ("file", "key", "opener"),
    [
        ("run/journal.jsonl", "version", lambda: dsray.open_run("run")),
        ("run/model/model.json", "format", lambda: read_card(find_model(Path("run")))),
        ("cases/metadata.json", "version", lambda: CaseFolder(Path("cases"))),
        ("library/library.json", "format", lambda: Library.read(Path("library"))),
        ("results.jsonl", "version", lambda: load_outcomes(Path("results.jsonl"))),
    ],
)
def test_a_newer_format_is_refused_and_left_alone(stored, file, key, opener):
    newer = json.dumps({key: 1000, "unheard of": True}) + "\n"
    Path(file).write_text(newer)
    with pytest.raises(dsray.DsrayError, match="Upgrade dsray"):
        opener()
    assert Path(file).read_text() == newer
