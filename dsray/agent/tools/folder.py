"""A folder that is read without ever leaving it. Hidden files, such as .env, are not part of it."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal

from dsray.agent.tools.tool import ToolError
from dsray.core.errors import did_you_mean

MOST_ENTRIES = 50_000  # that are looked at, in one listing or walk
_CLUTTER = ("__pycache__", "__MACOSX")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _CLUTTER


def format_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


@dataclass(frozen=True)
class FolderEntry:
    path: PurePosixPath  # from the folder's top
    kind: Literal["file", "folder", "link to a folder", "link that can't be followed", "special file"]
    size: int = 0

    @property
    def remark(self) -> str:
        return format_size(self.size) if self.kind == "file" else self.kind


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def locate(self, path: str | PurePosixPath) -> PurePosixPath:
        """Return where a path leads, from the folder's top, with its links followed."""
        given, shown = PurePosixPath(path), repr(str(path)[:200])
        if given.is_absolute() or ".." in given.parts or "\0" in str(given):
            raise ToolError(f"{shown} is refused. Give a path inside the folder, with no .. and no / at its start.")
        real = Path(os.path.realpath(self.root / given))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{shown} is refused: it is a link that leaves the folder. Use the files inside.")
        inside = PurePosixPath(real.relative_to(self.root))
        if any(map(is_hidden, given.parts + inside.parts)):
            raise ToolError(f"{shown} is refused: hidden files are not shown. Use the files that are listed.")
        return inside

    def status(self, path: str | PurePosixPath, advise: bool = True) -> os.stat_result:
        inside = self.locate(path)
        try:
            return (self.root / inside).lstat()
        except FileNotFoundError:
            advice = self._files_like(str(path)) if advise and inside.parts else ""
            raise ToolError(f"{str(path)[:200]!r} doesn't exist. {advice}") from None
        except OSError as error:
            raise _unreadable(path, error) from None

    def open(self, path: str | PurePosixPath) -> BinaryIO:
        mode = self.status(path).st_mode
        if stat.S_ISDIR(mode):
            raise ToolError(f"{str(path)!r} is a folder. Name a file in it.")
        if stat.S_ISREG(mode):  # merely opening a device can have effects
            handle = self._descend(path)
            if stat.S_ISREG(os.fstat(handle).st_mode):
                return os.fdopen(handle, "rb")
            os.close(handle)
        raise ToolError(f"{str(path)!r} is a pipe, a socket or a device. Only ordinary files can be read.")

    def entries(self, path: str | PurePosixPath = ".") -> list[FolderEntry]:
        if not stat.S_ISDIR(self.status(path).st_mode):
            raise ToolError(f"{str(path)!r} is not a folder. Name the folder that holds it.")
        handle = self._descend(path)
        try:
            with os.scandir(handle) as found:
                shown = (entry for entry in islice(found, MOST_ENTRIES) if not is_hidden(entry.name))
                entries = [self._entry(PurePosixPath(path, entry.name), entry) for entry in shown]
        finally:
            os.close(handle)
        return sorted(entries, key=lambda entry: entry.path.name)

    def walk(self, path: str | PurePosixPath = ".", depth: int = 30) -> Iterator[FolderEntry]:
        """Yield up to MOST_ENTRIES, the shallowest first. Links to folders are not entered, since they may loop."""
        deepest = len(PurePosixPath(path).parts) + depth
        waiting = deque(self.entries(path))
        room = MOST_ENTRIES - len(waiting)
        while waiting:
            yield (entry := waiting.popleft())
            if entry.kind == "folder" and room > 0 and len(entry.path.parts) < deepest:
                try:
                    waiting.extend(below := self.entries(entry.path)[:room])
                except ToolError:  # it is gone, or closed to this user
                    continue
                room -= len(below)

    def _descend(self, path: str | PurePosixPath) -> int:
        """Open a path one part at a time and follow no link, since running code may swap one in after the check."""
        parts = self.locate(path).parts
        try:
            handle = os.open(self.root, os.O_RDONLY)
            for part in parts:
                above = handle
                try:
                    handle = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=above)
                finally:
                    os.close(above)
        except OSError as error:
            raise _unreadable(path, error) from None
        return handle

    def _entry(self, path: PurePosixPath, found: os.DirEntry[str]) -> FolderEntry:
        try:
            status = self.status(path, advise=False) if found.is_symlink() else found.stat(follow_symlinks=False)
        except (ToolError, OSError):
            return FolderEntry(path, "link that can't be followed")
        if stat.S_ISDIR(status.st_mode):
            return FolderEntry(path, "link to a folder" if found.is_symlink() else "folder")
        return (
            FolderEntry(path, "file", status.st_size)
            if stat.S_ISREG(status.st_mode)
            else FolderEntry(path, "special file")
        )

    def _files_like(self, path: str) -> str:
        """Suggest files like a missing one. A file of that name in another folder comes first."""
        files = [entry.path for entry in islice(self.walk(), 2000) if entry.kind == "file"]
        namesakes = [file for file in files if file.name == PurePosixPath(path).name]
        return did_you_mean(path[:200], map(str, namesakes or files)) if files else "The folder has no files."


def _unreadable(path: str | PurePosixPath, error: OSError) -> ToolError:
    return ToolError(f"{str(path)[:200]!r} can't be read: {error.strerror}. Check the path.")
