"""The third argument of a candidate's `fit`."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.options import Problem
from dsray.core.space import Param
from dsray.core.splits import Splitter


@dataclass(frozen=True)
class Context:
    problem: Problem
    classes: int
    metric: str
    params: dict[str, Param]
    seed: int
    threads: int
    test: pd.DataFrame = field(repr=False)
    scratch: Path
    _labels: np.ndarray = field(repr=False)
    _splitter: Splitter = field(repr=False)
    _deadline: float = field(repr=False)

    @property
    def seconds_left(self) -> float:
        """For fitting and predicting together."""
        return max(0.0, self._deadline - time.monotonic())

    @property
    def groups(self) -> np.ndarray | None:
        return self._splitter.groups

    @property
    def times(self) -> np.ndarray | None:
        return self._splitter.times

    def split(self, share: float = 0.15) -> tuple[np.ndarray, np.ndarray]:
        """Positions of rows to train on and of rows to validate on, cut as the run's folds are."""
        if not 0 < share <= 0.5:
            raise ValueError(f"share must be above 0 and at most 0.5, not {share}")
        folds = self._splitter.folds(self._labels, 1, share, self.seed)
        return (folds or Splitter().folds(self._labels, 1, 0.5, self.seed))[0]  # one group or time can't be cut
