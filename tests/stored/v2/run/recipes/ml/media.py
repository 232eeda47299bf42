"""Reads a row's images, sounds and texts, and the table's columns that go with them."""

from collections.abc import Callable
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy import ndimage

from dsray.ml import Array, Context
from dsray.ml.columns import Columns
from dsray.ml.splits import stop_in_time
from dsray.ml.tables import NOT_FEATURES
from dsray.ml.task import DICOM, SOURCES


def read_image(path: str, size: int) -> Array:
    """Return the image as square RGB bytes. A file that can't be decoded is grey."""
    try:
        with open_image(path) as file:
            file.draft("RGB", (size, size))  # a large JPEG is decoded at a fraction of its size
            image = ImageOps.exif_transpose(file)
            if image.mode[0] in "IF":  # more than 8 bits, which a plain conversion would clip
                levels = np.nan_to_num(np.asarray(image, float)).clip(0)
                image = Image.fromarray((levels / (levels.max() or 1) * 255).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
            return np.asarray(image.convert("RGB").resize((size, size), reducing_gap=2))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return np.full((size, size, 3), 128, np.uint8)


def describe_pixels(path: str, side: int) -> tuple[Array, tuple[int, int]]:
    """Return features of each pixel of a copy that is at most `side` long, and the image's own width and height.

    They are its place, and the colours and texture of ever wider surroundings. A file that can't be decoded is grey.
    """
    try:
        with open_image(path) as file:
            size, scale = file.size, min(1, side / max(file.size))
            small = max(2, round(size[0] * scale)), max(2, round(size[1] * scale))
            if file.mode[0] in "IF":
                grey = np.asarray(file.convert("F").resize(small, Image.Resampling.BOX))
                colours = np.dstack([(grey - grey.min()) / (np.ptp(grey) or 1)] * 3)
            else:
                file.draft("RGB", small)
                colours = np.asarray(file.convert("RGB").resize(small, Image.Resampling.BOX), np.float32) / 255
    except (OSError, ValueError, RuntimeError, Image.DecompressionBombError):
        colours, size = np.full((2, 2, 3), 0.5, np.float32), (2, 2)
    grey, (down, across) = colours.mean(axis=2), np.indices(colours.shape[:2])
    layers = np.dstack([grey, colours[..., :2] - grey[..., None], np.hypot(*np.gradient(grey))])
    features = [down / len(grey), across / grey.shape[1], layers, layers - layers.mean(axis=(0, 1))]
    for reach in (1, 2, 4, 8, 16):
        smooth = ndimage.uniform_filter(layers, (2 * reach + 1, 2 * reach + 1, 0))
        features += [smooth, grey - smooth[..., 0]]
        for rows, columns in ((-2, 0), (2, 0), (0, -2), (0, 2)):
            beside = (down + rows * reach).clip(0, len(grey) - 1), (across + columns * reach).clip(0, grey.shape[1] - 1)
            features.append(smooth[..., 0][beside] - grey)
    return np.dstack(features).astype(np.float32), size


def boost_pixels(features: Array, shares: Array, time_share: float, context: Context) -> lgb.Booster:
    """Train trees that give each pixel a share from 0 to 1."""
    params: dict[str, Any] = {
        "objective": "cross_entropy",
        "learning_rate": 0.15,
        "num_leaves": context.params["num_leaves"],
        "feature_fraction": 0.5,
        "max_bin": 63,
        "num_threads": context.threads,
        "seed": context.seed,
        "verbose": -1,
    }
    return lgb.train(params, lgb.Dataset(features, shares), 70, callbacks=[stop_in_time(context, time_share)])


def read_once(
    path: str, read: Callable[[str, int], Array], size: int, cache: dict[str, Array] | None, most: int
) -> Array:
    """Read an image, unless the cache has it. The cache keeps the first `most`."""
    if cache and path in cache:
        return cache[path]
    image = read(path, size)
    if cache is not None and len(cache) < most:
        cache[path] = image
    return image


def open_image(path: str) -> Image.Image:
    if DICOM:  # noqa: SIM102 - so that a task without DICOM files gets none of this code
        if path.endswith((".dcm", ".dicom")):
            return read_dicom(path)
    return Image.open(path)


def read_dicom(path: str) -> Image.Image:
    """Return the middle frame, scaled from its darkest to its brightest, with bone white."""
    import pydicom

    try:
        file = pydicom.dcmread(path)
        pixels = file.pixel_array
    except (pydicom.errors.InvalidDicomError, AttributeError, EOFError) as error:
        raise OSError(error) from None
    if int(file.get("NumberOfFrames") or 1) > 1:
        pixels = pixels[len(pixels) // 2]
    low, high = np.percentile(pixels[::4, ::4], [0.5, 99.5])
    levels = ((pixels - low) / (high - low or 1)).clip(0, 1)
    is_negative = file.get("PhotometricInterpretation") == "MONOCHROME1"
    return Image.fromarray(((1 - levels if is_negative else levels) * 255).astype(np.uint8))


def row_texts(rows: pd.DataFrame) -> list[str]:
    """Join each row's cells into one text."""
    cells = rows[list(SOURCES)].astype(object).fillna("").to_numpy()
    return [" | ".join(f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in row) for row in cells]


class TableFeatures:
    """The table's own numbers, times and categories, scaled to go beside a network's features."""

    def fit_transform(self, X: pd.DataFrame, y: Array, context: Context) -> Array:
        names = [name for name in X if name not in NOT_FEATURES and not name.startswith("embed_")]
        self.columns = Columns()
        table = self.columns.fit_transform(X[names], y, context)
        numbers = pd.DataFrame(table.numbers)
        self.mean, self.scale = numbers.mean().fillna(0).to_numpy(), numbers.std().fillna(0).to_numpy() + 1e-9
        self.common = [np.argsort(-np.bincount(code))[:20] for code in table.codes]
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> Array:
        numbers, codes, _ = self.columns.transform(X)
        scaled = np.nan_to_num((numbers - self.mean) / self.scale).clip(-4, 4)
        one_hot = [code[:, None] == common for code, common in zip(codes, self.common, strict=True)]
        return np.concatenate([scaled, *one_hot], axis=1, dtype=np.float32)
