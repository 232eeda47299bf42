"""Any node's code, predictions and submission."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.own_files import write_output
from dsray.engine.tables.outputs import adjustment_of, card_of, submission_of
from dsray.engine.tables.solution import solution_source
from dsray.journal.folder import RunFolder
from dsray.predictor.card import write_model
from dsray.predictor.mixtures import final_predictions
from dsray.results.standalone import write_standalone
from dsray.results.table_files import check_out, write_table
from dsray.tasks.task import Task, TaskSpec


def node_code(folder: RunFolder, tree: Tree, node: Node) -> str:
    if not folder.code(node.id).exists():
        raise DsrayError(f"Node {node.id} has no code.")
    if not _has_predictions(folder, node):
        return folder.read_code(node.id)
    return solution_source(folder, tree, node, TaskSpec.load(folder.task).targets)


def node_predictions(folder: RunFolder, tree: Tree, node: Node, rows: str) -> pd.DataFrame:
    if rows not in ("held", "test"):
        raise DsrayError(f"rows is 'held' or 'test', and got {rows!r}.")
    with _task_of(folder, node) as task:
        if rows == "test" and not task.has_test:
            raise DsrayError("This task has no test rows. Use `dsray.predict` for new ones.")
        adjusted = adjustment_of(folder, task, node).apply
        if rows == "test":
            return _predicted(task, adjusted(final_predictions(folder, tree, task, node))).rename_axis("row")
        predicted = _predicted(task, adjusted(folder.held_predictions(node)))
    held = {fold: task.folds[fold].held for fold in sorted(node.folds)}
    places = np.concatenate(list(held.values()))
    folds = pd.DataFrame({"fold": np.repeat(list(held), list(map(len, held.values())))})
    actual = task.kind.actual_table(task.labels[places], task.spec.classes, task.spec.targets)
    table = pd.concat([folds, actual, predicted], axis=1)
    in_file = places if task.file_rows is None else task.file_rows[places]
    return table.set_index(pd.Index(in_file, name="row")).sort_index()


def write_export(folder: RunFolder, tree: Tree, node: Node, path: Path, standalone: bool) -> None:
    own = (folder.submission, folder.best_solution, folder.journal)
    if (target := path.resolve()) in own or any(map(target.is_relative_to, (folder.task, folder.node(0).parent))):
        raise DsrayError(f"{path} belongs to the run. Export to another file.")
    if standalone or path.suffix.lower() == ".ipynb":
        with _task_of(folder, node) as task:
            write_standalone(folder, tree, task, node, path)
    elif path.suffix.lower() == ".py":
        write_output(path, node_code(folder, tree, node))
    elif written := next(folder.node(node.id).glob("submission.*"), None):  # by a free script
        if path.suffix.lower() != written.suffix.lower():
            raise DsrayError(f"Node {node.id} wrote {written.name}. Give a file that ends in {written.suffix}.")
        write_output(path, written.read_bytes())
    else:
        with _task_of(folder, node) as task:
            write_table(submission_of(folder, tree, task, node), check_out(path), is_submission=True)


def write_node_model(folder: RunFolder, tree: Tree, node: Node, into: Path) -> None:
    """Write a model folder for any node that still has its predictions."""
    with _task_of(folder, node) as task:
        if task.spec.series and node.status != "complete":
            raise DsrayError(f"Node {node.id} was stopped before it saw the latest history. Choose a complete node.")
        write_model(folder, tree, card_of(folder, tree, task, node), into)


def _has_predictions(folder: RunFolder, node: Node) -> bool:
    return node.works and bool(node.folds) and folder.has_table


@contextlib.contextmanager
def _task_of(folder: RunFolder, node: Node) -> Iterator[Task]:
    if not _has_predictions(folder, node):
        why = {"failed": "it failed", "pending": "it has not finished"}.get(node.status, "only tables' nodes do")
        raise DsrayError(f"Node {node.id} has no predictions: {why}. Its files are in {folder.node(node.id)}.")
    try:
        yield Task.load(folder.task)
    except FileNotFoundError as error:
        if not str(error.filename).endswith(".npz") or Path(error.filename).parent == folder.task:
            raise DsrayError(f"The run folder lacks {error.filename}. Restore it.") from None
        raise DsrayError(
            f"The predictions of node {node.id} were dropped to stay within prediction_disk. "
            f"To score it again, start a run with --start-from {folder.node(node.id)}"
        ) from None


def _predicted(task: Task, predicted: np.ndarray) -> pd.DataFrame:
    return task.kind.predicted_table(predicted, task.spec.classes, task.spec.targets)
