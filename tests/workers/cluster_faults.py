"""Every fault, and every way to join, on real Ray clusters. It takes minutes, so it runs only when it is named."""

import contextlib
import json
import signal
import site
import subprocess
import venv
from pathlib import Path

import psutil
import pytest
from cluster_support import SLEEP, SLOW, Trial, eventually, is_tidy, need_machines
from machines import QUICK_VERDICTS, Network
from support import DSRAY, candidate, is_alive, result_of, tree_of, write_definition

ROOT = Path(__file__).parents[2]
ENDLESS = ("--time", "1h")
HANGS = candidate(f"subprocess.Popen(['sh', '-c', 'sleep 900; {SLEEP}'], start_new_session=True); time.sleep(900)")
BRIEF = ("--max-nodes", "2", "--workers", "1")
PROMPT = QUICK_VERDICTS | {"RAY_health_check_timeout_ms": "5000"}


@pytest.fixture
def network(tmp_path):
    need_machines()
    with Network([tmp_path], PROMPT) as made:
        yield made


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    """A head with Ray's job and client servers, a worker with two declared GPUs, and a machine that is no member."""
    need_machines()
    with Network([tmp_path_factory.getbasetemp()], PROMPT) as made:
        made.head("--include-dashboard=true", "--ray-client-server-port=10001")
        made.worker("--num-gpus=2")
        made.add(hide=False)
        yield made


def test_an_outsider_is_told_how_to_join(standing, tmp_path):
    outsider = standing.machines[2]
    assert "Run on one of its machines" in Trial(tmp_path).run(outsider, "--address", standing.address, *BRIEF).error()


@pytest.mark.parametrize("address", ["10.99.0.1:6379", "ray://10.99.0.1:10001"])
@pytest.mark.parametrize("login", [{"RAY_AUTH_TOKEN": "0" * 64}, {"RAY_AUTH_MODE": "disabled"}], ids=["wrong", "none"])
def test_a_bad_token_is_named(standing, tmp_path, address, login):
    trial = Trial(tmp_path).run(standing.machines[0], "--address", address, *BRIEF, env=login)
    assert "RAY_AUTH_TOKEN" in trial.error()


def test_an_outsider_joins_through_rays_client(standing, tmp_path):
    head, worker, outsider = standing.machines
    trial = Trial(tmp_path).run(outsider, "--address", f"ray://{head.address}:10001", *ENDLESS)
    trial.scores()
    trial.until(lambda: worker.processes(SLEEP))
    worker.processes("ray::Actor")[0].kill()
    trial.scores(3)
    trial.stop()
    eventually(lambda: is_tidy(worker))


def test_ray_job_submit_runs_the_rayjobs_entrypoint(standing, tmp_path):
    head, worker, _ = standing.machines
    trial, submit = Trial(tmp_path), ["ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--"]
    trial.start(head, *submit, ROOT / "cluster/run-or-resume.sh", trial.out, trial.task, *trial.flags, *BRIEF)
    trial.until(lambda: worker.processes(SLEEP))
    assert trial.wait() == 0 and "Winner" in trial.output
    trial.check()


def test_a_benchmark_fills_the_cluster_and_outlasts_a_machine(network, tmp_path):
    head, first, second = network.head(), network.worker(), network.worker()
    mine = {"strategy": "auto", "recipes": ["slow.py"], "max_nodes": 8, "folds": 2, "mlflow": False}
    trial, definition = Trial(tmp_path), write_definition(tmp_path, strategies={"mine": mine}, time="5m", seeds=[0, 1])
    trial.start(head, *DSRAY, "bench", definition, "--out", tmp_path / "out", "--address", network.address)
    trial.until(lambda: first.processes(SLEEP) and second.processes(SLEEP))
    first.kill()
    assert trial.wait() == 0 and "so the cell starts again" in trial.output
    outcomes = list(map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines()))
    assert [(outcome["cores"], outcome["score"] < 1) for outcome in outcomes] == [(1, True)] * 2
    run, rows = tmp_path / "out/cells/line/mine/seed-0/run", tmp_path / "tasks/line/public/test.csv"
    trial.start(head, *DSRAY, "predict", run, rows, "--out", tmp_path / "p.csv", "--address", network.address)
    assert trial.wait() == 0 and (tmp_path / "p.csv").read_text() == (run / "submission.csv").read_text()


def test_a_benchmark_runs_on_the_cluster(standing, tmp_path):
    head, worker, _ = standing.machines
    trial = Trial(tmp_path)
    mine = {"strategy": "auto", "recipes": ["slow.py"], "max_nodes": 1, "folds": 2, "mlflow": False}
    definition = write_definition(tmp_path, strategies={"mine": mine}, time="5m")
    trial.start(head, *DSRAY, "bench", definition, "--out", tmp_path / "out", "--address", standing.address)
    trial.until(lambda: worker.processes(SLEEP))
    assert trial.wait() == 0 and json.loads((tmp_path / "out/results.jsonl").read_text())["score"] < 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--set", "threads=2"], "No machine has 2 cores"), (["--gpus-per-worker", "4"], "no machine has more than 2")],
)
def test_what_no_machine_has_is_an_error(standing, tmp_path, flags, message):
    assert message in Trial(tmp_path).run(standing.machines[0], "--address", "auto", *flags).error()


@pytest.mark.parametrize(("each", "seen"), [(2, ["0,1"]), (1, ["0", "1"]), (0.5, ["0", "0", "1", "1"])])
def test_declared_gpus(standing, tmp_path, each, seen):
    head, worker, _ = standing.machines
    holds = candidate("subprocess.run(['sleep', '900'])", "GPU = True")
    trial = Trial(tmp_path, slow=SLOW, **{f"deep{number}": f"{holds}# {number}" for number in range(4)})
    trial.run(head, "--address", "auto", "--gpus-per-worker", each, *ENDLESS)
    trial.until(lambda: len(worker.processes("sleep 900")) == len(seen))
    assert sorted(job.environ()["CUDA_VISIBLE_DEVICES"] for job in worker.processes("sleep 900")) == seen
    trial.until(lambda: tree_of(trial.out).best)
    trial.stop()
    eventually(lambda: is_tidy(worker) and not worker.processes("sleep 900"))


def test_of_two_resumes_the_second_is_refused_and_a_deadly_job_fails(standing, tmp_path):
    head, worker, _ = standing.machines
    trial = Trial(tmp_path, slow=SLOW, deadly=candidate("os.kill(os.getpid(), 9)"))
    trial.run(head, "--address", "auto", *ENDLESS).until(lambda: trial.events("node_proposed"))
    trial.driver.terminate()
    trial.wait()
    (tmp_path / "other").mkdir()
    rivals = [trial.resume(head), Trial(tmp_path / "other", trial.out).resume(head)]
    refused, *_ = eventually(lambda: [rival for rival in rivals if "Error" in rival.output])
    assert "in use by a run that is still going" in refused.error()
    rivals.remove(refused)
    rivals[0].until(lambda: tree_of(trial.out).nodes[1].failure)
    rivals[0].driver.terminate()
    assert rivals[0].wait() == 0 and len(trial.events("run_resumed")) == 1
    assert "its worker died 3 times" in tree_of(trial.out).nodes[1].failure.message
    eventually(lambda: is_tidy(worker))


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    subprocess.run(["cp", "/dev/zero", disk / "filler"], stderr=subprocess.DEVNULL)


def test_full_disks_and_a_machine_that_dies(tmp_path, tmp_path_factory):
    need_machines()
    with (
        small_disk(tmp_path / "own", "5m") as own,
        small_disk(tmp_path_factory.mktemp("disks") / "theirs", "30m") as theirs,
        Network([tmp_path], PROMPT) as network,
    ):
        head, small = network.head(), network.worker(env={"TMPDIR": str(theirs)})
        trial = Trial(tmp_path, own / "run").run(head, "--address", "auto", *ENDLESS)
        for disk, message in ((own, "The disk is full"), (theirs, f"{small.address} can't be used, because the disk")):
            trial.scores(3)
            fill(disk)
            assert message in trial.error() and result_of(trial.out)["stop_reason"] == "disk_full"
            trial.check()
            (disk / "filler").unlink()
            trial.resume(head)
        doomed = network.worker()
        trial.until(lambda: doomed.processes(SLEEP))
        doomed.kill()
        trial.notices(f"{doomed.address} has left")
        trial.scores()
        trial.stop()


def test_machines_with_other_libraries_are_named(network, tmp_path, tmp_path_factory):
    venv.create(other := tmp_path_factory.mktemp("other"), symlinks=True)
    (packages,) = other.glob("lib/*/site-packages")
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if not any(name in entry.name for name in ("lightgbm", "dsray", "pandas-")):
            (packages / entry.name).symlink_to(entry)
    (packages / "pandas-2.0.0.dist-info").mkdir()
    (packages / "pandas-2.0.0.dist-info/METADATA").write_text("Name: pandas\nVersion: 2.0.0\n")
    head, odd = network.head(), network.worker(python=other / "bin/python")
    trial = Trial(tmp_path).run(head, "--address", "auto", "--set", "recipes=lightgbm,linear", *ENDLESS)
    assert all(part in trial.error() for part in (odd.address, "pandas 2.0.0 and not", "no lightgbm"))
    network.worker()
    trial.resume(head).notices("no lightgbm")
    trial.until(lambda: tree_of(trial.out).best)
    trial.stop()


@pytest.mark.parametrize("way", ["member", "client"])
def test_after_the_heads_death_the_run_goes_on_on_another_cluster(network, tmp_path, way):
    head = network.head("--ray-client-server-port=10001")
    worker = network.worker("--num-cpus=2")
    own = network.worker("--num-cpus=0", hide=False) if way == "member" else network.add(hide=False)
    address = network.address if way == "member" else f"ray://{head.address}:10001"
    trial = Trial(tmp_path, slow=SLOW, hangs=HANGS).run(own, "--address", address, *ENDLESS)
    trial.until(lambda: tree_of(trial.out).best and worker.processes("sleep 900"))
    head.kill()
    assert "Go on with `dsray resume`" in trial.error()
    trial.check()
    head, _ = network.head(), network.worker("--num-cpus=2")
    trial.resume(head, "--address", network.address).scores()
    trial.stop()
    eventually(lambda: is_tidy(worker))


def test_a_client_joins_again_if_its_server_dies_as_it_starts(network, tmp_path):
    head, _ = network.head("--ray-client-server-port=10001"), network.worker("--num-cpus=2")
    address = f"ray://{head.address}:10001"
    trial = Trial(tmp_path, slow=SLOW).run(network.add(hide=False), "--address", address, *ENDLESS)
    trial.until(lambda: [server.kill() for server in head.processes("specific-server")])
    trial.scores()
    trial.stop()


@pytest.mark.parametrize("victim", ["everything", "gcs_server", "raylet/raylet"])
def test_a_private_ray_that_is_ended_under_the_driver(network, tmp_path, victim):
    machine = network.add(hide=False)
    trial = Trial(tmp_path, slow=SLOW, hangs=HANGS).run(machine, "--workers", "2", *ENDLESS)
    trial.until(lambda: tree_of(trial.out).best and machine.processes("sleep 900"))
    family = trial.driver.children(recursive=True)
    if victim == "everything":  # as Slurm and systemd do
        for process in [trial.driver, *family]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
        assert trial.wait() == 0 and result_of(trial.out)["stop_reason"] == "interrupted"
    else:
        next(process for process in family if process.cmdline()[0].endswith(victim)).kill()
        assert "Go on with `dsray resume`" in trial.error()
    trial.check()
    eventually(lambda: is_tidy(machine) and not any(map(is_alive, family)))


@pytest.mark.parametrize("version", [1, 2])
def test_rays_autoscaler_adds_machines_and_gets_them_back(network, tmp_path, version):
    first = "f" * 51 + "00000"  # the id that Ray's fake provider expects of the head
    kinds = {
        "ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0},
        "cpu": {"resources": {"CPU": 1, "object_store_memory": 100_000_000}, "max_workers": 1},
        "gpu": {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 100_000_000}, "max_workers": 1},
    }
    config = {
        "cluster_name": "trial",
        "max_workers": 3,
        "idle_timeout_minutes": 0.5,
        "upscaling_speed": 1.0,
        "head_node_type": "ray.head.default",
        "available_node_types": {name: kind | {"node_config": {}, "min_workers": 0} for name, kind in kinds.items()},
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "head_node_id": first,
            "gcs_address": "10.99.0.1:6379",
            "launch_multiple": True,
        }
        | dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{f"{name}_commands": [] for name in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{name}_start_ray_commands": [] for name in ("head", "worker")},
        **{name: [] for name in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
        "file_mounts_sync_continuously": False,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    settings = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_NODE_TYPE_NAME": "ray.head.default",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "AUTOSCALER_UPDATE_INTERVAL_S": "2",
        "RAY_enable_autoscaler_v2": str(version - 1),
    }
    settings |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], first)
    head = network.head(f"--autoscaling-config={tmp_path}/config.json", env=settings)
    trial = Trial(tmp_path, slow=SLOW, deep=SLOW + "GPU = True")
    trial.run(head, "--address", "auto", "--workers", "2", "--gpus-per-worker", "1", *ENDLESS)
    trial.until(lambda: any(event.workers == 3 for event in trial.events("workers_ready")))
    trial.until(lambda: tree_of(trial.out).best and any(event.gpu_seconds for event in trial.events("fold_scored")))
    trial.driver.kill()
    eventually(lambda: len(head.processes("raylet/raylet")) == 1)
    trial.check()
