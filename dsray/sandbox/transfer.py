"""Moves files between machines in batches, so that none is ever held whole in memory."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from dsray.core.errors import DsrayError

Source = Path | bytes | list[memoryview]  # a file, its content, or that in parts
Batch = list[tuple[str, int, bytes]]  # a file's name, an offset in it, and the bytes from there

_BATCH_BYTES, _BATCH_FILES = 1 << 24, 2000


def batches(files: Mapping[str, Source]) -> Iterator[Batch]:
    """Yield files in batches, in the order of their names, so that no time or inode tells where they came from."""
    batch: Batch = []
    room = _BATCH_BYTES
    for name, source in sorted(files.items()):
        offset = 0
        for piece in _pieces(source):
            if len(piece) > room or len(batch) >= _BATCH_FILES:
                yield batch
                batch, room = [], _BATCH_BYTES
            batch.append((name, offset, piece))
            offset, room = offset + len(piece), room - len(piece)
    yield batch


def _pieces(source: Source) -> Iterator[bytes]:
    """Yield a file's content. An empty file has one empty piece."""
    if not isinstance(source, Path):
        for part in [memoryview(source)] if isinstance(source, bytes) else source:
            yield from (bytes(part[start : start + _BATCH_BYTES]) for start in range(0, len(part) or 1, _BATCH_BYTES))
        return
    try:
        with source.open("rb") as file:
            yield file.read(_BATCH_BYTES)
            yield from iter(lambda: file.read(_BATCH_BYTES), b"")
    except OSError as error:
        raise DsrayError(f"The file {error.filename} can't be read: {error.strerror}. Restore it.") from None


def write_batch(folder: Path, batch: Batch) -> None:
    for name, offset, piece in batch:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(piece)
