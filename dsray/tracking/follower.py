"""The driver's handle on the process that mirrors the journal into MLflow.

It is a process of its own so that a slow or broken MLflow can't hold up the search, and so that it can
still close the MLflow run after the driver is killed.
"""

import signal
import subprocess
import sys
import threading
import time

from dsray.journal.folder import RunFolder
from dsray.tracking.settings import client_environment

_BRIEF = 5.0
# Slurm and systemd signal every process at once. The follower never hears these, and ends when the driver has.
_UNHEARD = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


class Follower:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _UNHEARD)  # the child inherits it from its first instant
        try:
            with folder.mlflow_log.open("ab") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "dsray.tracking.follow", folder.path],
                    env=client_environment(folder.path.parent),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def release(self) -> None:
        """Say that the journal has its last line."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def wait(self, seconds: float, impatient: threading.Event) -> str | None:
        """Wait for MLflow, and return a warning unless it has everything.

        Once `impatient` is set, the wait is brief.
        """
        started = time.monotonic()
        while self._process.poll() is None and (waited := time.monotonic() - started) < seconds:
            if impatient.is_set() and waited > _BRIEF:
                break
            time.sleep(0.02)
        if self._process.returncode == 0:
            return None
        if self._process.returncode is None:
            return "MLflow is still catching up in the background. If it can't, `dsray sync` tries again."
        return f"MLflow lacks some of this run: see {self._folder.mlflow_log}. `dsray sync` tries again."
