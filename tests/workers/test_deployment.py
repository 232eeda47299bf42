"""The files in cluster/. Scripts run for real, among stand-ins for the programs that they call."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import need, result_of, wait_until, write_task

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
SLURM, AGENT, RETRY = CLUSTER / "slurm.sbatch", CLUSTER / "mlebench/start.sh", CLUSTER / "run-or-resume.sh"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts are for Linux")


def load(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def ask_ray(code, value):
    """In another process, because Ray reads its settings when it is first imported."""
    code = f"import json, sys\nvalue = json.load(sys.stdin)\n{code}\nprint(json.dumps(value))"
    output = subprocess.check_output([sys.executable, "-c", code], input=json.dumps(value), text=True)
    return json.loads(output.splitlines()[-1])


class Machine:
    """A folder to run a script in, whose stand-in programs record their calls."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        (folder / "bin").mkdir()
        (folder / "calls").touch()

    def program(self, name, body=""):
        path = self.folder / "bin" / name
        path.write_text(f'#!/usr/bin/env bash\necho "{name} $*" >>"{self.folder}/calls"\n{body}\n')
        path.chmod(0o755)

    def calls(self, start):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(start)]

    def start(self, script, *arguments, **variables):
        path = os.pathsep.join([str(self.folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
        process = subprocess.Popen(["bash", script, *arguments], cwd=self.folder, env=environment, process_group=0)
        self.started.append(process)
        return process


@pytest.fixture
def machine(tmp_path):
    yield (made := Machine(tmp_path))
    for process in made.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_scripts_pass_shellcheck():
    shellcheck = shutil.which("shellcheck", path=Path(sys.executable).parent) or shutil.which("shellcheck")
    need(shellcheck, "shellcheck is not installed")
    subprocess.run([shellcheck, SLURM, AGENT, RETRY], check=True)


@pytest.mark.parametrize("name", ["Dockerfile", "mlebench/Dockerfile"])
def test_images_get_the_files_and_extras_that_they_name(name):
    text, rules = (CLUSTER / name).read_text(), (ROOT / ".dockerignore").read_text().splitlines()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", project["project"]["readme"], *project["tool"]["setuptools"]["package-dir"].values()}
    needed |= set(re.findall(r"^COPY (cluster/\S+)", text, re.MULTILINE))
    assert "*" in rules
    assert all(f"!{path}" in rules and (ROOT / path).exists() for path in needed)
    extras = re.findall(r"(?:checkout\[|ARG EXTRAS=)(\w+)", text)
    assert extras
    assert set(extras) <= set(project["project"]["optional-dependencies"])


def test_kubernetes_accepts_the_pods_and_the_volume():
    need(importlib.util.find_spec("kubernetes_validate"), "kubernetes-validate is not installed")
    import kubernetes_validate

    cluster = load("kuberay/rayjob.yaml")["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}} | group["template"] for group in groups]
    for resource in [*pods, *yaml.safe_load_all((CLUSTER / "kuberay/volume.yaml").read_text())]:
        kubernetes_validate.validate(resource, "1.34", strict=True)


def test_the_rayjob_has_a_token_and_keeps_its_run_on_the_volume():
    job = load("kuberay/rayjob.yaml")["spec"]
    head = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    claim = next(yaml.safe_load_all((CLUSTER / "kuberay/volume.yaml").read_text()))
    (volume,), (mount,) = head["volumes"], head["containers"][0]["volumeMounts"]
    program, out, *_ = job["entrypoint"].split()
    assert job["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert f"/usr/local/bin/{program}\n" in (CLUSTER / "Dockerfile").read_text()
    assert Path(out).is_relative_to(mount["mountPath"])
    assert (mount["name"], volume["persistentVolumeClaim"]["claimName"]) == (volume["name"], claim["metadata"]["name"])


def test_rays_autoscaler_reads_the_rayjob():
    code = (
        "from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr\n"
        "value = _derive_autoscaling_config_from_ray_cr(value)['available_node_types']"
    )
    cluster = load("kuberay/rayjob.yaml")["spec"]["rayClusterSpec"]
    groups = ask_ray(code, {"metadata": {"name": "dsray", "namespace": "default"}, "spec": cluster})
    assert groups["headgroup"]["resources"]["CPU"] == 0
    assert groups["gpu"]["resources"]["GPU"] == 1
    assert all(groups[name]["max_workers"] > groups[name]["min_workers"] for name in ("cpu", "gpu"))


def test_ray_accepts_the_launcher_file():
    code = "from ray.autoscaler._private import util\nutil.validate_config(value := util.prepare_config(value))"
    config = ask_ray(code, load("launcher.yaml"))
    assert config["auth_mode"] == "token"
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


def test_mlflow_has_no_default_secret_and_listens_on_loopback():
    services = load("mlflow/compose.yaml")["services"].values()
    variables = [pair for service in services for pair in service["environment"].items()]
    secrets = [value for name, value in variables if re.search("PASSWORD|SECRET", name)]
    assert len(secrets) == 4
    assert all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in secrets)
    assert [port for service in services for port in service.get("ports", ())] == ["127.0.0.1:5000:5000"]
    assert '"--app-name=basic-auth"' in (CLUSTER / "mlflow/Dockerfile").read_text()


def test_a_retry_resumes_only_a_run_that_began(machine):
    machine.program("dsray")
    (machine.folder / "out").mkdir()
    for journal in ("", "{}\n"):
        (machine.folder / "out/journal.jsonl").write_text(journal)
        assert machine.start(RETRY, "out", "task", "--time", "1h").wait(10) == 0
    assert machine.calls("dsray") == ["dsray run task --time 1h --out out", "dsray resume out"]


def start_slurm_job(machine, **variables):
    """Returns once dsray is running."""
    machine.program("srun", 'while [[ $1 == --* ]]; do shift; done; exec "$@"')
    machine.program("scontrol")
    machine.program("python3", "echo made-up-token")
    machine.program(
        "ray",
        """[[ $1 == start ]] || exit 0
        [[ $2 != --head || -e $HOME/ray_bootstrap_config.yaml ]] || exit 1
        echo "node $$ $RAY_AUTH_MODE $RAY_AUTH_TOKEN" >>calls
        exec sleep 60""",
    )
    machine.program(
        "dsray",
        """mkdir -p runs/slurm-7 && echo {} >runs/slurm-7/journal.jsonl
        trap 'sleep 0.2; echo {\\"stop_reason\\": \\"interrupted\\"} >runs/slurm-7/result.json; exit' TERM
        echo ready >>calls
        while sleep 0.05; do :; done""",
    )
    slurm = {"SLURM_JOB_ID": 7, "SLURM_JOB_NUM_NODES": 2, "SLURM_CPUS_ON_NODE": 4, "SLURMD_NODENAME": "first"}
    job = machine.start(SLURM, "task", "--time", "9h", **slurm, **variables)
    starts = len(machine.started)
    wait_until(lambda: (len(machine.calls("ready")), len(machine.calls("node"))) == (starts, 2 * starts), 10)
    return job


def test_slurms_warning_stops_dsray_and_the_requeued_job_resumes(machine):
    job = start_slurm_job(machine)
    job.send_signal(signal.SIGUSR1)
    assert job.wait(10) == 0
    assert result_of(machine.folder / "runs/slurm-7") == {"stop_reason": "interrupted"}
    assert machine.calls("scontrol") == ["scontrol requeue 7"]
    for _, process, *login in map(str.split, machine.calls("node")):
        assert login == ["token", "made-up-token"]
        assert not Path("/proc", process).exists()

    job = start_slurm_job(machine, SLURM_RESTART_COUNT=1, DSRAY_REQUEUES=1)
    job.send_signal(signal.SIGUSR1)
    assert job.wait(10) == 0
    assert len(machine.calls("scontrol")) == 1
    first, second = machine.calls("dsray")
    assert re.fullmatch(r"dsray run task --time 9h --out runs/slurm-7 --address \S+:20007", first)
    assert re.fullmatch(r"dsray resume runs/slurm-7 --address \S+:20007", second)
    assert not machine.calls("ray stop")


def test_a_cancelled_slurm_job_stops_cleanly_and_stays_away(machine):
    job = start_slurm_job(machine)
    job.terminate()
    assert job.wait(10) == 0
    assert result_of(machine.folder / "runs/slurm-7") == {"stop_reason": "interrupted"}
    assert not machine.calls("scontrol")


def start_agent(machine, *flags, **limits):
    folders = {f"{name.upper()}_DIR": machine.folder / name for name in ("data", "submission", "code", "logs")}
    return machine.start(AGENT, *flags, **folders, **limits)


def test_the_mlebench_agent_solves_a_task(machine):
    write_task(machine.folder / "data")
    assert (
        start_agent(
            machine,
            "--workers",
            "1",
            "--set",
            "mlflow=false",
            "--set",
            "recipes=linear",
            "--folds",
            "2",
            TIME_LIMIT_SECS=600,
            STEP_LIMIT=1,
        ).wait(600)
        == 0
    )
    submission = pd.read_csv(machine.folder / "submission/submission.csv")
    assert list(submission) == ["id", "y"]
    assert submission.y.nunique() > 10
    assert "def fit" in (machine.folder / "code/best_solution.py").read_text()
    assert result_of(machine.folder / "logs/run")["stop_reason"] == "max_nodes"


def test_the_mlebench_agent_always_has_a_submission_and_keeps_to_the_limit(machine):
    need(shutil.which("unzip"), "unzip is not installed")
    (machine.folder / "data").mkdir()
    with zipfile.ZipFile(machine.folder / "data/sampleSubmission.csv.zip", "w") as archive:
        archive.writestr("sampleSubmission.csv", "sample\n")
    machine.program(
        "dsray",
        """trap '' TERM
        cp submission/submission.csv at-the-start
        mkdir -p logs/run && echo found >logs/run/submission.csv
        exec sleep 60""",
    )
    began, submission = time.monotonic(), machine.folder / "submission/submission.csv"
    agent = start_agent(machine, TIME_LIMIT_SECS=6)
    wait_until(lambda: submission.exists() and submission.read_text() == "found\n", 10)
    assert agent.poll() is None
    assert (machine.folder / "at-the-start").read_text() == "sample\n"
    assert agent.wait(10) == 128 + signal.SIGKILL
    assert time.monotonic() - began < 7  # a second's grace for a busy machine
