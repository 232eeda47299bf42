"""Runs a model folder's members on rows of features, and mixes their predictions."""

import contextlib
import functools
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.data.media.files import MediaFile
from dsray.data.media.store import place_media, rename_media
from dsray.journal.folder import RunFolder
from dsray.predictor.batch import Batch
from dsray.predictor.card import MEMBERS, ModelCard, member_file
from dsray.predictor.history import training_rows
from dsray.predictor.members import whole_sets
from dsray.predictor.sides import write_for_candidates
from dsray.predictor.training import Training
from dsray.predictor.versions import mismatches
from dsray.problems.dataset import with_paths
from dsray.sandbox.refitting import History
from dsray.sandbox.saved_models import NO_SIDES, SavedModels, Sides
from dsray.tasks.task import Task

Predict: TypeAlias = Callable[[pd.DataFrame], np.ndarray]
_MEDIA_ROWS = 2000  # at a time, which bounds the disk that their files' copies take


class NeedsRetraining(DsrayError):
    """The stored code can make the models again."""


class NeedsAllRows(Exception):
    """The model reads earlier rows, so a table can't be predicted in parts."""


class Runner:
    def __init__(self, folder: Path, card: ModelCard) -> None:
        self._card, self.members, self._task = card, _find_members(folder, card), Training(folder).task
        self._turn = threading.Lock()
        self._models = self._start()

    def close(self) -> None:
        self._models.close()

    @contextlib.contextmanager
    def open(self, batch: Batch) -> Iterator[Predict]:
        """Yield a function that predicts the batch's rows, or others with their keys and files."""
        with self._in_use(), tempfile.TemporaryDirectory(dir=self._models.media, ignore_cleanup_errors=True) as folder:
            histories, sides = self._provide(batch, Path(folder))
            predict = functools.partial(self._predict, histories=histories, sides=sides)
            yield lambda rows: self._card.adjustment.apply(self._predict_all(predict, rows, batch.files))

    def predict_part(self, features: pd.DataFrame) -> np.ndarray:
        """Predict some of a table's rows, with a model that reads nothing else."""
        with self._in_use():
            return self._card.adjustment.apply(self._predict(features, {}, NO_SIDES, is_part=True))

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        """Take the models' process for one caller, and start it again if it has ended."""
        with self._turn:
            if not self._models.close.alive:
                self._models = self._start()
            yield

    def _start(self) -> SavedModels:
        card = self._card
        return SavedModels(self.members, min(card.threads, os.cpu_count() or 1), card.pretrained, card.packages)

    def _provide(self, batch: Batch, folder: Path) -> tuple[dict[str, History], Sides]:
        """Give the members what they read beside the rows: a history to be fitted to, and side tables."""
        card, models, newer = self._card, list(self._card.mixture.models()), batch.history
        histories = {member_file(model): newer for model in models} if newer else {}
        rows = pd.concat([newer.X, batch.features], ignore_index=True) if newer and batch.sides else batch.features
        readers = [one for one in models if one.node in card.side_file_readers and (batch.has_fresh_sides or newer)]
        if readers and not self._task.exists():
            raise DsrayError(
                "The model's code reads side files as it trains, so fresh side rows need the training data. "
                "Use a copy of the model folder that has training/."
            )
        if readers and not newer:
            task = Task.load(self._task)
            histories = {member_file(model): training_rows(task, model.fold) for model in readers}
            rows = pd.concat([task.dataset.train, batch.features], ignore_index=True)
        if readers or card.reads_side_rows:
            write_for_candidates(folder, batch.sides, rows, self._task / "side" if readers else None)
        return histories, Sides(folder, [join for join in card.task.joins if join.events])

    def _predict_all(self, predict: Predict, features: pd.DataFrame, files: Mapping[str, MediaFile]) -> np.ndarray:
        if series := self._card.task.series:  # a forecaster is promised its rows in order of time
            order = np.argsort(series.steps(features), kind="stable")
            return predict(features.take(order).reset_index(drop=True))[np.argsort(order)]
        if not self._card.task.media:
            return predict(features)
        parts = (features[start : start + _MEDIA_ROWS] for start in range(0, len(features), _MEDIA_ROWS))
        return np.concatenate([self._predict_media(predict, part, files) for part in parts])

    def _predict_media(self, predict: Predict, features: pd.DataFrame, files: Mapping[str, MediaFile]) -> np.ndarray:
        """Predict from copies of the files, so that the model's process can read nothing else of the user's."""
        kinds, folder = self._card.task.media, self._models.media
        (rows,), renamed = rename_media([features.reset_index(drop=True)], kinds, files)
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as copies:
            place_media(renamed, Path(copies))
            return predict(with_paths(rows, kinds, Path(copies)))

    def _predict(
        self, features: pd.DataFrame, histories: Mapping[str, History], sides: Sides, is_part: bool = False
    ) -> np.ndarray:
        spec, models = self._card.task, list(self._card.mixture.models())
        size = len(features) * spec.kind.most_bytes_per_row()
        replies = self._models.predict(map(member_file, models), features, spec.kind, size, histories, sides)
        answers = dict(zip(models, replies.predictions, strict=True))
        if replies.may_lack_history and is_part:
            raise NeedsAllRows
        if replies.may_lack_history:
            order = f", in any order: {some_of(spec.time_columns)} sorts them" if spec.time_columns else ", in order"
            warnings.warn(
                "This model's predictions depend on earlier rows. It has the run's test rows. For rows past those, "
                f"give every row since in the same call{order}.",
                stacklevel=4,
            )
        return self._card.mix(answers, len(features))


def _find_members(folder: Path, card: ModelCard) -> Path:
    """Return the folder of a set that was saved with the versions installed here."""
    differences = sorted({line for saved in card.versions.values() for line in mismatches(saved)})
    for members in whole_sets(folder, card):
        if not (differences if members.folder == folder / MEMBERS else mismatches(members.versions)):
            return members.folder
    cause = f"The model was saved with {', '.join(differences)}." if differences else "The model was not saved."
    if Training(folder).holds(card.nodes) or RunFolder(folder.resolve().parent).journal.exists():
        offer = "Retrain it from its stored code with --retrain, or retrain=True"
        raise NeedsRetraining(f"{cause} {offer}{', or install those versions' if differences else ''}.")
    raise DsrayError(
        f"{cause} This copy holds no training data. "
        f"{'Install those versions, or retrain' if differences else 'Retrain'} it in its run folder."
    )
