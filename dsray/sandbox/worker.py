"""The Ray actor. It owns a warm process, and holds each job to its limits."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from dsray.core.jobs import Job, JobResult
from dsray.sandbox.bounded_log import BoundedLog
from dsray.sandbox.environment import bare_environment
from dsray.sandbox.landlock import landlock_works, readable_paths
from dsray.sandbox.orders import JobFolder, Order, WorkerSettings
from dsray.sandbox.reaper import adopt_orphans, kill_descendants
from dsray.sandbox.warm import KILL, READY

if TYPE_CHECKING:
    from dsray.core.node import FailureKind

_WATCH_EVERY = 0.1
_LONGEST_ERROR = 32_000


class Worker:
    def __init__(self, settings: WorkerSettings, dataset: bytes) -> None:
        self._settings = settings
        self._workspace = Path(tempfile.gettempdir(), settings.workspace).resolve()
        self._workspace.mkdir(mode=0o700, exist_ok=True)
        adopt_orphans()  # in case the warm process dies and can't sweep up
        self._socket, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(self._workspace), str(settings.fresh_interpreter)]
        with theirs:
            self._warm = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "dsray.sandbox.warm", *arguments],
                env=bare_environment(settings.threads) | {"HOME": str(self._workspace)},
                cwd=self._workspace,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ray kills a dead actor's process group, and this one has to sweep up
            )
        self._dataset = self._workspace / "dataset.pickle"
        if not self._dataset.exists():
            partial = self._workspace / f"dataset.{os.getpid()}"
            partial.write_bytes(dataset)
            partial.replace(self._dataset)
        hidden = (*settings.hidden, self._workspace)
        self._readable = readable_paths(hidden, settings.network) if landlock_works() else None
        self._cancelled: deque[str] = deque(maxlen=64)
        self._running = threading.Lock()
        self._stopping = False
        if self._socket.recv(len(READY)) != READY:
            raise RuntimeError(f"the warm process ended with status {self._warm.wait()} as it started")

    def confined(self) -> bool:
        return self._readable is not None

    def run(self, job: Job, seconds_left: float, most_bytes: int) -> JobResult:
        """Raises ConnectionError if the warm process is gone, which is not the candidate's fault."""
        with self._running:
            started = time.monotonic()
            folder = JobFolder(self._workspace / job.name)
            folder.scratch.mkdir(parents=True, exist_ok=True)  # an attempt whose worker died may have left checkpoints
            order = Order(job, self._settings, self._dataset, started + seconds_left, self._readable)
            folder.order.write_bytes(pickle.dumps(order))
            log = BoundedLog(self._settings.log_size)
            status, failure = self._supervise(job, folder, log)
            predictions = _read(folder.predictions, most_bytes)
            failure = failure or _reported_failure(folder) or _crash(status, predictions)
            shutil.rmtree(folder.path, ignore_errors=True)
            return JobResult(time.monotonic() - started, str(log), b"" if failure else predictions, failure)

    def cancel(self, name: str) -> None:
        self._cancelled.append(name)

    def stop(self) -> None:
        self._stopping = True
        with self._running:
            self._socket.close()
            shutil.rmtree(self._workspace, ignore_errors=True)

    def _supervise(self, job: Job, folder: JobFolder, log: BoundedLog) -> tuple[int, tuple[FailureKind, str] | None]:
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
                    if breach := self._breach(job, watched - started):
                        self._socket.sendall(KILL)
            os.set_blocking(output, False)
            log.add(pipe.read(1 << 20) or b"")
        if not (status := self._socket.recv(16)):
            kill_descendants()
            raise ConnectionError("the warm process died")
        return int(status), breach

    def _breach(self, job: Job, seconds: float) -> tuple[FailureKind, str] | None:
        if self._stopping or job.name in self._cancelled:
            return "error", "cancelled"
        if seconds > job.time_limit:
            return "timeout", f"fit and predict took longer than the limit of {job.time_limit:.3g} s"
        if (used := self._memory_used()) > self._settings.memory:
            return "memory", f"the job used {used / 1e6:,.0f} MB, over its cap of {self._settings.memory / 1e6:,.0f} MB"
        return None

    def _memory_used(self) -> int:
        used = 0
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._warm.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    used += process.memory_info().rss
        return used


def _read(path: Path, most_bytes: int) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(most_bytes)
    return b""


def _reported_failure(folder: JobFolder) -> tuple[FailureKind, str] | None:
    kind, _, message = _read(folder.error, _LONGEST_ERROR).decode(errors="replace").partition("\n")
    kinds: dict[str, FailureKind] = {"invalid": "invalid", "memory": "memory"}
    return (kinds.get(kind, "error"), message) if kind else None


def _crash(status: int, predictions: bytes) -> tuple[FailureKind, str] | None:
    if status < 0:
        return "crash", f"the job was ended by signal {-status} ({signal.strsignal(-status)})"
    if status > 0 or not predictions:
        return "crash", f"the job exited with status {status} before it gave predictions"
    return None
