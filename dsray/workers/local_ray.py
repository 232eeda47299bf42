"""A private Ray on this machine that listens on loopback and calls nobody."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.core.options import SandboxOptions
from dsray.core.utils.strings import last_line
from dsray.sandbox.confinement.landlock import check_confinement, landlock_works
from dsray.sandbox.environment import bare_environment
from dsray.workers.cluster import DRIVER_SETTINGS, Closed, Cluster, environment, init_quietly
from dsray.workers.head import ADDRESS_FILE
from dsray.workers.ray_internals import forget_token, private_driver
from dsray.workers.shares import Machine, cpu_shares, this_machine, why_unfit

_LONGEST_RAY_FOLDER = 43  # bytes; its sockets' paths must fit the kernel's limit
_SETTINGS = DRIVER_SETTINGS | {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback under Linux too
    "RAY_memory_monitor_refresh_ms": "0",  # it kills innocent actors; jobs have their own cap
    "RAY_worker_niceness": "0",
}


def open_cluster(options: SandboxOptions) -> Cluster:
    """Return the Ray that the program has joined, that of `address` or `ray job submit`, or else a private one."""
    joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    address = options.address or ("auto" if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else "local")
    if joined and options.address not in (None, "auto"):
        raise DsrayError("This program has already joined a Ray. Leave out address, or call ray.shutdown() first.")
    if address == "local" and not joined:
        if options.machines and not options.address:
            raise DsrayError("The option machines chooses among a cluster's. Give its --address.")
        return LocalRay(options)
    (cluster := Cluster(options)).join(None if joined else address)
    return cluster


class LocalRay(Cluster):
    """Starts in the background when made, so that the driver can read its data meanwhile."""

    private = True

    def __init__(self, options: SandboxOptions) -> None:
        super().__init__(options)
        self.planned = [machine := this_machine(options)]
        if fault := why_unfit(self.planned, options):
            raise DsrayError(fault)
        check_confinement(options.require_confinement, landlock_works())
        cpus = sum(share.threads for share in cpu_shares(machine, options, options.workers, crowd=True))
        self._work = Path(tempfile.mkdtemp(prefix="dsray-"))
        self._ray_folder = self._work / "ray"
        if len(os.fsencode(self._ray_folder)) > _LONGEST_RAY_FOLDER:
            self._ray_folder = Path(tempfile.mkdtemp(prefix="dsray-", dir="/tmp"))
        # Without this file in its HOME, Ray asks cloud metadata addresses where it is running.
        (self._work / "ray_bootstrap_config.yaml").write_text("{}")
        self._settings = _SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        places = {"HOME": str(self._work), "TMPDIR": str(self._work)}
        visible = {name: value for name, value in os.environ.items() if name.startswith("CUDA_") and machine.gpus}
        sizes = [str(cpus), str(machine.gpus)]
        self._head = subprocess.Popen(
            [sys.executable, "-P", "-m", "dsray.workers.head", self._work, self._ray_folder, *sizes],
            env=bare_environment(threads=1) | self._settings | places | visible,
            cwd=self._work,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )

    def import_ray(self) -> None:
        with environment(self._settings):
            import ray  # noqa: F401

    def connect(self) -> None:
        while not (self._work / ADDRESS_FILE).exists():
            time.sleep(0.02)
            if self._closed:
                raise Closed
            if self._head.poll() is not None:
                self._output.seek(0)
                last_words = last_line(self._output.read().decode(errors="replace"))
                raise DsrayError(f"Ray did not start: {last_words}")
        with self.ray(), environment(self._settings):
            if self._connected:
                return
            forget_token()
            address = (self._work / ADDRESS_FILE).read_text()
            init_quietly(address, **private_driver(self._ray_folder))
            self._connected = True

    def machines(self) -> list[Machine]:
        if not super().machines():
            raise ConnectionError("the local Ray has died")
        return self.planned

    def close(self) -> None:
        if self._closed:
            return
        super().close()
        if "ray" in sys.modules:
            forget_token()
        self._head.communicate()
        self._output.close()
