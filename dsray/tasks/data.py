"""A user's tables and description, read but not yet interpreted."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.tasks.locate import locate, named_file
from dsray.tasks.tables import Table, from_frame, read_table

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Tables:
    name: str
    train: Table
    test: Table | None
    sample: Table | None
    description: str
    secret_paths: tuple[Path, ...]  # where labels lie on this machine


def read_tables(source: Source, options: TaskOptions) -> Tables:
    if isinstance(source, pd.DataFrame):
        test, sample = (named_file(role, Path(), options) for role in ("test", "sample"))
        return Tables("dataframe", from_frame("the DataFrame", source), _read(test), _read(sample), "", ())
    if not isinstance(source, str | os.PathLike):
        raise DsrayError(f"Can't read data from a {type(source).__name__}. Give a path or a pandas DataFrame.")
    path = Path(source).expanduser()
    try:
        with locate(path, options) as files:
            description = files.description.read_text("utf-8-sig", errors="replace") if files.description else ""
            whole = path.resolve()
            while whole.name in ("public", "prepared"):
                whole = whole.parent
            name = whole.name.partition(".")[0] if whole.is_file() else whole.name
            secrets = (whole / "private", whole / "prepared", *filter(None, (files.train, files.test)))
            secrets = tuple(secret.resolve() for secret in secrets + (path,) * path.is_file())
            return Tables(name, read_table(files.train), _read(files.test), _read(files.sample), description, secrets)
    except OSError as error:
        raise DsrayError(f"{error.filename or path} can't be read: {error.strerror}.") from None


def _read(path: Path | None) -> Table | None:
    return read_table(path) if path else None
