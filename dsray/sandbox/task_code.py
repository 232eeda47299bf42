"""Runs the reader, the metric and the submission's writer that a language model wrote, in a confined process.

Only tables and numbers come back, in Parquet and JSON.
"""

from __future__ import annotations

import contextlib
import io
import json
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsray.sandbox.confinement.process import shut_in, start_process
from dsray.sandbox.environment import bare_environment

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

_DONE, _FAULT = b"d", b"f"
_SECONDS_A_CALL, _LONGEST_FAULT = 120.0, 3000


class TaskCodeFailed(ValueError):
    """The message is written for the model."""


class TaskCode:
    """A process that has loaded the code. It may read `readable`, and write only in `scratch` or a new folder."""

    def __init__(self, code: str, readable: Iterable[Path] = (), scratch: Path | None = None) -> None:
        home = Path(tempfile.mkdtemp(prefix="dsray-"))
        self._connection, stop = start_process(__name__, [scratch or home, *readable], bare_environment(1), home)
        self._turn = threading.Lock()
        self.close = weakref.finalize(self, stop)
        self._ask("load", code)

    def read(self, folder: Path, seconds: float) -> tuple[bytes, bytes]:
        """Return the training and the test rows, in Parquet."""
        return self._ask("read", folder, seconds=seconds), self._ask("test")

    def constants(self, names: list[str]) -> bytes:
        """Return those that the code defines, in JSON."""
        return self._ask("constants", names)

    def remember(self, train: bytes, test: bytes, sample: bytes) -> None:
        self._ask("remember", train, test, sample)

    def score(self, rows: np.ndarray, predicted: np.ndarray) -> float:
        return float(json.loads(self._ask("score", rows, predicted)))

    def submit(self, predicted: np.ndarray) -> pd.DataFrame:
        import pandas as pd

        return pd.read_parquet(io.BytesIO(self._ask("submit", predicted)))

    def _ask(self, *request: object, seconds: float = _SECONDS_A_CALL) -> bytes:
        with self._turn:
            try:
                self._connection.send(request)
                answer = self._connection.recv_bytes() if self._connection.poll(seconds) else None
            except (OSError, EOFError):
                raise TaskCodeFailed(f"The process died in `{request[0]}`, perhaps for lack of memory.") from None
            if answer is None:
                self.close()
                raise TaskCodeFailed(f"`{request[0]}` took longer than {seconds:.0f} s.")
        if answer[:1] != _DONE:
            raise TaskCodeFailed(answer[1 : _LONGEST_FAULT + 1].decode(errors="replace"))
        return answer[1:]


class _Loaded:
    """The confined side. Each method returns its answer."""

    def load(self, code: str) -> bytes:
        self._module: dict[str, Any] = {"__name__": "task_code"}
        exec(compile(code, "task_code.py", "exec"), self._module)
        return b""

    def read(self, folder: Path) -> bytes:
        train, self._test = self._module["read"](folder)
        return _as_parquet(train)

    def test(self) -> bytes:
        return _as_parquet(self._test)

    def constants(self, names: list[str]) -> bytes:
        return json.dumps({name: self._module[name] for name in names if name in self._module}).encode()

    def remember(self, *tables: bytes) -> bytes:
        import pandas as pd

        self._train, self._test, self._sample = (pd.read_parquet(io.BytesIO(one)) if one else None for one in tables)
        return b""

    def score(self, rows: np.ndarray, predicted: np.ndarray) -> bytes:
        assert self._train is not None
        return json.dumps(
            float(self._module["score"](self._train.take(rows).reset_index(drop=True), predicted))
        ).encode()

    def submit(self, predicted: np.ndarray) -> bytes:
        sample = None if self._sample is None else self._sample.copy()
        return _as_parquet(self._module["submit"](self._test.copy(), predicted, sample))


def _as_parquet(table: pd.DataFrame) -> bytes:
    return bytes(table.rename(columns=str).to_parquet(index=False))


def _serve(connection: Connection, scratch: Path, *readable: Path) -> None:
    shut_in(scratch, readable)
    loaded = _Loaded()
    while True:
        name, *arguments = connection.recv()
        try:
            answer = _DONE + getattr(loaded, name)(*arguments)
        except Exception as error:  # noqa: BLE001 - it is a model's code
            lines = [
                f"line {frame.lineno}"
                for frame in traceback.extract_tb(error.__traceback__)
                if frame.filename == "task_code.py"
            ]
            answer = _FAULT + f"`{name}` raised {type(error).__name__}: {error} ({', '.join(lines)})".encode(
                errors="replace"
            )
        connection.send_bytes(answer)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])), *map(Path, sys.argv[2:]))
