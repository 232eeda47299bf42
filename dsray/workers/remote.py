"""The driver's handle on one actor."""

import contextlib
import functools
import io
import pickle
import threading
import zipfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from dsray.core.utils.strings import last_line
from dsray.workers import actor
from dsray.workers.cluster import Closed, Cluster, Lost
from dsray.workers.shares import Machine, Share

_LARGE = 2**25  # bytes
_WAIT = 1.0  # seconds
_WAITS_TO_PING, _WAITS_FOR_AN_ANSWER = 12, 18  # Ray itself takes a minute to notice a cut link


class Unfit(Exception):
    """A machine can't do the work. The message follows "because"."""

    def __init__(self, message: str, full: bool = False) -> None:
        super().__init__(message)
        self.full = full


class Remote:
    """Once `abandoned` is set, no call waits any longer."""

    def __init__(
        self, cluster: Cluster, machine: Machine, share: Share | None, abandoned: threading.Event, threads: int = 3
    ) -> None:
        self._cluster = cluster
        self._abandoned = abandoned
        self.placed = False
        # A GPU worker reserves no core, so that CPU workers can have them all while it is idle.
        resources = {"num_cpus": share.threads * (not share.gpus), "num_gpus": share.gpus} if share else {"num_cpus": 0}
        with cluster.ray() as ray:
            pin = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
            place = {"scheduling_strategy": pin(machine.id, soft=False)} if machine.id else {}
            ray.cloudpickle.register_pickle_by_value(actor)
            self._actor = ray.remote(max_concurrency=threads, **resources, **place)(actor.Actor).remote()

    def start(self, guest: str, libraries: Mapping[str, str], *arguments: object) -> None:
        """Start the actor's work. It waits for as long as others hold the machine's resources."""
        self._wait(self._send("ping"))
        self.placed = True
        checked, code = ({}, b"") if self._cluster.private else (dict(libraries), _own_code())
        self.result(self._send("start", guest, checked, code, pickle.dumps(arguments)))

    def call(self, method: str, *arguments: object) -> Any:
        return self.result(self.send(method, *arguments))

    def call_stored(self, method: str, arguments: object) -> Any:
        """Call with arguments that `store` has put in Ray's object store."""
        return self.result(self._send("call", method, arguments))

    def call_apart(self, method: str, *arguments: object) -> tuple[Any, Callable[[], bytes]]:
        """Call a method that returns a value and some bytes. Those stay on its machine until they are asked for."""
        with self._cluster.ray():
            first, second = self._apart.remote(method, _packed(arguments))
            answer = first.future()

        def fetch() -> bytes:
            with self._cluster.ray():
                content = second.future()
            return bytes(self._wait(content))

        return self.result(answer), fetch

    @functools.cached_property
    def _apart(self) -> Any:
        return self._actor.call_apart.options(num_returns=2)

    def send(self, method: str, *arguments: object) -> Future[Any]:
        return self._send("call", method, _packed(arguments))

    def result(self, answer: Future[Any]) -> Any:
        outcome, content = self._wait(answer)
        if outcome == "done":
            return pickle.loads(content)
        raise Lost(content) if outcome == "lost" else Unfit(content, full=outcome == "full")

    def kill(self) -> None:
        with contextlib.suppress(Closed, ConnectionError), self._cluster.ray() as ray:
            ray.kill(self._actor)

    def _send(self, method: str, *arguments: object) -> Future[Any]:
        with self._cluster.ray():
            answer: Future[Any] = getattr(self._actor, method).remote(*arguments).future()
        return answer

    def _wait(self, answer: Future[Any]) -> Any:
        """Wait for a call. Silence is counted in waits and not by the clock, as the driver may have been suspended."""
        ping, silent = None, 0
        while not wait([answer], _WAIT).done:
            if ping and ping.done():
                ping, silent = None, 0
            silent += self.placed
            if self._abandoned.is_set() or silent > _WAITS_TO_PING + _WAITS_FOR_AN_ANSWER:
                raise Lost("it fell silent")
            if silent == _WAITS_TO_PING:  # most jobs end before this
                ping = self._send("ping")
        if error := answer.exception():
            raise Lost(last_line(str(error)))
        return answer.result()


def store(cluster: Cluster, *arguments: object) -> Any:
    """Put a call's arguments in Ray's object store, for any number of actors."""
    with cluster.ray() as ray:
        return ray.put(np.frombuffer(pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL), np.uint8))


def _packed(arguments: tuple[object, ...]) -> bytes | np.ndarray:
    content = pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL)
    # Ray copies bytes out of its store, and maps an array where it lies.
    return np.frombuffer(content, np.uint8) if len(content) > _LARGE else content


def libraries_needed(same_version: Iterable[str], any_version: Iterable[str]) -> dict[str, str]:
    """Return the libraries' versions, as `Remote.start` takes them."""
    return dict.fromkeys(any_version, "") | {name: metadata.version(name) for name in same_version}


@functools.cache
def _own_code() -> bytes:
    package, content = Path(__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in package.rglob("*.py"):
            archive.write(file, file.relative_to(package.parent))
    return content.getvalue()
