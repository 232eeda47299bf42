"""A candidate's `embed`: vectors that need no labels, and that join the rows as columns."""

import functools
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dsray.problems import InvalidPredictions
from dsray.sandbox.context import Context
from dsray.sandbox.side_rows import SIDE_ROWS

_WIDEST = 8192


def vectors_of(embed: Callable[..., Any], rows: pd.DataFrame, context: Context) -> np.ndarray:
    given = embed(rows.copy(deep=False), context)
    expected = f"finite numbers of shape ({len(rows)}, d), with d up to {_WIDEST}"
    try:
        vectors = np.ascontiguousarray(given, dtype=np.float32)
    except (TypeError, ValueError):
        raise InvalidPredictions(f"embed returned a {type(given).__name__}; expected {expected}") from None
    if vectors.ndim != 2 or len(vectors) != len(rows) or not 0 < vectors.shape[1] <= _WIDEST:
        raise InvalidPredictions(f"embed returned shape {vectors.shape}; expected {expected}")
    if not np.isfinite(vectors).all():
        raise InvalidPredictions(f"embed returned NaN or infinite values; expected {expected}")
    return vectors


def with_vectors(rows: pd.DataFrame, vectors: np.ndarray) -> pd.DataFrame:
    """Add the vectors as columns. They replace any of the user's with the same name."""
    added = pd.DataFrame(vectors, rows.index, [f"embed_{place}" for place in range(vectors.shape[1])])
    return pd.concat([rows.drop(columns=added.columns, errors="ignore"), added], axis=1)


@dataclass(frozen=True)
class Embedded:
    """A `predict` that takes rows without their vectors."""

    predict: Callable[..., Any]
    embed: Callable[..., Any]
    context: Context  # for `embed`
    digest: str = ""

    def __call__(self, rows: pd.DataFrame, known: MutableMapping[str, np.ndarray] | None = None) -> Any:
        """Predict. Models that are given the same rows can share `known`, so that each `embed` runs once."""
        known = {} if known is None or not self.digest else known
        if self.digest not in known:
            known[self.digest] = vectors_of(self.embed, rows, self.context)
        return self.predict(with_vectors(rows, known[self.digest]))


def embedding_fit(fit: Callable[..., Any], embed: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `fit` that runs `embed` itself, as best_solution.py and a blend need."""

    def fit_with_vectors(train: pd.DataFrame, labels: np.ndarray, context: Context) -> Embedded:
        plain = context._for_embed()

        def widened(rows: pd.DataFrame) -> pd.DataFrame:
            return with_vectors(rows, vectors_of(SIDE_ROWS.around(embed), rows, plain)) if len(rows) else rows

        inner = replace(context, _rows=context._rows | {"test": functools.partial(widened, context.test)})
        predict = fit(widened(train), labels, inner)
        return Embedded(predict, embed, plain)

    return fit_with_vectors
