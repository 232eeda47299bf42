"""The code of a blend, which trains its members and averages their predictions."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dsray.core.targets.boxes import pool_boxes
from dsray.core.targets.masks import pool_masks
from dsray.core.targets.texts import closest_text, commonest_text
from dsray.ml import Array, Context, Predict, Train

Member = tuple[float, Train, dict[str, Any]]  # its weight, its `fit` and its params
POOLING = "mean"  # or "logarithms" or "odds", or the function that makes one text of several
VOTES = POOLING not in ("mean", "logarithms", "odds")
PROBLEM = "regression"


def fit_blend(members: Sequence[Member], X: pd.DataFrame, y: Array, context: Context) -> Predict:
    """Train each member with its own params, and return a function that gives their weighted average."""
    models = []
    for number, (weight, train, params) in enumerate(members):
        scratch = context.scratch / f"member_{number}"  # so that no member loads another's checkpoint
        scratch.mkdir(exist_ok=True)
        models.append((weight, train(X.copy(), y.copy(), dataclasses.replace(context, params=params, scratch=scratch))))

    def predict(rows: pd.DataFrame) -> Array:
        if VOTES:
            answers = zip(*(np.ravel(np.asarray(model(rows.copy()), object)) for _, model in models), strict=True)
            return np.array([vote(texts, [weight for weight, _ in models]) for texts in answers], object)
        total = sum(weight * averageable(model(rows.copy())) for weight, model in models)
        if POOLING == "odds":
            odds = np.exp(total - np.max(total, axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)
        return np.expm1(total) if POOLING == "logarithms" else np.asarray(total)

    return predict


def vote(texts: Sequence[str], weights: Sequence[float]) -> str:
    if len(set(texts)) == 1:
        return texts[0]
    if POOLING == "pool_masks":
        return pool_masks(texts, weights)
    if POOLING == "pool_boxes":
        return pool_boxes(texts, weights)
    return closest_text(texts, weights) if POOLING == "closest_text" else commonest_text(texts, weights)


def averageable(predictions: Any) -> Array:
    """Bring a member's predictions to the shape and scale on which they are averaged."""
    values = np.asarray(predictions, dtype=float).reshape(len(predictions), -1)
    if POOLING == "odds":
        if values.shape[1] == 1:
            values = np.column_stack([1 - values, values])
        return np.log(values / values.sum(axis=1, keepdims=True) + 1e-6)
    if PROBLEM == "multiclass":
        return values / values.sum(axis=1, keepdims=True)
    if PROBLEM in ("binary", "ordinal") and values.shape[1] > 1:  # a probability for each class
        return values @ np.arange(values.shape[1]) / values.sum(axis=1)
    if values.shape[1] == 1:
        values = values[:, 0]
    return np.log1p(values.clip(0)) if POOLING == "logarithms" else values
