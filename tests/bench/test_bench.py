"""`dsray bench`, with real runs, a real peer process and a real MLflow."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from mlflow import MlflowClient
from support import (
    DSRAY,
    candidate,
    command_here,
    entries_of,
    make_rows,
    need,
    wait_until,
    write_definition,
    write_graded_task,
    write_recipes,
    write_task,
)

from dsray import DsrayError
from dsray.bench.definition import check, read_definition
from dsray.bench.dispatch import run_cells
from dsray.bench.grading import find_answers
from dsray.bench.results import Outcome, load_outcomes
from dsray.bench.shares import CellShare, divided
from dsray.bench.summary import Summary
from dsray.core.utils.files import locked
from dsray.workers.shares import Machine, chosen_parts

COPY_SAMPLE = "import shutil, sys; shutil.copy(sys.argv[1] + '/sample_submission.csv', sys.argv[2])"
PEER = {"command": [sys.executable, "-c", COPY_SAMPLE, "{public}", "{submission}"]}


def test_an_interrupted_benchmark_goes_on_grades_and_logs_each_cell_once(tmp_path, capsys):
    space = "SPACE = {'slope': {'low': 1.9, 'high': 2.1}}"
    write_recipes(
        tmp_path, line=candidate("time.sleep(0.2)\nreturn lambda r: 10.3 + context.params['slope'] * r.x", space)
    )
    mine = {"strategy": "auto", "recipes": ["line.py"], "max_nodes": 4, "folds": 2, "workers": 1, "mlflow": False}
    definition = write_definition(tmp_path, strategies={"mine": mine}, peers={"sample": PEER}, baseline=["sample"])
    out, run = tmp_path / "out", tmp_path / "out/cells/line/mine/seed-0/run"
    first = subprocess.Popen([*DSRAY, "bench", definition, "--out", out])
    wait_until(lambda: entries_of(run, "node_finished"))
    with pytest.raises(BlockingIOError), locked(out, wait=False):
        pass
    first.send_signal(signal.SIGTERM)
    assert first.wait() == 130 and not load_outcomes(out / "results.jsonl")
    with locked(out, wait=False):
        assert "still going" in command_here(capsys, "bench", definition, "--out", out).stderr

    assert command_here(capsys, "bench", definition, "--out", out).returncode == 0
    assert len(entries_of(run, "run_resumed")) == 1
    own, peer = load_outcomes(out / "results.jsonl").values()
    errors = pd.read_csv(run / "submission.csv").y - make_rows().y[-40:].to_numpy()
    assert own.score == pytest.approx((errors**2).mean() ** 0.5) == pytest.approx(own.curve[-1][1], abs=1e-6)
    assert own.reported == json.loads((run / "result.json").read_text())["score"] != own.score
    assert f"| {own.score / peer.score:.3f} |" in (out / "table.md").read_text()
    assert (out / "scores.png").read_bytes().startswith(b"\x89PNG")

    again = command_here(capsys, "bench", definition, "--out", out)
    assert "0 of 2 cells" in again.stdout
    client = MlflowClient(f"sqlite:///{out}/cells/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("dsray-bench").experiment_id])
    scores = {run.info.run_name: run.data.metrics.get("score") for run in runs}
    assert len(runs) == 5 and scores == dict.fromkeys(["out", "mine", "sample"]) | {o.key: o.score for o in (own, peer)}
    by_name = {run.info.run_name: run for run in runs}
    assert by_name[own.key].data.tags["mlflow.parentRunId"] == by_name["mine"].info.run_id
    assert by_name["mine"].data.metrics["loss_ratio"] == pytest.approx(own.score / peer.score)
    assert "another time" in command_here(capsys, "bench", definition, "--out", out, "--time", "9s").stderr


def test_mle_bench_tasks_are_listed_for_their_grader_and_a_failed_cell_is_tried_again(tmp_path, capsys):
    write_task(tmp_path / "tasks/some-competition/prepared/public")
    broken = {"command": [sys.executable, "-c", "raise SystemExit('no licence')"]}
    definition, out = (
        write_definition(tmp_path, strategies=[], peers={"sample": PEER, "other": broken}),
        tmp_path / "out",
    )
    failed = command_here(capsys, "bench", definition, "--out", out)
    assert failed.returncode == 1 and "no licence" in failed.stderr
    assert "| not graded | (1 failed) |" in (out / "table.md").read_text()
    (line,) = map(json.loads, (out / "mlebench/sample-seed-0.jsonl").read_text().splitlines())
    assert line["competition_id"] == "some-competition" and len(pd.read_csv(line["submission_path"])) == 40
    write_definition(tmp_path, strategies=[], peers={"sample": PEER, "other": PEER})
    mended = command_here(capsys, "bench", definition, "--out", out)
    assert mended.returncode == 0 and "1 of 2 cells" in mended.stdout
    assert [cell.key for cell in read_definition(tmp_path / "tasks", None, None)[1]] == ["some-competition/auto/seed-0"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"time": "soon"}, "time is invalid"),
        ({"only": ["lime"]}, "Did you mean 'line'"),
        ({"tasks": "nowhere"}, "holds no task"),
        ({"strategies": ["atuo"]}, "Did you mean 'auto'"),
        ({"strategies": {"auto": {"alocator": "rank"}}}, "Did you mean 'allocator'"),
        ({"strategies": {"auto": {"api_key": "secret"}}}, "in the environment"),
        ({"strategies": {"../up": {}}}, "is invalid"),
        ({"baseline": ["peer"]}, "no strategy or peer"),
        ({"peers": {"auto": PEER}}, "a name of its own"),
        ({"peers": {"peer": {"command": ["$NO_SUCH_PYTHON"]}}}, "not found"),
        ({"peers": {"peer": {"command": [sys.executable, "{submision}"]}}}, "Did you mean 'submission'"),
    ],
)
def test_a_mistake_shows_before_any_cell_runs(tmp_path, fields, message):
    with pytest.raises(DsrayError, match=message):
        for cell in read_definition(write_definition(tmp_path, **fields), None, None)[1]:
            check(cell)


@pytest.mark.parametrize(
    ("metric", "truth", "given", "expected"),
    [
        ("auc", ["no", "yes", "no", "yes"], {"y": [0.1, 0.4, 0.5, 0.9]}, 0.75),
        ("f1", ["no", "yes", "no", "yes"], {"y": ["yes", "yes", "no", "yes"]}, 0.8),
        ("accuracy", ["None", "NA", "a", "a"], {"y": ["None", "None", "a", "a"]}, 0.75),
        ("multi_logloss", ["b", "a", "c", "a"], {"c": [1] * 4, "a": [2] * 4, "b": [1] * 4}, 1.0397),
        ("mae", [1, 2, 3, 4], {"y": [2, 2, 3, 7]}, 1.0),
    ],
)
def test_grades_follow_ids_and_not_order(tmp_path, metric, truth, given, expected):
    answers = find_answers(write_graded_task(tmp_path, pd.DataFrame({"id": range(4), "y": truth}), metric))
    submission = pd.DataFrame({"id": range(4)} | given)
    submission[::-1].to_csv(path := tmp_path / "submission.csv", index=False)
    assert answers.grade(path) == pytest.approx(expected, abs=1e-4)
    submission[1:].to_csv(path, index=False)
    with pytest.raises(ValueError, match="ids"):
        answers.grade(path)


def test_the_loss_ratio_is_against_the_better_baseline_of_each_task():
    scores = {("a", "mine"): [0.9, 0.8], ("a", "x"): [0.7], ("a", "y"): [0.4], ("b|", "mine"): [0.6, 0.6]}
    scores |= {("b|", "x"): [0.1], ("b|", "y"): [0.8]}
    fixed = {"settings": {}, "seconds": 1, "metric": "auc", "direction": "maximize"}
    outcomes = [
        Outcome(task=task, solver=solver, seed=seed, score=score, reported=1 - (1 - score) / 1.1, **fixed)
        for (task, solver), some in scores.items()
        for seed, score in enumerate(some)
    ]
    summary = Summary(outcomes, ["x", "y"])
    assert [summary.loss_ratio(task, "mine") for task in summary.tasks] == pytest.approx([0.5, 2])
    t = 12.7062047  # Student's, with one degree of freedom
    ends = {"loss_ratio_low": 2**-t, "loss_ratio_high": 2**t}
    assert summary.figures("mine") == pytest.approx({"loss_ratio": 1, "optimism": 0.1, "seconds": 1} | ends)
    assert all(part in summary.markdown() for part in ("0.8500 ± 0.071", "1 of 2", "| b\\| |"))


def test_a_steady_lead_is_told_from_chance():
    fixed = {"settings": {}, "seconds": 1, "metric": "mae", "direction": "minimize", "seed": 0}
    losses = {"mine": [0.9, 91, 8.9], "steady": [1, 100, 10], "wild": [2, 50, 12]}
    outcomes = [
        Outcome(task=str(task), solver=solver, score=loss, **fixed)
        for solver, own in losses.items()
        for task, loss in enumerate(own)
    ]
    table = Summary(outcomes, []).markdown()
    assert "| mine | steady | 0.900 | 0.875 to 0.925 | 3 of 3 | mine |" in table and "| 2 of 3 | unclear |" in table


def test_cells_run_side_by_side_on_cores_of_their_own(tmp_path, capsys):
    need(len(os.sched_getaffinity(0)) > 1, "needs two cores")
    meets = f"""import os, pathlib, time
(marks := pathlib.Path({str(tmp_path)!r})).joinpath("cpus" + str(sorted(os.sched_getaffinity(0)))).touch()
while len(list(marks.glob("cpus*"))) < 2:
    time.sleep(0.05)
{COPY_SAMPLE}"""
    peers = {"peer": {"command": [sys.executable, "-c", meets, "{public}", "{submission}"]}}
    command = ["bench", write_definition(tmp_path, strategies=[], peers=peers, seeds=[0, 1]), "--out", tmp_path / "out"]
    assert command_here(capsys, *command, "--cores", 1).returncode == 0
    assert not any("," in mark.name for mark in tmp_path.glob("cpus*"))
    assert "another number of cores" in command_here(capsys, *command, "--cores", 2).stderr


def test_a_cell_whose_share_is_lost_starts_afresh(tmp_path):
    slow_once = f"import os, time; time.sleep(60 * ('LOST' in os.environ)); {COPY_SAMPLE}"
    peers = {"peer": {"command": [sys.executable, "-c", slow_once, "{public}", "{submission}"]}}
    cells, warnings = read_definition(write_definition(tmp_path, strategies=[], peers=peers), None, None)[1], []
    shares = iter([[CellShare("lost", variables={"LOST": ""})], *[[CellShare("next")]] * 99])
    cluster = SimpleNamespace(now=lambda waiting: next(shares))
    (outcome,) = run_cells(cells, cluster, tmp_path / "cells", dict(os.environ), warnings.append)
    assert outcome.error is None and outcome.seconds < 30 and "starts again" in warnings[0]


def test_a_clusters_shares_are_parts_of_machines_or_several():
    machines = [
        Machine(name, f"{name}.lan", cores, cores * 100, cores // 4)
        for name, cores in zip("abc", (9, 2, 3), strict=True)
    ]
    assert list(divided(machines, 4)) == [["a/4"], ["a/4"], ["b/2", "c/2"]]
    assert chosen_parts(machines, ["a/4", "c.lan"]) == [Machine("a", "a.lan", 4, 400, 0), machines[2]]


@pytest.mark.parametrize(("own", "gigabytes"), [({}, 4), ({"threads": 8}, 16), ({"workers": 1}, 64)])
def test_a_cells_workers_divide_all_the_memory_of_its_share(own, gigabytes):
    share = CellShare("0", 32, part=Machine("", "this machine", 32, 64 * 10**9, 0))
    assert share.options_for(own) == {"memory": str(gigabytes * 10**9)}
