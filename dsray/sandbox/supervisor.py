"""Owns a warm process, and holds each of its jobs to its limits."""

from __future__ import annotations

import os
import re
import select
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from dsray.core.errors import DsrayError
from dsray.core.jobs import FitJob, Job, ScriptJob
from dsray.sandbox.bounded_log import BoundedLog
from dsray.sandbox.downloads.weights import offline_environment
from dsray.sandbox.environment import QUICK_MEMORY, bare_environment
from dsray.sandbox.forker import READY, start_forker
from dsray.sandbox.job_files import JobFolder, WorkerSettings
from dsray.sandbox.reaper import adopt_orphans, kill_descendants, memory_of_descendants
from dsray.sandbox.warm import KILL, SLOW_LIBRARIES, STOP_FORKING

if TYPE_CHECKING:
    from dsray.core.node import FailureKind

_WATCH_EVERY = 0.1
_KILLED = (137, 143, -9, -15)  # by SIGKILL or SIGTERM, as a shell and as Python report it
_CUDA_SETTINGS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME")


class Supervisor:
    """Runs jobs through a warm process. `shipped` is this copy of dsray, if it is to be removed afterwards."""

    def __init__(self, settings: WorkerSettings, workspace: Path, shipped: str | None) -> None:
        adopt_orphans()  # in case the warm process dies and can't sweep up
        self._imported: set[str] = set()
        own_gpus = {name: os.environ[name] for name in _CUDA_SETTINGS if name in os.environ}
        environment = bare_environment(settings.threads) | QUICK_MEMORY | offline_environment(settings.hub)
        environment |= (own_gpus if settings.gpus else {"CUDA_VISIBLE_DEVICES": ""}) | {"HOME": str(workspace)}
        self._socket, self._shield = start_forker(
            "dsray.sandbox.warm", workspace, shipped, environment, settings.fresh_interpreter, settings.confine
        )

    def await_ready(self) -> None:
        """Wait for the warm process. If it is killed meanwhile, raise ConnectionError, so that another is started."""
        if self._socket.recv(len(READY)) != READY:
            fault = ConnectionError if (status := self._shield.wait()) in _KILLED else DsrayError
            raise fault(f"the process that loads the libraries ended with status {status}")
        self.has_namespaces = self._socket.recv(1) == b"\1"
        try:
            self._warm = psutil.Process(self._shield.pid).children()[0]
        except (psutil.Error, IndexError):
            raise ConnectionError("the warm process died") from None

    def close(self) -> None:
        self._socket.close()

    def import_for(self, job: Job) -> bool:
        """Have the warm process import the slow libraries in a job's code, and return whether any was new to it."""
        if isinstance(job, ScriptJob):  # it runs in an interpreter of its own
            return False
        indent = "" if isinstance(job, FitJob) and job.needs.embedding else r"\s*"  # its `embed` has run already
        lacking = (name for name in SLOW_LIBRARIES if name not in self._imported)
        if names := [name for name in lacking if re.search(rf"(?m)^{indent}(import|from) {name}\b", job.code)]:
            self._ask(" ".join(names))
            self._imported.update(names)
        return bool(names)

    def stop_forking(self) -> None:
        """Have each later job start a new interpreter."""
        self._ask(STOP_FORKING)

    def run(
        self, job: Job, folder: JobFolder, log: BoundedLog, memory: int, unwanted: Callable[[], bool]
    ) -> tuple[int, tuple[FailureKind, str] | None]:
        """Run a job.

        Return its exit status and the limit that it broke, or raise ConnectionError if it can't be run.
        """
        output, theirs = os.pipe()
        with os.fdopen(output, "rb", buffering=0) as pipe:
            with os.fdopen(theirs, "wb"):
                socket.send_fds(self._socket, [bytes(folder.path)], [theirs])
            started = watched = time.monotonic()
            breach = None
            sources: list[Any] = [self._socket, pipe]
            while self._socket not in (ready := select.select(sources, [], [], _WATCH_EVERY)[0]):
                if ready and (chunk := pipe.read(1 << 16)):
                    log.add(chunk)
                elif ready:
                    sources.remove(pipe)
                if breach is None and time.monotonic() - watched >= _WATCH_EVERY:
                    watched = time.monotonic()
                    if breach := self._breach(job, watched - started, memory, unwanted()):
                        self._socket.sendall(KILL)
            os.set_blocking(output, False)
            log.add(pipe.read(1 << 20) or b"")
        if not (status := self._socket.recv(16)):
            kill_descendants()
            raise ConnectionError("the warm process died")
        return int(status), breach

    def _ask(self, request: str) -> None:
        self._socket.sendall(request.encode())
        if self._socket.recv(len(READY)) != READY:
            raise ConnectionError("the warm process died")

    def _breach(self, job: Job, seconds: float, memory: int, unwanted: bool) -> tuple[FailureKind, str] | None:
        if unwanted:
            return "error", "cancelled"
        if seconds > job.time_limit:
            return "timeout", f"fit and predict took longer than the limit of {job.time_limit:.3g} s"
        if (used := memory_of_descendants(self._warm, memory)) > memory:
            return "memory", f"the job used {used / 1e6:,.0f} MB, over its cap of {memory / 1e6:,.0f} MB"
        return None
