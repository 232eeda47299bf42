"""Fills the child run of one node."""

import difflib
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient

from dsray.core.node import Call, Node
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.journal.history import score_of, size_and_time
from dsray.tracking.curves import ranking_key, score_key
from dsray.tracking.store import NOTE_TAG, as_key, as_markdown, flag, log, milliseconds, points

REVISION_TAG = "dsray.revision"
_MOST_PARAMS = 90


def revision(node: Node) -> str:
    """Return a text that changes when a finished node does: when it is reviewed or refitted."""
    reviewed, refitted = "" if node.review is None else ", reviewed", ", refitted" if node.refitted else ""
    return f"{len(ended_calls(node))} calls{reviewed}{refitted}"


def ended_calls(node: Node) -> list[Call]:
    """Return the calls that have ended. Only the last can be in flight: an earlier one was cut off by a stop."""
    return [call for call in node.calls.values() if call.seconds is not None or call.number < len(node.calls) - 1]


def fill_child(client: MlflowClient, run_id: str, folder: RunFolder, tree: Tree, node: Node) -> None:
    # A review comes later, and its cost must be the latest point.
    ended = max([node.ended or 0, *(call.sent + (call.seconds or 0) for call in node.calls.values())])
    metrics = points(_metrics(tree, node), ended + 0.001 * node.refitted)
    # The dashboard shows a metric's last step, so each fold has a name of its own.
    folds = node.folds.items() if tree.start.task.folds > 1 else ()
    metrics += points({f"fold_{fold}_score": score.value for fold, score in folds}, node.ended or 0)
    values = list(node.proposal.params.items())[:_MOST_PARAMS] if node.proposal else []
    params = {"operator": node.step, "parent": node.parent, "branch": node.branch}
    log(client, run_id, metrics, params | {f"space.{as_key(name)}": value for name, value in values}, _tags(tree, node))
    with tempfile.TemporaryDirectory() as files:
        _gather_files(folder, tree, node, Path(files))
        client.log_artifacts(run_id, files)
    client.set_terminated(run_id, "FINISHED" if node.works else "FAILED", milliseconds(ended))
    client.set_tag(run_id, REVISION_TAG, revision(node))  # last, for it says that the rest is there


def _metrics(tree: Tree, node: Node) -> dict[str, float]:
    metrics = {"cost": node.cost, "seconds": node.seconds, "gpu_seconds": node.gpu_seconds}
    if node.calls:
        metrics["input_tokens"] = sum(call.input_tokens for call in node.calls.values())
        metrics["output_tokens"] = sum(call.output_tokens for call in node.calls.values())
    if (score := score_of(node)) is not None:
        metrics[score_key(tree) if node.score else "partial_score"] = score
        metrics[ranking_key(tree)] = _on_all_folds(tree, node, score)
        metrics["folds"] = len(node.folds)
    sizes = zip(("model_bytes", "predict_seconds"), size_and_time(tree, node), strict=True)
    metrics |= {name: value for name, value in sizes if value}
    if node.rating is not None:
        metrics["rating"] = node.rating
    return metrics


def _on_all_folds(tree: Tree, node: Node, score: float) -> float:
    """Estimate the score of a node that stopped early, from how far behind the leader it was on its folds."""
    if node.score or tree.leader is None or (leading := tree.leader.score) is None:
        return score
    behind = (tree.relative_loss(node) - 1) * abs(leading.loss)
    estimate = leading.value + (behind if tree.start.task.direction == "minimize" else -behind)
    return float(f"{estimate:.6g}")


def _tags(tree: Tree, node: Node) -> dict[str, object]:
    tags = {
        "status": node.status,
        "reason": node.request.reason,
        NOTE_TAG: node.proposal and as_markdown(node.proposal.plan),
        "error": node.failure and node.failure.summary,
        "verdict": node.verdict,
        "review": node.review,
        "accepted": None if node.accepted is None else flag(node.accepted),
        "author": node.request.author,
        "verified": flag(tree.start.task.verified) if tree.start.task.scored else None,
        "cost_complete": flag(all(call.cost is not None for call in node.calls.values())),
    }
    return {name: text for name, text in tags.items() if text}


def _gather_files(folder: RunFolder, tree: Tree, node: Node, into: Path) -> None:
    """Gather a node's files, with endings that the dashboard previews."""
    for file in filter(Path.exists, (folder.code(node.id), folder.notebook(node.id))):
        shutil.copyfile(file, into / file.name)
    logs = folder.read_logs(node.id)
    texts = {
        "plan.txt": node.proposal.plan if node.proposal else "",
        "diff.txt": "" if node.parent is None else _diff(folder, tree.nodes[node.parent], node),
        "output.log": "\n\n".join(f"== {name} ==\n{text}" for name, text in logs.items() if text),
        "error.txt": node.failure.message if node.failure else "",
    }
    for name, text in texts.items():
        if text:
            (into / name).write_text(f"{text}\n", encoding="utf-8", errors="replace")


def _diff(folder: RunFolder, parent: Node, node: Node) -> str:
    def lines(of: Node) -> list[str]:
        params = of.proposal.params if of.proposal else {}
        code = folder.read_code(of.id) if folder.code(of.id).exists() else ""
        return [*(f"# parameter {name} = {value!r}" for name, value in params.items()), *code.splitlines()]

    return "\n".join(difflib.unified_diff(lines(parent), lines(node), parent.name, node.name, lineterm=""))
