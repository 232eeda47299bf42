"""Writes where a user's own or edited file may lie, without ever destroying it.

A hidden file in the folder lists a digest of the name and content of each file that dsray has written there.
"""

import contextlib
import hashlib
import itertools
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.core.utils.files import write_durably

RECORD = ".dsray-written"
EDITED = "-edited"


class OwnFiles:
    """The files that dsray has written in a folder. Each `name` is relative to it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def is_unrecorded(self) -> bool:
        """Whether this is a run folder of format 1, whose files must be recognised by their content."""
        return not (self._folder / RECORD).exists()

    def moved_aside(self) -> set[Path]:
        return set(self._folder.glob(f"*{EDITED}*"))

    def is_users(self, name: str, new: bytes | None = None) -> bool:
        """Return whether the file holds something that dsray did not write, and that `new` would replace."""
        path = self._folder / name
        if not path.is_file() or not path.stat().st_size:
            return False
        with path.open("rb") as file:
            line = _line(name, hashlib.file_digest(file, "sha256").digest())
        if new is not None and line == _line(name, hashlib.sha256(new).digest()):
            return False
        return line not in self._lines()

    def record(self, name: str, content: bytes | str) -> None:
        """Note that dsray writes this content under this name."""
        if (line := _line(name, hashlib.sha256(_as_bytes(content)).digest())) not in self._lines():
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / RECORD).open("ab") as file:
                file.write(b"\n" + line)  # a line that a crash cut short can't spoil this one

    def write(self, name: str, content: bytes | str) -> None:
        """Write the file. If the user has edited it, their version first moves to NAME-edited."""
        content = _as_bytes(content)
        if self.is_users(name, content):
            self._move_aside(name)
        self.record(name, content)
        write_durably(self._folder / name, content)

    def remove(self, name: str) -> None:
        """Remove the file. If the user has edited it, it moves to NAME-edited."""
        if self.is_users(name):
            self._move_aside(name)
        (self._folder / name).unlink(missing_ok=True)

    def _move_aside(self, name: str) -> None:
        path = self._folder / name
        stem, dot, ending = path.name.partition(".")
        marks = itertools.chain([EDITED], (f"{EDITED}-{number}" for number in itertools.count(2)))
        places = (path.with_name(f"{stem}{mark}{dot}{ending}") for mark in marks)
        path.rename(next(place for place in places if not place.exists()))

    def _lines(self) -> list[bytes]:
        record = self._folder / RECORD
        return record.read_bytes().split() if record.exists() else []


def check_output(path: Path, content: bytes | None = None) -> None:
    """Refuse a path that the user named, if writing there would destroy anything but dsray's earlier output."""
    if OwnFiles(path.parent).is_users(path.name, content):
        raise DsrayError(f"{path} exists, and is not an unchanged output of dsray. Remove it, or choose another --out.")


def write_output(path: Path, content: bytes | str) -> None:
    """Write to the path that the user gave as --out."""
    check_output(path, content := _as_bytes(content))
    with contextlib.suppress(OSError):  # in a shared folder, the record may be another user's
        OwnFiles(path.parent).record(path.name, content)
    try:
        write_durably(path, content)
    except OSError as error:
        raise DsrayError(f"Can't write to {path}: {error.strerror}. Choose another --out.") from None


def _line(name: str, digest: bytes) -> bytes:
    return hashlib.sha256(digest + _as_bytes(name)).hexdigest().encode()


def _as_bytes(content: bytes | str) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content
