"""The optional libraries, checked without importing them."""

import importlib.util
import shlex
import sys

_MODULES = {
    "boosting": ("xgboost", "catboost"),
    "network": ("torch",),
    "vision": ("torch", "torchvision", "timm"),
    "text": ("torch", "transformers"),
    "audio": ("torch", "torchvision", "timm", "soundfile"),
    "chronos": ("torch", "chronos"),
    "dicom": ("pydicom",),
    "rag": ("fastembed",),
    "cluster": ("grpc", "aiohttp_cors"),
}
EXTRAS = tuple(_MODULES)


def has_extra(extra: str) -> bool:
    return all(map(has_module, _MODULES[extra]))


def has_module(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def how_to_install(extra: str) -> str:
    """Return the command that installs an extra. This Python's own pip sees the installed dsray."""
    return f"Run: {shlex.quote(sys.executable)} -m pip install 'dsray[{extra}]'"
