"""result.json."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dsray.core.events import FORMAT_VERSION
from dsray.core.tree import Tree
from dsray.core.utils.files import write_durably
from dsray.engine.run import Run
from dsray.journal.history import reported_score


def write_result(run: Run, conclusion: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Write result.json. `conclusion` holds the fields that an analysis adds or replaces."""
    tree = run.tree
    assert tree.stop is not None
    winner = None if tree.stop.winner is None else tree.nodes[tree.stop.winner]
    fields = {
        "format": FORMAT_VERSION,
        "success": winner is not None,
        "metric": tree.start.task.metric,
        "direction": tree.start.task.direction,
        "score": winner and reported_score(tree, winner),
        "folds": tree.start.task.folds,
        "folds_scored": len(winner.folds) if winner else 0,
        "verified": winner is not None and tree.start.task.verified,
        "model_written_metric": tree.start.task.written_by_model,
        "confined": bool(tree.confined),
        "winner": tree.stop.winner,
        "stop_reason": tree.stop.reason,
        "nodes": tree.finished,
        "failed_nodes": sum(node.status == "failed" for node in tree.nodes),
        "unfinished_nodes": len(tree.nodes) - tree.finished,
        "calls": sum(1 for _ in tree.calls),
        "cost": tree.cost,
        "cost_complete": tree.cost_complete,
        "duration": round(run.elapsed, 3),
        "error": None if winner else _why_no_winner(tree),
        "model_error": tree.model_stop.message if tree.model_stop and tree.model_stop.reason == "model_error" else None,
        **conclusion,
    }
    write_durably(run.folder.result, json.dumps(fields, indent=2) + "\n")
    return fields


def _why_no_winner(tree: Tree) -> str:
    if tree.best:
        return "The winner's files could not be written. Mend the cause, and go on with `dsray resume`."
    if tree.model_stop:
        return tree.model_stop.message
    causes = Counter(node.failure.summary for node in tree.nodes if node.failure)
    if not causes:
        return "The run stopped before any node finished."
    listed = "; ".join(f"{cause} ({count}x)" for cause, count in causes.most_common(3))
    return f"Every finished node failed: {listed}"
