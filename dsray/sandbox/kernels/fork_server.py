"""Kernels are forked from this process.

It has imported the libraries and loaded the run's tables. Each kernel's parent listens on a control socket:
a byte interrupts the kernel, and when the socket closes, the parent ends the kernel and all that it started.
"""

import contextlib
import importlib
import os
import select
import shutil
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from dsray.core.utils.garbage import before_forking
from dsray.sandbox.forker import READY, prepare_to_fork, serve_and_sweep_up
from dsray.sandbox.kernels import preloading
from dsray.sandbox.reaper import adopt_orphans, collect_the_dead, kill_descendants

SHARED = "files"
_LIBRARIES = (
    "dsray.sandbox.kernels.process",
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "IPython.core.completerlib",
    "IPython.core.debugger",
    "IPython.core.logger",
    "IPython.core.magics",
    "IPython.core.oinspect",
    "IPython.extensions.storemagic",
    "importlib.readers",
    "tornado.platform.asyncio",
    "pandas",
    "pyarrow.pandas_compat",
    "matplotlib.pyplot",
)


def serve(actor: socket.socket, workspace: Path, fresh_interpreter: bool) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # an actor's threads block SIGINT, and that is inherited
    namespaces = prepare_to_fork(workspace, confine=True)
    with before_forking():
        for library in () if fresh_interpreter else _LIBRARIES:
            importlib.import_module(library)
        if not actor.recv(1):  # sent once the tables are here
            return
        if not fresh_interpreter:
            preloading.load_all(workspace / SHARED)
    actor.sendall(READY)
    while (request := socket.recv_fds(actor, 8192, 1))[0]:
        setup, (control,) = os.fsdecode(request[0]), request[1]
        _fork(_keep, setup, control, namespaces, fresh_interpreter)
        os.close(control)
        actor.sendall(b".")
        collect_the_dead()


def _fork(work: Callable[..., None], *arguments: object) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        work(*arguments)
    except BaseException:  # noqa: BLE001 - a fork must never return into its parent's loop
        traceback.print_exc()
    os._exit(0)


def _keep(setup: str, control: int, namespaces: bool, fresh_interpreter: bool) -> None:
    os.closerange(3, control)
    os.closerange(control + 1, 256)
    adopt_orphans()
    kernel, status = _fork(_become_kernel, setup, namespaces, fresh_interpreter), None
    with contextlib.suppress(OSError):
        os.write(control, f"{kernel}\n".encode())
        while not (status := os.waitpid(kernel, os.WNOHANG))[0]:
            if select.select([control], [], [], 0.1)[0]:
                if not os.read(control, 1):
                    break
                os.killpg(kernel, signal.SIGINT)
    with contextlib.suppress(OSError):
        os.killpg(kernel, signal.SIGKILL)
        os.waitpid(kernel, 0)
    kill_descendants()
    shutil.rmtree(Path(setup).parent, ignore_errors=True)
    if status and status[0]:
        with contextlib.suppress(OSError):
            os.write(control, f"{os.waitstatus_to_exitcode(status[1])}\n".encode())


def _become_kernel(setup: str, namespaces: bool, fresh_interpreter: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for stream in (1, 2):  # Jupyter sends on what is printed
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.closerange(3, 256)
    if fresh_interpreter:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "dsray.sandbox.kernels.process", setup, str(namespaces)])

    from dsray.sandbox.kernels import process

    process.serve(Path(setup), namespaces)


if __name__ == "__main__":
    serve_and_sweep_up(serve)
