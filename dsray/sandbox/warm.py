"""The warm process, which imports the libraries once, and forks for each job.

It never reads a job's labels or output, because the next fork would inherit them in its memory.
"""

import contextlib
import importlib
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from dsray.core.utils.garbage import before_forking
from dsray.sandbox.confinement import gpus
from dsray.sandbox.forker import READY, prepare_to_fork, serve_and_sweep_up
from dsray.sandbox.job import run_job
from dsray.sandbox.job_files import JobFolder
from dsray.sandbox.reaper import kill_descendants

KILL = b"!"
STOP_FORKING = "fresh"
# Imported once a job needs them, with the parts that they would otherwise import in each job.
SLOW_LIBRARIES = {
    "torch": ("torch", "torch._dynamo"),  # any optimizer imports the latter
    "timm": ("timm",),
    "transformers": ("transformers.modeling_utils", "transformers.models.auto.modeling_auto"),
    "chronos": ("chronos",),
    "xgboost": ("xgboost",),
    "catboost": ("catboost",),
}
_LIBRARIES = (
    "dsray.sandbox.candidate",
    "sklearn.ensemble",
    "sklearn.feature_extraction.text",
    "lightgbm",
    "pyarrow.pandas_compat",
)


def serve(actor: socket.socket, workspace: Path, fresh_interpreter: bool, confine: bool) -> None:
    """Answer the actor. It sends libraries to import, `STOP_FORKING`, or a job's folder with the file for its log."""
    namespaces = prepare_to_fork(workspace, confine)
    if not fresh_interpreter:
        _load_libraries()
    child_ended, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    actor.sendall(READY + bytes([namespaces]))
    while True:
        message, files, _, _ = socket.recv_fds(actor, 8192, 1)
        if not message:
            return
        if not (request := os.fsdecode(message.lstrip(KILL))):  # a kill that crossed with the job's own end
            continue
        if not files:
            fresh_interpreter |= request == STOP_FORKING
            if not fresh_interpreter:
                _import(module for library in request.split() for module in SLOW_LIBRARIES[library])
                fresh_interpreter = gpus.are_open()  # if an import has started CUDA, no fork can use it
            actor.sendall(READY)
            continue
        if (child := os.fork()) == 0:
            _become_job(JobFolder(Path(request)), files[0], namespaces, fresh_interpreter)
        os.close(files[0])
        status = _wait(child, actor, child_ended)
        with contextlib.suppress(OSError):  # where orphans can't be adopted, their group is the best handle
            os.killpg(child, signal.SIGKILL)
        kill_descendants()
        actor.sendall(str(status).encode())


@before_forking()
def _import(libraries: Iterable[str]) -> None:
    for library in libraries:
        with contextlib.suppress(Exception):  # the job that needs it will report it
            importlib.import_module(library)


@before_forking()
def _load_libraries() -> None:
    _import(_LIBRARIES)
    import pandas as pd
    from sklearn.preprocessing import StandardScaler

    # The first use of a table loads dozens more modules. This one starts no thread, which a fork would lose.
    StandardScaler().fit_transform(pd.DataFrame({"number": [0.0, 1.0], "text": ["a", "b"]}).take([1, 0])[["number"]])


def _wait(child: int, actor: socket.socket, child_ended: int) -> int:
    """Wait for a job. Any message from the actor, or its death, ends the job."""
    while True:
        if actor.fileno() in select.select([actor.fileno(), child_ended], [], [])[0]:
            os.kill(child, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.read(child_ended, 4096)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)


def _become_job(folder: JobFolder, log: int, namespaces: bool, fresh_interpreter: bool) -> NoReturn:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.closerange(3, 256)
        if fresh_interpreter:
            arguments = ["-P", "-u", "-m", "dsray.sandbox.job", str(folder.path), str(namespaces)]
            os.execv(sys.executable, [sys.executable, *arguments])
        run_job(folder, namespaces)
    except BaseException:  # noqa: BLE001 - a fork must never return into the server's loop
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    serve_and_sweep_up(serve)
