"""Divides the machine's cores and memory among the workers."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from dsray.core.options import SandboxOptions

_MOST_WORKERS = 16  # past this, more threads for each job serve a search better than more jobs
_LEAST_MEMORY = 1_000_000_000
_MEMORY_FOR_JOBS = 0.8


@dataclass(frozen=True)
class Shares:
    workers: int
    threads: int
    memory: int


def divide_machine(options: SandboxOptions) -> Shares:
    cores, memory = _cores(), int(_memory() * _MEMORY_FOR_JOBS)
    fitting = min(cores // (options.threads or 1), memory // (options.memory or _LEAST_MEMORY), _MOST_WORKERS)
    workers = options.workers or max(1, fitting)
    return Shares(
        workers=workers,
        threads=options.threads or max(1, cores // workers),
        memory=options.memory or max(_LEAST_MEMORY, memory // workers),
    )


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if quota := _container_limit("cpu.max"):
        return max(1, min(cores, quota[0] // quota[1]))
    return cores


def _memory() -> int:
    return min([psutil.virtual_memory().total, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.exists() else []
    return [] if "max" in words else [int(word) for word in words]
