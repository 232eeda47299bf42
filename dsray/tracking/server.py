"""Serves a store's dashboard on loopback."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.core.utils import offline
from dsray.core.utils.strings import last_line
from dsray.core.utils.urls import without_password

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}  # or it starts a dozen processes


def free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with contextlib.suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise DsrayError(f"Port {wanted} can't be used. Choose another --port, or leave it out.")


@contextlib.contextmanager
def serving(store_uri: str, port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Start MLflow's server, and yield its address and its process once it answers."""
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    store = {"MLFLOW_BACKEND_STORE_URI": store_uri}  # it may hold a password
    environment = os.environ | offline.MLFLOW | _LEAN | store
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("wb") as output:
        server = subprocess.Popen(command, env=environment, cwd=scratch, stdout=output, stderr=output)
        try:
            while not _answers(port):
                if server.poll() is not None:
                    said = log.read_text(errors="replace").replace(store_uri, without_password(store_uri))
                    raise DsrayError(f"MLflow's server did not start: {last_line(said)[:300]}")
                time.sleep(0.1)
            yield f"http://{_HOST}:{port}", server
        finally:
            server.terminate()
            server.wait()


def _answers(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(_HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
