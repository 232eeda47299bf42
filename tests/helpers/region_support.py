"""Made-up images that each have a bright rectangle, and tasks to find it."""

import numpy as np
import pandas as pd
from PIL import Image

from dsray.core.targets.masks import encode_mask

COUNT, TEST, HEIGHT, WIDTH = 36, 6, 20, 28
COLUMN_ORDER = "The pixels are numbered from top to bottom, then left to right."


def box_of(row):
    left, top, width, height = np.random.default_rng(row).integers([0, 0, 7, 7], [16, 8, 12, 12])
    return int(left), int(top), int(left + width), int(top + height)


def mask_of(row):
    """Every sixth image has no object."""
    left, top, right, bottom = box_of(row)
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[top:bottom, left:right] = row % 6 > 0
    return mask


def class_of(row):
    return ("red", "green")[row % 2]


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def write_images(folder, train="train", test="test"):
    for row in range(COUNT + TEST):
        pixels = np.random.default_rng(row).integers(0, 60, (HEIGHT, WIDTH, 3))
        pixels[mask_of(row), row % 2] += 180
        save(pixels, folder / (train if row < COUNT else test) / f"im{row}.png")


def write_sample(folder, description, **filler):
    pd.DataFrame({"id": [f"im{row}" for row in range(COUNT, COUNT + TEST)], **filler}).to_csv(
        folder / "sample_submission.csv", index=False
    )
    (folder / "description.md").write_text(description)


def mask_table(folder, by_columns=True):
    write_images(folder)
    rows = [(f"im{row}", encode_mask(mask_of(row), by_columns)) for row in range(COUNT)]
    pd.DataFrame(rows, columns=["id", "y"]).to_csv(folder / "train.csv", index=False)
    return folder


def box_rows():
    rows = [(f"im{row}", *((class_of(row), *box_of(row)) if row % 6 else [None] * 5)) for row in range(COUNT)]
    return pd.DataFrame(rows, columns=["id", "label", "xmin", "ymin", "xmax", "ymax"])


def box_table(folder):
    write_images(folder)
    box_rows().to_csv(folder / "train.csv", index=False)
    return folder
