"""Loads what a user names as FILE:NAME: a grader, a metric or a splitter."""

import sys
import tokenize
import types
from pathlib import Path
from typing import Any

from dsray.core.code.neighbours import with_neighbours
from dsray.core.errors import DsrayError, did_you_mean


def absolute_name(name: str) -> str:
    file, _, member = name.rpartition(":")
    return f"{Path(file).expanduser().resolve()}:{member}" if file else name


def read_source(name: str, role: str) -> bytes:
    file = Path(name.rpartition(":")[0]).expanduser()
    if not (file.is_file() and file.suffix == ".py"):
        raise DsrayError(f"The {role} {name} names no Python file. Write it as FILE:NAME, such as mine.py:{role}.")
    try:
        with tokenize.open(file) as source:
            return with_neighbours(source.read(), file).encode()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise DsrayError(f"The {role} {file} can't be read: {error}.") from None


def load_named(name: str, role: str, source: bytes | None = None) -> Any:
    """Load the object FILE:NAME. `source` stands in for the file's content."""
    source, (file, _, member) = source or read_source(name, role), name.rpartition(":")
    module = sys.modules[f"dsray_{role}"] = types.ModuleType(f"dsray_{role}")
    module.__file__ = file
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:  # noqa: BLE001 - it is the user's code
        raise DsrayError(f"The {role} {file} failed to load: {type(error).__name__}: {error}") from None
    usable = [key for key, value in vars(module).items() if callable(value) or hasattr(value, "get_n_splits")]
    if member not in usable:
        noun = "splitter" if role == "splitter" else "function"
        raise DsrayError(f"{file} has no {noun} {member!r}. {did_you_mean(member, usable)}")
    return vars(module)[member]
