"""Divides machines' cores, memory and GPUs among the workers."""

import math
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from dsray.core.jobs import Device
from dsray.core.options import SandboxOptions

_MOST_WORKERS = 16  # on one machine. Past this, more threads for each job serve a search better than more jobs.
_MOST_GPU_THREADS = 8  # enough to feed one
_LEAST_MEMORY = 1_000_000_000
_MEMORY_FOR_JOBS = 0.8


@dataclass(frozen=True)
class Machine:
    """A machine of the cluster. `memory` is what jobs may use of it."""

    id: str
    name: str
    cores: int
    memory: int
    gpus: int


@dataclass(frozen=True)
class Share:
    """One worker's."""

    threads: int
    memory: int
    gpus: float = 0.0

    @property
    def device(self) -> Device:
        return "gpu" if self.gpus else "cpu"


def this_machine(options: SandboxOptions) -> Machine:
    gpus = 0 if options.gpus_per_worker == 0 else local_gpus() if options.gpus is None else options.gpus
    return Machine("", "this machine", _cores(), int(_memory() * _MEMORY_FOR_JOBS), gpus)


def chosen_parts(machines: list[Machine], names: Sequence[str]) -> list[Machine]:
    """Return the named machines, or all. With `NAME/CORES`, only that share of its memory and GPUs counts."""
    wanted, parts = {name: cores for name, _, cores in (name.partition("/") for name in names)}, []
    for machine in machines:
        if (given := wanted.get(machine.id, wanted.get(machine.name)) if wanted else "") is not None:
            cores = min(int(given or machine.cores), machine.cores)
            memory, gpus = (amount * cores // machine.cores for amount in (machine.memory, machine.gpus))
            parts.append(replace(machine, cores=cores, memory=memory, gpus=gpus))
    return parts


def cpu_shares(machine: Machine, options: SandboxOptions, wanted: int | None, crowd: bool = False) -> list[Share]:
    """Divide a machine among CPU workers. With `crowd`, there are as many as are wanted, even if they don't fit."""
    by_cores, by_memory = machine.cores // (options.threads or 1), machine.memory // (options.memory or _LEAST_MEMORY)
    if crowd:
        workers = wanted or max(1, min(by_cores, by_memory, _MOST_WORKERS))
    else:
        workers = min(by_cores, by_memory or not options.memory, _MOST_WORKERS if wanted is None else wanted)
    if workers <= 0:
        return []
    threads = options.threads or max(1, machine.cores // workers)
    return [Share(threads, options.memory or max(_LEAST_MEMORY, machine.memory // workers))] * workers


def gpu_shares(machine: Machine, options: SandboxOptions) -> list[Share]:
    each = 1.0 if options.gpus_per_worker is None else options.gpus_per_worker
    if not each or not cpu_shares(machine, options, 1, crowd=not machine.id):
        return []
    workers = int(machine.gpus // each) if each >= 1 else machine.gpus * math.floor(1 / each + 1e-9)
    threads = options.threads or max(1, min(_MOST_GPU_THREADS, machine.cores // (workers + 1)))
    return [Share(threads, options.memory or max(_LEAST_MEMORY, machine.memory // (workers + 1)), each)] * workers


def why_unfit(machines: list[Machine], options: SandboxOptions) -> str | None:
    """Return why none of these machines can hold a worker that the options ask for, if so."""
    if not any(cpu_shares(machine, options, 1, crowd=not machine.id) for machine in machines):
        asked = f"{options.threads or 1} cores" + (f" and {options.memory / 1e9:.3g} GB" if options.memory else "")
        largest = max(machines, key=lambda machine: (machine.cores, machine.memory))
        return (
            f"No machine has {asked} for a worker. The largest has {largest.cores} cores and "
            f"{largest.memory / 1e9:.3g} GB. Lower the options threads and memory."
        )
    if options.gpus_per_worker and not any(gpu_shares(machine, options) for machine in machines):
        return (
            f"Each worker is to have {options.gpus_per_worker:g} GPUs, and no machine has more than "
            f"{max(machine.gpus for machine in machines)}. Lower --gpus-per-worker, or leave it out."
        )
    return None


def local_gpus() -> int:
    if shutil.which("nvidia-smi") is None:
        return 0
    listed = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout.splitlines()
    present, visible = sum(line.startswith("GPU ") for line in listed), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not present:
        return present
    return sum(name.strip() not in ("", "-1", "NoDevFiles") for name in visible.split(","))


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
