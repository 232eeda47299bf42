"""journal.jsonl: one locked writer, and any number of readers."""

import contextlib
import fcntl
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from dsray.core.errors import DsrayError
from dsray.core.events import FORMAT_VERSION, JournalEntry
from dsray.core.tree import Tree
from dsray.journal.migrations import upgraded


class JournalReader:
    """Reads a journal as it grows. Each `read` gives the whole lines that were added since the last one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self._lines = 0

    def read(self) -> list[JournalEntry]:
        return list(self.stream())

    def stream(self) -> Iterator[JournalEntry]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._lines += 1
                entry = self._parse(line)
                self.offset += len(line)
                yield entry

    def _parse(self, line: bytes) -> JournalEntry:
        with contextlib.suppress(ValidationError):
            if (entry := JournalEntry.model_validate_json(line)).version <= FORMAT_VERSION:
                return entry
        try:
            fields = json.loads(line)
            if fields["version"] > FORMAT_VERSION:
                raise DsrayError(
                    f"{self.path.parent} has format {fields['version']}, and this dsray reads up to "
                    f"{FORMAT_VERSION}. Upgrade dsray to open it."
                )
            return JournalEntry.model_validate(upgraded(fields))
        except (ValidationError, ValueError, KeyError, TypeError):
            raise DsrayError(
                f"Line {self._lines} of {self.path} is damaged. "
                "Restore the file, or delete that line and all after it to resume from there."
            ) from None


class Journal:
    """The writer. Opening it takes the run's lock, and cuts off a line that a crash left torn."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            reader = JournalReader(path)
            self.tree = Tree(reader.stream())
        except BlockingIOError:
            self.close()
            raise DsrayError(f"{path.parent} is in use by a run that is still going. Wait, or stop it.") from None
        except DsrayError:
            self.close()
            raise
        self._file.truncate(reader.offset)
        self.length = self._committed = reader.offset
        self._committing = threading.Lock()

    def append(self, *entries: JournalEntry) -> None:
        """Append lines, all or none, so that others can follow those that found the disk full.

        They outlast a kill from now on, and a loss of power once they are committed.
        """
        lines = rest = b"".join(entry.model_dump_json().encode() + b"\n" for entry in entries)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self.length)
            raise
        self.length += len(lines)

    def commit(self) -> None:
        """Return once the lines so far are on disk. Threads that ask together share one sync."""
        wanted = self.length
        with self._committing:
            if self._committed < wanted:
                length = self.length
                os.fsync(self._file.fileno())
                self._committed = length

    def close(self) -> None:
        self._file.close()
