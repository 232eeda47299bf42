"""Metrics of the order of rows: within each query, or of their survival times."""

import numpy as np

from dsray.metrics.functions import share_of


def _ranked(scores: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows by query and falling score, and each one's rank in its query, from 1."""
    order = np.lexsort((-scores, queries))
    return order, np.arange(len(order)) - np.searchsorted(queries[order], queries[order]) + 1


def _query_mean(gained: np.ndarray, possible: np.ndarray, queries: np.ndarray, weights: np.ndarray | None) -> float:
    """A query with no relevant row scores 1, and each weighs the mean of its rows' weights."""
    shares = share_of(gained, possible)
    return float(
        np.average(shares, weights=None if weights is None else np.bincount(queries, weights) / np.bincount(queries))
    )


def ndcg(
    top: float, linear: bool, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, groups: np.ndarray
) -> float:
    queries, gains = np.unique(groups, return_inverse=True)[1], truth if linear else np.exp2(truth) - 1

    def discounted(scores: np.ndarray) -> np.ndarray:
        order, ranks = _ranked(scores, queries)
        return np.bincount(queries[order], gains[order] * (ranks <= top) / np.log2(ranks + 1))

    return _query_mean(discounted(predicted), discounted(truth), queries, weights)


def query_map(
    top: float, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, groups: np.ndarray
) -> float:
    """Return the mean of the queries' average precisions. A row is relevant if its target is above 0."""
    queries = np.unique(groups, return_inverse=True)[1]
    order, ranks = _ranked(predicted, queries)
    relevant = truth[order] > 0
    so_far = relevant.cumsum()
    so_far -= (so_far - relevant)[np.arange(len(order)) - ranks + 1]
    precisions = np.bincount(queries[order], relevant * (ranks <= top) * so_far / ranks)
    return _query_mean(precisions, np.minimum(np.bincount(queries, truth > 0), top), queries, weights)


def concordance(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """Return Harrell's index: of the pairs where one row's event is known to come first, the share in which it has
    the higher risk. Equal risks count half.
    """
    is_event, own = truth[:, 1] > 0, np.ones(len(truth)) if weights is None else weights
    times = 2 * np.unique(truth[:, 0], return_inverse=True)[1] + ~is_event  # censored at a time is later than an event
    risks, span = np.unique(predicted, return_inverse=True)[1], 2 * len(truth)

    def pairs(first: np.ndarray, later: np.ndarray, classes: np.ndarray) -> float:
        """Weigh the pairs of an event among `first` and a later row among `later`, within each class."""
        keys, first = classes * span + times, first & is_event
        order = np.argsort(keys[later])
        ends = np.searchsorted(keys[later][order], [keys[first], (classes[first] + 1) * span - 1], side="right")
        return float(own[first] @ np.diff(np.r_[0, own[later][order].cumsum()][ends], axis=0)[0])

    every = np.ones(len(truth), bool)
    # Of two ranks, the higher has a 1 at the first bit where they differ. So no table of all pairs is needed.
    bits = range(int(risks.max()).bit_length())
    right = sum(pairs((risks >> bit) % 2 == 1, (risks >> bit) % 2 == 0, risks >> bit + 1) for bit in bits)
    known = pairs(every, every, np.zeros_like(risks))
    return (right + pairs(every, every, risks) / 2) / known if known else 0.5
