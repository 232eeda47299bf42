"""How large a task's images and sounds are, from the headers of a few."""

import contextlib
import statistics
from collections.abc import Collection
from typing import IO

from dsray.core.node import Record
from dsray.data.media.files import MediaFile, opened

_SAMPLE = 40


class MediaSizes(Record):
    """The defaults stand where no header can be read."""

    width: int = 224
    height: int = 224
    seconds: float = 5.0  # which few sounds exceed
    rate: int = 16_000
    has_dicom: bool = False


def measure(files: Collection[MediaFile]) -> MediaSizes:
    found: dict[str, float] = {"has_dicom": any(file.is_dicom for file in files)}
    if shapes := _shapes(_some(files, "image")):
        found["width"], found["height"] = map(statistics.median_low, zip(*shapes, strict=True))
    if clips := _clips(_some(files, "audio")):
        lengths, rates = zip(*sorted(clips), strict=True)
        found["seconds"], found["rate"] = lengths[len(lengths) * 9 // 10], statistics.median_low(rates)
    return MediaSizes.model_validate(found)


def _some(files: Collection[MediaFile], kind: str) -> list[MediaFile]:
    alike = [file for file in files if file.kind == kind]
    return alike[:: max(1, len(alike) // _SAMPLE)]


def _shapes(files: list[MediaFile]) -> list[tuple[int, int]]:
    shapes = []
    for file, _, content in opened(files):
        from PIL import Image

        with contextlib.suppress(Exception):  # a damaged file can fail in any way, and jobs count it as blank
            shapes.append(_dicom_shape(content) if file.is_dicom else Image.open(content).size)
    return shapes


def _dicom_shape(content: IO[bytes]) -> tuple[int, int]:
    import pydicom

    header = pydicom.dcmread(content, stop_before_pixels=True)
    return header.Columns, header.Rows


def _clips(files: list[MediaFile]) -> list[tuple[float, int]]:
    clips = []
    for _, _, content in opened(files):
        import soundfile

        with contextlib.suppress(Exception):
            clips.append(((header := soundfile.info(content)).duration, header.samplerate))
    return clips
