"""The command as a process of its own, with its own Ray."""

import fcntl
import ipaddress
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
import scripted_model
from support import (
    DSRAY,
    candidate,
    command_here,
    dsray_command,
    entries_of,
    is_alive,
    mlflow_runs,
    need,
    need_landlock,
    result_of,
    tree_of,
    wait_until,
    write_recipes,
    write_task,
)

from dsray.journal.folder import RunFolder
from dsray.sandbox.confinement.namespaces import namespaces_work

SLOW = candidate(
    "time.sleep(0.1); return lambda rows: 10 + rows.x * context.params['slope']",
    "SPACE = {'slope': {'low': 1.5, 'high': 2.4}}",
)


def run_arguments(tmp_path, mlflow=False, **codes):
    recipes = ",".join(write_recipes(tmp_path, **codes))
    flags = [
        "--folds",
        "2",
        "--workers",
        "1",
        "--set",
        "threads=1",
        "--set",
        "gpus=0",
        "--set",
        f"recipes={recipes}",
        "--set",
        f"mlflow={mlflow}",
    ]
    return ["run", write_task(tmp_path / "task"), "--out", tmp_path / "run", *flags]


def start(arguments, **how):
    return psutil.Popen([*DSRAY, *arguments], stdout=subprocess.PIPE, text=True, start_new_session=True, **how)


def test_after_kill_9_no_node_is_lost_or_repeated(shared_ray, tmp_path, capsys):
    out = tmp_path / "run"
    driver = start([*run_arguments(tmp_path, mlflow=True, slow=SLOW), "--max-nodes", "9"])
    wait_until(lambda: len(entries_of(out, "node_finished")) >= 3)
    driver.suspend()
    assert "in use" in command_here(capsys, "resume", out).stderr
    family = driver.children(recursive=True)
    driver.kill()
    driver.communicate()
    before = entries_of(out)
    assert tree_of(out).stop is None and len(pd.read_csv(out / "submission.csv")) == 40
    wait_until(lambda: not any(map(is_alive, family)))
    assert mlflow_runs(tmp_path / "mlflow.db")[1][0].info.status == "KILLED"

    with (out / "journal.jsonl").open("a") as journal:
        journal.write('{"version": 1, "ti')
    shutil.rmtree(tmp_path / "task")
    (tmp_path / "slow.py").unlink()
    assert command_here(capsys, "resume", out).returncode == 0
    assert entries_of(out)[: len(before)] == before
    assert sorted(entry.event.node for entry in entries_of(out, "node_finished")) == list(range(9))
    assert set(Counter((e.event.node, e.event.fold) for e in entries_of(out, "fold_scored")).values()) == {1}
    _, (parent,), children = mlflow_runs(tmp_path / "mlflow.db")
    assert (parent.info.status, len(children)) == ("FINISHED", 9)
    assert sum("winner" in child.data.tags for child in children) == 1


def test_ctrl_c_and_sigterm_leave_a_submission_and_a_run_that_resumes(tmp_path):
    out = tmp_path / "run"
    arguments = [*run_arguments(tmp_path, slow=SLOW, hangs=candidate("time.sleep(600)")), "--time", "1h"]
    for number, command in ((signal.SIGINT, [*arguments, "--workers", "2"]), (signal.SIGTERM, ["resume", out])):
        wanted = len(entries_of(out, "node_finished")) + 2
        driver = start(command)
        wait_until(lambda wanted=wanted: len(entries_of(out, "node_finished")) >= wanted)
        family = driver.children(recursive=True)
        os.killpg(driver.pid, number)
        printed = driver.communicate(timeout=60)[0]
        assert driver.returncode == 0 and "dsray resume" in printed
        assert result_of(out)["stop_reason"] == "interrupted" and len(pd.read_csv(out / "submission.csv")) == 40
        assert 1 in tree_of(out).pending, "a node that was cut short is not blamed"
        wait_until(lambda family=family: not any(map(is_alive, family)))


def without(*system_calls):
    need(sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64"), "needs Linux's seccomp")
    return [
        sys.executable,
        Path(__file__).parents[1] / "helpers/without_system_calls.py",
        ",".join(system_calls),
        *DSRAY,
    ]


def test_without_landlock_a_run_warns_and_if_every_node_fails_it_says_why(tmp_path):
    code = candidate("raise KeyError('\\x1b[2J[red]' + os.environ.get('OPENAI_API_KEY', 'no key'))")
    command = [*without("landlock"), *run_arguments(tmp_path, broken=code)]
    refused = subprocess.run([*command, "--set", "require_confinement=true"], capture_output=True, text=True)
    assert refused.returncode == 1 and "no Landlock" in refused.stderr and not (tmp_path / "run").exists()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENAI_API_KEY": "sk-secret"})
    assert done.returncode == 1 and done.stderr.count("unconfined") == 1 and len(done.stderr.splitlines()) == 3
    assert "Every finished node failed: KeyError" in done.stderr and "[red]no key" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr and not (tmp_path / "run/submission.csv").exists()
    assert not result_of(tmp_path / "run")["success"] and result_of(tmp_path / "run")["confined"] is False


def test_without_namespaces_jobs_are_still_confined(tmp_path):
    need_landlock()
    body = """
        from sklearn.ensemble import RandomForestRegressor
        RandomForestRegressor(3, n_jobs=2).fit(X[["x"]], y)
        if importlib.util.find_spec("torch"):
            import torch
            batches = torch.utils.data.DataLoader([torch.full((3,), k) for k in range(8)], 2, num_workers=2)
            assert [batch.sum().item() for batch in batches] == [3, 15, 27, 39]
            assert len(list(torch.utils.data.DataLoader(range(6), 2, num_workers=1))) == 3
        assert not os.access("/dev/shm/dsray-test", os.F_OK)
        try:
            open("/dev/shm/dsray-test", "w")
        except PermissionError:
            return lambda rows: rows.x
        return None
    """
    command = [
        *without("unshare"),
        *run_arguments(tmp_path, probe=candidate(body, "import importlib.util")),
        "--set",
        "require_confinement=true",
    ]
    assert subprocess.run(command, capture_output=True).returncode == 0


def test_a_user_who_is_not_root_can_confine_a_fresh_interpreter_with_its_files_in_shared_memory(tmp_path):
    """Such a user's namespace is refused to a process that has threads."""
    need_landlock()
    as_user = [] if os.geteuid() else ["unshare", "--map-user=1000", "--map-group=1000"]
    need(sys.platform == "linux" and namespaces_work(tmp_path), "this user may not make namespaces")
    body = """
        assert os.geteuid() and X.embed_0.equals(X.x.astype("float32"))
        assert not os.access(context.scratch.parents[1] / "files", os.W_OK)
        assert not (context.scratch.parents[1] / "dataset.pickle").exists()
    """
    code = candidate(body, "def embed(rows, context): return rows[['x']]")
    command = [*as_user, *DSRAY, *run_arguments(tmp_path, probe=code), "--set", "fresh_interpreter=true"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as temporary:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": temporary})
    assert done.returncode == 0 and result_of(tmp_path / "run")["confined"], done.stderr


def test_a_local_run_calls_nobody_and_listens_on_loopback(tmp_path):
    """Watched in a network namespace that has an address and a default route, but no way out."""
    tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    need(tools and os.geteuid() == 0, "needs root, strace and iproute2")
    network = (
        "ip link set lo up && ip link add near type veth peer name far && ip addr add 192.0.2.1/24 dev near && "
        'ip link set near up && ip link set far up && ip route add default dev near && exec "$@"'
    )
    trace = tmp_path / "trace"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-yy",
        "-o",
        trace,
        "-e",
        "connect,sendto,sendmsg,sendmmsg,listen",
    ]
    with_model = f"""if True:
        import os, subprocess, sys
        sys.path.append({str(Path(scripted_model.__file__).parent)!r})
        from scripted_model import ScriptedModel, fenced
        with ScriptedModel(lambda ask: fenced({SLOW!r})) as server:
            subprocess.run([*sys.argv[1:], "--model", "openai/unpriced", "--api-base", server.url], check=True)
        os.environ["MLFLOW_TRACKING_URI"] = {f"sqlite:///{tmp_path}/second.db"!r}
        subprocess.run({[*DSRAY, "sync", str(tmp_path / "run")]}, check=True)
    """
    run = ["run", write_task(tmp_path / "task"), "--out", tmp_path / "run", "--folds", "2", "--workers", "1"]
    command = [sys.executable, "-c", with_model, *DSRAY, *run, "--strategy", "aide", "--max-nodes", "1"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home := tmp_path / "home")}  # no hint to MLflow of a test
    home.mkdir()
    subprocess.run(["unshare", "--net", "sh", "-c", network, "-", *strace, *command], env=environment, check=True)
    calls = trace.read_text()
    contacted = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([^\]]+)\]?:\d+\]", calls)
    assert contacted and len(listening) == len(re.findall(r"listen\(\d+<TCP", calls)) > 0
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in contacted + listening}
    assert [address for address in addresses if not address.is_loopback] == []
    assert "htons(53)" not in calls, "a name was looked up"
    assert not list(home.iterdir()) and result_of(tmp_path / "run")["success"]


def test_the_demo_ends_in_time_with_a_deep_tmpdir(tmp_path):
    """Last, because in a new environment the first run spends much of its time on compiling bytecode."""
    (deep := tmp_path / ("deep" * 20) / ("deeper" * 20)).mkdir(parents=True)
    done = dsray_command("demo", cwd=tmp_path, env=os.environ | {"TMPDIR": str(deep)})
    assert done.returncode == 0
    assert [line for line in done.stderr.splitlines() if "MLflow is still catching up" not in line] == []
    (folder,) = (tmp_path / "runs").glob("penguins-*")
    result = result_of(folder)
    assert result["stop_reason"] in ("time", "converged") and result["score"] < 450  # the mean alone scores 800
    for shown in ("Palmer", "body_mass_g", "rmse, minimize", "s left", "Winner", f"runs/{folder.name}/submission.csv"):
        assert shown in done.stdout
    with RunFolder(folder).mlflow_log.open() as log:  # MLflow's process holds this lock until it has caught up
        fcntl.flock(log, fcntl.LOCK_EX)
    assert not list(deep.iterdir()) and {path.name for path in tmp_path.iterdir()} == {"runs", deep.parent.name}
