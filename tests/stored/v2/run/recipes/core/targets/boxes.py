"""An image's boxes as a text, with six words for each: `class confidence x_min y_min x_max y_max`, in pixels."""

from collections.abc import Sequence

import numpy as np

MOST_BOXES = 100  # of a class in an image. COCO counts no more.


def read_boxes(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the classes, the confidences and the corners."""
    words = np.array(text.split(), object).reshape(-1, 6)
    return words[:, 0], words[:, 1].astype(float), words[:, 2:].astype(float)


def write_boxes(classes: Sequence[str] | np.ndarray, confidences: np.ndarray, corners: np.ndarray) -> str:
    boxes = zip(classes, confidences, corners, strict=True)
    return " ".join(f"{name} {sure:.4g} {' '.join(f'{edge:.7g}' for edge in box)}" for name, sure, box in boxes)


def marks_no_boxes(cell: str) -> bool:
    """Return whether a cell is a box of one pixel, which stands for an image that has no object."""
    return cell.split()[2:] == ["0", "0", "1", "1"]


def box_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the intersection over the union, of each box with each of the others."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)[:, None] + (others[:, 2:] - others[:, :2]).prod(axis=1)
    return np.asarray(shared / np.maximum(areas - shared, 1e-12))


def box_clusters(corners: np.ndarray, weights: np.ndarray, overlap: float) -> list[np.ndarray]:
    """Give the weightiest box all those that overlap it, and go on with the rest."""
    clusters: list[np.ndarray] = []
    left = np.argsort(-weights, kind="stable")
    while len(left) and len(clusters) < MOST_BOXES:
        is_near = box_overlaps(corners[left[:1]], corners[left])[0] > overlap
        is_near[0] = True
        clusters.append(left[is_near])
        left = left[~is_near]
    return clusters


def pool_boxes(texts: Sequence[str], weights: Sequence[float]) -> str:
    """Average the boxes of a class that overlap. One that few members found gets a low confidence."""
    members = [read_boxes(text) for text in texts]
    classes, corners = (np.concatenate([member[part] for member in members]) for part in (0, 2))
    shares = np.concatenate([member[1] * weight for member, weight in zip(members, weights, strict=True)]) + 1e-9
    owners = np.repeat(np.arange(len(members)), [len(member[0]) for member in members])
    names, confidences, boxes = [], [], []
    for name in np.unique(classes):
        own = np.flatnonzero(classes == name)
        for near in box_clusters(corners[own], shares[own], 0.55):
            surest = own[near][np.unique(owners[own[near]], return_index=True)[1]]  # of each member
            names.append(name)
            confidences.append(shares[surest].sum() / sum(weights))
            boxes.append(np.average(corners[surest], axis=0, weights=shares[surest]))
    return write_boxes(names, np.array(confidences), np.array(boxes))
