"""The packages that candidates declare. Each is unpacked into a folder of its own, and the environment is unchanged.

Only wheels are taken, so none of a package's code runs outside a job.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

from dsray.core.code.needs import package_name
from dsray.core.errors import DsrayError
from dsray.core.utils.files import locked
from dsray.core.utils.strings import last_line
from dsray.core.utils.urls import without_password

_SETTINGS = ("PIP_", "XDG_", "HOME", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_", "REQUESTS_CA_BUNDLE")
_PATIENCE = 900  # seconds


def pip_settings() -> dict[str, str]:
    """Return this user's settings of pip, for a Ray that has another HOME."""
    return {name: value for name, value in os.environ.items() if name.upper().startswith(_SETTINGS)}


def install(requirements: Iterable[str], settings: Mapping[str, str] = {}) -> list[Path]:
    """Return a folder for each requirement, to add to `sys.path`. One that was installed before needs no network."""
    environment, folders = {**os.environ, **settings}, []
    cache = Path(environment.get("XDG_CACHE_HOME") or Path(environment.get("HOME") or Path.home(), ".cache"))
    for requirement in requirements:
        # What else a package needs depends on the environment.
        key = hashlib.sha256(f"{requirement} {sys.prefix} {sys.version}".encode()).hexdigest()[:12]
        home = cache.resolve() / "dsray" / "packages" / f"{package_name(requirement)}-{key}"
        folders.append(folder := home / "site")
        with locked(home):
            if not folder.exists():
                shutil.rmtree(partial := home / "partial", ignore_errors=True)
                _unpack(requirement, partial, environment)
                partial.replace(folder)
    return folders


def add_to_path(folders: Iterable[Path]) -> None:
    """Let this process, and those that it starts, import from the folders."""
    if places := [str(folder) for folder in folders]:
        sys.path += places
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *places]))


def _unpack(requirement: str, folder: Path, environment: Mapping[str, str]) -> None:
    def pip(*arguments: str) -> str:
        command = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--no-input", "--only-binary", ":all:"]
        try:
            done = subprocess.run(
                [*command, *arguments], env=environment, capture_output=True, text=True, timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise DsrayError(f"The package {requirement} was not installed in {_PATIENCE} s.") from None
        if done.returncode:
            cause = " ".join(map(without_password, last_line(done.stderr.partition("[notice]")[0]).split()))
            raise DsrayError(f"The package {requirement} can't be installed: {cause}. Check the name and the network.")
        return done.stdout

    missing = [item["metadata"] for item in json.loads(pip("--dry-run", "--report", "-", requirement))["install"]]
    present = {package_name(found.name) for found in metadata.distributions() if found.name}
    if clashes := [item["name"] for item in missing if package_name(item["name"]) in present]:
        raise DsrayError(f"The package {requirement} needs another version of {clashes[0]} than the one installed.")
    folder.mkdir()
    if missing:
        pip("--no-deps", "--target", str(folder), *(f"{item['name']}=={item['version']}" for item in missing))
