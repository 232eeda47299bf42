"""Trees that let each pixel vote for the box of the object that it lies in."""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from dsray.core.targets.boxes import box_clusters, marks_no_boxes, read_boxes, write_boxes
from dsray.ml import Array, Context, Predict
from dsray.ml.changes import other_sides, smaller_images
from dsray.ml.media import boost_pixels, describe_pixels
from dsray.ml.task import IMAGES
from dsray.recipes import Change, Profile, Recipe, recipe

SIDE = 96
PIXELS = 40_000  # to train on
MOST_IMAGES = 1500
MOST_VOTES = 600  # in an image
SPACE = {
    "overlap": {"low": 0.1, "high": 0.7, "default": 0.35},  # of the votes that count as one box
    "num_leaves": {"low": 8, "high": 255, "log": True, "default": 47},
}


@recipe
def box_trees(data: Profile) -> Recipe:
    return Recipe(
        "pixel votes",
        "Trees find the pixels near an object's centre, and each of those votes for a class and a box.",
        when=data.problem == "boxes" and bool(data.images),
        gain=10,
        seconds=4 + (min(data.rows, MOST_IMAGES) + 8 * data.test_rows) * min(data.image_side, SIDE) ** 2 / 1e6,
        improvements=[
            *other_sides(data, SIDE),
            Change("more pixels", "Train on more pixels.", {"PIXELS": 200_000}, slowdown=3, longer=True),
        ],
        remedies=[smaller_images()],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    random, paths = np.random.default_rng(context.seed), X[IMAGES[0]][-MOST_IMAGES:]
    parts = [
        labelled_pixels(path, text, PIXELS // len(paths) + 2, random)
        for path, text in zip(paths, y[-MOST_IMAGES:], strict=True)
    ]
    pixels, nearness, classes, edges = map(np.concatenate, zip(*parts, strict=True))
    finder = boost_pixels(pixels, nearness, 0.3, context)
    inside = nearness >= min(0.3, nearness.max())
    forest = {
        "n_estimators": 20,
        "min_samples_leaf": 3,
        "max_features": 0.3,
        "n_jobs": context.threads,
        "random_state": context.seed,
    }
    namer = ExtraTreesClassifier(**forest).fit(pixels[inside], classes[inside])
    measurer = ExtraTreesRegressor(**forest).fit(pixels[inside], np.log(edges[inside].clip(0.1)))
    # Some competitions give an image that has no object a class of its own, and a box of one pixel.
    nothing = next((text.split()[0] for text in y if marks_no_boxes(text)), None)

    def boxes_of(path: str) -> str:
        features, size = describe_pixels(path, SIDE)
        flat, scale = features.reshape(-1, features.shape[2]), np.tile(np.divide(size, features.shape[1::-1]), 2)
        chances = np.asarray(finder.predict(flat, num_threads=context.threads))
        voters = np.argsort(-chances)[: np.clip((chances > 0.15).sum(), 1, MOST_VOTES)]
        corners = centres_of(features)[voters] + np.exp(measurer.predict(flat[voters])) * [-1, -1, 1, 1]
        corners, shares, chances = (
            (corners * scale).clip(0, size * 2),
            namer.predict_proba(flat[voters]),
            chances[voters],
        )
        clusters = box_clusters(corners, chances, context.params["overlap"])
        votes = np.array([np.average(shares[near], 0, chances[near] ** 2) for near in clusters])
        boxes = np.array([np.average(corners[near], 0, chances[near] ** 2) for near in clusters])
        sure = np.array([chances[near].max() * len(near) / (len(near) + 2) for near in clusters])
        text = write_boxes(namer.classes_[votes.argmax(axis=1)], sure * votes.max(axis=1), boxes.round(1))
        return text if nothing is None else f"{text} {nothing} {1 - sure.max():.4g} 0 0 1 1"

    return lambda rows: [boxes_of(path) for path in rows[IMAGES[0]]]


def centres_of(features: Array) -> Array:
    """Return each pixel's x and y twice, as the corners of a box of no size."""
    down, across = np.indices(features.shape[:2]).reshape(2, -1) + 0.5
    return np.column_stack([across, down, across, down])


def labelled_pixels(path: str, text: str, count: int, random: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    """Return some pixels' features, how near each is to a box's centre, that box's class, and how far its edges are."""
    features, size = describe_pixels(path, SIDE)
    centres, (names, _, corners) = centres_of(features), read_boxes(text)
    nearness, classes, edges = np.zeros(len(centres)), np.full(len(centres), "object", object), np.ones_like(centres)
    for name, box in zip(names, corners, strict=True):
        own = (centres - box * np.tile(np.divide(features.shape[1::-1], size), 2)) * [1, 1, -1, -1]
        near = np.sqrt(
            (np.minimum(own[:, :2], own[:, 2:]).clip(0) / np.maximum(own[:, :2], own[:, 2:]).clip(1e-6)).prod(axis=1)
        )
        better = (near > nearness) & (list(box) != [0, 0, 1, 1])
        nearness[better], classes[better], edges[better] = near[better], name, own[better]
    odds = 1 + nearness / (nearness.mean() or 1) / 2  # objects may be small, so their pixels are drawn more often
    chosen = random.choice(len(centres), min(count, len(centres)), replace=False, p=odds / odds.sum())
    return features.reshape(len(centres), -1)[chosen], nearness[chosen], classes[chosen], edges[chosen]
