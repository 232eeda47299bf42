"""Simple features of each image, which need no pretrained network."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from PIL import Image

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import head_changes, head_remedy, head_seconds
from dsray.ml.head import HEAD_SPACE, fit_head
from dsray.ml.media import read_image
from dsray.ml.task import IMAGES
from dsray.recipes import Change, Profile, Recipe, recipe

SIDE = 12  # of the thumbnail
CELLS = 4  # along each side of the grid of edges
SPACE = HEAD_SPACE


@recipe
def pixels(data: Profile) -> Recipe:
    decoding, finer = data.files * data.image_side**2 / 2e8, "Use a larger thumbnail, and a finer grid of edges."
    once, has_detail = decoding + data.files * 0.001, data.image_side > 16
    return Recipe(
        "pixels and edges",
        "A kernel model on a thumbnail of each image, its colours and the directions of its edges.",
        {"SIDE": min(data.image_side, 12)},
        when=bool(data.images) and not data.regions,
        gain=6 if data.image_side <= 32 else 2,
        seconds=head_seconds(data),
        once=decoding + data.files * 0.0006,
        joint=True,
        improvements=[
            Change("finer detail", finer, {"SIDE": 16, "CELLS": 8}, slowdown=1.3, once=once, when=has_detail),
            *head_changes(data),
        ],
        remedies=[head_remedy(data)],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_head(X, y, context)


def embed(rows: pd.DataFrame, context: Context) -> Array:
    with ThreadPoolExecutor(context.threads) as pool:
        return np.hstack([list(pool.map(image_features, rows[name])) for name in IMAGES])


def image_features(path: str) -> Array:
    image = read_image(path, CELLS * 8)
    thumbnail = np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BOX)) / 255
    colours = np.bincount((image // 64 @ [16, 4, 1]).ravel(), minlength=64) / (CELLS * 8) ** 2
    down, across = np.gradient(image.mean(axis=2) / 255)
    direction = np.round(np.arctan2(down, across) / np.pi * 6).astype(int) % 12
    cell = np.arange(CELLS * 8) // 8
    bins = (cell[:, None] * CELLS + cell) * 12 + direction
    edges = np.bincount(bins.ravel(), np.hypot(down, across).ravel(), CELLS**2 * 12)
    shares = edges / (edges.sum() + 1e-6)
    return np.concatenate([thumbnail.ravel(), colours**0.5, shares**0.5 * CELLS * 2], dtype=np.float32)
