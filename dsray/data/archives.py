"""Reads tar and 7z archives. Unlike a zip, they can only be read from start to end."""

import contextlib
import lzma
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from dsray.core.errors import DsrayError
from dsray.data.limits import check_unpacked

_SEQUENTIAL = r"7z|tar|tgz|tar\.(?:gz|bz2|xz)"
SEQUENTIAL_NAME = re.compile(rf"\.(?:{_SEQUENTIAL})$", re.IGNORECASE)
ARCHIVE_NAME = re.compile(rf"\.(?:zip|{_SEQUENTIAL})$", re.IGNORECASE)
_IN_MEMORY = 2**24  # bytes of a member. A larger one goes through a temporary file.


def member_names(path: Path) -> list[str]:
    """Return the archive's plain files, without links. Refuse one that unpacks to too much."""
    names, packed, total = [], path.stat().st_size, 0
    for name, size in _listing(path):
        check_unpacked(path.name, packed, total := total + size)
        names.append(name)
    return names


def read_members(path: Path, names: Collection[str]) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, size and content of these members, in the archive's order."""
    with _as_message(path):
        yield from (_from_7z if _is_7z(path) else _from_tar)(path, set(names))


def _is_7z(path: Path) -> bool:
    return path.suffix.lower() == ".7z"


def _listing(path: Path) -> Iterator[tuple[str, int]]:
    import py7zr

    with _as_message(path):
        if _is_7z(path):
            with py7zr.SevenZipFile(path) as seven:
                yield from ((member.filename, member.uncompressed) for member in seven.list() if member.is_file)
        else:
            with tarfile.open(path, "r|*") as tar:
                yield from ((member.name, member.size) for member in tar if member.isfile())


def _from_tar(path: Path, names: set[str]) -> Iterator[tuple[str, int, IO[bytes]]]:
    with tarfile.open(path, "r|*") as tar:
        for member in tar:
            if member.name in names and member.isfile() and (stream := tar.extractfile(member)):
                with tempfile.SpooledTemporaryFile(_IN_MEMORY) as content:  # its readers step back
                    shutil.copyfileobj(stream, content)
                    content.seek(0)
                    yield member.name, member.size, content


def _from_7z(path: Path, names: set[str]) -> Iterator[tuple[str, int, IO[bytes]]]:
    import py7zr

    with tempfile.TemporaryDirectory(prefix="dsray-") as folder, py7zr.SevenZipFile(path) as seven:
        seven.extract(folder, names)
        for name in sorted(names):
            with (file := Path(folder, name)).open("rb") as content:
                yield name, file.stat().st_size, content


@contextlib.contextmanager
def _as_message(path: Path) -> Iterator[None]:
    from py7zr.exceptions import ArchiveError, PasswordRequired

    try:
        yield
    except PasswordRequired:
        raise DsrayError(f"{path.name} has a password. Unpack it yourself.") from None
    except (ArchiveError, tarfile.TarError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise DsrayError(f"{path.name} can't be unpacked: {error}. Fetch it again, or move it away.") from None
