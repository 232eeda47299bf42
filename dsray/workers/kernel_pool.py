"""The driver's side of the kernels: one actor on each machine in use, which holds any number of them."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from dsray.core.errors import DiskFull, DsrayError
from dsray.core.events import WorkersReady
from dsray.core.interfaces import WorkerEvent
from dsray.core.jobs import Device
from dsray.sandbox import workspace
from dsray.sandbox.confinement.landlock import check_confinement
from dsray.sandbox.transfer import batches
from dsray.workers.autoscaling import Demand
from dsray.workers.cluster import Closed, Cluster, Lost
from dsray.workers.kernel_host import KernelSettings
from dsray.workers.remote import Remote, Unfit, libraries_needed
from dsray.workers.shares import Machine

_SAME_VERSION = ("numpy", "pandas", "pyarrow")  # tables cross as pickles
_ANY_VERSION = ("ipykernel", "jupyter-client", "matplotlib", "psutil", "py-landlock", "pydantic")
_CALLS_AT_ONCE = 300
_STARTS = 4


class NoKernel(DsrayError):
    """None can be started, so the run can't go on."""


@dataclass(eq=False)
class _Host:
    machine: Machine
    remote: Remote | None = None
    kernels: int = 0
    starting: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class RemoteKernel:
    """A kernel on an actor. Its calls raise Lost if its machine or actor is gone."""

    worker: int
    _name: str
    _remote: Remote
    _release: Callable[[], None]

    def call(self, method: str, *arguments: object) -> Any:
        try:
            return self._remote.call(method, self._name, *arguments)
        except Unfit as fault:
            if fault.full:
                raise DiskFull(f"A kernel can't go on, because {fault}.") from None
            raise Lost(str(fault)) from None

    def close(self) -> None:
        self._release()
        with contextlib.suppress(Closed, ConnectionError):
            self._remote.send("close", self._name)


class KernelPool:
    """Starts kernels. `files` gives what they may read, and `at_once` is how many are likely to compute together."""

    def __init__(
        self, cluster: Cluster, files: Callable[[], Mapping[str, Path | bytes]], hidden: tuple[Path, ...], at_once: int
    ) -> None:
        self._cluster, self._files, self._hidden, self._at_once = cluster, files, hidden, at_once
        self._hosts: dict[str, _Host] = {}
        self._names, self._taken = itertools.count(), set[int]()
        self._listener: Callable[[WorkerEvent], None] = lambda event: None
        self._choosing, self._closed = threading.Lock(), threading.Event()
        self._demand = Demand(cluster, "cpu")
        self._confined = True
        cluster.import_ray()

    def workers(self, gpu: bool = False) -> int:
        return self._at_once

    def device_for(self, gpu: bool) -> Device:
        return "cpu"

    def listen(self, listener: Callable[[WorkerEvent], None]) -> None:
        self._listener = listener

    def warm_up(self) -> None:
        """Start an actor while the model writes. A fault will show again when a kernel is needed."""

        def start() -> None:
            with contextlib.suppress(Closed, Lost, DsrayError):
                self.open().close()

        threading.Thread(target=start, daemon=True).start()

    def open(self) -> RemoteKernel:
        for failures in itertools.count(1):
            host, remote = self._choose(), None
            try:
                remote = self._start(host)
                remote.call("open", name := f"k{next(self._names)}")
                break
            except (Lost, Unfit) as fault:
                self._discard(host, remote)
                if self._closed.wait(failures - 1):
                    raise Closed from None
                if failures == _STARTS or isinstance(fault, Unfit):
                    raise NoKernel(f"No kernel starts on {host.machine.name}, because {fault}.") from None
            except DsrayError as error:
                raise NoKernel(str(error)) from None
        assert remote is not None
        with self._choosing:
            self._taken.add(worker := next(number for number in itertools.count() if number not in self._taken))
        return RemoteKernel(worker, name, remote, partial(self._release, host, worker))

    def close(self) -> None:
        self._closed.set()
        remotes = [host.remote for host in list(self._hosts.values()) if host.remote]
        with contextlib.suppress(Closed, ConnectionError):
            wait([remote.send("stop") for remote in remotes], 1)
        for remote in remotes:
            remote.kill()

    def _choose(self) -> _Host:
        """Choose a kernel's machine. A new one is taken only when those in use have a kernel for each core."""
        with self._choosing:
            self._cluster.connect()
            hosts = [self._hosts.setdefault(machine.id, _Host(machine)) for machine in self._await_machines()]
            host = min(hosts, key=lambda host: (host.kernels // host.machine.cores, host.remote is None, -host.kernels))
            host.kernels += 1
            return host

    def _await_machines(self) -> list[Machine]:
        deadline = time.monotonic() + self._cluster.options.machine_wait
        while not self._closed.is_set():
            machines = self._cluster.planned if self._cluster.private else self._cluster.machines()
            self._demand.ask_for(0 if machines else 1)
            if machines:
                return machines
            if time.monotonic() > deadline:
                raise NoKernel("No machine with free cores came. Add one, or raise machine_wait.")
            self._closed.wait(1)
        raise Closed

    def _start(self, host: _Host) -> Remote:
        with host.starting:
            if host.remote:
                return host.remote
            settings = self._settings(host.machine)
            libraries = libraries_needed(_SAME_VERSION, _ANY_VERSION)
            remote = Remote(self._cluster, host.machine, None, self._closed, _CALLS_AT_ONCE)
            try:
                remote.start("dsray.workers.kernel_host:KernelHost", libraries, settings)
                for batch in batches(self._files()):
                    remote.call("receive", batch)
                self._confined &= remote.call("prepare")
                check_confinement(self._cluster.options.require_confinement, self._confined)
            except BaseException:
                remote.kill()
                raise
            host.remote = remote
        machines = sum(host.remote is not None for host in list(self._hosts.values()))
        ready = {"workers": self._at_once, "threads": settings.threads, "confined": self._confined}
        self._listener(WorkersReady.model_validate(ready | {"machines": machines}))
        return remote

    def _settings(self, machine: Machine) -> KernelSettings:
        options, sharers = self._cluster.options, min(self._at_once, machine.cores)
        return KernelSettings(
            workspace=workspace.new_name(),
            threads=options.threads or math.ceil(machine.cores / sharers),
            memory=options.memory or machine.memory // sharers,
            network=options.network,
            fresh_interpreter=options.fresh_interpreter,
            hidden=self._hidden,
            home=str(Path.home()) if self._cluster.private else None,
        )

    def _discard(self, host: _Host, remote: Remote | None) -> None:
        with self._choosing:
            host.kernels -= 1
            if remote and host.remote is remote:
                host.remote = None
                remote.kill()

    def _release(self, host: _Host, worker: int) -> None:
        with self._choosing:
            host.kernels -= 1
            self._taken.discard(worker)
