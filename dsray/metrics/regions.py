"""Metrics of masks and boxes, which are given as texts."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dsray.core.targets.boxes import MOST_BOXES, box_overlaps, read_boxes
from dsray.core.targets.masks import mask_cover
from dsray.metrics.functions import share_of

USUAL_OVERLAPS = np.linspace(0.5, 0.95, 10)


def _areas(truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count each row's pixels that both masks have, and those that either has."""
    covers = [
        (np.diff(pixels), cover[:-1])
        for pixels, cover in (mask_cover(pair, [1, 1]) for pair in zip(truth, predicted, strict=True))
    ]
    both, either = (np.array([lengths[cover >= masks].sum() for lengths, cover in covers]) for masks in (2, 1))
    return both, either


def dice(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    both, either = _areas(truth, predicted)
    return float(np.average(share_of(2 * both, both + either), weights=weights))


def global_dice(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    both, either = (np.average(areas, weights=weights) for areas in _areas(truth, predicted))
    return float(share_of(2 * both, both + either))


def iou(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.average(share_of(*_areas(truth, predicted)), weights=weights))


def iou_precision(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the mean share of the thresholds 0.5, 0.55 ... 0.95 that a row's IoU is above."""
    passed = share_of(*_areas(truth, predicted))[:, None] > USUAL_OVERLAPS.round(2)
    return float(np.average(passed.mean(axis=1), weights=weights))


def box_map(
    overlaps: Sequence[float], all_points: bool, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
) -> float:
    """Return the average precision, as the mean over the true classes and the least `overlaps` for a hit.

    COCO reads the precision at 101 recalls, and Pascal VOC at `all_points`.
    """
    totals: dict[str, float] = defaultdict(float)
    found: dict[str, list[np.ndarray]] = defaultdict(list)  # for each box: its confidence, its weight and its hits
    for true, own, weight in zip(truth, predicted, np.ones(len(truth)) if weights is None else weights, strict=True):
        (true_classes, _, true_corners), (classes, confidences, corners) = read_boxes(true), read_boxes(own)
        for name in true_classes:
            totals[name] += weight
        for name in set(classes):
            ranked = np.flatnonzero(classes == name)
            ranked = ranked[np.argsort(-confidences[ranked], kind="stable")][:MOST_BOXES]
            hits = _hits(box_overlaps(corners[ranked], true_corners[true_classes == name]), np.array(overlaps))
            found[name].append(np.column_stack([confidences[ranked], np.full(len(ranked), weight), hits]))
    precisions = [
        _average_precision(np.vstack(found[name]), total, all_points) if found[name] else 0.0
        for name, total in totals.items()
    ]
    return float(np.mean(precisions)) if precisions else float(not found)


def _hits(overlaps: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Match each predicted box in turn with the free true box that it overlaps most, under each threshold."""
    hits, is_free = np.zeros((len(overlaps), len(least)), bool), np.ones((len(least), overlaps.shape[1]), bool)
    for box in np.flatnonzero((overlaps >= least.min()).any(axis=1)):
        offered = overlaps[box] * is_free
        hits[box] = offered.max(axis=1) >= least
        is_free[hits[box], offered.argmax(axis=1)[hits[box]]] = False
    return hits


def _average_precision(boxes: np.ndarray, total: float, all_points: bool) -> float:
    boxes = boxes[np.argsort(-boxes[:, 0], kind="stable")]
    hits = (boxes[:, 2:] * boxes[:, 1:2]).cumsum(axis=0)
    precisions = np.maximum.accumulate((hits / boxes[:, 1:2].cumsum(axis=0))[::-1])[::-1]
    if all_points:
        return float((np.diff(hits / total, axis=0, prepend=0) * precisions).sum(axis=0).mean())
    curves = zip(precisions.T, hits.T / total, strict=True)
    return float(
        np.mean([np.r_[curve, 0][np.searchsorted(recalls, np.linspace(0, 1, 101))] for curve, recalls in curves])
    )
