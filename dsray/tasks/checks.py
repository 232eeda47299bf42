"""Warnings about the data, before any time is spent on it."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import some_of
from dsray.data.findings import Findings

_MOST_ROWS, _FEWEST_ROWS = 20_000, 30
_GIVEN_AWAY, _HINTED = 0.97, 0.05
_DRIFT = 0.2
_COMMON_LEVELS = 30


def check_features(train: pd.DataFrame, labels: np.ndarray, with_media: bool, findings: Findings) -> None:
    if is_constant(train) and not with_media:
        findings.warn("Every feature is constant, so nothing can beat a baseline that predicts the same for all rows.")
    elif leaks := gives_away(train, labels):
        findings.warn(
            f"{some_of(leaks)} predicts the target almost perfectly, which usually means leakage. If it is not known "
            "when you predict, leave it out with --set drop=COLUMN."
        )


def is_constant(train: pd.DataFrame) -> bool:
    return all(column.nunique(dropna=False) < 2 for rows in (train[:1000], train) for _, column in rows.items())


def check_id(name: str, ids: pd.Series, labels: np.ndarray, findings: Findings) -> None:
    """Warn if the id predicts the target, by more than chance would."""
    rows = _sample(len(ids))
    if (
        len(rows) >= _FEWEST_ROWS
        and _told(_order(ids.take(rows)), _ranks(labels[rows])) > _HINTED + 4 / len(rows) ** 0.5
    ):
        findings.warn(
            f"The id {name!r} predicts the target, so the rows were sorted or numbered by it or by time. The id is "
            "not a feature. If new rows come later, validate with --time-column."
        )


def gives_away(features: pd.DataFrame, labels: np.ndarray) -> list[str]:
    rows = _sample(len(features))
    if len(rows) < _FEWEST_ROWS:
        return []
    target = _ranks(labels[rows])
    return [name for name, column in features.take(rows).items() if _told(_order(column), target) > _GIVEN_AWAY]


def predictiveness(labels: np.ndarray) -> Callable[[np.ndarray], float]:
    """Return a measure of how well one column tells these shuffled labels, from 0 for chance to 1 for exactly."""
    target = _ranks(labels)
    return lambda values: _told(np.argsort(values, kind="stable"), target)


def _sample(rows: int) -> np.ndarray:
    """Return a shuffled sample, so that rows with equal values are not neighbours because of the file's order."""
    return np.random.default_rng(0).choice(rows, min(rows, _MOST_ROWS), replace=False)


def _order(column: pd.Series) -> np.ndarray:
    return np.argsort(pd.factorize(column, sort=True)[0], kind="stable")


def _ranks(labels: np.ndarray) -> np.ndarray:
    columns = labels.reshape(len(labels), -1)[:, :20]
    return np.asarray(pd.DataFrame(columns).rank()) if labels.dtype.kind == "f" else columns


def _told(order: np.ndarray, targets: np.ndarray) -> float:
    """Measure how well a row's neighbour in this order predicts its target, from 0 for chance to 1 for always."""
    best = 0.0
    for target in targets[order].T:
        if target.dtype.kind == "f":
            changes, by_chance = (np.diff(target) ** 2).sum(), 2 * target.var() * len(target)
        else:  # each class has to begin somewhere, and a few rare rows can fall together by luck
            counts = np.unique(target, return_counts=True)[1]
            changes = np.count_nonzero(np.diff(target)) - (len(counts) - 1)
            by_chance = (len(target) - (counts**2).sum() / len(target)) * (len(target) - counts.max() >= 8)
        best = max(best, 1 - changes / by_chance) if by_chance else best
    return best


def check_drift(train: pd.DataFrame, test: pd.DataFrame, independent: int, findings: Findings) -> None:
    """Warn of columns that differ in the test rows. `independent` counts the test's rows, or else its groups."""
    if len(drifted := drift_of(train, test, independent, _DRIFT)):
        findings.warn(
            f"The test rows drift from the training rows in {some_of(drifted.index)}, so the score may not hold "
            "for them."
        )


def drift_of(train: pd.DataFrame, test: pd.DataFrame, independent: int, allowed: float) -> pd.Series:
    """Return the distances that exceed chance by more than is `allowed`, by column and the largest first."""
    train, test = (frame.take(_sample(len(frame))) for frame in (train, test))
    if min(len(train), len(test)) < _FEWEST_ROWS:
        return pd.Series(dtype=float)
    allowed += 1.5 * (1 / len(train) + 1 / min(len(test), independent)) ** 0.5
    gaps = pd.Series({name: _distance(train[name], test[name]) for name in train}, dtype=float)
    return gaps[gaps > allowed].sort_values(ascending=False)


def _distance(seen: pd.Series, unseen: pd.Series) -> float:
    """Return the largest difference between the two in the share of rows that have some set of values."""
    if types.is_string_dtype(seen.dtype):
        seen, unseen = seen.str.len(), unseen.str.len()
    codes = pd.factorize(pd.concat([seen, unseen]), sort=True)[0] + 1
    shares = [np.bincount(part, minlength=codes.max() + 1) / len(part) for part in np.split(codes, [len(seen)])]
    if not isinstance(seen.dtype, pd.CategoricalDtype):
        return float(np.abs(np.cumsum(shares[0] - shares[1])).max())
    common = (shares[0] - shares[1])[np.argsort(-shares[0] - shares[1])[:_COMMON_LEVELS]]
    return float(np.abs(common).sum() + abs(common.sum())) / 2
