"""Cuts rows into training and held-out parts: for the run's folds, and again for `context.split()`."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_STRATIFIED_BY_CHANCE = 1_000_000  # rows


class Fold(NamedTuple):
    train: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class Splitter:
    """Forward in time if there are times, else by group if there are groups, else stratified by the labels.

    Rows with the same number in `repeats` are copies of one another, and never end up on both sides.
    """

    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    repeats: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Splitter":
        return Splitter(*(None if column is None else column[rows] for column in vars(self).values()))

    def folds(self, labels: np.ndarray, count: int, share: float, seed: int) -> list[Fold]:
        """Return up to `count` folds that each hold out about `share` of the rows, and no row twice."""
        random = np.random.default_rng(seed)
        if self.times is not None:
            folds = _forward(self.times, count, share)
        else:
            parts = max(2, round(1 / share))
            part = self._parts(_strata(labels), parts, random)
            folds = [Fold(np.flatnonzero(part != p), np.flatnonzero(part == p)) for p in range(count)]
        if self.repeats is not None:  # copies can lie in different groups or times
            folds = [Fold(train[~np.isin(self.repeats[train], self.repeats[held])], held) for train, held in folds]
        return [fold for fold in folds if len(fold.train) and len(fold.held)]

    def _parts(self, labels: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
        if self.groups is not None:
            return _by_group(self.groups, parts, random)
        if self.repeats is None:
            return _dealt(labels, parts, random)
        _, firsts, original = np.unique(self.repeats, return_index=True, return_inverse=True)
        return np.asarray(_dealt(labels[firsts], parts, random)[original])


def are_first(rows: np.ndarray) -> bool:
    """Return whether these are a table's first rows in order, as they are forward in time, and so need no copy."""
    return bool(len(rows) and rows[-1] == len(rows) - 1 and (rows[1:] > rows[:-1]).all())


def _strata(labels: np.ndarray) -> np.ndarray:
    """Return what to stratify by: the first of several values, or a row's rarest label. Texts are all alike."""
    if labels.dtype == object:
        return np.zeros(len(labels), np.int64)
    if labels.ndim == 1 or labels.dtype.kind == "f":
        return labels.reshape(len(labels), -1)[:, 0]
    return np.where(labels.any(axis=1), (labels / (1 + labels.sum(axis=0))).argmax(axis=1), -1)


def _dealt(labels: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    """Sort by label and deal each run of rows to all parts, which stratifies classes and values alike."""
    if len(labels) > _STRATIFIED_BY_CHANCE and (labels.dtype.kind == "f" or np.bincount(labels + 1)[1:].min() > 1000):
        return random.integers(parts, size=len(labels), dtype=np.int16)
    order = np.lexsort((random.random(len(labels)), labels))
    if labels.dtype.kind == "f":  # a fixed deal would always give the same part the larger values
        hands = random.permuted(np.tile(np.arange(parts), (len(labels) // parts + 1, 1)), axis=1).ravel()
    else:
        hands = np.arange(len(labels)) % parts
    part = np.empty(len(labels), dtype=np.int64)
    part[order] = hands[: len(labels)]
    return part


def _by_group(groups: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    """Give each group, largest first, to the part that has the fewest rows."""
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    part_of_group = np.empty(len(sizes), dtype=np.int64)
    filled = [(0, int(part)) for part in range(parts)]
    for group in np.lexsort((random.random(len(sizes)), -sizes)):
        rows, part_of_group[group] = filled[0]
        heapq.heapreplace(filled, (rows + int(sizes[group]), filled[0][1]))
    return part_of_group[group_of_row]


def _forward(times: np.ndarray, count: int, share: float) -> list[Fold]:
    """Return consecutive windows, the latest first. Rows with the same time stay together."""
    ordered, window = np.sort(times), max(1, round(share * len(times)))
    folds: list[Fold] = []
    end = len(times)
    while end > 0 and len(folds) < count:
        start = int(np.searchsorted(ordered, ordered[max(0, end - window)]))
        if start == 0:  # leave the earliest time to train on
            start = int(np.searchsorted(ordered, ordered[0], side="right"))
        if start >= end:
            break
        held = (times >= ordered[start]) & (times <= ordered[end - 1])
        folds.append(Fold(np.flatnonzero(times < ordered[start]), np.flatnonzero(held)))
        end = start
    return folds
