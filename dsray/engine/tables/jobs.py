"""Makes a node's jobs, reads their predictions, and keeps their models."""

import json
from pathlib import Path

import numpy as np

from dsray.core.code.needs import read_needs
from dsray.core.code.space import Param
from dsray.core.jobs import FitJob, JobResult
from dsray.core.node import Failure
from dsray.core.splits import Fold, are_first
from dsray.core.utils.files import write_durably
from dsray.data.media.store import stored_media
from dsray.engine.evaluation import failure_of
from dsray.journal.folder import Predictions, RunFolder
from dsray.predictor.card import LOOKUPS
from dsray.predictor.versions import versions_for
from dsray.problems import InvalidPredictions
from dsray.sandbox.job_files import DATED
from dsray.tasks.task import Task

_OF_EACH_CLASS = 5


def rows_of(task: Task, fold: int | None) -> Fold:
    """Return a fold's rows, or a refit's. A refit with no test rows predicts one of its own, to show that it can."""
    everything = np.arange(len(task.labels), dtype=np.int32)
    return Fold(everything, everything[: 0 if task.has_test else 1]) if fold is None else task.folds[fold]


def last_rows(task: Task, rows: Fold, count: int | None) -> Fold:
    """Keep the last training rows, which are random or the latest. Sound code needs some of every class too."""
    if count is None or count >= len(rows.train):
        return rows
    kept = [rows.train[-count:]]
    for column in task.labels.reshape(len(task.labels), -1).T if task.kind.classes else ():
        for label in np.flatnonzero(np.bincount(column[kept[0]], minlength=task.kind.classes) < _OF_EACH_CLASS):
            kept.append(rows.train[column[rows.train] == label][-_OF_EACH_CLASS:])
    return Fold(np.unique(np.concatenate(kept)) if kept[1:] else kept[0], rows.held)


def seed_of(run_seed: int, fold: int | None) -> int:
    """Return a fold's seed. It is the same for all nodes, so that luck cancels out."""
    return run_seed + (fold or 0)


def fit_job(
    task: Task, name: str, code: str, params: dict[str, Param], rows: Fold, seed: int, limit: float, keep_model: bool
) -> FitJob:
    dataset = task.dataset
    return FitJob(
        name=name,
        code=code,
        needs=read_needs(code),
        params=params,
        seed=seed % 2**31,
        train_rows=rows.train,
        labels=task.labels[: len(rows.train)] if are_first(rows.train) else task.labels[rows.train],
        weights=task.weights_of(rows.train),
        held_rows=rows.held,
        past=None if task.past is None else task.past_of(rows.train),
        predicts_test=not (task.spec.series and len(rows.held)),  # a backtest's history ends too early
        time_limit=limit,
        most_bytes=(len(rows.held) + len(dataset.test)) * task.kind.most_bytes_per_row(task.labels[rows.train[:1000]]),
        keep_model=keep_model,
    )


def read_predictions(task: Task, job: FitJob, result: JobResult) -> Predictions | Failure:
    if failure := failure_of(result):
        return failure
    held, rows = len(job.held_rows), len(job.held_rows) + len(task.dataset.test) * job.predicts_test
    output = result.output[: rows * task.kind.most_bytes_per_row()] if job.training_sample else result.output
    try:
        values = task.kind.read(output, rows)
    except InvalidPredictions as error:
        return Failure(kind="invalid", message=str(error))
    return Predictions(values[:held], values[held:])


def read_training_predictions(task: Task, job: FitJob, result: JobResult) -> np.ndarray | None:
    if not job.training_sample:
        return None
    start = (len(job.held_rows) + len(task.dataset.test)) * task.kind.most_bytes_per_row()
    try:
        return task.kind.read(result.output[start:], job.training_sample)
    except InvalidPredictions:
        return None


def save_model(folder: RunFolder, node: int, fold: int | None, model: bytes) -> None:
    if not fold and not folder.versions(node).exists():  # other folds may be saved at the same time
        write_durably(folder.versions(node), json.dumps(versions_for(folder.read_code(node))))
    write_durably(folder.saved_model(node, fold), model)


def task_files(folder: RunFolder, task: Task) -> dict[str, Path]:
    """Return the files that candidates may read, by each one's path in their copy."""
    sides = {f"side/{file.name}": file for file in folder.task.glob("side/*.parquet")}
    sides |= {f"{DATED}/{join.name}.arrow": folder.task / LOOKUPS / f"{join.name}.arrow" for join in task.dataset.dated}
    return sides | {f"media/{name}": file for name, file in stored_media(folder.task).items()}
