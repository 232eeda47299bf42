"""A competition, fixed for the length of a run, and its copy in the run folder."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from dsray.core.files import write_durably
from dsray.core.jobs import Dataset
from dsray.core.node import Record
from dsray.core.options import Problem
from dsray.core.splits import Fold, Splitter
from dsray.core.texts import pack_texts, unpack_texts
from dsray.tasks.features import Column
from dsray.tasks.joins import Join
from dsray.tasks.media_files import MediaFile, MediaKind
from dsray.tasks.media_sizes import MediaSizes
from dsray.tasks.media_store import save_media
from dsray.tasks.metrics import Metric, find_metric
from dsray.tasks.own_metric import OwnMetric, OwnMetricSpec
from dsray.tasks.sample_rows import DerivedId
from dsray.tasks.submission import Form, Layout

Pooling = Literal["mean", "odds", "logarithms", "votes"]


class TaskSpec(Record):
    """All that is needed to read new rows and write their predictions. It holds no row."""

    goal: str
    targets: list[str]
    problem: Problem
    classes: list[str]  # for a multi-label problem, the labels
    metric: str
    own_metric: OwnMetricSpec | None
    columns: list[Column]
    joins: list[Join]
    header: list[str]  # the submission's
    row_column: str | None  # the one of them that only counts the rows
    derived_id: DerivedId | None = None
    form: Form
    time_columns: tuple[str, ...] = ()  # the features that order the rows, if the folds go forward in time
    secret_paths: tuple[Path, ...]
    ids_have_suffix: bool = True  # whether the test rows named their media files in full
    media_sizes: MediaSizes = MediaSizes()

    @property
    def media(self) -> dict[str, MediaKind]:
        return {column.name: column.kind for column in self.columns if column.kind in ("image", "audio")}

    def dataset(self, train: pd.DataFrame, test: pd.DataFrame, splitter: Splitter) -> Dataset:
        return Dataset(train, test, *self.output_sizes, self.metric, splitter, tuple(self.media), self.time_columns)

    @property
    def pooling(self) -> Pooling:
        """Log loss punishes timidity, and a plain average of models that each know something else is timid."""
        if self.problem == "text":
            return "votes"
        if self.metric == "logloss" and self.problem != "multilabel":
            return "odds"
        return "logarithms" if self.metric == "rmsle" and self.problem == "regression" else "mean"

    @property
    def output_sizes(self) -> tuple[Problem, int, int]:
        """The problem, its classes and its targets, as `check_predictions` takes them."""
        if self.problem == "multilabel":
            return self.problem, 2, len(self.classes)
        return self.problem, len(self.classes), len(self.targets) if self.problem == "regression" else 1


@dataclass(frozen=True)
class Task:
    spec: TaskSpec
    dataset: Dataset
    labels: np.ndarray
    weights: np.ndarray | None
    folds: list[Fold]
    layout: Layout
    file_rows: np.ndarray | None = None  # each row's place in the user's table, which no job may learn
    own_metric: OwnMetric | None = None
    side_tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # until they are saved, for jobs to read
    lookups: dict[str, pd.DataFrame] = field(default_factory=dict)  # likewise, for the model
    media: dict[str, MediaFile] = field(default_factory=dict)  # likewise, by the name that jobs know each by

    @cached_property
    def metric(self) -> Metric:
        return self.own_metric.metric if self.own_metric else find_metric(self.spec.metric)

    @property
    def has_test(self) -> bool:
        return len(self.dataset.test) > 0

    @cached_property
    def scored_rows(self) -> np.ndarray:
        """The held-out rows, fold after fold: the order of out-of-fold predictions."""
        return np.concatenate([fold.held for fold in self.folds])

    @property
    def leaves_rows_unused(self) -> bool:
        """Whether some rows, such as the latest, are in no fold's training set."""
        return len(self.folds) == 1 or self.dataset.splitter.times is not None

    @cached_property
    def features(self) -> pd.DataFrame:
        """The training rows without the media files, and the ids that only serve to join."""
        keys = [column.name for column in self.spec.columns if column.kind == "key"]
        return self.dataset.train.drop(columns=[*keys, *self.dataset.media])

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def save(self, folder: Path) -> None:
        """A run keeps its own copy, so it resumes even if the user's files move or change."""
        write_durably(folder / "task.json", self.spec.model_dump_json(indent=2))
        frames = {"train": self.dataset.train, "test": self.dataset.test, "template": self.layout.template}
        for name, frame in (frames | {f"lookups/{name}": lookup for name, lookup in self.lookups.items()}).items():
            frame.to_feather(content := io.BytesIO())
            write_durably(folder / f"{name}.arrow", content.getvalue())
        for name, frame in self.side_tables.items():
            write_durably(folder / "side" / f"{name}.parquet", frame.to_parquet())
        if self.dataset.media:
            save_media(self.media, folder)
        if self.own_metric:
            write_durably(folder / "metric", self.own_metric.stored)
        optional = {"weights": self.weights, **vars(self.dataset.splitter)}
        labels = pack_texts(self.labels) if self.spec.problem == "text" else self.labels
        arrays = {"labels": labels, "submitted_rows": self.layout.rows}
        arrays |= {name: column for name, column in optional.items() if column is not None}
        for number, fold in enumerate(self.folds):
            arrays |= {f"train_{number}": fold.train, f"held_{number}": fold.held}
        if self.file_rows is not None:
            arrays["file_rows"] = self.file_rows
        np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
        write_durably(folder / "rows.npz", content.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Task":
        spec = TaskSpec.model_validate_json((folder / "task.json").read_bytes())
        train, test, template = (pd.read_feather(folder / f"{name}.arrow") for name in ("train", "test", "template"))
        with np.load(folder / "rows.npz", allow_pickle=False) as stored:
            arrays = dict(stored)
        splitter = Splitter(arrays.get("groups"), arrays.get("times"), arrays.get("repeats"))
        count = sum(name.startswith("held_") for name in arrays)
        return cls(
            spec=spec,
            dataset=spec.dataset(train, test, splitter),
            labels=unpack_texts(arrays["labels"]) if spec.problem == "text" else arrays["labels"],
            weights=arrays.get("weights"),
            folds=[Fold(arrays[f"train_{number}"], arrays[f"held_{number}"]) for number in range(count)],
            layout=Layout(template, arrays["submitted_rows"], spec.form),
            file_rows=arrays.get("file_rows"),
            own_metric=OwnMetric(spec.own_metric, (folder / "metric").read_bytes()) if spec.own_metric else None,
        )
