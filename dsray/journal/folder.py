"""Where each thing lives in a run folder."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsray.core.files import write_durably


class Predictions(NamedTuple):
    held: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class RunFolder:
    """Where a method takes a `fold`, None stands for the refit on all rows."""

    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def submission(self) -> Path:
        return self.path / "submission.csv"

    @property
    def best_solution(self) -> Path:
        return self.path / "best_solution.py"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def task(self) -> Path:
        return self.path / "task"

    @property
    def recipes(self) -> Path:
        return self.path / "recipes"

    @property
    def mlflow_log(self) -> Path:
        return self.path / "mlflow.log"

    def node(self, node: int) -> Path:
        return self.path / "nodes" / f"{node:03d}"

    def code(self, node: int) -> Path:
        return self.node(node) / "solution.py"

    def read_code(self, node: int) -> str:
        return self.code(node).read_text(encoding="utf-8")

    def log(self, node: int, fold: int | None) -> Path:
        return self.node(node) / ("refit.log" if fold is None else f"fold-{fold}.log")

    def save_predictions(self, node: int, fold: int | None, predictions: Predictions) -> None:
        content = io.BytesIO()
        np.savez(content, held=predictions.held, test=predictions.test)
        write_durably(self.log(node, fold).with_suffix(".npz"), content.getvalue())

    def predictions(self, node: int, fold: int | None, part: str) -> np.ndarray:
        """One field of the saved `Predictions`."""
        with np.load(self.log(node, fold).with_suffix(".npz"), allow_pickle=False) as stored:
            return np.asarray(stored[part])
