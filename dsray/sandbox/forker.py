"""How a process that forks jobs or kernels is started by its actor, and how it ends.

The warm process and the kernels' fork server both run as `python -m MODULE SOCKET WORKSPACE LOCK SHIPPED [FLAG...]`.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from dsray.sandbox.confinement.landlock import landlock_works
from dsray.sandbox.confinement.namespaces import namespaces_work
from dsray.sandbox.reaper import adopt_orphans, kill_descendants
from dsray.sandbox.workspace import enter, leave

READY = b"ready"
# As an actor exits, Ray kills its children. Only a grandchild lives to sweep up.
_SHIELD = ("/bin/sh", "-c", 'trap : TERM; "$@"; exit', "shield")


def start_forker(
    module: str, workspace: Path, shipped: str | None, environment: Mapping[str, str], *flags: bool
) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """Start a process that forks. Return its socket and its parent shell. `shipped` is a copy of dsray to remove."""
    lock, (ours, theirs) = enter(workspace), socket.socketpair()
    arguments = [theirs.fileno(), workspace, lock, shipped or "", *flags]
    with theirs:
        shield = subprocess.Popen(
            [*_SHIELD, sys.executable, "-P", "-u", "-m", module, *map(str, arguments)],
            env=environment,
            cwd=workspace,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno(), lock],
            start_new_session=True,  # Ray kills a dead actor's process group, and this one has to sweep up
        )
    os.close(lock)
    return ours, shield


def prepare_to_fork(workspace: Path, confine: bool) -> bool:
    """Prepare this process to fork, and return whether its forks can have namespaces."""
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: None)  # its actor's end stops it, and it has to sweep up first
    confined = confine and landlock_works()
    namespaces = confined and namespaces_work(workspace)
    if confined and not namespaces:  # joblib's locks live in /dev/shm, which forks get only as a private copy
        os.environ["JOBLIB_MULTIPROCESSING"] = "0"
    return namespaces


def serve_and_sweep_up(serve: Callable[..., None]) -> NoReturn:
    """`serve` is given the socket, the workspace and the flags, and returns when the actor is gone."""
    handle, workspace, lock, shipped, *flags = sys.argv[1:]
    with contextlib.suppress(ConnectionError):
        serve(socket.socket(fileno=int(handle)), Path(workspace), *(flag == "True" for flag in flags))
    kill_descendants()
    if shipped:
        shutil.rmtree(shipped, ignore_errors=True)
    leave(Path(workspace), int(lock))
    os._exit(0)
