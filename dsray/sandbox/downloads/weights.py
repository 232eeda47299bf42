"""Pretrained weights. Trusted code fetches them into the machine's Hugging Face cache, and jobs read them offline."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.core.utils.extras import has_module, how_to_install
from dsray.core.utils.strings import first_line
from dsray.sandbox.environment import own_code

_FILES = ("*.json", "*.txt", "*.model", "*.safetensors")  # no code and no pickles
_LARGEST = 30 * 10**9
_SETTINGS = ("HF_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_", "REQUESTS_CA_BUNDLE")
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def hub_settings() -> dict[str, str]:
    """Return this user's settings of the model hub, for a Ray that has another HOME."""
    return {name: value for name, value in os.environ.items() if name.upper().startswith(_SETTINGS)} | {
        "HF_HOME": str(_home(os.environ))
    }


def offline_environment(settings: Mapping[str, str] = {}) -> dict[str, str]:
    return _QUIET | {"HF_HUB_CACHE": str(_cache({**os.environ, **settings})), "HF_HUB_OFFLINE": "1"}


def fetch(names: Iterable[str], settings: Mapping[str, str] = {}) -> list[Path]:
    """Download models, and return their folders. One that is in the cache needs no network."""
    environment, folders = {**os.environ, **settings, **_QUIET, **own_code()}, []
    for name in names:
        folders.append(folder := _cache(environment) / f"models--{name.replace('/', '--')}")
        if _is_whole(folder):
            continue
        if not has_module("huggingface_hub"):
            raise DsrayError(f"The weights {name} need the vision or text extra. {how_to_install('vision,text')}")
        command = [sys.executable, "-P", "-m", __name__, name]  # the hub's client reads its settings once, at import
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode or not _is_whole(folder):
            cause = done.stdout.strip() or "it has no .safetensors file"
            raise DsrayError(f"The weights {name} can't be fetched: {cause}. Check the name and the network.")
    return folders


def _home(environment: Mapping[str, str]) -> Path:
    usual = Path(environment.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(environment.get("HF_HOME") or usual).expanduser()


def _cache(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HF_HUB_CACHE") or _home(environment) / "hub").expanduser().resolve()


def _is_whole(folder: Path) -> bool:
    """Return whether a cached model has its weights, which are fetched after the small files."""
    return any(folder.glob("snapshots/*/*.safetensors")) and not any(folder.glob("blobs/*.incomplete"))


def _download(name: str) -> None:
    from huggingface_hub import snapshot_download

    listed = snapshot_download(name, allow_patterns=list(_FILES), ignore_patterns="*/*", dry_run=True)
    if sum(file.file_size or 0 for file in listed) > _LARGEST:
        raise ValueError(f"it is over the limit of {_LARGEST // 10**9} GB")
    for files in (_FILES[:-1], _FILES[-1:]):
        snapshot_download(name, allow_patterns=list(files), ignore_patterns="*/*")


if __name__ == "__main__":
    try:
        _download(sys.argv[1])
    except Exception as error:  # noqa: BLE001 - the hub's client fails in many ways
        cause = error.__cause__ or error  # its own error says only that the hub can't be used
        words = first_line(str(cause)).partition(" for url")[0]  # an endpoint's address may hold a password
        print(f"{type(cause).__name__}: {words[:200]}".rstrip("."))
        sys.exit(1)
