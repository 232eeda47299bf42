"""What `dsray doctor` checks. Each check uses the parts that a run would."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from dsray.agent.dialects import ParsedReply, schema_of
from dsray.agent.history import History, Turn
from dsray.agent.tools.tool import tool_from
from dsray.core.code.needs import Needs
from dsray.core.errors import DsrayError
from dsray.core.events import Noticed, WorkersReady
from dsray.core.interfaces import ModelUnavailable, WorkerEvent
from dsray.core.jobs import ScriptJob
from dsray.core.node import Call
from dsray.core.options import Options
from dsray.core.utils.extras import EXTRAS, has_extra, how_to_install
from dsray.core.utils.strings import last_line, one_line
from dsray.core.utils.urls import without_password
from dsray.llm.messages import AssistantMessage, Messages
from dsray.llm.model import CallSettings, Model, NoReply, ToolsRefused
from dsray.report.words import count
from dsray.sandbox.confinement.landlock import landlock_abi
from dsray.tracking.check import store_fault
from dsray.tracking.settings import sqlite_file, tracking_uri
from dsray.workers.local_ray import open_cluster
from dsray.workers.pool import RayPool
from dsray.workers.shares import this_machine

_GB = 10**9
_ENOUGH_MEMORY, _ENOUGH_DISK = 2 * _GB, 2 * _GB
_ABI_WITH_TCP, _ABI_WITH_SIGNALS = 4, 6
_WORKER_PATIENCE, _MODEL_PATIENCE = 120, 30
_USES = {
    "boosting": "XGBoost and CatBoost",
    "network": "a PyTorch network for tables",
    "chronos": "a pretrained forecaster",
    "vision": "pretrained networks for images",
    "text": "pretrained networks for texts",
    "audio": "sounds",
    "dicom": "medical images in DICOM files",
    "rag": "retrieving from a case folder",
    "cluster": "ray:// addresses and Ray jobs",
}


@dataclass(frozen=True)
class Check:
    """One line of the diagnosis. `absent` is for what only some tasks need, and `fail` for what every run does."""

    name: str
    state: Literal["ok", "absent", "warn", "fail"]
    detail: str
    fix: str = ""


def run_checks(options: Options, runs: Path) -> Iterator[Check]:
    """Run every check. `runs` is where run folders would go."""
    versions = f"{metadata.version('dsray')}, on Python {platform.python_version()} and {platform.system()}"
    yield Check("dsray", "ok", versions)
    yield from _hardware(options)
    yield _disk(runs)
    yield _confinement()
    yield _lightgbm()
    for extra in EXTRAS:
        found = has_extra(extra)
        yield Check(f"Extra {extra}", "ok" if found else "absent", _USES[extra], "" if found else how_to_install(extra))
    yield _mlflow(runs)
    yield from _workers(options)
    if options.model:
        yield from _model(options)


def _hardware(options: Options) -> Iterator[Check]:
    machine = this_machine(options)
    if machine.cores > 1:
        yield Check("Cores", "ok", str(machine.cores))
    else:
        yield Check("Cores", "warn", "1, so one job runs at a time", "Allow it more cores, or give a longer --time.")
    memory = f"{machine.memory / _GB:.1f} GB for jobs"
    if machine.memory >= _ENOUGH_MEMORY:
        yield Check("Memory", "ok", memory)
    else:
        yield Check("Memory", "warn", memory, "Allow it 4 GB or more, or give --workers 1.")
    if machine.gpus and has_extra("network"):
        yield Check("GPUs", "ok", str(machine.gpus))
    elif machine.gpus:
        yield Check("GPUs", "warn", f"{machine.gpus}, but PyTorch is missing", how_to_install("gpu"))
    elif shutil.which("nvidia-smi"):
        yield Check("GPUs", "warn", "none is visible", "Check `nvidia-smi --list-gpus` and CUDA_VISIBLE_DEVICES.")
    else:
        yield Check("GPUs", "absent", "none, so jobs run on CPUs", "If it has one, install NVIDIA's driver.")


def _disk(runs: Path) -> Check:
    home, temporary = _nearest_folder(runs), Path(tempfile.gettempdir())
    if not os.access(home, os.W_OK):
        return Check("Disk", "fail", f"{home} can't be written", "Work in another folder, or give each run an --out.")
    free, place = min((shutil.disk_usage(folder).free, folder) for folder in (home, temporary))
    detail = f"{free / _GB:.1f} GB free in {place}"
    if free >= _ENOUGH_DISK:
        return Check("Disk", "ok", detail)
    return Check("Disk", "warn", detail, "Make room, or move the work with --out and TMPDIR.")


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _confinement() -> Check:
    if not (abi := landlock_abi()):
        fix = "Use Linux 5.13 or later with Landlock on, as it is in most distributions. Or use a virtual machine."
        return Check("Confinement", "warn", "no Landlock, so jobs can read and write what you can", fix)
    if abi < _ABI_WITH_SIGNALS:
        left = "signals" if abi >= _ABI_WITH_TCP else "TCP or signals"
        return Check("Confinement", "warn", f"Landlock {abi} guards files, but not {left}", "Use Linux 6.12 or later.")
    return Check("Confinement", "ok", f"Landlock {abi} guards files, TCP and signals")


def _lightgbm() -> Check:
    done = subprocess.run([sys.executable, "-P", "-c", "import lightgbm"], capture_output=True, text=True)
    if not done.returncode:
        return Check("LightGBM", "ok", metadata.version("lightgbm"))
    fix = "Install OpenMP: `apt install libgomp1`, or on macOS `brew install libomp`."
    return Check("LightGBM", "fail", last_line(done.stderr)[:300], fix)


def _mlflow(runs: Path) -> Check:
    shown = without_password(uri := tracking_uri(runs))
    file = sqlite_file(uri)
    if file and not os.access(file if file.exists() else _nearest_folder(file), os.W_OK):
        fault: str | None = "it can't be written"
    elif not (fault := store_fault(runs)):
        return Check("MLflow", "ok", shown)
    fix = "Check MLFLOW_TRACKING_URI and its login. Runs go on without it, and `dsray sync` sends them later."
    return Check("MLflow", "fail", f"{shown}: {fault}", fix)


def _workers(options: Options) -> Iterator[Check]:
    """Start or join a Ray, and have a worker run a job."""
    name, began = "Cluster" if options.address not in (None, "local") else "Ray", time.monotonic()
    event: list[WorkerEvent] = []
    job = ScriptJob(name="doctor", code="import numpy", needs=Needs(), time_limit=_WORKER_PATIENCE, most_bytes=1)
    try:
        with (
            contextlib.closing(open_cluster(options)) as cluster,
            contextlib.closing(RayPool(cluster, None, ())) as pool,
        ):
            pool.listen(event.append)
            failure = pool.submit(job, 0).result(_WORKER_PATIENCE).failure
    except DsrayError as error:
        yield _failed(name, error)
        return
    except TimeoutError:
        yield Check(name, "fail", f"no worker ran a job in {_WORKER_PATIENCE} s", "See that a machine has a free core.")
        return
    ready = [item for item in event if isinstance(item, WorkersReady)][-1]
    if failure:
        yield Check(name, "fail", f"a job failed: {failure[1].strip()[-300:]}", "Install dsray in a new environment.")
    else:
        pool_size = f"{count(ready.workers, 'worker')} on {count(ready.machines, 'machine')}"
        pool_size += f", {ready.gpu_workers} with a GPU" if ready.gpu_workers else ""
        job_kind = "A confined" if ready.confined else "An unconfined"
        yield Check(name, "ok", f"{pool_size}. {job_kind} job ran after {time.monotonic() - began:.0f} s")
    yield from (Check(name, "warn", item.message) for item in event if isinstance(item, Noticed))


def _model(options: Options) -> Iterator[Check]:
    """Hold a conversation of two turns with a tool call, which costs a few hundred tokens."""
    began = time.monotonic()
    try:
        with contextlib.closing(Model(options.model_copy(update={"retry_time": _MODEL_PATIENCE}), None)) as model:
            yield from (Check("Model", "warn", *retirement.split(". ", 1)) for retirement in model.retirements)
            fault = _try_tool_call(model)
    except (DsrayError, ModelUnavailable, NoReply) as error:
        yield _failed("Model", error)
        return
    yield Check("Model", "ok", f"{options.model} answered in {time.monotonic() - began:.1f} s")
    if fault:
        yield Check("Tool calls", "warn", fault, "Agents also describe their tools in the prompt, which may work.")
    else:
        yield Check("Tool calls", "ok", "it called a tool, and read the result on a second turn")
    if model.unpriced:
        fix = "To use --max-cost, add --set input_price=... --set output_price=..., in dollars a million tokens."
        yield Check("Price", "warn", f"that of {model.unpriced[0]} is unknown", fix)


def _try_tool_call(model: Model) -> str | None:
    """Return what went wrong, if the model doesn't call a tool and repeat its result."""

    def secret_number() -> str:
        """Return the secret number."""
        return "7351"

    history, calls = History("Call the tool secret_number, and then reply with the number alone."), _NoTranscript()
    with_tool = CallSettings("code", {"tools": [schema_of(tool_from(secret_number))]}, retries=2)

    def ask(call_settings: CallSettings) -> AssistantMessage:
        return model.converse(call_settings, "doctor", lambda _: history.messages("", "native", 10_000), calls)

    try:
        said = ask(with_tool)
    except ToolsRefused:
        ask(CallSettings("code", retries=2))
        return "the server takes no tools"
    if not said.calls:
        return "it made no tool call"
    history.items.append(Turn(1, ParsedReply(said, said.calls), (secret_number(),) * len(said.calls)))
    return None if secret_number() in ask(with_tool).text else "it did not use the tool's result"


def _failed(name: str, error: Exception) -> Check:
    """Make a failed check of an error, whose message gives the cause and then the fix."""
    message = one_line(str(error).replace(", then resume", ""))
    cause, _, fix = message.partition(". ")
    return Check(name, "fail", cause, fix)


class _NoTranscript:
    def next_number(self) -> int:
        return 0

    def replay(self, purpose: str) -> None:
        return None

    def record(
        self, call: Call, messages: Messages, said: AssistantMessage | None = None, error: str | None = None
    ) -> None:
        pass
