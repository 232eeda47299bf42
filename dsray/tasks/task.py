"""A competition, fixed for the length of a run, and its copy in the run folder."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.files import write_durably
from dsray.core.jobs import Dataset
from dsray.core.node import Record
from dsray.core.options import Problem
from dsray.core.splits import Fold, Splitter
from dsray.tasks.metrics import METRICS, Metric
from dsray.tasks.submission import Layout


class TaskSpec(Record):
    goal: str
    target: str
    problem: Problem
    classes: list[str]
    metric: str
    submitted_columns: list[str]
    submitted_labels: list[str] | None
    secret_paths: tuple[Path, ...]


@dataclass(frozen=True)
class Task:
    spec: TaskSpec
    dataset: Dataset
    labels: np.ndarray
    folds: list[Fold]
    layout: Layout

    @property
    def metric(self) -> Metric:
        return METRICS[self.spec.metric]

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

    def save(self, folder: Path) -> None:
        """A run keeps its own copy, so it resumes even if the user's files move or change."""
        write_durably(folder / "task.json", self.spec.model_dump_json(indent=2))
        frames = {"train": self.dataset.train, "test": self.dataset.test, "template": self.layout.template}
        for name, frame in frames.items():
            frame.to_feather(content := io.BytesIO())
            write_durably(folder / f"{name}.arrow", content.getvalue())
        arrays = {"labels": self.labels, "submitted_rows": self.layout.rows}
        arrays |= {name: column for name, column in vars(self.dataset.splitter).items() if column is not None}
        for number, fold in enumerate(self.folds):
            arrays |= {f"train_{number}": fold.train, f"held_{number}": fold.held}
        np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
        write_durably(folder / "rows.npz", content.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Task":
        spec = TaskSpec.model_validate_json((folder / "task.json").read_bytes())
        train, test, template = (pd.read_feather(folder / f"{name}.arrow") for name in ("train", "test", "template"))
        with np.load(folder / "rows.npz", allow_pickle=False) as stored:
            arrays = dict(stored)
        splitter = Splitter(arrays.get("groups"), arrays.get("times"))
        count = sum(name.startswith("held_") for name in arrays)
        return cls(
            spec=spec,
            dataset=Dataset(train, test, spec.problem, len(spec.classes), spec.metric, splitter),
            labels=arrays["labels"],
            folds=[Fold(arrays[f"train_{number}"], arrays[f"held_{number}"]) for number in range(count)],
            layout=Layout(template, arrays["submitted_rows"], spec.submitted_columns, spec.submitted_labels),
        )
