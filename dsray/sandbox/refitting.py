"""A saved model that can be fitted again: a forecaster to newer history, or a reader of side files to newer ones."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dsray.core.splits import Splitter
from dsray.sandbox.context import Context
from dsray.sandbox.side_rows import SIDE_ROWS


class History(NamedTuple):
    """The rows to fit to, as a candidate's `fit` gets them."""

    X: pd.DataFrame
    y: np.ndarray
    past: pd.DataFrame
    splitter: Splitter
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Refittable:
    predict: Callable[..., Any]
    fit: Callable[..., Any]
    context: Context  # without its rows

    def __call__(self, rows: pd.DataFrame) -> Any:
        return self.predict(rows)

    def from_history(self, history: History, rows: pd.DataFrame, scratch: Path, sides: Path) -> Any:
        """Fit the same code with the same params to this history and the side files in `sides`, and predict."""
        given = {"test": rows, "labels": history.y, "weights": history.weights}
        given |= {"splitter": history.splitter, "past": history.past}
        files = {path.stem: path for path in sorted(sides.glob("*.parquet"))}
        context = replace(self.context, scratch=scratch, side_files=files, _rows=given, _read=set())
        random.seed(context.seed)
        np.random.seed(context.seed)
        return SIDE_ROWS.around(self.fit)(history.X.copy(), history.y.copy(), context)(rows.copy())
