"""Reads the boxes that lie in a file for each image: YOLO's text, or Pascal VOC's XML."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from dsray.core.errors import DsrayError
from dsray.core.targets.boxes import write_boxes
from dsray.data.media.files import MediaFile

_FOLDERS = ("labels", "annotations", "Annotations")  # in place of `images`
_IMAGES_TO_TRY = 50


def boxes_of_images(images: Sequence[MediaFile]) -> list[str] | None:
    """Return each image's boxes, or None if they have no such files. An image without one has no object."""
    some = images[:: len(images) // _IMAGES_TO_TRY + 1]
    if sum(_file_of(image) is not None for image in some) <= len(some) / 2:
        return None
    texts = []
    for image in images:
        try:
            file = _file_of(image)
            texts.append("" if file is None else _read_voc(file) if file.suffix == ".xml" else _read_yolo(file, image))
        except (ValueError, TypeError, OSError, ElementTree.ParseError) as error:
            if not any(texts):  # captions, perhaps
                return None
            raise DsrayError(f"The boxes of {image.name} can't be read: {error}. Correct its file.") from None
    return texts if any(texts) else None


def _file_of(image: MediaFile) -> Path | None:
    parts, own = Path(image.path).parts, len(Path(image.name).parts)
    places = [place for place in range(len(parts) - own, len(parts) - 1) if "images" in parts[place].lower()]
    paths = [Path(*parts), *(Path(*parts[:place], name, *parts[place + 1 :]) for place in places for name in _FOLDERS)]
    files = (path.with_suffix(suffix) for path, suffix in itertools.product(paths, (".txt", ".xml")))
    return None if image.members else next(filter(Path.is_file, files), None)


def _read_yolo(file: Path, image: MediaFile) -> str:
    """Each line has a class, and the centre and size as shares of the image."""
    from PIL import Image

    lines = [line.split() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    if any(len(words) != 5 for words in lines):
        raise ValueError("a line must have a class and four numbers")
    boxes = np.array([words[1:] for words in lines], float).reshape(-1, 2, 2)
    if (boxes > 1.01).any():
        raise ValueError("its numbers must be shares of the image")
    with Image.open(image.path) as picture:
        centres, sizes = boxes[:, 0] * picture.size, boxes[:, 1] * picture.size
    return write_boxes(
        [words[0] for words in lines], np.ones(len(lines)), np.hstack([centres - sizes / 2, centres + sizes / 2])
    )


def _read_voc(file: Path) -> str:
    objects = ElementTree.parse(file).findall("object")
    corners = [[one.findtext(f"bndbox/{edge}", "") for edge in ("xmin", "ymin", "xmax", "ymax")] for one in objects]
    classes = ["_".join(one.findtext("name", "").split()) or "object" for one in objects]
    return write_boxes(classes, np.ones(len(objects)), np.array(corners, float))
