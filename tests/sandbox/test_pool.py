"""GPUs, which are only declared here, and what the pool does when a machine or a job is at fault."""

import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import psutil
import pytest
from probing_workers import IS_A_FORK
from support import (
    candidate,
    dsray_command,
    make_rows,
    need,
    need_landlock,
    result_of,
    solve,
    tree_of,
    wait_until,
    write_recipes,
    write_task,
)
from test_sandbox import TASK, job_for, open_pool, sleepers, unique_mark

from dsray import DsrayError
from dsray.cli.execution import execute
from dsray.core.code.needs import read_needs
from dsray.core.code.space import InvalidCandidate
from dsray.core.options import SandboxOptions
from dsray.sandbox import transfer
from dsray.sandbox.confinement import gpus
from dsray.workers.allocation import plan
from dsray.workers.cluster import Lost
from dsray.workers.local_ray import open_cluster
from dsray.workers.pool import RayPool
from dsray.workers.remote import Remote
from dsray.workers.shares import Machine

SHOW = "print(repr(os.environ['CUDA_VISIBLE_DEVICES']))"
MACHINES = [Machine("a", "a", 32, 10**11, 4), Machine("b", "b", 8, 10**10, 0)]


@pytest.mark.parametrize(
    ("options", "on_cpus", "on_gpus"),
    [
        ({}, {"a": [2] * 16, "b": [1] * 8}, [1] * 4),
        ({"workers": 5, "gpus_per_worker": 0.5}, {"a": [8] * 4, "b": [8]}, [0.5] * 5),
        ({"threads": 16, "gpus_per_worker": 3}, {"a": [16] * 2, "b": []}, [3]),
        ({"memory": "30GB", "gpus_per_worker": 0.3, "gpus": 1}, {"a": [10] * 3, "b": []}, [0.3] * 3),
        ({"gpus_per_worker": 0}, {"a": [2] * 16, "b": [1] * 8}, []),
    ],
)
def test_machines_are_divided_among_workers(options, on_cpus, on_gpus):
    shares = plan(MACHINES, SandboxOptions(**options), {})
    assert {id: [share.threads for share in own if not share.gpus] for id, own in shares.items()} == on_cpus
    assert [share.gpus for own in shares.values() for share in own if share.gpus] == on_gpus
    assert not any(plan(MACHINES, SandboxOptions(**options), shares).values()), "planning again adds nothing"


def test_each_gpu_job_sees_only_its_own_and_cpu_jobs_none(shared_ray):
    mark = unique_mark()
    hold = candidate(f"{SHOW}; subprocess.run(['sleep', '{mark}'])", "GPU = True")
    with open_pool(workers=3, threads=1, gpus_per_worker=0.5) as pool:
        held = [pool.submit(job_for(hold, time_limit=300), 0) for _ in range(3)]
        wait_until(lambda: len(sleepers(mark)) == 3)
        on_cpu = pool.submit(job_for(candidate(SHOW)), 1).result(120)
        for sleeper in sleepers(mark):
            sleeper.kill()
        results = [future.result(120) for future in held]
    assert (on_cpu.log.strip(), on_cpu.gpu_seconds) == ("''", 0)
    assert sorted(result.log.strip() for result in results) == ["'0'", "'0'", "'1'"]
    assert all(result.gpu_seconds == result.seconds / 2 for result in results)


def test_a_job_gets_several_gpus_once_they_are_idle_and_a_loopback_of_its_own(shared_ray):
    need_landlock()
    mark = unique_mark()
    hold = candidate(f"subprocess.run(['sleep', '{mark}'])", "GPU = True")
    with socket.create_server(("127.0.0.1", 0)) as ours, open_pool(workers=2, threads=1) as pool:
        talks = f"""
            own = socket.create_server(("127.0.0.1", {ours.getsockname()[1]}))  # which is taken outside
            socket.create_connection(own.getsockname())
            print(context.gpus, sorted(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
        """
        held = pool.submit(job_for(hold, time_limit=300), 0)
        sleeper = wait_until(lambda: sleepers(mark))[0]
        both = pool.submit(job_for(candidate(talks, "import socket\nGPU = 8")), 1)
        assert not wait([both], 1).done
        sleeper.kill()
        result = both.result(120)
        alone = pool.submit(job_for(candidate(talks, "import socket\nGPU = True")), 2).result(120)
    assert held.result().failure is None and result.log.strip() == "2 ['0', '1']"
    assert result.gpu_seconds == 2 * result.seconds and "Error" in alone.failure[1]


def test_cpu_nodes_go_on_beside_a_gpu_node_whose_seconds_are_kept(shared_ray, tmp_path):
    tuned = candidate(
        "return lambda rows: 10 + rows.x * context.params['a']", "SPACE = {'a': {'low': 1.0, 'high': 3.0}}"
    )
    waits = candidate(f"subprocess.run(['sleep', '{(mark := unique_mark())}'])", "GPU = True")
    options = {"folds": "holdout", "gpus": 1, "workers": 1, "max_nodes": 12, "refit": False, "target": "y"}
    recipes, out = write_recipes(tmp_path, deep=waits, tuned=tuned), tmp_path / "run"
    with ThreadPoolExecutor() as background:
        run = background.submit(solve, make_rows(), out, recipes=recipes, **options)
        (sleeper,) = wait_until(lambda: sleepers(mark))
        try:
            wait_until(lambda: tree_of(out).finished > 2)
        finally:
            sleeper.kill()
    deep, *others = tree_of(run.result().folder).nodes
    assert deep.gpu_seconds == deep.seconds > 0 and not any(node.gpu_seconds for node in others)


def test_gpu_jobs_are_unconfined_only_on_request(shared_ray, tmp_path):
    need_landlock()
    (secret := tmp_path / "secret").touch()
    reads = [candidate(f"open({str(secret)!r})", above) for above in ("", "GPU = True")]
    for confine in (True, False):
        event = []
        with open_pool(workers=1, threads=1, confine_gpu_jobs=confine, fresh_interpreter=True) as pool:
            pool.listen(event.append)
            jobs = [pool.submit(job_for(code), 0) for code in reads]
            assert ["PermissionError" in str(job.result(120).failure) for job in jobs] == [True, confine]
        assert event[-1].confined == confine


@pytest.fixture
def probe_fails(shared_ray, monkeypatch):
    start = Remote.start

    def when(name):
        monkeypatch.setattr(Remote, "start", lambda self, _, *rest: start(self, f"probing_workers:{name}", *rest))

    return when


def test_gpu_jobs_are_forks_whose_slow_libraries_are_imported_once_and_not_in_their_time(probe_fails):
    need(importlib.util.find_spec("xgboost"), "the boosting extra is not installed")
    probe_fails("never")
    code = candidate("print('xgboost' in sys.modules)\nimport xgboost", "GPU = True")
    with open_pool(workers=1, threads=1) as pool:
        first, second = (pool.submit(job_for(code), 0).result(120) for _ in range(2))
    assert (first.log.strip(), second.log.strip()) == ("True", "True") and second.gpu_seconds > 0
    assert first.embed_seconds > 0 == second.embed_seconds


def test_where_cuda_fails_in_a_fork_gpu_jobs_start_new_interpreters(probe_fails):
    probe_fails("in_a_fork")
    with open_pool(workers=1, threads=1) as pool:
        result = pool.submit(job_for(candidate(f"print({IS_A_FORK})", "GPU = True")), 0).result(120)
    assert (result.failure, result.log.strip()) == (None, "False")


def test_no_thread_of_a_closed_pool_is_left_to_touch_ray_as_it_shuts_down(shared_ray):
    with open_pool(workers=1, threads=1, fresh_interpreter=True) as pool:
        threads = [slot.thread for slot in pool._allocation.slots]
    assert threads and not any(thread.is_alive() for thread in threads)


def test_a_process_knows_whether_it_has_opened_a_gpu(tmp_path, monkeypatch):
    (device := tmp_path / "nvidiactl").touch()
    monkeypatch.setattr(gpus, "devices", lambda: [device])
    assert not gpus.are_open()
    with device.open():
        assert gpus.are_open()


def test_a_worker_that_is_killed_as_it_loads_the_libraries_is_replaced(own_workers):
    def warm_processes():
        found = psutil.process_iter(["cmdline"])
        return {one for one in found if "dsray.sandbox.warm" in (one.info["cmdline"] or ())[:5] and is_ours(one)}

    def is_ours(process):
        return psutil.Process() in process.parents() and "python" in process.info["cmdline"][0]

    before = warm_processes()
    with contextlib.closing(RayPool(open_cluster(SandboxOptions(workers=1, threads=1)), TASK.dataset, ())) as pool:
        wait_until(lambda: warm_processes() - before).pop().kill()
        assert pool.submit(job_for(candidate("pass")), 0).result(90).failure is None


def test_a_job_that_kills_its_worker_every_time_fails(shared_ray):
    with open_pool(workers=1, threads=1, fresh_interpreter=True) as pool:
        kind, message = pool.submit(job_for(candidate("os.kill(os.getpid(), 9)")), 0).result(150).failure
    assert kind == "crash" and "its worker died 3 times" in message and "signal 9" in message


@pytest.mark.parametrize(
    ("libraries", "message"),
    [({"absent-library": "1.0"}, "it has no absent-library"), ({"numpy": "1.2.3"}, "not 1.2.3")],
)
def test_a_machine_with_other_libraries_is_named(own_workers, libraries, message):
    pool = RayPool(open_cluster(SandboxOptions(workers=1)), TASK.dataset, (), {}, libraries)
    with contextlib.closing(pool), pytest.raises(DsrayError, match=message):
        pool.ready.result(90)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 64}, "No machine has 64 cores"),
        ({"memory": "900TB"}, "Lower the options threads and memory"),
        ({"gpus_per_worker": 3}, "no machine has more than 2"),
        ({"address": "127.0.0.1:1"}, "already joined"),
    ],
)
def test_what_no_machine_can_give_is_an_error(shared_ray, options, message):
    with pytest.raises(DsrayError, match=message):
        open_cluster(SandboxOptions(**options))


def test_a_cluster_that_others_fill_is_not_waited_for_without_end(own_workers, monkeypatch):
    import ray

    monkeypatch.setattr("dsray.workers.slots._BLOCKED_AFTER", 0.2)
    taken = ray.util.placement_group([{"CPU": 4}])
    try:
        assert taken.wait(60)
        pool = RayPool(open_cluster(SandboxOptions(workers=1, machine_wait=0.5)), TASK.dataset, ())
        with contextlib.closing(pool), pytest.raises(DsrayError, match="No machine with free cores came"):
            pool.submit(job_for(candidate("pass")), 0).result(90)
    finally:
        ray.util.remove_placement_group(taken)


def test_a_channel_that_the_client_has_closed_is_a_lost_link(shared_ray):
    grpc = pytest.importorskip("grpc")
    (channel := grpc.insecure_channel("unix:closed")).close()
    with pytest.raises(Lost), shared_ray.ray():
        channel.unary_unary("/any")(b"")
    with pytest.raises(ValueError, match="other"), shared_ray.ray():
        raise ValueError("other")


def test_an_address_that_nobody_answers_is_refused(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = dsray_command("run", write_task(tmp_path / "task"), "--address", f"127.0.0.1:{unused.getsockname()[1]}")
    assert done.returncode == 1 and done.stderr.startswith("Error: No Ray answers")


def test_files_cross_in_bounded_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_BATCH_BYTES", 100)
    contents = {f"media/{size}": np.random.default_rng(size).bytes(size) for size in (0, 1, 99, 100, 101, 1000)}
    (source := tmp_path / "source").write_bytes(contents["media/1000"])
    for batch in transfer.batches(contents | {"media/1000": source}):
        assert sum(len(piece) for _, _, piece in batch) <= 100
        transfer.write_batch(tmp_path, batch)
    assert {name: (tmp_path / name).read_bytes() for name in contents} == contents


def test_embeddings_are_kept_across_changes_that_cannot_affect_them():
    code = "import os\nSIZE = {}\nRATE = {}\ndef embed(rows, context): return read(rows)\ndef read(rows): return SIZE\n"
    first, other_rate, other_size = (read_needs(code.format(*values)).embedding for values in ((1, 1), (1, 2), (2, 1)))
    assert first == other_rate != other_size and read_needs("GPU = True").embedding is None
    for mistake in ("GPU = 1.5", "GPU = os.environ", "PRETRAINED = 'a/b'", "PRETRAINED = ['../up']"):
        with pytest.raises(InvalidCandidate):
            read_needs(mistake)


def test_old_predictions_go_when_room_is_short_and_a_run_starts_from_anothers_best(shared_ray, tmp_path):
    tuned = candidate(
        "return lambda rows: 10 + rows.x * context.params['a']", "SPACE = {'a': {'low': 0.0, 'high': 9.0}}"
    )
    options = {"target": "y", "folds": 2, "blend": False, "recipes": write_recipes(tmp_path, tuned=tuned)}
    first = solve(make_rows(), tmp_path / "run", max_nodes=12, prediction_disk=0, **options)
    kept = {int(file.parent.name) for file in first.folder.glob("nodes/*/fold-*.npz")}
    assert tree_of(first.folder).stop.winner in kept and len(kept) < 4
    again = solve(make_rows(), tmp_path / "again", max_nodes=2, start_from=first.folder, **options)
    start = tree_of(again.folder).nodes[0]
    assert start.name == "000 draft: from run" and start.score.value == first.score


def test_a_full_disk_is_a_clear_stop_and_the_run_resumes(shared_ray, tmp_path):
    need(os.geteuid() == 0 and sys.platform == "linux", "needs root, to mount a small disk")
    tuned = candidate(
        "return lambda rows: 10 + rows.x * context.params['a']", "SPACE = {'a': {'low': 0.0, 'high': 9.0}}"
    )
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500k", "none", disk], check=True)
    try:
        with pytest.raises(DsrayError, match="The disk is full"):
            solve(write_task(tmp_path / "task"), disk / "run", recipes=write_recipes(tmp_path, tuned=tuned), time="1h")
        finished = tree_of(disk / "run").finished
        assert result_of(disk / "run")["stop_reason"] == "disk_full" and finished > 0
        assert len(pd.read_csv(disk / "run/submission.csv")) == 40
        subprocess.run(["mount", "-o", "remount,size=100m", disk], check=True)
        assert execute(["resume", str(disk / "run"), "--max-nodes", "3", "--quiet"], time.monotonic()) == 0
        assert tree_of(disk / "run").finished == finished + 3
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
