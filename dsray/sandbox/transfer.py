"""Moves files between machines in batches, so that none is ever held whole in memory."""

from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path

from dsray.core.errors import DsrayError

Batch = list[tuple[str, int, bytes]]  # a file's name, an offset in it, and the bytes from there

_BATCH_BYTES, _BATCH_FILES = 1 << 24, 2000


def batches(files: Mapping[str, Path | bytes]) -> Iterator[Batch]:
    """Yield files in batches, in the order of their names, so that no time or inode tells where they came from."""
    batch: Batch = []
    room = _BATCH_BYTES
    for name, source in sorted(files.items()):
        try:
            with source.open("rb") if isinstance(source, Path) else BytesIO(source) as file:
                while True:
                    batch.append((name, file.tell(), piece := file.read(room)))
                    ended, room = len(piece) < room, room - len(piece)
                    if not room or len(batch) >= _BATCH_FILES:
                        yield batch
                        batch, room = [], _BATCH_BYTES
                    if ended:
                        break
        except OSError as error:
            raise DsrayError(f"The file {error.filename} can't be read: {error.strerror}. Restore it.") from None
    yield batch


def write_batch(folder: Path, batch: Batch) -> None:
    for name, offset, piece in batch:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(piece)
