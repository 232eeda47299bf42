"""Runs a model's module on the rows that no fold is scored on, and gives those rows to its cells."""

import functools
import itertools
import pickle
from collections.abc import Callable

import numpy as np

from dsray.core.code.space import InvalidCandidate, complete_params, read_space
from dsray.core.interfaces import Sandbox, TrialResult
from dsray.core.node import Failure
from dsray.core.splits import Fold
from dsray.engine.tables.jobs import fit_job, read_predictions
from dsray.scoring.scores import score
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task

_FEWEST_ROWS, _MOST_ROWS = 100, 50_000
_HELD_SHARE = 0.3


def trial_rows(task: Task, seed: int) -> Fold | None:
    """Return the rows that every fold trains on, cut in two as the folds are. None if they are too few."""
    rows = functools.reduce(np.intersect1d, (fold.train for fold in task.folds))[-_MOST_ROWS:]
    if len(rows) < _FEWEST_ROWS:
        return None
    for train, held in task.dataset.splitter.take(rows).folds(task.labels[rows], 1, _HELD_SHARE, seed):
        # Sound code can fail on rows that lack a class.
        if not task.kind.classes or len(np.unique(task.labels[rows[train]])) == len(np.unique(task.labels)):
            return Fold(rows[train], rows[held])
    return None


class Trials:
    def __init__(self, task: Task, rows: Fold, sandbox: Sandbox, seed: int, limit: Callable[[], float]) -> None:
        self._task, self._rows, self._sandbox, self._seed, self._limit = task, rows, sandbox, seed, limit
        self._numbers = itertools.count()
        self.try_module = functools.lru_cache(32)(self._run)

    def variables_of_cells(self) -> bytes:
        """Return a pickle of `X`, `y` and `test`."""
        dataset, rows = self._task.dataset, np.sort(np.concatenate(self._rows))
        variables = {"X": dataset.train.take(rows).reset_index(drop=True), "y": self._task.labels[rows]}
        if dataset.splitter.times is None:  # later rows can hold earlier labels, as lags
            variables["test"] = dataset.test.head(_MOST_ROWS)
        return pickle.dumps(variables)

    def _run(self, code: str) -> TrialResult:
        try:
            params, name = complete_params(read_space(code), {}), f"try-{next(self._numbers)}"
            job = fit_job(self._task, name, code, params, self._rows, self._seed, self._limit(), False)
        except InvalidCandidate as error:
            return TrialResult(Failure(kind="invalid", message=str(error)))
        result = self._sandbox.submit(job, -1).result()
        if isinstance(predicted := read_predictions(self._task, job, result), Failure):
            return TrialResult(predicted, result.log)
        try:
            return TrialResult(None, result.log, score(self._task, job.held_rows, predicted.held).value, result.seconds)
        except MetricFailed as error:
            return TrialResult(Failure(kind="invalid", message=str(error)), result.log)
