"""A saved forecaster, which can be fitted again to newer history."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dsray.core.splits import Splitter
from dsray.sandbox.context import Context


class History(NamedTuple):
    """Series' rows in order of time, as a candidate's `fit` gets them."""

    X: pd.DataFrame
    y: np.ndarray
    past: pd.DataFrame
    splitter: Splitter


@dataclass(frozen=True)
class Forecaster:
    predict: Callable[..., Any]
    fit: Callable[..., Any]
    context: Context  # without its rows

    def __call__(self, rows: pd.DataFrame) -> Any:
        return self.predict(rows)

    def from_history(self, history: History, rows: pd.DataFrame, scratch: Path) -> Any:
        """Fit the same code with the same params to this history, and forecast the rows."""
        given = {"test": rows, "labels": history.y, "weights": None, "splitter": history.splitter, "past": history.past}
        context = replace(self.context, scratch=scratch, _rows=given, _read=set())
        return self.fit(history.X.copy(), history.y.copy(), context)(rows.copy())
