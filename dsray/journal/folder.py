"""Where each thing lives in a run folder."""

import io
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsray.core.node import Node
from dsray.core.utils.files import read_texts, write_durably
from dsray.core.utils.own_files import OwnFiles
from dsray.journal.migrations import upgraded_prompt

# What a run may write at the top of its folder.
RESERVED = (
    "submission.*",
    "best_solution.py",
    "result.json",
    "journal.jsonl",
    "nodes",
    "searches",
    "answer.md",
    "answers.jsonl",
    "report.md",
    "model",
    "task",
    "recipes",
    "prompts",
    "starts",
    "report.html",
    "mlflow.log",
    "research_log.md",
)
_RESERVE = ".reserve"


class Predictions(NamedTuple):
    held: np.ndarray
    test: np.ndarray


def stage_name(fold: int | None) -> str:
    return "refit" if fold is None else f"fold-{fold}"


@dataclass(frozen=True)
class RunFolder:
    """The paths in a run folder. Where a method takes a `fold`, None stands for the refit on all rows."""

    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def submission(self) -> Path:
        """The submission's path. A script's submission keeps its own file type."""
        return next(iter(self.script_submissions()), self.path / "submission.csv")

    def script_submissions(self) -> list[Path]:
        """Return the files at the top that are named as a script's submission is. The user may keep others there."""
        names = () if self.has_table else {file.name for file in self.path.glob("nodes/*/submission.*")}
        return [path for name in sorted(names) if (path := self.path / name).exists()]

    @property
    def own_files(self) -> OwnFiles:
        """The writer of the files that a user may edit."""
        return OwnFiles(self.path)

    @property
    def output(self) -> Path:
        """The submission, or the code of a script that leaves none."""
        return self.submission if self.submission.exists() else self.best_solution

    @property
    def best_solution(self) -> Path:
        return self.path / "best_solution.py"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def task(self) -> Path:
        return self.path / "task"

    @property
    def has_table(self) -> bool:
        """Whether the task is a table, and not free scripts or an analysis."""
        return (self.task / "task.json").exists()

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def recipes(self) -> Path:
        return self.path / "recipes"

    @property
    def prompts(self) -> Path:
        return self.path / "prompts"

    @property
    def starts(self) -> Path:
        return self.path / "starts"

    @property
    def research_log(self) -> Path:
        return self.path / "research_log.md"

    @property
    def mlflow_log(self) -> Path:
        return self.path / "mlflow.log"

    def reserve_disk_space(self) -> None:
        """Set aside enough space to end the journal and write the result when the disk has filled."""
        (self.path / _RESERVE).write_bytes(os.urandom(1 << 19))

    def release_disk_space(self) -> None:
        (self.path / _RESERVE).unlink(missing_ok=True)

    def node(self, node: int) -> Path:
        return self.path / "nodes" / f"{node:03d}"

    @property
    def inputs(self) -> Path:
        """The copies of the user's files, on which an analysis works."""
        return self.path / "inputs"

    def workspace(self, node: int) -> Path:
        return self.node(node) / "workspace"

    def code(self, node: int) -> Path:
        return self.node(node) / "solution.py"

    def notebook(self, node: int) -> Path:
        return self.node(node) / "notebook.ipynb"

    def read_code(self, node: int) -> str:
        return self.code(node).read_text(encoding="utf-8")

    def read_prompts(self) -> dict[str, str]:
        return {name: upgraded_prompt(text) for name, text in read_texts(self.prompts, ".j2").items()}

    def read_logs(self, node: int) -> dict[str, str]:
        """Return a node's logs, by the name of the file."""
        files = sorted(self.node(node).glob("*.log"))
        return {file.name: file.read_text(encoding="utf-8", errors="replace").strip("\n") for file in files}

    def read_result(self) -> dict[str, Any]:
        """Read result.json. The answer is empty while the run is going, and after a kill."""
        try:
            return dict(json.loads(self.result.read_bytes()))
        except FileNotFoundError:
            return {}

    def exchange(self, node: int, call: int) -> Path:
        return self.node(node) / f"call-{call}.json"

    def save_job(self, node: int, stage: str, log: str, workspace: dict[str, bytes]) -> None:
        """Keep what a job printed, and any of its scratch files."""
        if log:
            write_durably(self.node(node) / f"{stage}.log", log)
        for name, content in workspace.items():
            path = self.node(node) / f"{stage}-workspace" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def saved_model(self, node: int, fold: int | None) -> Path:
        return self.node(node) / f"{stage_name(fold)}.pickle"

    def versions(self, node: int) -> Path:
        """Return the file with the library versions that a node's models were saved with."""
        return self.node(node) / "versions.json"

    def importance(self, node: int) -> Path:
        return self.node(node) / "importance.json"

    def drop_models(self, node: int) -> None:
        for file in self.node(node).glob("*.pickle"):
            file.unlink()

    def save_predictions(self, node: int, fold: int | None, predictions: Predictions) -> int:
        """Save a job's predictions, and return their size on disk."""
        content = io.BytesIO()
        np.savez(content, held=predictions.held, test=predictions.test)
        write_durably(self.node(node) / f"{stage_name(fold)}.npz", content.getvalue())
        return content.tell()

    def prediction_files(self, node: int) -> list[Path]:
        return list(self.node(node).glob("*.npz"))

    def has_predictions(self, node: Node) -> bool:
        """Return whether a node's predictions are on disk. A long run drops those of its weakest nodes."""
        return node.works and bool(self.prediction_files(node.id))

    def held_predictions(self, node: Node) -> np.ndarray:
        """Return a node's out-of-fold predictions, for the folds that it ran, in order."""
        return np.concatenate([self.predictions(node.id, fold, "held") for fold in sorted(node.folds)])

    def predictions(self, node: int, fold: int | None, part: str) -> np.ndarray:
        """Return one field of the saved `Predictions`."""
        with np.load(self.node(node) / f"{stage_name(fold)}.npz", allow_pickle=False) as stored:
            return np.asarray(stored[part])
