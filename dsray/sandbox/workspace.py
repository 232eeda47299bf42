"""A run's folder on one machine. Its workers share it, and the last to leave removes it."""

import contextlib
import fcntl
import os
import secrets
import shutil
import time
from pathlib import Path

_GRACE = 10.0  # for a worker that replaces a dead one, and wants its data and checkpoints


def new_name() -> str:
    """Return a new name for the folder, in each machine's temporary folder."""
    return f"dsray-{secrets.token_hex(8)}"


def enter(workspace: Path) -> int:
    """Open the folder. It is kept for as long as the returned descriptor, or a copy of it, is open."""
    while True:
        workspace.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            fcntl.flock(handle := os.open(workspace, os.O_RDONLY), fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(handle), workspace.stat()):
                return handle
            os.close(handle)


def leave(workspace: Path, handle: int) -> None:
    fcntl.flock(handle, fcntl.LOCK_UN)
    deadline = time.monotonic() + _GRACE
    while workspace.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        remove(workspace)


def remove(workspace: Path) -> None:
    """Remove the folder. It is renamed first, so that nobody can enter half of it."""
    with contextlib.suppress(OSError):
        shutil.rmtree(workspace.rename(f"{workspace}.{os.getpid()}.removed"), ignore_errors=True)
