"""Private views of the machine for a job, where the kernel allows them.

They close what Landlock leaves open: changes to files' modes and times, shared memory as a road
between jobs, and on older kernels the network.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_MS_BIND, _MS_RECURSIVE, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def namespaces_work(folder: Path) -> bool:
    """Try them in a fork, because a half-made namespace can't be left."""
    if sys.platform != "linux":
        return False
    if (child := os.fork()) == 0:
        try:
            enter_namespaces(folder, memory=4096, network=False)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def enter_namespaces(
    scratch: Path, memory: int, network: bool, gpu: bool = False, readable: Iterable[Path] = ()
) -> None:
    """Make every mount read-only but `scratch` and a new /dev/shm, which keeps only what is `readable` of the old."""
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_MOUNTS | _NEW_IPC | (0 if network else _NEW_NETWORK) | (_NEW_USERS if user else 0)))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _change_mounts(Path("/"), add=_READ_ONLY, propagation=_MS_PRIVATE)
    covered = sorted(path for path in readable if path.is_relative_to(SHARED_MEMORY) and path.exists())
    held_open = [(path, path.is_dir(), os.open(path, os.O_PATH)) for path in (*covered, scratch)]
    _check(_libc.mount(b"tmpfs", bytes(SHARED_MEMORY), b"tmpfs", 0, f"size={memory}".encode()))
    for path, is_folder, handle in held_open:
        (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch()
        _check(_libc.mount(f"/proc/self/fd/{handle}".encode(), bytes(path), None, _MS_BIND, None))
        os.close(handle)
    _change_mounts(scratch, remove=_READ_ONLY)
    if gpu:  # CUDA names its threads through /proc. The kernel's settings there stay read-only.
        for entry in Path("/proc").iterdir():
            if not (entry.name.isdigit() or entry.is_symlink()):
                _libc.mount(bytes(entry), bytes(entry), None, _MS_BIND | _MS_RECURSIVE, None)
        _change_mounts(Path("/proc"), remove=_READ_ONLY, below=False)


def start_loopback() -> None:
    """Bring up the loopback of a new network namespace."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _INTERFACE_UP))


def _change_mounts(root: Path, add: int = 0, remove: int = 0, propagation: int = 0, below: bool = True) -> None:
    change = (ctypes.c_uint64 * 4)(add, remove, propagation, 0)
    number, here, flags, size = map(ctypes.c_long, (_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE * below, 32))
    _check(_libc.syscall(number, here, bytes(root), flags, change, size))


def _check(status: int) -> None:
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
