"""The files that a user takes away: submission.csv, best_solution.py and result.json."""

import json
from collections import Counter
from typing import Any

import numpy as np

from dsray.core.events import FORMAT_VERSION
from dsray.core.files import write_durably
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.engine.run import Run
from dsray.engine.solution import node_source
from dsray.tasks.mixing import mix
from dsray.tasks.scoring import render_submission


def pick_winner(run: Run) -> Node | None:
    """The best complete node. If time ran out before any was, the partial one that `Engine` saved."""
    partial = (node for node in run.tree.nodes if node.status == "partial" and run.task.has_test)
    return run.tree.best or max(partial, key=lambda node: len(node.folds), default=None)


def write_winner(run: Run, winner: Node) -> None:
    rows = np.concatenate([run.task.folds[fold].held for fold in sorted(winner.folds)])
    held = run.held_predictions(winner)
    final = _test_predictions(run, winner) if run.task.has_test else held
    write_durably(run.folder.submission, render_submission(run.task, rows, held, final))
    write_durably(run.folder.best_solution, node_source(run, winner))


def _test_predictions(run: Run, node: Node) -> np.ndarray:
    if node.proposal and (weights := node.proposal.weights):
        members = [_test_predictions(run, run.tree.nodes[member]) for member in weights]
        return mix(run.task, members, list(weights.values()))
    if node.refitted:
        return run.folder.predictions(node.id, None, "test")
    # Forward in time, only the first fold has trained on nearly all the past.
    folds = sorted(node.folds)[: 1 if run.task.leaves_rows_unused else None]
    tests = [run.folder.predictions(node.id, fold, "test") for fold in folds]
    return mix(run.task, tests, [1 / len(folds)] * len(folds))


def write_result(run: Run) -> dict[str, Any]:
    tree = run.tree
    assert tree.stop is not None
    winner = None if tree.stop.winner is None else tree.nodes[tree.stop.winner]
    fields = {
        "format": FORMAT_VERSION,
        "success": winner is not None,
        "metric": tree.start.task.metric,
        "direction": tree.start.task.direction,
        "score": winner and _score_of(winner),
        "folds": tree.start.task.folds,
        "folds_scored": len(winner.folds) if winner else 0,
        "verified": winner is not None,
        "confined": bool(tree.confined),
        "winner": tree.stop.winner,
        "stop_reason": tree.stop.reason,
        "nodes": tree.finished,
        "failed_nodes": sum(node.status == "failed" for node in tree.nodes),
        "unfinished_nodes": len(tree.pending),
        "cost": tree.cost,
        "cost_complete": True,  # recipes are free, so no price is unknown
        "duration": round(run.elapsed, 3),
        "error": None if winner else _why_no_winner(tree),
    }
    write_durably(run.folder.result, json.dumps(fields, indent=2) + "\n")
    return fields


def _score_of(node: Node) -> float:
    return node.score.value if node.score else float(np.mean([fold.value for fold in node.folds.values()]))


def _why_no_winner(tree: Tree) -> str:
    causes = Counter(node.failure.summary for node in tree.nodes if node.failure)
    if not causes:
        return "The run stopped before any node finished."
    listed = "; ".join(f"{cause} ({count}x)" for cause, count in causes.most_common(3))
    return f"Every finished node failed: {listed}"
