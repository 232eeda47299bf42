"""Finds and ends all of a process's descendants, however they detached themselves."""

import contextlib
import ctypes
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies. Only Linux can."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def memory_of_descendants(process: psutil.Process, cap: float) -> int:
    """Return the bytes that they use. Shared pages are slow to count, so that is done only if the sum passes `cap`."""
    resident: dict[int, int] = {}
    with contextlib.suppress(psutil.Error):
        for descendant in _descendants(process):
            with contextlib.suppress(psutil.Error):
                resident[descendant.pid] = descendant.memory_info().rss
    in_files = sum({inode: size for pid in resident for inode, size in _memory_files(pid)}.values())
    if (used := sum(resident.values()) + in_files) <= cap:
        return used
    shares = [_share_of_pages(pid, size) for pid, size in resident.items()]
    mapped = sum(shared for _, shared in shares)  # memory files are among these, once they are mapped
    return sum(whole for whole, _ in shares) + max(0, in_files - mapped)


def _memory_files(pid: int) -> Iterator[tuple[int, int]]:
    """Yield the inode and size of each memfd that the process holds open. Its resident size leaves those out."""
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as handles:
        for handle in handles:
            with contextlib.suppress(OSError):
                if str(Path(handle).readlink()).startswith("/memfd:"):
                    yield (status := handle.stat()).st_ino, status.st_blocks * 512


def _share_of_pages(pid: int, resident: int) -> tuple[int, int]:
    """Return its memory with each page divided among the processes that share it, and how much of that is shmem.

    Mapped files, such as the data set, don't count: the kernel can drop their pages.
    """
    for name in ("smaps_rollup", "smaps"):
        with contextlib.suppress(OSError):
            sizes = re.findall(r"(?m)^(Pss|Pss_Shmem|Pss_File): +(\d+) kB", Path(f"/proc/{pid}/{name}").read_text())
            whole, shared, in_files = (
                1024 * sum(int(size) for key, size in sizes if key == kind) for kind in ("Pss", "Pss_Shmem", "Pss_File")
            )
            return whole - in_files, shared
    return resident * psutil.pid_exists(pid), 0


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    """List this process's descendants from /proc. psutil reads every process, which is too slow to repeat."""
    if not Path("/proc/thread-self/children").exists():
        return process.children(recursive=True)
    found = [process]
    for parent in found:
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{parent.pid}/task").iterdir():
                with contextlib.suppress(OSError, psutil.Error):
                    found += map(psutil.Process, map(int, (thread / "children").read_bytes().split()))
    return found[1:]


def kill_descendants() -> None:
    while collect_the_dead():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.002)


def collect_the_dead() -> bool:
    """Reap the children that have ended, and return whether any still lives."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
