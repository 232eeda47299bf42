"""Masks as run lengths: `1 3 10 2` is the pixels 1, 2, 3, 10 and 11. An empty text is an empty mask."""

from collections.abc import Sequence

import numpy as np


def mask_runs(text: str) -> np.ndarray:
    """Return a row for each run: its first pixel, counted from 0, and the one after its last."""
    pairs = np.array(text.split(), np.int64).reshape(-1, 2)
    return np.column_stack([pairs[:, 0] - 1, pairs.sum(axis=1) - 1])


def mask_text(edges: np.ndarray) -> str:
    """Write the runs that begin and end at these pixels in turn."""
    return " ".join(map(str, np.column_stack([edges[::2] + 1, edges[1::2] - edges[::2]]).ravel()))


def encode_mask(mask: np.ndarray, by_columns: bool) -> str:
    pixels = (mask.T if by_columns else mask).ravel()
    return mask_text(np.flatnonzero(np.diff(pixels, prepend=False, append=False)))


def decode_mask(text: str, height: int, width: int, by_columns: bool) -> np.ndarray:
    pixels = np.zeros(height * width, bool)
    for start, end in mask_runs(text):
        pixels[start:end] = True
    return pixels.reshape(width, height).T if by_columns else pixels.reshape(height, width)


def mask_cover(texts: Sequence[str], weights: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel where a run begins or ends, and the weight of the masks that cover the pixels from there."""
    edges = [mask_runs(text).ravel() for text in texts]
    steps = [np.resize([weight, -weight], len(own)) for weight, own in zip(weights, edges, strict=True)]
    pixels, places = np.unique(np.concatenate(edges), return_inverse=True)
    return pixels, np.bincount(places, np.concatenate(steps), len(pixels)).cumsum()


def pool_masks(texts: Sequence[str], weights: Sequence[float]) -> str:
    """Keep the pixels that have over half of the weight."""
    pixels, cover = mask_cover(texts, weights)
    return mask_text(pixels[np.diff(cover > sum(weights) / 2, prepend=False)])
