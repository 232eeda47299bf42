"""Chooses a run folder, without ever writing over a user's files."""

import contextlib
import itertools
import re
import time
from collections.abc import Sequence
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.journal.folder import RESERVED


def check_destination(out: Path, also: Sequence[str] = ()) -> None:
    journal = out / "journal.jsonl"
    if journal.exists() and journal.stat().st_size:
        raise DsrayError(f"{out} already holds a run. Go on with `dsray resume {out}`, or choose another --out.")
    if out.exists() and not out.is_dir():
        raise DsrayError(f"{out} is a file. Give --out a folder.")
    # An empty journal means that these are from a start that was killed.
    if not journal.exists() and (taken := [path for name in (*RESERVED, *also) for path in out.glob(name)]):
        raise DsrayError(f"A run would overwrite {taken[0]}. Choose another --out.")


def make_destination(out: Path | None, task_name: str, home: Path = Path("runs")) -> Path:
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
            (out / "journal.jsonl").touch()
            return out.resolve()
        name = "-".join([*re.findall(r"\w+", task_name[:60]), time.strftime("%Y%m%d-%H%M%S")])
        home.mkdir(parents=True, exist_ok=True)
        for attempt in itertools.count(1):
            path = home / (name if attempt == 1 else f"{name}-{attempt}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                (path / "journal.jsonl").touch()
                break
    except OSError as error:
        raise DsrayError(f"Can't write to {error.filename}: {error.strerror}. Choose another --out.") from None
    return path.resolve()
