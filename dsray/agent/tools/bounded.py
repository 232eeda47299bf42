"""Runs a function in a process of its own, within limits of time and memory.

A thread can't be stopped, and a file, page or pattern can make a parser loop, fill the memory or abort.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import psutil

from dsray.agent.tools.tool import ToolError

_MOST_MEMORY = 1_500_000_000
_Result = TypeVar("_Result")


def python_command(module: str) -> list[str]:
    """Return a command that runs a module's `main`, without the current folder on the path: a model writes there."""
    start = f"import sys; sys.path.insert(0, sys.argv.pop(1)); import {module} as module; module.main()"
    return [sys.executable, "-P", "-c", start, str(Path(__file__).parents[3])]


def run_bounded(what: str, seconds: float, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call a function in a new process. A failure's ToolError starts with `what`, as in "Reading a.pdf"."""
    with tempfile.TemporaryFile() as question, tempfile.TemporaryFile() as answer:
        pickle.dump((seconds, function, arguments), question)
        question.seek(0)
        how: dict[str, Any] = {"stdin": question, "stdout": answer, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(python_command(__name__), env=os.environ | {"OMP_NUM_THREADS": "1"}, **how) as child:
            try:
                _watch(child, what, seconds)
            finally:
                child.kill()
        if child.returncode:
            raise ToolError(f"{what} crashed the reader. The content is damaged or too large.")
        answer.seek(0)
        result, fault = pickle.load(answer)
    if fault:
        raise ToolError(f"{what} failed: {fault}")
    return cast(_Result, result)


def _watch(child: subprocess.Popen[bytes], what: str, seconds: float) -> None:
    deadline, process = time.monotonic() + seconds, psutil.Process(child.pid)
    while child.poll() is None:
        if time.monotonic() > deadline:
            raise ToolError(
                f"{what} took over {seconds:.3g} seconds and was stopped. Try something smaller or simpler."
            )
        with contextlib.suppress(psutil.Error):
            if process.memory_info().rss > _MOST_MEMORY:
                raise ToolError(f"{what} took over {_MOST_MEMORY / 1e9:g} GB of memory and was stopped.")
        time.sleep(0.01)


def main() -> None:
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    seconds, function, arguments = pickle.load(sys.stdin.buffer)
    signal.alarm(int(seconds) + 5)  # ends it even if the driver has been killed
    outcome: tuple[object, str | None]
    try:
        outcome = function(*arguments), None
    except ToolError as error:
        outcome = None, str(error)
    except Exception as error:  # noqa: BLE001 - parsers raise anything on damaged input
        outcome = None, f"{type(error).__name__}: {str(error)[:200]}"
    pickle.dump(outcome, answer)
    answer.flush()
    os._exit(0)  # unloading the libraries takes as long as the work
