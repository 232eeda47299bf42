"""Starts a confined process on this machine, outside Ray, that answers over a socket."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path

from dsray.sandbox.confinement.isolation import isolate
from dsray.sandbox.confinement.landlock import landlock_works, readable_paths
from dsray.sandbox.confinement.namespaces import namespaces_work

_SHARED_MEMORY = 2**31


def start_process(
    module: str, arguments: Iterable[Path], environment: Mapping[str, str], home: Path
) -> tuple[Connection, Callable[[], None]]:
    """Run `python -m MODULE SOCKET ARGUMENTS`. Return the socket, and a function that ends it and removes `home`."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(theirs.fileno()), *arguments],
            env={**environment, "CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    connection = Connection(ours.detach())

    def stop() -> None:
        connection.close()
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        shutil.rmtree(home, ignore_errors=True)

    return connection, stop


def shut_in(scratch: Path, others: Iterable[Path]) -> None:
    """Confine the new process, before NumPy starts threads that would stay outside. It may read the `others`."""
    readable = [*readable_paths((), network=False), *others] if landlock_works() else None
    isolate(scratch, readable, readable is not None and namespaces_work(scratch), _SHARED_MEMORY, network=False)
    os.environ["JOBLIB_MULTIPROCESSING"] = "0"
