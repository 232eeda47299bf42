"""A saved winner, loaded."""

import os
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import parse_options
from dsray.data.findings import Findings
from dsray.data.media.files import MediaFile
from dsray.data.media.store import place_media, rename_media
from dsray.data.sources import Source, read_rows, side_name
from dsray.data.totals import without_totals
from dsray.journal.folder import RunFolder
from dsray.predictor.card import LOOKUPS, MEMBERS, ModelCard, find_model, member_file, read_card
from dsray.predictor.members import whole_sets
from dsray.predictor.rows import find_files, lay_out, prepare, read_lookups, read_new_rows
from dsray.predictor.training import Training
from dsray.predictor.versions import mismatches
from dsray.problems import InvalidPredictions
from dsray.problems.dataset import with_paths
from dsray.sandbox.confinement.landlock import landlock_works
from dsray.sandbox.saved_models import SavedModels

Rows: TypeAlias = Source | Mapping[str, Any] | pd.Series | Sequence[Mapping[str, Any]]
_READING_OPTIONS = ("decimal", "day_first", "encoding", "sheet", "media")
_MEDIA_ROWS = 2000  # at a time, which bounds the disk that their files' copies take


class NeedsRetraining(DsrayError):
    """The stored code can make the models again."""


class Predictor:
    """What `load_model` returns. Its models stay loaded, in a confined process, until it is closed or dropped."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = find_model(Path(folder).expanduser())
        self._card = read_card(self._folder)
        self._members = _find_members(self._folder, self._card)
        self._lookups = read_lookups(self._folder / LOOKUPS, self._card.task)
        if not landlock_works():
            warnings.warn("Landlock is missing here, so the model's code runs unconfined.", stacklevel=3)
        self._turn = threading.Lock()
        self._models = self._start()

    def predict(
        self,
        rows: Rows,
        *,
        probabilities: bool = False,
        side_tables: Mapping[str, Source] | Sequence[str | os.PathLike[str]] = (),
        **options: Any,
    ) -> pd.DataFrame:
        """Predict a table's file, a DataFrame, one row as a dict, or a list of those. Return the submission's columns.

        A model of images or sounds also takes one file, or a folder or a zip of them.

        `side_tables` bring rows that the run didn't have. `options` say how to read: `decimal`, `day_first`,
        `encoding`, `sheet` and `media`.
        """
        if unknown := [name for name in options if name not in _READING_OPTIONS]:
            raise DsrayError(f"Predicting has no option {unknown[0]!r}. Choose from {', '.join(_READING_OPTIONS)}.")
        card, reading, findings = self._card, parse_options(options), Findings()
        table, index = read_new_rows(rows := _as_source(rows), card.task, reading)
        if not isinstance(side_tables, Mapping):
            side_tables = {side_name(Path(file)): file for file in side_tables}
        sides = {name: without_totals(read_rows(source, reading), reading) for name, source in side_tables.items()}
        features = prepare(table, card.task, self._lookups, sides, reading, findings)
        features, files = find_files(table, features, card.task, index, findings)
        for message in findings.warnings:
            warnings.warn(message, stacklevel=2)
        rule = None if card.rule is None else np.array(card.rule)
        answer = lay_out(table, card.task, self._predict_all(features, files), rule, probabilities)
        return _as_given(answer, rows, card) if isinstance(rows, pd.DataFrame) else answer

    def close(self) -> None:
        self._models.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Predictor({', '.join(self._card.task.targets)}, by {self._card.winner})"

    def _start(self) -> SavedModels:
        card = self._card
        return SavedModels(self._members, min(card.threads, os.cpu_count() or 1), card.pretrained, card.packages)

    def _predict_all(self, features: pd.DataFrame, files: Mapping[str, MediaFile]) -> np.ndarray:
        with self._turn:
            if not self._models.close.alive:
                self._models = self._start()
            if not self._card.task.media:
                return self._predict(features)
            starts = range(0, len(features), _MEDIA_ROWS)
            return np.concatenate(
                [self._predict_media(features[start : start + _MEDIA_ROWS], files) for start in starts]
            )

    def _predict_media(self, features: pd.DataFrame, files: Mapping[str, MediaFile]) -> np.ndarray:
        """Predict from copies of the files, so that the model's process can read nothing else of the user's."""
        kinds, folder = self._card.task.media, self._models.media
        (rows,), renamed = rename_media([features.reset_index(drop=True)], kinds, files)
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as copies:
            place_media(renamed, Path(copies))
            return self._predict(with_paths(rows, kinds, Path(copies)))

    def _predict(self, features: pd.DataFrame) -> np.ndarray:
        spec, models = self._card.task, list(self._card.mixture.models())
        size = len(features) * spec.kind.most_bytes_per_row()
        replies = self._models.predict(map(member_file, models), features, spec.kind, size)
        answers = dict(zip(models, replies.predictions, strict=True))
        if replies.may_lack_history:
            order = f", in any order: {some_of(spec.time_columns)} sorts them" if spec.time_columns else ", in order"
            warnings.warn(
                "This model's predictions depend on earlier rows. It has the run's test rows. For rows past those, "
                f"give every row since in the same call{order}.",
                stacklevel=4,
            )
        try:
            return self._card.mixture.predict(spec.pooling, lambda model: spec.kind.read(answers[model], len(features)))
        except InvalidPredictions as error:
            raise DsrayError(f"A saved model failed: {error}.") from None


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


def _as_source(rows: Rows) -> Source:
    if isinstance(rows, pd.Series | Mapping):
        return pd.DataFrame([dict(rows)])
    return pd.DataFrame(rows) if isinstance(rows, list | tuple) else rows


def _as_given(answer: pd.DataFrame, rows: pd.DataFrame, card: ModelCard) -> pd.DataFrame:
    """Give predictions the index and ids of a DataFrame, and make labels such as 3 or True values and not text."""
    form = card.task.form
    answer = answer.set_axis(rows.index)
    for name in answer:
        if name in rows and name in card.task.header and name not in form.columns:
            answer[name] = rows[name]
    for name, labels in zip(form.columns, form.labels or [], strict=False):
        if name in answer and form.separator is None and (typed := typed_labels(labels)):
            answer[name] = answer[name].map(typed)
    return answer


def typed_labels(labels: list[str]) -> dict[str, int | bool] | None:
    """Return each label as the Python value that prints like it, if they all have one."""
    if set(labels) == {"True", "False"}:
        return {"True": True, "False": False}
    whole = all(
        label.removeprefix("-").isdecimal() and len(label) < 19 and str(int(label)) == label for label in labels
    )
    return {label: int(label) for label in labels} if whole else None
