"""Checks, scores and saves what a job brings back. This runs beside the engine's thread, and records nothing."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsray.core.events import FoldScored, NodeRefitted
from dsray.core.jobs import FitJob, JobResult
from dsray.core.node import Failure, Node
from dsray.engine.evaluation import work_of
from dsray.engine.tables.jobs import read_predictions, read_training_predictions
from dsray.engine.tables.model_limits import ModelLimits
from dsray.engine.tables.storage import Storage
from dsray.scoring.scores import score
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task

Judge = Callable[[Node, np.ndarray], str | None]  # from a node's held-out predictions, why it should stop


class Outcome(NamedTuple):
    """What came of a job, once its files are saved."""

    result: JobResult
    failure: Failure | None = None
    event: FoldScored | NodeRefitted | None = None  # with no failure either, its model was lost or has no room
    verdict: str | None = None  # why the node gets no more folds


class ResultReader:
    def __init__(self, task: Task, storage: Storage, limits: ModelLimits) -> None:
        self._task, self._storage, self._limits = task, storage, limits

    def read_fold(self, node: Node, fold: int, job: FitJob, judge: Judge | None, result: JobResult) -> Outcome:
        """Score and save a fold. With a `judge` it is raced, and the model of a loser is never fetched."""
        if isinstance(predicted := read_predictions(self._task, job, result), Failure):
            return Outcome(result, predicted)
        if fold == 0 and (excess := self._limits.failure(result.model_bytes, result.predict_seconds)):
            return Outcome(result, excess)
        try:
            scored = score(self._task, job.held_rows, predicted.held)
        except MetricFailed as error:
            return Outcome(result, Failure(kind="invalid", message=str(error)))
        after = replace(node, folds={fold: scored}, seconds=result.seconds, embed_seconds=result.embed_seconds)
        verdict = judge(after, predicted.held) if judge else None
        try:
            model = b"" if verdict else result.fetch_model() if result.fetch_model else result.model
        except ConnectionError:
            return Outcome(result)
        self._storage.keep(node.id, fold, predicted, model)
        training = self._training_score(job, result)
        event = FoldScored(**_saved(node.id, result), fold=fold, score=scored, training_score=training)
        return Outcome(result, None, event, verdict)

    def read_refit(self, node: Node, job: FitJob, result: JobResult) -> Outcome:
        excess = self._limits.failure(result.model_bytes, result.predict_seconds)
        if isinstance(predicted := excess or read_predictions(self._task, job, result), Failure):
            return Outcome(result, predicted)
        if not self._task.spec.series and result.model_bytes > self._limits.room_for(node):
            return Outcome(result)
        self._storage.keep(node.id, None, predicted, result.model)
        return Outcome(result, None, NodeRefitted(**_saved(node.id, result)))

    def _training_score(self, job: FitJob, result: JobResult) -> float | None:
        if (predicted := read_training_predictions(self._task, job, result)) is not None:
            with contextlib.suppress(MetricFailed):
                value = score(self._task, job.train_rows[-job.training_sample :], predicted).value
                return value if math.isfinite(value) else None
        return None


def _saved(node: int, result: JobResult) -> dict[str, Any]:
    """Return the fields of a `ModelSaved` event."""
    return work_of(node, result) | {"model_bytes": result.model_bytes, "predict_seconds": result.predict_seconds}
