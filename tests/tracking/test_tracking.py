"""MLflow: what it is given, its real dashboard, and its faults."""

import os
import re
import signal
import socket
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
from journals import MARKUP, Written, analysis, search
from mlflow import MlflowClient
from support import DSRAY, command_here, dsray_command, is_alive, mlflow_runs, wait_until

from dsray.core import events
from dsray.core.errors import DsrayError
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal
from dsray.tracking.follower import Follower
from dsray.tracking.settings import client_environment
from dsray.tracking.sync import sync

pytestmark = pytest.mark.usefixtures("syncs_here")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store") / "mlflow.db"


def synced(path, store):
    """The client, the run's parent, and its children in order."""
    sync(RunFolder(path), f"sqlite:///{store}")
    client, parents, children = mlflow_runs(store)
    (parent,) = [run for run in parents if run.data.tags.get("folder") == str(path)]
    own = [run for run in parents + children if run.data.tags["dsray.run_id"] == parent.data.tags["dsray.run_id"]]
    assert all(run.data.tags["mlflow.parentRunId"] == parent.info.run_id for run in own if run is not parent)
    return client, parent, [run for run in own if run is not parent]


def curve(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))


def test_a_run_tells_its_story_and_a_second_sync_adds_nothing(store, tmp_path):
    path = search(tmp_path / "run").stop()
    client, parent, children = synced(path, store)
    keys = ("best_score", "cost", "busy_workers", "seconds.000_trees")
    best, cost, busy, _ = curves = [curve(client, parent, key) for key in keys]
    assert list(dict.fromkeys(value for _, value in best)) == [5, 3.125] and cost[-1][1] == 0.75
    assert sum(2 * value for _, value in busy) == 8, "the seconds of its jobs"
    assert [parent.data.metrics[f"seconds.{name}"] for name in ("000_trees", "001_line")] == [4, 4]
    assert (parent.info.status, parent.data.params["seed"]) == ("FINISHED", "7")
    assert [given.dataset.digest for given in parent.inputs.dataset_inputs] == ["f00d"]

    winner = children[2]
    assert (winner.info.run_name, winner.data.tags["winner"]) == ("002 improve: target encoding", "true")
    assert [winner.data.metrics[key] for key in ("fold_0_score", "fold_1_score", "gpu_seconds")] == [3.125, 3.625, 1]
    files = {file.name: file.read_text() for file in Path(client.download_artifacts(winner.info.run_id, "")).iterdir()}
    assert "-depth = 3\n+# parameter leaves = 16\n+depth = 6\n" in files["diff.txt"]
    assert files["plan.txt"] == "Encode the town.\n" and "fitted 90 trees" in files["output.log"]

    for tags in ({}, {"dsray.node": "2"}):  # as requests leave them that arrive after they have timed out
        client.create_run(parent.info.experiment_id, tags=tags | {"dsray.run_id": parent.data.tags["dsray.run_id"]})
    client.delete_tag(parent.info.run_id, "dsray.points")
    client.delete_tag(winner.info.run_id, "dsray.revision")
    _, again, children_again = synced(path, store)
    assert [run.info.run_id for run in [again, *children_again]] == [run.info.run_id for run in [parent, *children]]
    assert [curve(client, again, key) for key in keys] == curves
    assert len(client.search_traces(locations=[parent.info.experiment_id], run_id=winner.info.run_id)) == 1


def test_a_killed_run_is_closed_and_its_curves_go_on_after_a_resume(store, tmp_path):
    run = search(tmp_path / "run")
    assert synced(run.path, store)[1].info.status == "RUNNING"
    client, parent, _ = synced(run.kill(), store)
    assert (parent.info.status, parent.data.tags["stop_reason"]) == ("KILLED", "killed")
    run.journal = Journal(run.folder.journal)
    run.record(events.RunResumed(limits=events.Limits()))
    run.add("better still", 2.0, parent=2)
    client, parent, children = synced(run.stop(), store)
    assert (parent.info.status, parent.data.metrics["best_score"], parent.data.metrics["nodes"]) == ("FINISHED", 2, 6)
    assert [child.info.run_name[:3] for child in children if "winner" in child.data.tags] == ["005"]
    _, whole, _ = synced(run.path, other := tmp_path / "other.db")
    for key in ("busy_workers", "best_score"):
        assert curve(client, parent, key) == curve(MlflowClient(f"sqlite:///{other}"), whole, key)


def test_a_winner_that_ran_some_folds_has_its_score_and_a_note(store, tmp_path):
    run = Written(tmp_path / "run")
    run.record(events.RunStopped(reason="time", winner=run.stop_early("trees", 4.0, "the run stopped")))
    client, parent, _ = synced(run.kill(), store)
    assert parent.data.metrics["score"] == 4 == curve(client, parent, "best_score")[-1][1]
    assert "on 1 of 2 folds" in parent.data.tags["mlflow.note.content"]


def test_an_analysis_has_its_answer_ratings_and_traces(store, tmp_path):
    client, parent, (child,) = synced(analysis(tmp_path / "run"), store)
    note = parent.data.tags["mlflow.note.content"]
    assert parent.info.status == "FINISHED" and "The mean age is 41.5." in note
    assert "<" in MARKUP and "<" not in note and "![" not in note
    assert (child.data.metrics["rating"], child.data.tags["accepted"]) == (2, "false")
    (trace,) = client.search_traces(locations=[parent.info.experiment_id], run_id=child.info.run_id)
    assert "tool_calls" in trace.data.request


def test_two_runs_start_on_one_new_store_and_outlive_a_sigterm(tmp_path):
    runs = [search(tmp_path / name) for name in ("a", "b")]
    followers = [Follower(run.folder) for run in runs]
    for run, follower in zip(runs, followers, strict=True):
        os.kill(follower._process.pid, signal.SIGTERM)
        run.stop()
        follower.release()
    assert [follower.wait(120, threading.Event()) for follower in followers] == [None, None]
    _, parents, children = mlflow_runs(tmp_path / "mlflow.db")
    assert [parent.info.status for parent in parents] == ["FINISHED"] * 2 and len(children) == 10


def test_a_store_that_hangs_or_is_down_is_named_without_its_password(tmp_path):
    folder = RunFolder(search(tmp_path / "run").stop())
    os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "1"
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        uri = f"http://ann:hunter2@127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(DsrayError, match="can't be written") as hung:
            sync(folder, uri)
    with pytest.raises(DsrayError, match="can't be written") as down:
        sync(folder, uri)
    assert "hunter2" not in f"{hung.value}{down.value}"


def test_the_dashboard_shows_a_nodes_score_and_takes_a_sync(browser, tmp_path, capsys):
    (run := search(tmp_path / "run")).stop_early("lucky", 3.5, "behind")
    ui = psutil.Popen([*DSRAY, "ui", run.kill()], stdout=subprocess.PIPE, text=True)
    try:
        lines = [ui.stdout.readline() for _ in range(4)]
        address, run_link, nodes_link = (re.search(r"http://127\.0\.0\.1:\S+", line)[0] for line in lines[1:])
        family = ui.children(recursive=True)
        listening = [own.laddr.ip for kin in family for own in kin.net_connections() if own.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        page = browser.new_page(viewport={"width": 1900, "height": 900})
        page.set_default_timeout(90_000)
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(run_link)
        with page.expect_popup() as tab:
            page.get_by_text("The nodes, best first").first.click()
        (nodes := tab.value).wait_for_selector(
            "[row-index='0'] [col-id*='score.rmse']:has-text('3.125')", timeout=90_000
        )
        first, second = ("".join(nodes.locator(f"[row-index='{row}']").all_inner_texts()) for row in (0, 1))
        assert "002 improve: target encoding" in first and "true" in first and "lucky" in second and "3.5" in second
        page.close()

        client = MlflowClient(address)
        assert client.get_run(parent := re.search(r"runs/(\w+)", run_link)[1]).info.status == "KILLED"
        assert nodes_link.partition("#")[2] in client.get_run(parent).data.tags["mlflow.note.content"]
        assert "report.html" in [file.path for file in client.list_artifacts(parent)]
        os.environ["MLFLOW_TRACKING_URI"] = address
        done = command_here(capsys, "sync", search(tmp_path / "later").stop().parent)
        assert (done.returncode, done.stdout.count("is up to date"), done.stderr) == (0, 2, "")
        assert list(map(len, mlflow_runs(tmp_path / "mlflow.db")[1:])) == [2, 11]
    finally:
        ui.terminate()
    assert ui.wait(30) == 0
    wait_until(lambda: not any(map(is_alive, family)))


def test_a_moved_folder_of_runs_keeps_its_files(tmp_path, capsys):
    search(tmp_path / "old/run")
    assert dsray_command("sync", tmp_path / "old").returncode == 0  # MLflow's client remembers where files are
    (tmp_path / "old").rename(tmp_path / "new")
    assert command_here(capsys, "sync", tmp_path / "new").returncode == 0
    client, (parent,), children = mlflow_runs(tmp_path / "new/mlflow.db")
    assert all(client.list_artifacts(run.info.run_id) for run in (parent, children[0]))
    assert parent.data.tags["folder"] == str(tmp_path / "new/run")
    assert list(tmp_path.glob("old/**")) == []


def test_the_store_and_its_login_come_from_dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (tmp_path / ".env").write_text("MLFLOW_TRACKING_URI=http://127.0.0.1:1\nMLFLOW_TRACKING_PASSWORD=secret\n")
    assert client_environment(tmp_path)["MLFLOW_TRACKING_URI"] == "http://127.0.0.1:1"
    assert client_environment(tmp_path)["MLFLOW_TRACKING_PASSWORD"] == "secret"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:2")
    assert "MLFLOW_TRACKING_PASSWORD" not in client_environment(tmp_path)
