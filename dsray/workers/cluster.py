"""A Ray that is already running, and its machines."""

import atexit
import contextlib
import ctypes
import logging
import math
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dsray.core.errors import DsrayError
from dsray.core.options import SandboxOptions
from dsray.core.utils.extras import how_to_install
from dsray.core.utils.strings import one_line
from dsray.workers import ray_client, ray_internals
from dsray.workers.shares import Machine, chosen_parts, gpu_shares, why_unfit

DRIVER_SETTINGS = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run` Ray would upload the current folder, labels and all
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would take over SIGTERM
}
_NO_LOG = {"RAY_BACKEND_LOG_LEVEL": "fatal"}  # it would report each result that is lost with its machine
_GROUP_LABEL = "ray.io/node-group"
_UNKNOWN_MEMORY = 10**15
_PATIENCE = 5.0


class Closed(Exception):
    """Ray may no longer be called."""


class Lost(ConnectionError):
    """An actor died or fell silent, or the link to Ray is down."""


class Cluster:
    """A connection to Ray. `planned` holds the machines at the start. A `private` Ray serves only this run."""

    private = False
    planned: list[Machine]

    def __init__(self, options: SandboxOptions) -> None:
        self.options = options
        self.lost = False  # calls to it may never return
        self._connected = self._closed = False
        self._calls = 0
        self._changed = threading.Condition()

    def join(self, address: str | None) -> None:
        """Join a Ray. With no address, the program has called `ray.init`, and that Ray is left running."""
        if address:
            _check_port(address)
            self.import_ray()
            with environment(DRIVER_SETTINGS | _NO_LOG):
                _init(address)
            self._connected = True
        try:
            self.planned = self.machines()
            if self.options.machines and not self.planned:
                raise DsrayError(
                    "The cluster has none of those in the option machines. `ray list nodes` shows its own."
                )
            if self.planned and (fault := why_unfit(self.planned, self.options)) and not self._may_grow():
                raise DsrayError(fault)
        except BaseException:
            self.close()
            raise

    @property
    def gpus(self) -> int:
        """How many a run can count on. Those that would have to be started count only if they were asked for."""
        options = self.options
        found = sum(machine.gpus for machine in self.planned if gpu_shares(machine, options))
        found = found or math.ceil(options.gpus_per_worker or 0)
        return found if options.gpus is None else min(found, options.gpus)

    def import_ray(self) -> None:
        """Import Ray, which reads some settings then. Call this from the main thread, before `connect`."""
        with environment(DRIVER_SETTINGS):
            import ray  # noqa: F401

    def connect(self) -> None:
        """Wait until Ray can be called."""

    def machines(self) -> list[Machine]:
        with self.ray() as ray:
            nodes = [node for node in ray.nodes() if node["Alive"]]
        machines = (_machine(node["NodeID"], node["NodeManagerAddress"], node["Resources"]) for node in nodes)
        usable = [machine for machine in machines if machine.cores]
        return usable if self.private else chosen_parts(usable, self.options.machines)

    def _may_grow(self) -> bool:
        """Return whether an autoscaler may add other machines. KubeRay and Ray's launcher put machines in groups."""
        with self.ray() as ray:
            return any(_GROUP_LABEL in node["Labels"] for node in ray.nodes())

    @contextlib.contextmanager
    def ray(self) -> Iterator[Any]:
        """Yield Ray. Every call goes through here, because Ray aborts the process if it is called as it shuts down."""
        with self._changed:
            if self._closed or self.lost:
                raise Closed
            self._calls += 1
        try:
            yield sys.modules["ray"]
        except Exception as error:
            if isinstance(error, ConnectionError) or ray_client.is_link_fault(error):
                raise Lost("the link to Ray's head is down") from error
            raise
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            patience = 0 if self.lost else _PATIENCE if self._connected else _PATIENCE * 6  # joining takes longer
            quiet = self._changed.wait_for(lambda: not self._calls, patience)
        if self._connected:
            self._connected, ray = False, sys.modules["ray"]
            if self.lost or not quiet:
                _abandon(ray)
            else:
                ray.shutdown()


def _abandon(ray: Any) -> None:
    """Skip Ray's shutdown at exit. It would wait for the head, and without one its C++ destructors crash."""
    atexit.unregister(ray.shutdown)
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)


def _machine(id: str, name: str, resources: Mapping[str, float]) -> Machine:
    cores, memory, gpus = (int(resources.get(kind, 0)) for kind in ("CPU", "memory", "GPU"))
    return Machine(id, name, cores, memory or _UNKNOWN_MEMORY, gpus)


def _check_port(address: str) -> None:
    """Check that the address answers, since Ray would keep trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _PATIENCE).close()
    except ValueError:
        raise DsrayError(f"{address} is no Ray address. Give auto, local, HOST:6379 or ray://HOST:10001.") from None
    except OSError as error:
        cause = error.strerror or "it timed out"
        raise DsrayError(f"No Ray answers at {address}: {cause}. Check --address, or give --address local.") from None


def init_quietly(address: str, **more: Any) -> None:
    import ray

    with ray_internals.without_worker_reports():
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR, **more)


def _init(address: str) -> None:
    try:
        if not address.startswith("ray://") and not ray_internals.runs_on_this_machine():
            raise ConnectionError("no Ray is running on this machine")  # Ray would look for a minute
        with _stderr_closed():
            if address.startswith("ray://"):
                ray_client.join(lambda: init_quietly(address))
            else:
                init_quietly(address)
    except Exception as error:  # noqa: BLE001 - Ray raises many kinds
        said = one_line(re.sub(r"(?s).*Traceback.*?\n(?=\S)", "", str(error)))
        if isinstance(error, ImportError) or "ray[client]" in said:
            advice = how_to_install("cluster")
        elif "token" in said.lower():
            advice = "Set RAY_AUTH_MODE=token, and put the cluster's token in RAY_AUTH_TOKEN or ~/.ray/auth_token."
        elif "mismatch" in said.lower():
            advice = "Use the same Ray and Python as the cluster."
        else:
            advice = "Run on one of its machines, or use ray://HOST:10001 or `ray job submit`."
        cause = said.partition(". ")[0][:300].rstrip(".")
        raise DsrayError(f"Ray at {address} can't be joined: {cause}.\n{advice}") from None


@contextlib.contextmanager
def _stderr_closed() -> Iterator[None]:
    """Discard standard error. Until it has joined, Ray's C++ logs there whatever it is told."""
    kept = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


@contextlib.contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
