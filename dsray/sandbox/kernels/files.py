"""Reads and writes in a kernel's folder. The kernel may swap any file for a link meanwhile, so none is followed."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from dsray.sandbox.kernels.cells import INPUTS, Stamp
from dsray.sandbox.transfer import Batch

MOST_FILES, MOST_BYTES = 10_000, 5 * 10**9  # that a workspace keeps


def list_files(root: Path) -> dict[str, Stamp]:
    """List the plain files, less the inputs and what is hidden. It stops one past MOST_FILES."""
    found: dict[str, Stamp] = {}
    for place, folders, names, handle in os.fwalk(root):
        here = Path(place).relative_to(root)
        folders[:] = sorted(name for name in folders if _is_kept(here / name))
        for path in filter(_is_kept, (here / name for name in sorted(names))):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.stat(path.name, dir_fd=handle, follow_symlinks=False)).st_mode):
                    found[str(path)] = (status.st_size, status.st_mtime_ns, status.st_ino)
            if len(found) > MOST_FILES:
                return found
    return found


def read_piece(root: Path, name: str, offset: int, size: int) -> bytes:
    with contextlib.suppress(OSError), _parent(root, name) as folder:
        handle = os.open(Path(name).name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            return os.pread(handle, size, offset)
        finally:
            os.close(handle)
    return b""


def write_pieces(root: Path, batch: Batch) -> None:
    """Write files anew and never in place, because workspaces share files by hard links."""
    for name, offset, piece in batch:
        with contextlib.suppress(NotADirectoryError, IsADirectoryError), _parent(root, name, make=True) as folder:
            if not offset:
                remove_files(root, [name])
            flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            with os.fdopen(os.open(Path(name).name, flags, 0o666, dir_fd=folder), "wb") as file:
                file.seek(offset)
                file.write(piece)


def remove_files(root: Path, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError), _parent(root, name) as folder:
            os.unlink(Path(name).name, dir_fd=folder)


def _is_kept(path: Path) -> bool:
    return path.name.isprintable() and not path.name.startswith((".", "__pycache__")) and str(path) != INPUTS


@contextlib.contextmanager
def _parent(root: Path, name: str, make: bool = False) -> Iterator[int]:
    with contextlib.ExitStack() as opened:
        opened.callback(os.close, handle := os.open(root, os.O_RDONLY))
        for part in Path(name).parent.parts:
            if make:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=handle)
            handle = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=handle)
            opened.callback(os.close, handle)
        yield handle
