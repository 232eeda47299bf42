"""The files that a user takes away: submission.csv and best_solution.py."""

import numpy as np

from dsray.core.files import write_durably
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.engine.run import Run
from dsray.engine.tables.solution import node_source
from dsray.tasks.mixing import mix
from dsray.tasks.scoring import render_submission
from dsray.tasks.task import Task


def pick_winner(tree: Tree, task: Task) -> Node | None:
    """The best complete node. If time ran out before any was, the partial one that got furthest."""
    partial = (node for node in tree.nodes if node.status == "partial" and task.has_test)
    return tree.best or max(partial, key=lambda node: len(node.folds), default=None)


def write_winner(run: Run, task: Task, winner: Node) -> None:
    rows = np.concatenate([task.folds[fold].held for fold in sorted(winner.folds)])
    held = run.folder.held_predictions(winner)
    final = _test_predictions(run, task, winner) if task.has_test else held
    write_durably(run.folder.submission, render_submission(task, rows, held, final))
    write_durably(run.folder.best_solution, node_source(run, winner))


def _test_predictions(run: Run, task: Task, node: Node) -> np.ndarray:
    if node.proposal and (weights := node.proposal.weights):
        members = [_test_predictions(run, task, run.tree.nodes[member]) for member in weights]
        return mix(task, members, list(weights.values()))
    if task.leaves_rows_unused:  # forward in time, only the first fold has trained on nearly all the past
        return run.folder.predictions(node.id, None if node.refitted else min(node.folds), "test")
    tests = [run.folder.predictions(node.id, fold, "test") for fold in sorted(node.folds)]
    average = mix(task, tests, [1 / len(tests)] * len(tests))
    # The refit has seen more rows, and the average has less noise.
    return mix(task, [average, run.folder.predictions(node.id, None, "test")], [0.5, 0.5]) if node.refitted else average
