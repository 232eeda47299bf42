"""Divides this machine, or a cluster, into equal shares, on which cells run side by side."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import psutil

from dsray.core.errors import DsrayError
from dsray.core.options import SandboxOptions
from dsray.workers.autoscaling import Demand
from dsray.workers.cluster import Cluster
from dsray.workers.shares import Machine, cpu_shares, this_machine

_DRIVERS_FOR_A_CORE, _DRIVER_MEMORY = 4, 1_500_000_000


@dataclass(frozen=True)
class CellShare:
    name: str  # which no other share has
    cores: int | None = None  # None is all that there are
    options: dict[str, str] = field(default_factory=dict, compare=False)  # for a strategy
    cpus: tuple[int, ...] = ()  # of this machine, to run on
    variables: dict[str, str] = field(default_factory=dict, compare=False)  # of the environment
    part: Machine | None = field(default=None, compare=False)  # of this machine

    def options_for(self, own: Mapping[str, Any]) -> dict[str, str]:
        """Return the options that keep a strategy on this share, given the cell's own."""
        if self.part is None:
            return self.options
        wanted = SandboxOptions.model_validate({name: own[name] for name in ("workers", "threads") if name in own})
        workers = cpu_shares(self.part, wanted, wanted.workers, crowd=True)
        return {"memory": str(self.part.memory // len(workers))}


class Shares(Protocol):
    def now(self, waiting: int) -> list[CellShare]:
        """Return the shares that there are now. `waiting` is how many cells have none."""


class LocalShares:
    """Each has cores of its own, and as large a part of the memory and the GPUs."""

    def __init__(self, cores: int | None) -> None:
        self._shares = [CellShare("all")]
        if cores is None:
            return
        machine = this_machine(SandboxOptions())
        if cores > machine.cores or not hasattr(os, "sched_getaffinity"):
            raise DsrayError(f"This machine can't set {cores} cores apart for a cell. Lower --cores, or leave it out.")
        cpus, count = sorted(os.sched_getaffinity(0)), machine.cores // cores
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(machine.gpus)))).split(",")
        each = machine.gpus // count
        part = replace(machine, cores=cores, memory=machine.memory * cores // machine.cores)
        self._shares = [
            CellShare(
                str(place),
                cores,
                cpus=tuple(cpus[place * cores : (place + 1) * cores]),
                variables={"CUDA_VISIBLE_DEVICES": ",".join(gpus[place * each : (place + 1) * each])},
                part=part,
            )
            for place in range(count)
        ]

    def now(self, waiting: int) -> list[CellShare]:
        return self._shares


class ClusterShares:
    """A share is part of one machine, or several whole ones. By default it is as large as the smallest."""

    def __init__(self, cluster: Cluster, cores: int | None) -> None:
        self._cluster, self._cores, self._demand = cluster, cores, Demand(cluster, "cpu")
        self._shares: list[tuple[CellShare, set[str]]] = []  # with their machines
        self._numbers = itertools.count()
        # The cells' drivers run here, and must not slow one another.
        self._most = max(
            1, min(_DRIVERS_FOR_A_CORE * (os.cpu_count() or 1), psutil.virtual_memory().total // _DRIVER_MEMORY)
        )

    def now(self, waiting: int) -> list[CellShare]:
        with contextlib.suppress(ConnectionError):
            machines = self._cluster.machines()
            self._cores = self._cores or min((machine.cores for machine in machines), default=None)
            self._shares = [pair for pair in self._shares if pair[1] <= {machine.id for machine in machines}]
            taken = {id for _, ids in self._shares for id in ids}
            for parts in divided([one for one in machines if one.id not in taken], self._cores or 1):
                options = {"address": str(self._cluster.options.address), "machines": ",".join(parts)}
                share = CellShare(str(next(self._numbers)), self._cores, options)
                self._shares.append((share, {part.partition("/")[0] for part in parts}))
            del self._shares[self._most :]
            self._demand.ask_for(min(waiting, self._most - len(self._shares)) * (self._cores or 1))
        return [share for share, _ in self._shares]


def divided(machines: list[Machine], cores: int) -> Iterator[list[str]]:
    """Yield shares of this many cores, as values of the option `machines`. What is left over stays idle."""
    gathered, lacking = list[str](), cores
    for machine in machines:
        yield from ([f"{machine.id}/{cores}"] for _ in range(machine.cores // cores))
        if machine.cores < cores:
            gathered, lacking = [*gathered, f"{machine.id}/{min(lacking, machine.cores)}"], lacking - machine.cores
            if lacking <= 0:
                yield gathered
                gathered, lacking = [], cores


@contextlib.contextmanager
def cluster_shares(address: str, cores: int | None) -> Iterator[ClusterShares]:
    (cluster := Cluster(SandboxOptions(address=address))).join(address)
    with contextlib.closing(cluster):
        yield ClusterShares(cluster, cores)
