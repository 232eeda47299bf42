"""Jobs on real Ray actors: what they can reach, and that a bad one harms only itself."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import py_landlock
import pytest
from support import candidate, infer, is_alive, make_rows, need, need_landlock, wait_until

from dsray.core.code.needs import read_needs
from dsray.core.jobs import FitJob
from dsray.core.options import SandboxOptions
from dsray.journal.folder import RunFolder
from dsray.runs.hidden_paths import hidden_paths
from dsray.sandbox.confinement.landlock import readable_paths
from dsray.sandbox.confinement.namespaces import namespaces_work
from dsray.workers.local_ray import open_cluster
from dsray.workers.pool import RayPool
from dsray.workers.remote import Remote
from dsray.workers.shares import cpu_shares, this_machine

TASK = infer(make_rows(), target="y")[0]
NAMES = (f"job-{number}" for number in itertools.count())


@contextlib.contextmanager
def open_pool(**options):
    options = SandboxOptions(**options)
    with (
        mock.patch("dsray.workers.slots.Remote", Remote),  # none that another test has used
        contextlib.closing(RayPool(open_cluster(options), TASK.dataset, hidden=())) as pool,
    ):
        pool.ready.result(90)
        yield pool


@pytest.fixture(scope="module")
def pool(shared_ray):
    with open_pool(workers=1, threads=1, memory="500MB", log_size=2000) as pool:
        yield pool


def job_for(code, time_limit=60):
    train, held = TASK.folds[0]
    rows = {"train_rows": train, "labels": TASK.labels[train], "held_rows": held}
    return FitJob(
        name=next(NAMES),
        code=code,
        needs=read_needs(code),
        params={},
        seed=7,
        time_limit=time_limit,
        most_bytes=10_000,
        **rows,
    )


def run(pool, body, **how):
    return pool.submit(job_for(candidate(body), **how), 0).result(120)


def sleepers(mark):
    found = (p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark])
    return list(filter(is_alive, found))


def unique_mark():
    return f"300.{time.time_ns()}"


def test_a_job_gets_its_fold_and_context(pool):
    result = run(
        pool,
        """
        import threadpoolctl
        fitting, checking = context.split()
        assert len(X) == len(y) == 192 and sorted([*fitting, *checking]) == list(range(192))
        assert list(X) == ["x", "count", "colour"] and X.colour.dtype == "category"
        assert (context.problem, context.metric, context.seed, context.threads) == ("regression", "rmse", 7, 1)
        assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} == {1}
        assert 0 < context.seconds_left <= 60 and context.groups is None and context.times is None
        (context.scratch / "checkpoint").write_text("fine")
        return lambda rows: rows.x
        """,
    )
    assert result.failure is None
    np.testing.assert_equal(np.frombuffer(result.output), TASK.dataset.train.x[TASK.folds[0].held].to_numpy())


def test_libraries_can_use_threads_and_processes(pool):
    body = """
        from sklearn.ensemble import RandomForestRegressor
        model = RandomForestRegressor(5, n_jobs=2).fit(X[["x"]], y)
        subprocess.run([sys.executable, "-c", "import json"], check=True)
        return lambda rows: model.predict(rows[["x"]])
    """
    assert run(pool, body).failure is None


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("raise ValueError('first\\nsecond')", "error", 'last):\n  File "solution.py", line 6'),
        ("sys.exit(0)", "error", "SystemExit"),
        ("os._exit(0)", "crash", "exited with status 0"),
        ("import ctypes; ctypes.string_at(0)", "crash", "signal 11"),
        ("hoard = []\nwhile len(hoard) < 200: hoard.append(b'x' * 10**7); time.sleep(0.01)", "memory", "cap of 500 MB"),
        (
            "file = os.memfd_create('m')\nfor _ in range(99): os.write(file, bytes(10**7)); time.sleep(0.01)",
            "memory",
            "cap",
        ),
        ("return None", "invalid", "expected a function"),
        ("return lambda rows: np.zeros(3)", "invalid", "expected values of shape (48,)"),
        ("return lambda rows: rows.x * np.nan", "invalid", "expected finite"),
    ],
)
def test_a_failure_is_named_and_the_worker_goes_on(pool, body, kind, message):
    failure = run(pool, body).failure
    assert failure[0] == kind and message in failure[1]
    assert run(pool, "pass").failure is None


def test_pages_that_forks_share_count_once(pool):
    forks = (
        "data = b'x' * 10**8\nfor _ in range(15):\n    if not os.fork(): time.sleep(1); os._exit(0)\ntime.sleep(0.6)"
    )
    assert run(pool, forks).failure is None


def test_a_hang_ends_at_the_time_limit(pool):
    body = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); os.close(1); os.close(2); time.sleep(100)"
    assert run(pool, body, time_limit=0.3).failure == ("timeout", "fit and predict took longer than the limit of 0.3 s")


def test_the_log_keeps_its_start_and_end(pool):
    result = run(pool, "print('first'); os.write(1, b'\\xff' * 20_000_000); print('last', file=sys.stderr)")
    assert result.failure is None and len(result.log) < 2100
    assert result.log.startswith("first") and result.log.endswith("last\n") and "bytes left out" in result.log


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")
@pytest.mark.parametrize("ending", ["pass", "time.sleep(100)"])
def test_no_descendant_outlives_its_job(pool, ending):
    mark = unique_mark()
    body = f"subprocess.run('sleep {mark} &', shell=True, start_new_session=True); print('started')\n{ending}"
    assert "started" in run(pool, body, time_limit=2).log
    assert not sleepers(mark)


def test_a_cancelled_job_frees_its_worker(pool):
    job = job_for(candidate(f"subprocess.run(['sleep', '{(mark := unique_mark())}'])"), time_limit=300)
    future = pool.submit(job, 0)
    wait_until(lambda: sleepers(mark))
    pool.cancel(job)
    assert run(pool, "pass").failure is None and future.cancelled() and not sleepers(mark)


@pytest.mark.parametrize("victim", ["actor", "warm process"])
def test_a_job_whose_worker_dies_is_retried_with_its_checkpoint(pool, victim):
    mark = unique_mark()
    body = f"if not os.path.exists('checkpoint'): open('checkpoint', 'w'); subprocess.run(['sleep', '{mark}'])"
    future = pool.submit(job_for(candidate(body), time_limit=300), 0)
    (sleeper,) = wait_until(lambda: sleepers(mark))
    sleeper.parents()[{"warm process": 1, "actor": 3}[victim]].kill()
    assert future.result(120).failure is None
    wait_until(lambda: not is_alive(sleeper), 10)


def test_a_job_cannot_reach_files_outside_its_folder(pool, tmp_path):
    need_landlock()
    (labels := tmp_path / "train.csv").write_text("secret")
    attempts = [
        f"open({str(labels)!r}).read()",
        f"open({str(labels)!r}, 'w')",
        f"os.remove({str(labels)!r})",
        f"os.symlink({str(labels)!r}, 'link'); open('link').read()",
        "open('../job.pickle', 'rb')",
        "open('../../dataset.pickle', 'wb')",
        "os.listdir('../..')",
        "open(np.__file__, 'a')",
        f"open({str(Path(__file__).resolve())!r})",
        f"open('/proc/{os.getpid()}/environ').read()",
    ]
    for attempt in attempts:
        assert "[Errno" in run(pool, attempt).failure[1].splitlines()[-1], attempt
    assert labels.read_text() == "secret"


def test_jobs_leave_nothing_for_each_other(pool):
    need_landlock()
    write = "\n".join(
        f"try: np.save({place}, y)\nexcept OSError: pass" for place in ("'y.npy'", "'/dev/shm/dsray-test-y.npy'")
    )
    assert run(pool, write + "\nnp.kept = y").failure is None
    check = "assert not (os.path.exists('y.npy') or os.path.exists('/dev/shm/dsray-test-y.npy') or hasattr(np, 'kept'))"
    assert run(pool, check).failure is None


def test_a_job_cannot_change_a_files_mode(pool, tmp_path):
    need_landlock()
    need(namespaces_work(tmp_path), "this user may not make namespaces")
    (labels := tmp_path / "train.csv").touch(0o600)
    assert run(pool, f"os.chmod({str(labels)!r}, 0)").failure
    assert labels.stat().st_mode & 0o777 == 0o600


def test_a_job_cannot_signal_its_parent_or_use_local_sockets(pool, tmp_path_factory):
    need_landlock()
    need(py_landlock.get_abi_version() >= 9, "this kernel's Landlock has no rules for local sockets")
    assert "PermissionError" in run(pool, "os.kill(os.getppid(), 0)").failure[1]
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(tmp_path_factory.mktemp("s") / "s"))
        server.listen()
        assert "Permission" in run(pool, f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})").failure[1]


def test_options_for_the_network_threads_and_a_fresh_interpreter(pool):
    need_landlock()
    need(py_landlock.get_abi_version() >= 4, "this kernel's Landlock has no rules for TCP")
    inherited = "print('lightgbm' in sys.modules, context.threads, os.environ['OMP_NUM_THREADS'])"
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        assert run(pool, connect).failure
        assert run(pool, inherited).log == "True 1 1\n"
        with open_pool(workers=1, threads=2, network=True, fresh_interpreter=True) as other:
            result = run(other, f"{connect}; {inherited}; os.listdir('../..')")
    assert result.log == "False 2 2\n" and "PermissionError" in result.failure[1]


def test_a_process_with_threads_refuses_to_pass_for_confined(tmp_path):
    need_landlock()
    code = (
        "import pathlib, threading, time; from dsray.sandbox.confinement.isolation import isolate\n"
        "threading.Thread(target=time.sleep, args=[60], daemon=True).start()\n"
        "isolate(pathlib.Path.cwd(), [], False, 0, False)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "has started threads" in done.stderr


def test_data_among_the_installed_software_stays_hidden():
    hidden = Path(np.__file__).parent / "linalg"
    paths = readable_paths([hidden], network=False)
    assert not any(hidden.resolve().is_relative_to(path) for path in paths)
    assert hidden.with_name("fft").resolve() in paths


def test_keys_and_other_runs_are_hidden_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (".env", "outer/journal.jsonl", "outer/searches/other/journal.jsonl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    hidden = hidden_paths(RunFolder(tmp_path / "outer/searches/own"), [tmp_path / "train.csv"])
    names = ("train.csv", "outer/searches/own", "outer/searches/other", "outer", ".env")
    assert hidden == tuple(tmp_path / name for name in names)


def test_workers_share_the_cores():
    machine = this_machine(options := SandboxOptions())
    (alone,), usual = (cpu_shares(machine, options, wanted, crowd=True) for wanted in (1, None))
    assert 1 <= sum(share.threads for share in usual) <= alone.threads <= os.cpu_count()
    assert [share.threads for share in cpu_shares(machine, options, 1000, crowd=True)] == [1] * 1000


def test_only_the_libraries_on_the_library_path_become_readable(tmp_path, monkeypatch):
    for name in ("driver/libcuda.so.580.1", "driver/keys.env", "driver/answers.so.csv", "task/libown.so", "libhere.so"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "links").mkdir()
    (tmp_path / "links/libcuda.so.1").symlink_to(tmp_path / "driver/libcuda.so.580.1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/links:{tmp_path}/driver:{tmp_path}/task::.:{tmp_path}/absent")
    readable = [path for path in readable_paths([tmp_path / "task"], network=False) if path.is_relative_to(tmp_path)]
    assert readable == [tmp_path / "driver/libcuda.so.580.1"]
