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
from dsray.data.tables import Table
from dsray.data.totals import without_totals
from dsray.journal.folder import RunFolder
from dsray.predictor.card import LOOKUPS, MEMBERS, ModelCard, find_model, member_file, read_card
from dsray.predictor.history import read_forecast_rows
from dsray.predictor.members import whole_sets
from dsray.predictor.rows import find_files, lay_out, prepare, read_lookups, read_new_rows
from dsray.predictor.training import Training
from dsray.predictor.versions import mismatches
from dsray.problems import InvalidPredictions
from dsray.problems.dataset import with_paths
from dsray.sandbox.confinement.landlock import landlock_works
from dsray.sandbox.refitting import History
from dsray.sandbox.saved_models import SavedModels
from dsray.scoring.bands import SeriesFacts, series_facts
from dsray.tasks.series.ends import SERIES_ENDS, series_ends
from dsray.tasks.task import TaskSpec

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
        history: Source | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict a table's file, a DataFrame, one row as a dict, or a list of those. Return the submission's columns.

        A model of images or sounds also takes one file, or a folder or a zip of them.

        A forecaster takes rows that have the target as newer history, as it does `history`. It is fitted to that, and
        forecasts the other rows, or else its horizon.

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

        def features_of(table: Table, spec: TaskSpec) -> pd.DataFrame:
            return prepare(table, spec, self._lookups, sides, reading, findings)

        spec, newer, given = card.task, None, table
        if spec.series:
            table, spec, newer = read_forecast_rows(table, history, spec, self._stored_task, features_of, reading)
        elif history is not None:
            raise DsrayError("The model is no forecaster, so it takes no history.")
        features, files = find_files(table, features_of(table, spec), spec, index, findings)
        facts = self._series_facts(features, newer, findings)
        for message in dict.fromkeys(findings.warnings):
            warnings.warn(message, stacklevel=2)
        predicted = self._predict_all(features, files, newer)
        answer = lay_out(table, spec, predicted, None if card.rule is None else np.array(card.rule), probabilities)
        if card.bands:
            answer = answer.join(card.bands.table(spec.targets[0], predicted, facts))
        return _as_given(answer, rows, card) if isinstance(rows, pd.DataFrame) and table is given else answer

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

    @property
    def _stored_task(self) -> Path:
        return Training(self._folder).task

    def _series_facts(self, rows: pd.DataFrame, newer: History | None, findings: Findings) -> SeriesFacts | None:
        """Return what a forecast's quantiles depend on, and warn of rows that lie outside its horizon."""
        if not (series := self._card.task.series):
            return None
        if rows[list(series.time_columns)].isna().any(axis=None):
            raise DsrayError(f"Some rows have no usable {series.time_columns[0]!r}. A forecast needs each row's time.")
        if newer:
            ends = series_ends(series, newer.X, newer.y, self._card.task.metric)
        else:
            ends = pd.read_feather(self._folder / LOOKUPS / f"{SERIES_ENDS}.arrow")
        origins = ends["last"].reindex(series.ids(rows)).to_numpy() if series.own_ends else ends["last"].max()
        leads = series.steps(rows) - origins
        if count := np.count_nonzero(leads < 1):
            findings.warn(f"{count:,} of the rows lie within the model's history, so their values are no forecasts.")
        if count := np.count_nonzero(leads > series.reach):
            findings.warn(
                f"{count:,} of the rows lie past the {series.reach} steps that the model was tested for. "
                "Give it newer history."
            )
        return series_facts(series, ends, rows)

    def _predict_all(self, features: pd.DataFrame, files: Mapping[str, MediaFile], newer: History | None) -> np.ndarray:
        with self._turn:
            if not self._models.close.alive:
                self._models = self._start()
            if series := self._card.task.series:  # a forecaster is promised its rows in order of time
                order = np.argsort(series.steps(features), kind="stable")
                return self._predict(features.take(order).reset_index(drop=True), newer)[np.argsort(order)]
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

    def _predict(self, features: pd.DataFrame, newer: History | None = None) -> np.ndarray:
        spec, models = self._card.task, list(self._card.mixture.models())
        size = len(features) * spec.kind.most_bytes_per_row()
        replies = self._models.predict(map(member_file, models), features, spec.kind, size, newer)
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
