"""A competition, fixed for the length of a run, and its copy in the run folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import feather
from pydantic import Field

from dsray.core.node import Record
from dsray.core.options import Problem
from dsray.core.series import SeriesSpec
from dsray.core.splits import Fold, Splitter
from dsray.core.utils.files import open_durably, write_durably
from dsray.data.features import Column
from dsray.data.media.files import MEDIA_KINDS, MediaFile, MediaKind
from dsray.data.media.sizes import MediaSizes
from dsray.data.media.store import save_media
from dsray.data.sides.events import age_name
from dsray.data.sides.joins import Join
from dsray.metrics.catalog import Metric, find_metric
from dsray.metrics.functions import naive_errors
from dsray.problems import KINDS, ProblemKind
from dsray.problems.dataset import Dataset
from dsray.problems.form import Form
from dsray.problems.pooling import Pooling
from dsray.tasks.own_metric import OwnMetric, OwnMetricSpec
from dsray.tasks.sample_rows import DerivedId
from dsray.tasks.submission import Layout
from dsray.tasks.written.functions import WrittenFunctions

_MAPPED_ROWS = 1_000_000  # a table of so many is saved in a form that loads without being read


class TaskSpec(Record):
    """What is needed to read new rows and write their predictions. It holds no row."""

    goal: str
    targets: list[str]
    problem: Problem
    classes: list[str]  # for a multi-label problem, the labels
    metric: str
    own_metric: OwnMetricSpec | None
    columns: list[Column]
    joins: list[Join]
    only_to_join: tuple[str, ...] = ()  # columns that recipes don't learn from
    aged: tuple[str, ...] = ()  # dates that are also given as days before the row's time
    header: list[str]  # the submission's
    row_column: str | None  # the one of them that only counts the rows
    derived_id: DerivedId | None = None
    form: Form
    time_columns: tuple[str, ...] = ()  # the features that order the rows, if the folds go forward in time
    series: SeriesSpec | None = None  # if it is a forecast
    quantiles: tuple[float, ...] = ()
    adjusts: bool = False  # whether predictions get a last adjustment to the metric
    monotone: dict[str, int] = Field(default_factory=dict)  # 1 where predictions may only rise with a column, or -1
    is_compact: bool = False  # a node predicts with one model, and not with the average of its folds'
    weight_column: str | None = None
    group_column: str | None = None
    has_sample: bool = False
    secret_paths: tuple[Path, ...]
    ids_have_suffix: bool = True  # whether the test rows named their media files in full
    media_sizes: MediaSizes = MediaSizes()

    @classmethod
    def load(cls, folder: Path) -> "TaskSpec":
        return cls.model_validate_json((folder / "task.json").read_bytes())

    @property
    def media(self) -> dict[str, MediaKind]:
        return {column.name: column.kind for column in self.columns if column.kind in MEDIA_KINDS}

    def dataset(self, train: pd.DataFrame, test: pd.DataFrame, splitter: Splitter) -> Dataset:
        media, dated = tuple(self.media), tuple(join for join in self.joins if join.events)
        return Dataset(
            train, test, self.kind, self.metric, splitter, media, self.time_columns, self.series, dated, self.monotone
        )

    @property
    def trained_for(self) -> str:
        """The metric whose loss models and blends are fitted to."""
        return self.own_metric.like if self.own_metric and self.own_metric.like else self.metric

    def feature_groups(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Group the columns that candidates get under the user's column, or side table, that each comes from."""
        sources = {column.name: column.notes_of or column.name for column in self.columns}
        sources |= {age_name(name): name for name in self.aged}
        sides = {join.name: join.name for join in self.joins}
        for join in self.joins:
            own = {column.name: f"{join.name}.{column.notes_of or column.name}" for column in join.all_columns}
            sides |= {f"{join.name}.{name}": source for name, source in own.items()}
            features = join.events.features if join.events else ()
            sources |= {feature.name: own.get(feature.column or "", join.name) for feature in features}
        groups: dict[str, list[str]] = {}
        for name in names:
            source = sources.get(name) or sides[max((side for side in sides if name.startswith(side)), key=len)]
            groups.setdefault(source, []).append(name)
        return groups

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that only serve to join side tables."""
        return tuple(dict.fromkeys([*(one.name for one in self.columns if one.kind == "key"), *self.only_to_join]))

    @property
    def kind(self) -> ProblemKind:
        return KINDS[self.problem].sized_for(self.classes, self.targets)

    @property
    def pooling(self) -> Pooling:
        return self.kind.pooling(self.trained_for)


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
    past: pd.DataFrame | None = None  # the columns that only the history has. Like labels, jobs get only their own.
    side_tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # until they are saved, for jobs to read
    lookups: dict[str, pd.DataFrame] = field(default_factory=dict)  # likewise, for the model
    media: dict[str, MediaFile] = field(default_factory=dict)  # likewise, by the name that jobs know each by

    @cached_property
    def metric(self) -> Metric:
        return self.own_metric.metric if self.own_metric else find_metric(self.spec.metric)

    @property
    def kind(self) -> ProblemKind:
        return self.dataset.kind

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

    @property
    def serves_one_model(self) -> bool:
        """Whether a node predicts with one model. Forward in time, only the first fold has nearly all the past."""
        return self.leaves_rows_unused or self.spec.is_compact

    @cached_property
    def features(self) -> pd.DataFrame:
        """The training rows without media files, the columns that only serve to join, and wider sets of features."""
        wider = [name for names in self.dataset.feature_sets.values() for name in names]
        return self.dataset.train.drop(columns=[*self.spec.keys, *self.dataset.media, *wider])

    def submission(self, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        if self.own_metric and self.own_metric.spec.is_written:
            return WrittenFunctions(self.own_metric.stored).submit(self.kind.unpacked(predicted)[self.layout.rows])
        return self.layout.fill(predicted, rule)

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def past_of(self, rows: np.ndarray) -> pd.DataFrame:
        return (
            pd.DataFrame(index=range(len(rows))) if self.past is None else self.past.take(rows).reset_index(drop=True)
        )

    def metric_arguments(self, rows: np.ndarray) -> dict[str, np.ndarray | None]:
        """Return what the metric needs, beside the labels, to score these rows."""
        groups = self.dataset.splitter.groups
        offered: dict[str, Callable[[], np.ndarray | None]] = {
            "scales": lambda: self.naive_errors(rows),
            "y_train": lambda: self.labels[self._history_order],
            "rows": lambda: None if self.file_rows is None else self.file_rows[rows],
            "groups": lambda: None if groups is None else groups[rows],
            "groups_train": lambda: None if groups is None else groups[self._history_order],
        }
        return {name: offered[name]() for name in self.metric.needs}

    def naive_errors(self, rows: np.ndarray) -> np.ndarray:
        """Return what MASE divides each row's error by, or RMSSE its squared error."""
        return np.asarray(self._naive_errors[self._groups[rows]])

    @cached_property
    def _groups(self) -> np.ndarray:
        groups = self.dataset.splitter.groups
        return np.zeros(len(self.labels), int) if groups is None else groups

    @cached_property
    def _naive_errors(self) -> np.ndarray:
        order, power = self._history_order, 2 if self.metric.name.startswith("rmsse") else 1
        return naive_errors(self.metric.lag or 1, power, self.labels[order], self._groups[order])

    @cached_property
    def _history_order(self) -> np.ndarray:
        """The rows in order of time, or else as in the user's table."""
        is_in_order = self.dataset.splitter.times is not None or self.file_rows is None
        return np.arange(len(self.labels)) if is_in_order else np.argsort(np.asarray(self.file_rows))

    def save(self, folder: Path) -> None:
        """Save a copy in the run folder, so that the run resumes even if the user's files move or change."""
        write_durably(folder / "task.json", self.spec.model_dump_json(indent=2))
        frames = {"train": self.dataset.train, "test": self.dataset.test, "template": self.layout.template}
        frames |= {} if self.past is None else {"past": self.past}
        for name, frame in (frames | {f"lookups/{name}": lookup for name, lookup in self.lookups.items()}).items():
            with open_durably(folder / f"{name}.arrow") as file:
                is_long = len(frame) >= _MAPPED_ROWS
                frame.to_feather(file, **{"compression": "uncompressed", "chunksize": len(frame)} if is_long else {})
        for name, frame in self.side_tables.items():
            write_durably(folder / "side" / f"{name}.parquet", frame.to_parquet())
        if self.dataset.media:
            save_media(self.media, folder)
        if self.own_metric:
            write_durably(folder / "metric", self.own_metric.stored)
        optional = {"weights": self.weights, **vars(self.dataset.splitter)}
        arrays = {"labels": self.kind.packed(self.labels), "submitted_rows": self.layout.rows}
        arrays |= {name: column for name, column in optional.items() if column is not None}
        for number, fold in enumerate(self.folds):
            arrays |= {f"train_{number}": fold.train, f"held_{number}": fold.held}
        if self.file_rows is not None:
            arrays["file_rows"] = self.file_rows
        with open_durably(folder / "rows.npz") as file:
            np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, folder: Path) -> "Task":
        spec = TaskSpec.load(folder)
        train, test, template = (_read_rows(folder / f"{name}.arrow") for name in ("train", "test", "template"))
        with np.load(folder / "rows.npz", allow_pickle=False) as stored:
            arrays = dict(stored)
        splitter = Splitter(arrays.get("groups"), arrays.get("times"), arrays.get("repeats"))
        count = sum(name.startswith("held_") for name in arrays)
        return cls(
            spec=spec,
            dataset=spec.dataset(train, test, splitter),
            labels=spec.kind.unpacked(arrays["labels"]),
            weights=arrays.get("weights"),
            folds=[Fold(arrays[f"train_{number}"], arrays[f"held_{number}"]) for number in range(count)],
            layout=Layout(template, arrays["submitted_rows"], spec.form, spec.kind),
            past=pd.read_feather(folder / "past.arrow") if (folder / "past.arrow").exists() else None,
            file_rows=arrays.get("file_rows"),
            own_metric=OwnMetric(spec.own_metric, (folder / "metric").read_bytes()) if spec.own_metric else None,
        )


def _read_rows(path: Path) -> pd.DataFrame:
    table = feather.read_table(path, memory_map=True)
    return table.to_pandas(split_blocks=len(table) >= _MAPPED_ROWS)
