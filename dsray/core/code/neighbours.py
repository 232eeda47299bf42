"""Lets a user's Python file import the files beside it, wherever it is later run."""

import importlib.util
import re
import sys
import tempfile
import tokenize
from pathlib import Path
from types import ModuleType

from dsray.core.code.source import parse_quietly

_IMPORTED = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_folders: list[tempfile.TemporaryDirectory[str]] = []


def with_neighbours(code: str, file: Path) -> str:
    """Return the code with a copy of each module beside `file` that it imports, directly or not."""
    sources: dict[str, str] = {}
    unread = [code]
    while unread:
        for name in imported_names(unread.pop()):
            for path in _files_of(name, file):
                if (key := path.relative_to(file.parent).as_posix()) not in sources:
                    with tokenize.open(path) as source:
                        sources[key] = source.read()
                    unread.append(sources[key])
    if not sources or f"from {__name__} import" in code:
        return code
    entries = "".join(f"    {name!r}: {_quoted(source)},\n" for name, source in sources.items())
    lines, start = code.splitlines(keepends=True), _end_of_future_imports(code)
    copies = f"from {__name__} import provide_modules\n\nprovide_modules({{\n{entries}}})\n\n"
    return "".join([*lines[:start], copies, *lines[start:]])


def provide_modules(sources: dict[str, str]) -> None:
    """Make these files importable. Stored solutions call this, so its name and its module must stay."""
    _folders.append(folder := tempfile.TemporaryDirectory(prefix="dsray-modules-"))
    for name, source in sources.items():
        (path := Path(folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
        sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
    sys.path.insert(0, folder.name)


def provided_modules() -> list[ModuleType]:
    folders = tuple(folder.name for folder in _folders)
    modules = list(sys.modules.values()) if folders else []
    return [module for module in modules if str(vars(module).get("__file__")).startswith(folders)]


def imported_names(code: str) -> set[str]:
    listed = (part.split() for match in _IMPORTED.finditer(code) for part in (match[1] or match[2]).split(","))
    return {words[0].partition(".")[0] for words in listed if words}


def _files_of(name: str, importer: Path) -> list[Path]:
    """Return the files of a module or package beside `importer`. An installed one of that name wins."""
    folder = importer.parent
    files = [path for path in [folder / f"{name}.py"] if path.is_file()] or sorted(folder.glob(f"{name}/**/*.py"))
    if not name or not files or files == [importer] or name in sys.stdlib_module_names:
        return []
    origin = spec.origin if (spec := importlib.util.find_spec(name)) else None
    return [] if name == "dsray" or (origin and re.search(r"(site|dist)-packages", origin)) else files


def _quoted(source: str) -> str:
    return "'''\\\n" + source.replace("\\", "\\\\").replace("'''", r"\'\'\'") + "\n'''"


def _end_of_future_imports(code: str) -> int:
    try:
        body = parse_quietly(code).body
    except (SyntaxError, ValueError):  # it is reported when the code is run
        return 0
    return max((line.end_lineno or 0 for line in body if getattr(line, "module", "") == "__future__"), default=0)
