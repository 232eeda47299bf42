"""Writes that survive a crash."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import BinaryIO

from dsray.core.errors import DiskFull, DsrayError


def write_durably(path: Path, content: bytes | str) -> None:
    """Replace the file in one step, and return once it is on disk."""
    with open_durably(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


@contextlib.contextmanager
def open_durably(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write, which then replaces this one in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def link_or_copy(source: Path, path: Path) -> None:
    """Replace the file in one step by a hard link to the source, or else by a copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (partial := path.with_name(f".{path.name}.partial")).unlink(missing_ok=True)
    try:
        os.link(source.resolve(), partial)
    except OSError:  # some shared disks have no hard links
        shutil.copyfile(source, partial)
    partial.replace(path)


@contextlib.contextmanager
def disk_errors_named() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS, errno.EPERM) and error.filename:
            raise DsrayError(
                f"Can't use {error.filename}: {error.strerror}. Change its permissions, or work on a copy."
            ) from None
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DiskFull("The disk is full. Make room, then go on with `dsray resume`.") from None


def bundled(name: str = "") -> Path:
    """Return a file or folder of `strategies/`."""
    return Path(str(resources.files("dsray.strategies")), name)


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        write_durably(folder / name, text)


def read_texts(folder: Path, *suffixes: str) -> dict[str, str]:
    return {file.name: file.read_text(encoding="utf-8-sig") for file in folder.iterdir() if file.suffix in suffixes}


@contextlib.contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Lock a folder for one process, without a lock file. Without `wait`, raise BlockingIOError if it is taken."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)
