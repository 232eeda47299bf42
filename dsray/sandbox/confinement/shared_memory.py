"""Lets a job's forks share locks and tensors where it has no /dev/shm, as in Docker.

The machine's own /dev/shm stays shut, since one fold could leave its labels there for another.
"""

import contextlib
import ctypes
import importlib
import mmap
import os
from typing import Any

_SEMAPHORE_BYTES = 64
_semaphores: list[mmap.mmap] = []  # they must outlive their locks


def share_without_files() -> None:
    """Make `multiprocessing` and torch use anonymous memory, so that a DataLoader can have workers."""
    locks: Any = importlib.import_module("_multiprocessing")
    named = locks.SemLock

    class SemLock(named):  # type: ignore[misc, valid-type]
        def __new__(cls, kind: int, value: int, most: int, name: str, unlink: bool) -> Any:
            _semaphores.append(memory := mmap.mmap(-1, _SEMAPHORE_BYTES))
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), 1, value)
            return named._rebuild(address, kind, most, None)

    locks.SemLock = SemLock
    with contextlib.suppress(ImportError):
        import torch

        _share_storage(torch.UntypedStorage)


def _share_storage(storage: Any) -> None:
    descriptor_of = storage._share_fd_cpu_

    def new_shared(size: int) -> Any:
        with os.fdopen(os.memfd_create("tensor"), "r+b") as file:
            file.truncate(size)
            return storage._new_shared_fd_cpu(file.fileno(), size)

    def share(self: Any) -> Any:
        if not self.is_shared():
            self._swap_data_ptr_(new_shared(self.nbytes()).copy_(self))
        return descriptor_of(self)

    storage._new_using_fd_cpu, storage._share_fd_cpu_ = staticmethod(new_shared), share
