"""Reads a row's images, sounds and texts, and the table's columns that go with them."""

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from dsray.ml import Array, Context
from dsray.ml.columns import Columns
from dsray.ml.tables import NOT_FEATURES
from dsray.ml.task import SOURCES


def read_image(path: str, size: int) -> Array:
    """Return the image as square RGB bytes. A file that can't be decoded is grey."""
    try:
        with Image.open(path) as file:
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
