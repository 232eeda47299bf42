"""`open_run`: a finished or running run, read from its folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.journal.history import History, State, score_of, size_and_time
from dsray.journal.journal import JournalReader
from dsray.report.document import summary_html, write_report
from dsray.report.overview import Overview
from dsray.report.trust import standard_error
from dsray.results.exports import node_code, node_predictions, write_export, write_node_model

_TYPES = {"parent": "Int64", "model_bytes": "Int64", "branch": "Int64", "accepted": "boolean"} | dict.fromkeys(
    ("score", "partial_score", "standard_error", "rating", "predict_seconds"), "float64"
)
_COLUMNS = (
    *("name", "step", "status", "score", "partial_score", "standard_error", "folds", "parent", "branch", "author"),
    *("seconds", "gpu_seconds", "cost", "rating", "accepted", "plan", "reason", "verdict", "review", "error", "params"),
    *("model_bytes", "predict_seconds"),
)


def open_run(folder: str | os.PathLike[str]) -> RunView:
    """Open a run folder to read it. The run may be going, ended or killed.

    >>> open_run("runs/churn").leaderboard().head()  # doctest: +SKIP
    """
    return RunView(folder)


class RunView:
    """What `open_run` returns. Each use catches up with the journal. Where `node` is left out, it is the winner."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = RunFolder(Path(folder).expanduser().resolve())
        self._reader, self._history = JournalReader(self._folder.journal), History()
        if not self._folder.journal.is_file():
            raise DsrayError(f"{folder} holds no run. Give the folder that has journal.jsonl.")
        self._look()
        if not self._reader.offset:
            raise DsrayError(f"The run in {folder} has not begun. Wait for it, or start it again with `dsray run`.")

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def state(self) -> State:
        """The run's state: `running`, `ended` or `killed`."""
        return self._look().state

    @property
    def result(self) -> dict[str, Any] | None:
        """What result.json holds, once the run has ended."""
        return self._look().result or None

    @property
    def winner(self) -> int | None:
        """The winning node's number. While the run goes on, that of the best so far."""
        return winner.id if (winner := self._look().winner) else None

    def leaderboard(self) -> pd.DataFrame:
        """Return a row for each node, the best first, indexed by the node's number."""
        ranked = self._look().ranked
        index = pd.Index([node.id for node in ranked], name="node", dtype=int)
        return pd.DataFrame([_row(self._history.tree, node) for node in ranked], index, list(_COLUMNS)).astype(_TYPES)

    def code(self, node: int | None = None) -> str:
        """Return a node's module, with the values that it was scored with as its defaults."""
        return node_code(self._folder, self._history.tree, self._node(node))

    def predictions(self, node: int | None = None, rows: Literal["held", "test"] = "held") -> pd.DataFrame:
        """Return a node's values or probabilities, for the training rows that were held out or for the test rows."""
        return node_predictions(self._folder, self._history.tree, self._node(node), rows)

    def export(self, out: str | os.PathLike[str], node: int | None = None, standalone: bool = False) -> Path:
        """Write a node's submission, or its code if `out` ends in .py.

        A `standalone` script, or a notebook, goes from the task's files to its submission without dsray.
        """
        write_export(self._folder, self._history.tree, self._node(node), path := Path(out).expanduser(), standalone)
        return path

    def report(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Write the report as of now, by default to report.html in the run folder."""
        path = self._folder.report if out is None else Path(out).expanduser()
        if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
            raise DsrayError(f"Can't write the report to {path}. Give a file that ends in .html.")
        write_report(self._look(), path)
        return path

    def __repr__(self) -> str:
        run = self._look()
        facts = "; ".join(f"{tile.label}: {tile.value}" for tile in run.tiles)
        return f"<RunView of {self.folder}, {run.state}: {run.headline!r}; {facts}>"

    def _repr_html_(self) -> str:
        return summary_html(self._look())

    def _write_model(self, node: int, into: Path) -> None:
        write_node_model(self._folder, self._history.tree, self._node(node), into)

    def _look(self) -> Overview:
        for entry in self._reader.stream():
            self._history.apply(entry)
        return Overview(self._folder, self._history, self._history.state(self._folder))

    def _node(self, number: int | None) -> Node:
        winner, nodes = self._look().winner, self._history.tree.nodes
        if number is None and winner:
            return winner
        if number is None:
            raise DsrayError("This run has no winner. Name a node by its number.")
        if number not in range(len(nodes)):
            known = f"Give a number from 0 to {len(nodes) - 1}." if nodes else "It has none yet."
            raise DsrayError(f"This run has no node {number!r}. {known}")
        return nodes[int(number)]


def read_solution(file: Path) -> str:
    """Read a solution's file. In a run of format 1, a node's tuned values are only in the journal."""
    node = file.resolve().parent
    run = RunFolder(node.parent.parent)
    if node.name.isdecimal() and run.code(int(node.name)) == file.resolve() and run.journal.exists():
        return RunView(run.path).code(int(node.name))
    return file.read_text(encoding="utf-8-sig")


def _row(tree: Tree, node: Node) -> dict[str, object]:
    same = ("name", "step", "status", "parent", "branch", "seconds", "gpu_seconds", "cost", "rating", "accepted")
    return {name: getattr(node, name) for name in same} | {
        "score" if node.score else "partial_score": score_of(node),
        "standard_error": standard_error([fold.value for fold in node.folds.values()]),
        "folds": len(node.folds),
        **dict(zip(("model_bytes", "predict_seconds"), size_and_time(tree, node), strict=True)),
        "author": node.request.author,
        "plan": node.proposal.plan if node.proposal else "",
        "reason": node.request.reason,
        "verdict": node.verdict,
        "review": node.review or "",
        "error": node.failure.summary if node.failure else "",
        "params": dict(node.proposal.params) if node.proposal else {},
    }
