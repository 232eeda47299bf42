"""Finds the images that are masks of other images, and reads them as run lengths."""

import re
from collections.abc import Sequence
from typing import IO

import numpy as np

from dsray.core.errors import DsrayError, NoTable
from dsray.core.targets.masks import encode_mask
from dsray.data.media.files import MediaFile, opened

_WORDS = r"masks?|labels?|annotations?|segmentations?|seg|gt|ground[ _-]?truth"
MASK_NAME = re.compile(rf"(?i)(?<![a-z])({_WORDS})(?![a-z])")
_SUFFIX = re.compile(rf"(?i)[ _.-]({_WORDS})$")
_ORDERS = {
    True: r"top.to.bottom\W+(and )?(then|first)|column.(major|wise)|column by column",
    False: r"left.to.right\W+(and )?(then|first)|row.(major|wise)|row by row",
}
_FILES_TO_TRY, _MOST_SHADES = 3, 16


def masks_of_images(files: Sequence[MediaFile]) -> dict[MediaFile, MediaFile]:
    """Return the mask of each image that has one: a file of its name in a folder such as `masks`, or `NAME_mask`."""
    masks = [file for file in files if file.kind == "image" and _is_named_as_mask(file)]
    if not masks:
        return {}
    images: dict[str, list[MediaFile]] = {}
    for file in sorted(set(files) - set(masks)):
        if file.kind == "image":
            images.setdefault(_stem(file), []).append(file)
    pairs = [
        (max(alike, key=lambda image: _shared_words(image, mask)), mask)
        for mask in masks
        if (alike := images.get(_SUFFIX.sub("", _stem(mask))))
    ]
    # Photographs of people in masks may be numbered as those without are.
    if len(pairs) <= len(masks) / 2 or not all(
        _has_few_shades(content) for _, _, content in opened(masks[:_FILES_TO_TRY])
    ):
        return {}
    return dict(pairs)


def read_masks(files: Sequence[MediaFile | None], description: str, has_sample: bool) -> list[str]:
    """Return each file's run lengths, with the pixels in the order that the description gives."""
    orders = [by_columns for by_columns, pattern in _ORDERS.items() if re.search(pattern, description, re.I)]
    if has_sample and len(orders) != 1:
        raise DsrayError(
            "Can't tell how the submission numbers the pixels. Say in description.md that they go `top to bottom, "
            "then left to right`, or `left to right, then top to bottom`."
        )
    texts, shades = {}, set()
    for file, _, content in opened({file for file in files if file}):
        if (pixels := _pixels(content)) is None:
            raise DsrayError(f"The mask {file.name} is no image. Replace it, or move it away.")
        brightest, slack = int(pixels.max()), 48 * (file.suffix in (".jpg", ".jpeg"))  # JPEG blurs the edges
        between = ((pixels > slack) & (pixels < brightest - slack)).sum()
        shades |= {min(brightest, 200)} if brightest > slack else set()
        if len(shades) > 1 or between > 0.25 * (pixels > slack).sum() or (between and brightest < 200):
            raise NoTable(f"The masks, such as {file.name}, have several classes. dsray scores masks of one class.")
        texts[file] = encode_mask(pixels > max(brightest / 2, slack), False not in orders)
    return [texts.get(file, "") if file else "" for file in files]


def _is_named_as_mask(file: MediaFile) -> bool:
    return bool(_SUFFIX.search(_stem(file)) or any(map(MASK_NAME.search, file.name.split("/")[-3:-1])))


def _stem(file: MediaFile) -> str:
    return file.name.rpartition("/")[2].rpartition(".")[0].casefold()


def _shared_words(image: MediaFile, mask: MediaFile) -> int:
    return len(set(re.split(r"[\W_]", image.name)) & set(re.split(r"[\W_]", mask.name)))


def _pixels(content: IO[bytes]) -> np.ndarray | None:
    from PIL import Image

    try:
        pixels = np.asarray(Image.open(content)).astype(np.int32)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return pixels if pixels.ndim == 2 else np.asarray(pixels[..., : 1 if pixels.shape[2] == 2 else 3].max(axis=2))


def _has_few_shades(content: IO[bytes]) -> bool:
    pixels = _pixels(content)
    return (
        pixels is not None
        and np.sort(np.unique(pixels, return_counts=True)[1])[-_MOST_SHADES:].sum() > 0.9 * pixels.size
    )
