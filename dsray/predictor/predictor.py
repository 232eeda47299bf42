"""A saved winner, loaded."""

import contextlib
import functools
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from dsray.predictor.history import read_forecast_rows, training_rows
from dsray.predictor.members import whole_sets
from dsray.predictor.rows import find_files, lay_out, prepare, read_new_rows
from dsray.predictor.sides import Current, bring_up_to_date, nested_sides, read_lookups, write_for_candidates
from dsray.predictor.training import Training
from dsray.predictor.versions import mismatches
from dsray.problems import InvalidPredictions
from dsray.problems.dataset import with_paths
from dsray.sandbox.confinement.landlock import landlock_works
from dsray.sandbox.refitting import History
from dsray.sandbox.saved_models import SavedModels, Sides
from dsray.scoring.bands import SeriesFacts, series_facts
from dsray.tasks.series.ends import SERIES_ENDS, series_ends
from dsray.tasks.task import Task, TaskSpec

Rows: TypeAlias = Source | Mapping[str, Any] | pd.Series | Sequence[Mapping[str, Any]]
_Predict: TypeAlias = Callable[[pd.DataFrame], np.ndarray]
_READING_OPTIONS = ("decimal", "day_first", "encoding", "sheet", "media", "as_of")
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

        `side_tables` bring rows that the run didn't have, and so does a column of lists that is named after one.
        `options` say how to read: `decimal`, `day_first`, `encoding`, `sheet`, `media` and `as_of`.
        """
        if unknown := [name for name in options if name not in _READING_OPTIONS]:
            raise DsrayError(f"Predicting has no option {unknown[0]!r}. Choose from {', '.join(_READING_OPTIONS)}.")
        card, reading, findings = self._card, parse_options(options), Findings()
        table, index = read_new_rows(rows := _as_source(rows), card.task, reading)
        if not isinstance(side_tables, Mapping):
            side_tables = {side_name(Path(file)): file for file in side_tables}
        fresh = {name: without_totals(read_rows(source, reading), reading) for name, source in side_tables.items()}
        sides = bring_up_to_date(card.task, self._lookups, nested_sides(table, card.task) | fresh, reading, findings)

        def features_of(table: Table, spec: TaskSpec) -> pd.DataFrame:
            return prepare(table, spec, sides, reading, findings)

        spec, newer, given = card.task, None, table
        if spec.series:
            table, spec, newer = read_forecast_rows(table, history, spec, self._stored_task, features_of, reading)
        elif history is not None:
            raise DsrayError("The model is no forecaster, so it takes no history.")
        features, files = find_files(table, features_of(table, spec), spec, index, findings)
        facts = self._series_facts(features, newer, findings)
        for message in dict.fromkeys(findings.warnings):
            warnings.warn(message, stacklevel=2)
        is_changed = bool(reading.as_of) or any(side.fresh is not None for side in sides)
        with self._turn, self._given_to_members(features, newer, sides, is_changed) as predict:
            predicted = self._predict_all(predict, features, files)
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

    @contextlib.contextmanager
    def _given_to_members(
        self, features: pd.DataFrame, newer: History | None, sides: list[Current], is_changed: bool
    ) -> Iterator[_Predict]:
        """Give the members what they read beside the rows: a history to be fitted to, and side tables."""
        card, models = self._card, list(self._card.mixture.models())
        if not self._models.close.alive:
            self._models = self._start()
        histories = {member_file(model): newer for model in models} if newer else {}
        rows = pd.concat([newer.X, features], ignore_index=True) if newer and sides else features
        readers = [model for model in models if model.node in card.side_file_readers and (is_changed or newer)]
        if readers and not self._stored_task.exists():
            raise DsrayError(
                "The model's code reads side files as it trains, so fresh side rows need the training data. "
                "Use a copy of the model folder that has training/."
            )
        if readers and not newer:
            task = Task.load(self._stored_task)
            histories = {member_file(model): training_rows(task, model.fold) for model in readers}
            rows = pd.concat([task.dataset.train, features], ignore_index=True)
        with tempfile.TemporaryDirectory(dir=self._models.media, ignore_cleanup_errors=True) as folder:
            if readers or card.reads_side_rows:
                write_for_candidates(Path(folder), sides, rows, self._stored_task / "side" if readers else None)
            given = Sides(Path(folder), [join for join in card.task.joins if join.events])
            yield functools.partial(self._predict, histories=histories, sides=given)

    def _predict_all(self, predict: _Predict, features: pd.DataFrame, files: Mapping[str, MediaFile]) -> np.ndarray:
        if series := self._card.task.series:  # a forecaster is promised its rows in order of time
            order = np.argsort(series.steps(features), kind="stable")
            return predict(features.take(order).reset_index(drop=True))[np.argsort(order)]
        if not self._card.task.media:
            return predict(features)
        parts = (features[start : start + _MEDIA_ROWS] for start in range(0, len(features), _MEDIA_ROWS))
        return np.concatenate([self._predict_media(predict, part, files) for part in parts])

    def _predict_media(self, predict: _Predict, features: pd.DataFrame, files: Mapping[str, MediaFile]) -> np.ndarray:
        """Predict from copies of the files, so that the model's process can read nothing else of the user's."""
        kinds, folder = self._card.task.media, self._models.media
        (rows,), renamed = rename_media([features.reset_index(drop=True)], kinds, files)
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as copies:
            place_media(renamed, Path(copies))
            return predict(with_paths(rows, kinds, Path(copies)))

    def _predict(self, features: pd.DataFrame, histories: Mapping[str, History], sides: Sides) -> np.ndarray:
        spec, models = self._card.task, list(self._card.mixture.models())
        size = len(features) * spec.kind.most_bytes_per_row()
        replies = self._models.predict(map(member_file, models), features, spec.kind, size, histories, sides)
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
