"""Gives media files names that tell nothing, and keeps a run's record of where each one lies."""

import io
import wave
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.utils.files import write_durably
from dsray.data.media.files import MediaFile, MediaKind, copy_media

_RECORD, _COPIES = "media.arrow", "media"
_BLANKS: dict[MediaKind, str] = {"image": "blank.png", "audio": "blank.wav", "signal": "blank.npy"}


def rename_media(
    frames: Sequence[pd.DataFrame], kinds: Mapping[str, MediaKind], files: Mapping[str, MediaFile]
) -> tuple[list[pd.DataFrame], dict[str, MediaFile]]:
    """Rename the files by the order of the rows, which must be shuffled. An empty cell gets a blank file."""
    names: dict[str, str] = {}

    def renamed(cells: pd.Series, blank: str) -> pd.Series:
        for cell in filter(None, cells):
            names.setdefault(cell, f"{len(names):08d}{files[cell].suffix}")
        return pd.Series([names.get(cell, blank) for cell in cells], cells.index, dtype="str")

    frames = [frame.copy(deep=False) for frame in frames]
    for frame in frames:
        for column, kind in kinds.items():
            frame[column] = renamed(frame[column], _BLANKS[kind])
    return frames, {new: files[old] for old, new in names.items()}


def place_media(files: Mapping[str, MediaFile], folder: Path) -> None:
    """Copy the files into a folder, beside the blank ones."""
    from PIL import Image

    copy_media(files, folder)
    Image.new("RGB", (64, 64), "grey").save(folder / _BLANKS["image"])
    np.save(folder / _BLANKS["signal"], np.zeros(64, np.float32))
    with wave.open(str(folder / _BLANKS["audio"]), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000))


def save_media(files: Mapping[str, MediaFile], folder: Path) -> None:
    """Record where the files lie. Only those in an archive are copied."""
    place_media({name: file for name, file in files.items() if file.members}, folder / _COPIES)
    paths = {name: f"{_COPIES}/{name}" if file.members else file.path for name, file in files.items()}
    paths |= {name: f"{_COPIES}/{name}" for name in _BLANKS.values()}
    record = pd.DataFrame(
        {"name": list(paths), "path": [path.encode(errors="surrogateescape") for path in paths.values()]}
    )
    record.to_feather(content := io.BytesIO())
    write_durably(folder / _RECORD, content.getvalue())


def stored_media(folder: Path) -> dict[str, Path]:
    """Return where each of a saved task's files lies, by its opaque name."""
    if not (folder / _RECORD).exists():
        return {}
    record = pd.read_feather(folder / _RECORD)
    paths = {name: folder / path.decode(errors="surrogateescape") for name, path in record.itertuples(index=False)}
    if gone := [path for path in paths.values() if not path.is_file()]:
        raise DsrayError(
            f"{len(gone):,} of the run's media files are gone, such as {gone[0]}. The run reads them where they lay, "
            "so put them back."
        )
    return paths
