"""A private Ray on this machine that listens on loopback and calls nobody."""

import contextlib
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.core.options import SandboxOptions
from dsray.sandbox.environment import bare_environment
from dsray.sandbox.head import ADDRESS_FILE
from dsray.sandbox.landlock import check_confinement, landlock_works
from dsray.sandbox.shares import divide_machine

_LONGEST_RAY_FOLDER = 43  # bytes; its sockets' paths must fit the kernel's limit
_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback under Linux too
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run` Ray would upload the current folder, labels and all
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would take over SIGTERM
    "RAY_memory_monitor_refresh_ms": "0",  # it kills innocent actors; jobs have their own cap
    "RAY_worker_niceness": "0",
}


class LocalRay:
    """Starts in the background when made, so that the driver can read its data meanwhile.

    If the program has already called `ray.init`, that Ray is used and left running.
    """

    def __init__(self, options: SandboxOptions) -> None:
        self.shares = divide_machine(options)
        self._head: subprocess.Popen[bytes] | None = None
        self._closed = threading.Event()
        self._connecting = threading.Lock()
        self._connected = False
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            return
        check_confinement(options.require_confinement, landlock_works())
        cpus = self.shares.workers * self.shares.threads
        self._work = Path(tempfile.mkdtemp(prefix="dsray-"))
        self._ray_folder = self._work / "ray"
        if len(os.fsencode(self._ray_folder)) > _LONGEST_RAY_FOLDER:
            self._ray_folder = Path(tempfile.mkdtemp(prefix="dsray-", dir="/tmp"))
        # Without this file in its HOME, Ray asks cloud metadata addresses where it is running.
        (self._work / "ray_bootstrap_config.yaml").write_text("{}")
        self._settings = _SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._head = subprocess.Popen(
            [sys.executable, "-P", "-m", "dsray.sandbox.head", self._work, self._ray_folder, str(cpus)],
            env=bare_environment(threads=1) | self._settings | {"HOME": str(self._work), "TMPDIR": str(self._work)},
            cwd=self._work,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )

    def import_ray(self) -> None:
        """Ray reads some settings at import. Call this from the main thread, before `connect`."""
        with _environment(self._settings if self._head else {}):
            import ray  # noqa: F401

    def connect(self) -> bool:
        """Wait for Ray and join it. False if `close` came first."""
        import ray

        if self._head is None:
            return True
        while not (self._work / ADDRESS_FILE).exists():
            if self._closed.wait(0.02):
                return False
            if self._head.poll() is not None:
                self._output.seek(0)
                last_words = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise DsrayError(f"Ray did not start: {last_words}")
        with self._connecting, _environment(self._settings):
            if self._closed.is_set():
                return False
            _forget_token()
            ray.init(
                address=(self._work / ADDRESS_FILE).read_text(),
                log_to_driver=False,
                logging_level=logging.ERROR,
                _node_ip_address="127.0.0.1",
                _temp_dir=str(self._ray_folder),
            )
            self._connected = True
        return True

    def close(self) -> None:
        if self._head is None or self._closed.is_set():
            return
        self._closed.set()
        with self._connecting:
            if self._connected:
                sys.modules["ray"].shutdown()
                _forget_token()
        self._head.communicate()
        self._output.close()


def _forget_token() -> None:
    """Ray keeps the first token that it reads, and each run has its own."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
