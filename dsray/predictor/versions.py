"""The versions that a pickle was made with. It may not load, or may load wrong, under others."""

import ast
import contextlib
import functools
import platform
import sys
from collections.abc import Mapping
from importlib import metadata

from dsray.core.code.caching import shared_by_tunings
from dsray.core.code.neighbours import imported_names
from dsray.core.code.source import parse_quietly

_ALWAYS = {"numpy", "pandas", "cloudpickle"}
# Finding a module's distribution takes a scan of all that are installed, so the usual ones are listed.
_SAME_NAME = (*_ALWAYS, "scipy", "lightgbm", "catboost", "soundfile", "pydicom", "timm", "torch", "transformers")
_USUAL = {"sklearn": "scikit-learn", "PIL": "pillow", **{name: name for name in _SAME_NAME}}


@shared_by_tunings
def versions_for(code: str) -> dict[str, str]:
    """Return the versions of Python, and of the distributions that this code imports."""
    modules = set(_ALWAYS)
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(parse_quietly(code)):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                modules.add(node.module.partition(".")[0])
    if "provide_modules(" in code:  # it holds copies of the files that lay beside it
        modules |= imported_names(code)
    found = (_USUAL.get(name) or _distributions().get(name, [""])[0] for name in modules - sys.stdlib_module_names)
    return {name: version for name in sorted({"python", *found} - {"", "dsray"}) if (version := installed(name))}


@functools.cache
def installed(name: str) -> str | None:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return platform.python_version() if name == "python" else metadata.version(name)
    return None


def mismatches(saved: Mapping[str, str]) -> list[str]:
    """Describe the versions that differ from those installed, in their first two numbers."""
    return [
        f"{name} {version} (here: {installed(name) or 'missing'})"
        for name, version in saved.items()
        if version.split(".")[:2] != (installed(name) or "").split(".")[:2]
    ]


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()
