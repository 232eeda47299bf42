"""Boosted trees that say of each pixel whether it is in the mask."""

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from sklearn.tree import DecisionTreeRegressor

from dsray.core.targets.masks import decode_mask, encode_mask
from dsray.ml import Array, Context, Predict
from dsray.ml.changes import other_sides, smaller_images
from dsray.ml.media import boost_pixels, describe_pixels
from dsray.ml.task import IMAGES
from dsray.recipes import Change, Profile, Recipe, recipe

SIDE = 96
PIXELS = 60_000  # to train on
MOST_IMAGES = 1500
SPACE = {
    "cut": {"low": 0.15, "high": 0.7, "default": 0.42},
    "smoothing": {"low": 0.0, "high": 4.0, "default": 0.8},
    "least_share": {
        "low": 0.0001,
        "high": 0.05,
        "log": True,
        "default": 0.001,
    },  # of the image. A smaller mask is none.
    "num_leaves": {"low": 8, "high": 255, "log": True, "default": 47},
}


@recipe
def mask_trees(data: Profile) -> Recipe:
    return Recipe(
        "pixel classifier",
        "Boosted trees on each pixel's colour, texture and surroundings.",
        when=data.problem == "masks" and bool(data.images),
        gain=10,
        seconds=1.5 + (min(data.rows, MOST_IMAGES) + 4 * data.test_rows) * min(data.image_side, SIDE) ** 2 / 1e6,
        improvements=[
            *other_sides(data, SIDE),
            Change(
                "smoother masks",
                "Blur the chances more, and drop small masks.",
                params={"smoothing": 2.0, "least_share": 0.01},
            ),
            Change("more pixels", "Train on more pixels.", {"PIXELS": 300_000}, slowdown=3, longer=True),
        ],
        remedies=[smaller_images()],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    random, parts, answers = np.random.default_rng(context.seed), [], []
    paths = X[IMAGES[0]][-MOST_IMAGES:]
    for path, text in zip(paths, y[-MOST_IMAGES:], strict=True):
        features, (width, height) = describe_pixels(path, SIDE)
        down, across = (random.integers(0, length, PIXELS // len(paths) + 1) for length in features.shape[:2])
        masks = (Image.fromarray(decode_mask(text, height, width, way).astype(np.uint8) * 255) for way in (False, True))
        small = [np.asarray(mask.resize(features.shape[1::-1], Image.Resampling.BOX)) for mask in masks]
        parts.append(features[down, across])
        answers.append(np.dstack(small)[down, across] / 255)
    pixels, shares = np.vstack(parts), np.vstack(answers)
    by_columns = is_by_columns(pixels[:: len(pixels) // 8000 + 1], shares[:: len(pixels) // 8000 + 1])
    booster = boost_pixels(pixels, shares[:, int(by_columns)], 0.4, context)

    def mask_of(path: str) -> str:
        features, size = describe_pixels(path, SIDE)
        chances = np.asarray(booster.predict(features.reshape(-1, features.shape[2]), num_threads=context.threads))
        smooth = ndimage.gaussian_filter(chances.reshape(features.shape[:2]), context.params["smoothing"])
        mask = (
            np.asarray(Image.fromarray(smooth.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))
            > context.params["cut"]
        )
        return encode_mask(mask, by_columns) if mask.mean() >= context.params["least_share"] else ""

    return lambda rows: [mask_of(path) for path in rows[IMAGES[0]]]


def is_by_columns(pixels: Array, shares: Array) -> bool:
    """Return whether the run lengths go down the columns. Read the wrong way, the masks fit the images worse."""
    trees = DecisionTreeRegressor(max_leaf_nodes=16, max_features=0.5, random_state=0)
    by_rows, by_columns = (trees.fit(pixels, own).score(pixels, own) for own in shares.T)
    return bool(by_columns >= by_rows)
