"""Reads what a job left in its folder. None of it is trusted."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from dsray.sandbox.bounded_log import BoundedLog
from dsray.sandbox.job_files import JobFolder

if TYPE_CHECKING:
    from dsray.core.node import FailureKind

_LONGEST_ERROR = 32_000
_LARGEST_MODEL = 4 * 10**9
_MOST_KEPT_BYTES, _MOST_KEPT_FILES = 50_000_000, 1000


def read_start(path: Path, most_bytes: int) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(most_bytes)
    return b""


def read_model(path: Path, log: BoundedLog) -> bytes:
    if path.exists() and (size := path.stat().st_size) > 0:
        if size <= _LARGEST_MODEL:
            return read_start(path, size)
        log.add(f"The model can't be saved for dsray predict: it is over {_LARGEST_MODEL // 10**9} GB.\n".encode())
    return b""


def read_timing(folder: JobFolder) -> float | None:
    with contextlib.suppress(ValueError):
        return seconds if 0 < (seconds := float(read_start(folder.timing, 40))) < 1e9 else None
    return None


def scratch_files(scratch: Path) -> dict[str, bytes]:
    """Read a job's plain files. A link could point at something that the job was not allowed to read."""
    files: dict[str, bytes] = {}
    room = _MOST_KEPT_BYTES
    for folder, subfolders, names in os.walk(scratch):
        subfolders[:] = [name for name in subfolders if name not in ("__pycache__", ".cache")]
        for path in (Path(folder, name) for name in names):
            with contextlib.suppress(OSError):
                status = path.lstat()
                if stat.S_ISREG(status.st_mode) and status.st_size <= room and path != scratch / "solution.py":
                    files[str(path.relative_to(scratch))] = path.read_bytes()
                    room -= status.st_size
            if len(files) >= _MOST_KEPT_FILES:
                return files
    return files


def reported_failure(folder: JobFolder) -> tuple[FailureKind, str] | None:
    kind, _, message = read_start(folder.error, _LONGEST_ERROR).decode(errors="replace").partition("\n")
    kinds: dict[str, FailureKind] = {"invalid": "invalid", "memory": "memory"}
    return (kinds.get(kind, "error"), message) if kind else None


def crash(status: int, output: bytes) -> tuple[FailureKind, str] | None:
    if status < 0:
        return "crash", f"the job was ended by signal {-status} ({signal.strsignal(-status)})"
    if status > 0 or not output:
        return "crash", f"the job exited with status {status} before it gave a result"
    return None
