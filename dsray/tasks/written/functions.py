"""A model's metric and its writer of submissions, stored with the tables that they work on."""

import functools
import io
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.sandbox.task_code import TaskCode, TaskCodeFailed

CODE_FILE = "task_code.py"
_TABLES = ("train.parquet", "test.parquet", "sample.parquet")


@dataclass(frozen=True)
class WrittenFunctions:
    """It is called as a user's metric is. `stored` is a zip of the code and the tables."""

    stored: bytes
    name: str = ""

    @classmethod
    def of(cls, name: str, code: str, train: bytes, test: bytes, sample: bytes) -> "WrittenFunctions":
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for file, part in zip((CODE_FILE, *_TABLES), (code.encode(), train, test, sample), strict=True):
                archive.writestr(file, part)
        return cls(content.getvalue(), name)

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray, rows: np.ndarray) -> float:
        return _running(self.stored).score(rows, y_pred)

    def submit(self, predicted: np.ndarray) -> pd.DataFrame:
        try:
            return _running(self.stored).submit(predicted)
        except TaskCodeFailed as error:
            raise DsrayError(f"The model's code could not write the submission: {error}") from None


def _running(stored: bytes) -> TaskCode:
    """Return the process, or a new one if a call that took too long has ended it."""
    if not _start(stored).close.alive:
        _start.cache_clear()
    return _start(stored)


@functools.lru_cache(1)
def _start(stored: bytes) -> TaskCode:
    with zipfile.ZipFile(io.BytesIO(stored)) as archive:
        (process := TaskCode(archive.read(CODE_FILE).decode())).remember(*map(archive.read, _TABLES))
    return process
