"""The Ray actor. It is sent by value and needs only Python, so that it can say what else its machine lacks."""

import contextlib
import errno
import importlib
import io
import pickle
import subprocess
import sys
import tempfile
import time
import zipfile
from importlib import metadata
from typing import Any

# Removes a folder when the actor's end closes its pipe, however early that comes.
_JANITOR = ("/bin/sh", "-c", 'exec 3<&0; (trap "" TERM; read -r _ <&3; rm -rf "$0") &')


class Actor:
    """Arguments and answers travel as bytes, because Ray's client proxy could not unpickle dsray's classes."""

    def __init__(self) -> None:
        self._guest: Any = None

    def start(self, guest: str, libraries: dict[str, str], code: bytes, arguments: bytes) -> tuple[str, Any]:
        """Make a `module:Class`. `libraries` are the driver's versions, or empty where any will do."""
        if faults := [fault for name, version in libraries.items() if (fault := _fault(name, version))]:
            return "unfit", f"it has {', '.join(faults)}. Install the same libraries on every machine"
        shipped = None
        try:
            if code:
                shipped = tempfile.mkdtemp(prefix="dsray-code-")
                self._janitor = subprocess.Popen([*_JANITOR, shipped], stdin=subprocess.PIPE, start_new_session=True)
                self._janitor.wait()
                zipfile.ZipFile(io.BytesIO(code)).extractall(shipped)
                sys.path.insert(0, shipped)
            module, _, name = guest.partition(":")
            self._guest = getattr(importlib.import_module(module), name)(shipped, *pickle.loads(arguments))
        except Exception as error:  # noqa: BLE001 - the driver is told
            return _trouble(error)
        return "done", pickle.dumps(None)

    def call(self, method: str, arguments: bytes) -> tuple[str, Any]:
        try:
            self.ping()
            return "done", pickle.dumps(getattr(self._guest, method)(*pickle.loads(arguments)))
        except Exception as error:  # noqa: BLE001 - the driver is told
            return _trouble(error)

    def call_apart(self, method: str, arguments: bytes) -> tuple[tuple[str, Any], bytes]:
        """Call a method that returns a value and some bytes, which Ray stores apart."""
        try:
            self.ping()
            value, content = getattr(self._guest, method)(*pickle.loads(arguments))
            return ("done", pickle.dumps(value)), content
        except Exception as error:  # noqa: BLE001 - the driver is told
            return _trouble(error), b""

    def ping(self) -> None:
        if self._guest:
            self._guest.heard = time.monotonic()


def _fault(name: str, wanted: str) -> str | None:
    with contextlib.suppress(metadata.PackageNotFoundError):
        found = metadata.version(name)
        return f"{name} {found} and not {wanted}" if wanted and found.split(".")[:2] != wanted.split(".")[:2] else None
    return f"no {name}"


def _trouble(error: Exception) -> tuple[str, str]:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "full", "the disk of its temporary folder is full. Make room, or set TMPDIR"
    said = str(error).rstrip(".") if type(error).__name__ == "DsrayError" else f"{type(error).__name__}: {error}"
    return "lost" if isinstance(error, ConnectionError) else "unfit", said
