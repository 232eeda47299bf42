"""Estimates Shapley values of any function of rows, from orders in which its columns are filled in."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

_MOST_CELLS = 5_000_000  # in one call
_TRIED_SUBSETS = 500

Predict = Callable[[pd.DataFrame], np.ndarray]  # a matrix, with a column for each output


def shapley_values(
    predict: Predict,
    rows: pd.DataFrame,
    background: pd.DataFrame,
    groups: Sequence[Sequence[str]],
    ends: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Return the contribution of each group of columns to each output, by row. `ends` are both tables' predictions.

    Each background row is turned into the row, one group at a time, in a random order and in its reverse. So the
    contributions add up exactly, and are exact for effects of one or two groups. A row's don't depend on other rows.
    """
    forward = np.random.default_rng(0).permuted(np.tile(np.arange(len(groups)), (len(background), 1)), axis=1)
    orders, starts = np.concatenate([forward, forward[:, ::-1]]), np.tile(np.arange(len(background)), 2)
    size, found = max(1, _MOST_CELLS // (orders.size * rows.shape[1])), []
    for first in range(0, len(rows), size):
        part = slice(first, first + size)
        values = _along_orders(predict, rows[part], background, groups, orders, starts, (ends[0][part], ends[1]))
        by_group = np.take_along_axis(np.diff(values, axis=2), np.argsort(orders)[None, :, :, None], axis=2)
        found.append(by_group.mean(axis=1))
    return np.concatenate(found)


def balanced_subset(rows: pd.DataFrame, predicted: np.ndarray, size: int) -> np.ndarray:
    """Return the places of a few rows whose means are close to those of all, in the predictions above all."""
    columns = [
        column == column.mode().iloc[0]
        if isinstance(column.dtype, pd.CategoricalDtype)
        else column.rank(na_option="top")
        for _, column in rows.dropna(axis=1, how="all").select_dtypes(exclude="str").items()
    ]
    values = np.column_stack([*columns, predicted]).astype(float)
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
    values[:, len(columns) :] *= np.sqrt(1 + 2 * len(columns) / predicted.shape[1])
    subsets = np.random.default_rng(0).random((_TRIED_SUBSETS, len(rows))).argsort(axis=1)[:, :size]
    return np.asarray(min(subsets, key=lambda subset: (values[subset].mean(axis=0) ** 2).sum()))


def _along_orders(
    predict: Predict,
    rows: pd.DataFrame,
    background: pd.DataFrame,
    groups: Sequence[Sequence[str]],
    orders: np.ndarray,
    starts: np.ndarray,
    ends: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Return the predictions by row, order, step and output. A step that changes no cell needs no call."""
    both, count = pd.concat([rows, background], ignore_index=True), len(rows)
    hashes = np.column_stack([pd.util.hash_pandas_object(both[list(group)], index=False) for group in groups])
    changes = np.take_along_axis(hashes[:count, None] != hashes[count:][starts], orders[None], axis=2)
    done = changes.cumsum(axis=2)
    is_whole = done == done[:, :, -1:]
    row, order, step = np.nonzero(changes & ~is_whole)
    values = np.zeros((*changes.shape[:2], len(groups) + 1, ends[0].shape[1]))
    values[:, :, 0] = ends[1][starts]
    if len(row):
        places = np.argsort(orders)
        sources = (np.where(places[order, k] <= step, row, count + starts[order]) for k in range(len(groups)))
        mixed = [
            both[list(group)].take(source).reset_index(drop=True) for group, source in zip(groups, sources, strict=True)
        ]
        values[row, order, step + 1] = predict(pd.concat(mixed, axis=1)[rows.columns])
    for place in range(len(groups)):
        before = np.where(changes[:, :, place, None], values[:, :, place + 1], values[:, :, place])
        values[:, :, place + 1] = np.where(is_whole[:, :, place, None], ends[0][:, None], before)
    return values
