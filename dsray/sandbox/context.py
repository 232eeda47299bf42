"""The third argument of a candidate's `fit`."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dsray.core.jobs import FitJob, Job
from dsray.core.options import Problem
from dsray.core.series import SeriesSpec
from dsray.core.splits import Splitter
from dsray.problems.dataset import Dataset
from dsray.sandbox.portable import Device
from dsray.sandbox.side_rows import SIDE_ROWS

_SECONDS_WITHOUT_A_DEADLINE = 3600.0


@dataclass(frozen=True)
class Context:
    problem: Problem
    classes: int
    targets: int
    metric: str
    params: dict[str, Any]
    seed: int
    threads: int
    scratch: Path
    side_files: dict[str, Path]
    _rows: dict[str, Any] = field(repr=False)  # and the deadline. Copies of a context share it.
    _read: set[str] = field(default_factory=set, repr=False)
    device: str = "cpu"
    gpus: int = 0  # how many it may use
    series: SeriesSpec | None = None  # if the task is a forecast
    monotone: dict[str, int] = field(default_factory=dict)
    feature_sets: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the columns beyond the quick set

    @classmethod
    def _of(
        cls,
        job: Job,
        dataset: Dataset,
        threads: int,
        scratch: Path,
        side: Path,
        deadline: float | None,
        gpus: int = 0,
    ) -> "Context":
        context = cls(
            problem=dataset.kind.name,
            classes=dataset.kind.classes,
            targets=dataset.kind.targets,
            metric=dataset.metric,
            params={},
            seed=0,
            threads=threads,
            scratch=scratch,
            side_files={path.stem: path for path in sorted(side.glob("*.parquet"))},
            _rows={"deadline": deadline},
            device=Device("cuda" if gpus else "cpu"),
            gpus=gpus,
            series=dataset.series,
            monotone=dict(dataset.monotone),
            feature_sets=dataset.feature_sets,
        )
        if not isinstance(job, FitJob):
            return context
        rows = {"test": _test_rows(job, dataset), "labels": job.labels, "weights": job.weights}
        rows |= {"splitter": functools.partial(dataset.splitter.take, job.train_rows), "deadline": deadline}
        rows["past"] = pd.DataFrame(index=range(len(job.labels))) if job.past is None else job.past
        return replace(context, params=dict(job.params), seed=job.seed, _rows=rows)

    def _for_embed(self) -> "Context":
        """Return the context of an EmbedJob, without the deadline, which a saved model must not keep."""
        return replace(self, params={}, seed=0, _rows={}, _read=set())

    def _lighten(self) -> None:
        """Drop the rows that were not read since `_read` was cleared, since a saved model often holds its context."""
        for name in set(self._rows) - self._read:
            del self._rows[name]

    def _get(self, name: str) -> Any:
        if name not in self._rows:
            raise AttributeError("here the context has no rows: embed gets only those that it is called with")
        if callable(self._rows[name]):
            self._rows[name] = self._rows[name]()
        self._read.add(name)
        return self._rows[name]

    @property
    def seconds_left(self) -> float:
        """The time left, for fitting and predicting together."""
        deadline: float | None = self._rows.get("deadline")
        return _SECONDS_WITHOUT_A_DEADLINE if deadline is None else max(0.0, deadline - time.monotonic())

    @property
    def test(self) -> pd.DataFrame:
        return self._get("test")

    @property
    def past(self) -> pd.DataFrame:
        """The columns that only the history has, for the rows of `X`."""
        return self._get("past")

    @property
    def weights(self) -> np.ndarray | None:
        weights: np.ndarray | None = self._get("weights")
        return weights

    @property
    def groups(self) -> np.ndarray | None:
        splitter: Splitter = self._get("splitter")
        return splitter.repeats if splitter.groups is None else splitter.groups

    @property
    def times(self) -> np.ndarray | None:
        splitter: Splitter = self._get("splitter")
        return splitter.times

    def side_rows(
        self,
        name: str,
        rows: pd.DataFrame,
        columns: Sequence[str] | None = None,
        days: float | None = None,
        by: str | None = None,
    ) -> pd.DataFrame:
        """Return the rows of a dated side table that come before each of `rows`, the oldest first.

        `_row` is the position in `rows`, and `_age` how long before that row's time a side row lies. `days` limits the
        age, and `by` chooses among a table's keys.
        """
        return SIDE_ROWS.before(name, rows, columns, days, by)

    def split(self, share: float = 0.15) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of rows to train on and of rows to validate on, cut as the run's folds are."""
        if not 0 < share <= 0.5:
            raise ValueError(f"share must be above 0 and at most 0.5, not {share}")
        splitter: Splitter = self._get("splitter")
        folds = splitter.folds(labels := self._get("labels"), 1, share, self.seed)
        return (folds or Splitter().folds(labels, 1, 0.5, self.seed))[0]  # one group or time can't be cut


def _test_rows(job: FitJob, dataset: Dataset) -> pd.DataFrame:
    """Return the test rows. In a fold they lack dated side tables' features, which sum up the held-out rows' future."""
    later = [feature.name for join in dataset.dated if join.dated.as_of for feature in join.dated.features]
    if not (later and len(job.held_rows)):
        return dataset.test.copy(deep=False)
    blank = dataset.test[later][:0].reindex(dataset.test.index)
    return pd.concat([dataset.test.drop(columns=later), blank], axis=1)[dataset.test.columns]
