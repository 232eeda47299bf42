"""Gives each machine its worker slots, as machines come, go and turn out to be unfit."""

import itertools
import math
from collections.abc import Callable, Mapping

from dsray.core.jobs import Device
from dsray.core.options import SandboxOptions
from dsray.workers.remote import Unfit
from dsray.workers.shares import Machine, Share, cpu_shares, gpu_shares
from dsray.workers.slots import JobQueue, MachineSlots, PoolContext, WorkerSlot


def plan(machines: list[Machine], options: SandboxOptions, held: Mapping[str, list[Share]]) -> dict[str, list[Share]]:
    """Return the shares to add on each machine. `workers` caps each kind of worker, and `gpus` the GPUs in use."""
    kept = [share for shares in held.values() for share in shares]
    cap, cores = options.workers, sum(machine.cores for machine in machines)
    added: dict[str, list[Share]] = {}
    for machine in machines:
        own, new = held.get(machine.id, []), added.setdefault(machine.id, [])
        if all(share.gpus for share in own):
            left = cap and cap - sum(not share.gpus for share in kept)
            wanted = None if cap is None else min(left or 0, math.ceil(cap * machine.cores / cores))
            new += cpu_shares(machine, options, wanted, crowd=not machine.id)
        for share in gpu_shares(machine, options)[sum(share.gpus > 0 for share in own) :]:
            in_use = [other.gpus for other in (*kept, *new, share) if other.gpus]
            if len(in_use) <= (cap or math.inf) and sum(in_use) <= (
                math.inf if options.gpus is None else options.gpus + 1e-6
            ):
                new.append(share)
        kept += new
    return added


class Allocation:
    def __init__(
        self, context: PoolContext, job_queues: Mapping[Device, JobQueue], warn: Callable[[str], None]
    ) -> None:
        self.slots: list[WorkerSlot] = []
        self.unfit: dict[str, Unfit] = {}  # by machine, among those that are there
        self.gpu_fault: Unfit | None = None
        self._context, self._job_queues, self._warn = context, job_queues, warn
        self._hosts: dict[str, MachineSlots] = {}
        self._numbers = itertools.count()

    @property
    def machines(self) -> int:
        return sum(bool(host.slots) for host in list(self._hosts.values()))

    def follow(self, machines: list[Machine]) -> None:
        present = {machine.id for machine in machines}
        self.unfit = {id: fault for id, fault in self.unfit.items() if id in present}
        for id, host in list(self._hosts.items()):
            if id not in present:
                if any(slot.state != "resting" for slot in host.slots):
                    self._warn(f"The machine {host.machine.name} has left. Any job that it had runs elsewhere.")
                self._drop(id)
            else:
                self._check(host, others=len(present - set(self.unfit)) > 1)
        usable = [machine for machine in machines if machine.id not in self.unfit]
        held = {id: [slot.share for slot in host.slots] for id, host in self._hosts.items()}
        added = plan(usable, self._context.cluster.options, held)
        for machine in usable:
            host = self._hosts.setdefault(machine.id, MachineSlots(machine))
            for share in added[machine.id]:
                host.slots.append(
                    WorkerSlot(next(self._numbers), host, share, self._job_queues[share.device], self._context)
                )
        self.slots = [slot for host in self._hosts.values() for slot in host.slots if not slot.fault]

    def _check(self, host: MachineSlots, others: bool) -> None:
        for slot in host.slots:
            if slot.fault and not slot.gone.is_set():
                slot.gone.set()
                what = "GPUs of" if slot.share.gpus and not slot.fault.full else "machine"
                name = host.machine.name if host.machine.id or what != "machine" else "here"
                fault = Unfit(f"The {what} {name} can't be used, because {slot.fault}.", slot.fault.full)
                if what != "machine":
                    if str(fault) != str(self.gpu_fault):
                        self._warn(str(fault))
                    self.gpu_fault = fault
                    continue
                self.unfit[host.machine.id] = fault
                self._drop(host.machine.id)
                if others:
                    self._warn(str(fault))
                return

    def _drop(self, id: str) -> None:
        for slot in self._hosts.pop(id).slots:
            slot.gone.set()
            slot.release()
