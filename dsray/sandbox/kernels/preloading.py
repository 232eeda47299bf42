"""What a kernel that answers questions has at hand: the loaded tables, the helper library, and `answer`."""

import contextlib
import functools
import hashlib
import inspect
import linecache
import os
import pickle
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dsray.sandbox.kernels.cells import ANSWER

TABLES, MEMO = "tables", "memo"  # folders
LARGEST_MEMO = 20_000_000

_WORTH_KEEPING = 0.02  # seconds
_tables: dict[str, Any] = {}
_places: dict[str, Path] = {}


def load_all(shared: Path) -> None:
    """Load the tables once, before the forks, so that no question reads a file. The driver made these pickles."""
    for path in sorted((shared / TABLES).rglob("*.pickle")):
        _tables[str(path.relative_to(shared / TABLES).with_suffix(""))] = pickle.loads(path.read_bytes())


def use(shared: Path, home: Path) -> None:
    _places.update(shared=shared, home=home)


def preload(namespace: dict[str, Any], helper_code: str, rows: int | None = None) -> None:
    """Define the library in a kernel. With `rows`, tables are cut and files hidden, to show if an answer needs them."""
    import numpy
    import pandas

    if not _tables:
        load_all(_places["shared"])
    if rows is not None:
        os.chdir(_places["home"])

    def load_table(name: str) -> Any:
        name = str(name).removeprefix("inputs/")
        matches = [known for known in _tables if name in (known, Path(known).name, Path(known).stem)]
        if name not in _tables and len(matches) != 1:
            raise KeyError(f"there is no table {name!r}; choose from {', '.join(_tables)}")
        return _tables[name if name in _tables else matches[0]].iloc[:rows].copy(deep=False)

    helper = sys.modules["helper"] = types.ModuleType("helper")
    vars(helper).update(load_table=load_table, pd=pandas, np=numpy)
    linecache.cache["helper.py"] = (0, None, helper_code.splitlines(keepends=True), "helper.py")
    exec(compile(helper_code, "helper.py", "exec"), vars(helper))
    if rows is None:
        _memoise(helper, helper_code)
    namespace.update({name: value for name, value in vars(helper).items() if not name.startswith("__")})
    namespace.update(helper=helper, answer=answer)


def answer(value: Any) -> None:
    from IPython.display import publish_display_data

    plain = value.tolist() if hasattr(value, "tolist") else value
    parts = sorted(plain, key=str) if isinstance(plain, set) else plain if isinstance(plain, list | tuple) else [plain]
    text = ", ".join(map(str, parts))
    publish_display_data({ANSWER: text, "text/plain": f"Answer: {text}"})


def _memoise(helper: types.ModuleType, code: str) -> None:
    """Share helpers' slow results between questions, for as long as the library is as it was loaded."""

    def state() -> str:
        plain = (dict, list, set)
        return repr(
            [
                value if isinstance(value, plain) else id(value)
                for name, value in vars(helper).items()
                if name[:2] != "__"
            ]
        )

    def shared(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            if not _is_literal((arguments, named)) or state() != pristine:
                return function(*arguments, **named)
            key = hashlib.sha256(repr((code, function.__name__, arguments, named)).encode()).hexdigest()
            with contextlib.suppress(FileNotFoundError):
                return pickle.loads((_places["shared"] / MEMO / key).read_bytes())
            began, result = time.monotonic(), function(*arguments, **named)
            if time.monotonic() - began > _WORTH_KEEPING and result is not None and state() == pristine:
                with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                    (_places["home"] / f"{key}.{MEMO}").write_bytes(pickle.dumps(result))
            return result

        return call

    for name, value in list(vars(helper).items()):
        if inspect.isfunction(value) and value.__module__ == "helper" and name[0] != "_":
            setattr(helper, name, shared(value))
    pristine = state()


def _is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_literal(tuple(value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_literal, value))
    return value is None or isinstance(value, str | int | float)
