"""A user's mistake gets a line or two with its cause and fix, and changes nothing."""

import time

import pytest
from support import make_rows, write_task

import dsray
from dsray.cli.execution import execute
from dsray.runs.presets import resolve_options


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("run nowhere", "nowhere does not exist"),
        ("run task/train.csv", "Name it with --target"),
        ("run empty.csv --target y", "empty.csv is empty"),
        ("run task --target why", "no column 'why'"),
        ("run task --metric rsme", "Did you mean 'rmse'"),
        ("run task --tme 60s", "--time"),
        ("run task --time soon", "such as 90s"),
        ("run task --time 0", "greater than 0"),
        ("run task --workers many", "--workers"),
        ("run task --folds 1", "holdout"),
        ("run task --set alocator=greedy", "Did you mean 'allocator'"),
        ("run task --set allocator=best", "'optuna', 'greedy'"),
        ("run task --set allocator", "KEY=VALUE"),
        ("run task --set recipes=lightgmb", "Did you mean 'lightgbm'"),
        ("run task --strategy atuo", "Did you mean 'auto'"),
        ("run task --strategy typo.yaml", "Did you mean 'num_drafts'"),
        ("run task --strategy missing.yaml", "can't be read"),
        ("run task --test other.csv", "other.csv does not exist"),
        ("run task --out old", "dsray resume old"),
        ("run task --out mine", "would overwrite mine/submission.csv"),
        ("run task --out empty.csv", "is a file"),
        ("run broken.zip", "can't be unpacked"),
        ("run", "task"),
        ("rnu task", "run"),
        ("resume task", "holds no run"),
        ("resume old", "damaged"),
    ],
)
def test_on_the_command_line(command, shown, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "task")
    files = {"empty.csv": "", "typo.yaml": "num_draft: 3", "broken.zip": "PK"}
    for name, content in (files | {"old/journal.jsonl": "{}\n", "mine/submission.csv": "mine"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    assert execute(command.split(), time.monotonic()) != 0
    message = capsys.readouterr().err
    assert shown.lower() in message.lower() and len(message.splitlines()) <= 2
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (lambda: dsray.Agent(max_iteration=3), "Did you mean 'max_iterations'"),
        (lambda: dsray.Agent(auto={"blnd": False}), "Did you mean 'blend'"),
        (lambda: dsray.Agent(max_iterations=3, max_nodes=4), "only one"),
        (lambda: dsray.load_data(42), "path or a pandas DataFrame"),
        (lambda: dsray.load_data(make_rows(), target="z"), "no column 'z'"),
        (lambda: dsray.load_data(make_rows(), metric="best"), "no metric 'best'"),
    ],
)
def test_from_python(call, shown):
    with pytest.raises(dsray.DsrayError, match=shown):
        call()


def test_data_needs_no_target_until_it_is_run():
    assert "240 rows, 5 columns" in repr(dsray.load_data(make_rows()))


def test_flags_beat_the_users_file_which_beats_the_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("num_drafts: 2\nnode-time: 1h30m\nseed: 5\n")
    options = resolve_options(str(tmp_path / "mine.yaml"), {"seed": "6"})
    assert (options.num_drafts, options.node_time, options.seed) == (2, 5400, 6)
    assert options.recipes == resolve_options("auto", {}).recipes != ()
