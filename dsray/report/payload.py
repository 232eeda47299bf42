"""The data that the page's script draws from, packed small."""

import base64
import gzip
from typing import Any

from pydantic_core import to_json

from dsray.core.node import Node
from dsray.journal.history import score_of, size_and_time, standing
from dsray.report import words
from dsray.report.behaviour import Behaviour
from dsray.report.overview import Overview
from dsray.report.trust import runner_up

# Characters over the whole page. Packed, they take a third as much or less.
_CODE_ROOM, _LOG_ROOM, _PROSE_ROOM = 12_000_000, 4_000_000, 3_000_000
_LONGEST_TEXT = 200_000
_MOST_JOBS = 20_000


def packed(overview: Overview, behaviour: Behaviour) -> str:
    """Pack data as gzipped JSON in base 64, in which no user's text can end the element that holds it."""
    history, tree, winner = overview.history, overview.history.tree, overview.winner
    ends = [winner, *(member for member, _ in overview.members)] if winner else []
    path = {node.id: node for end in ends for node in tree.lineage(end)}
    lines, codes = _codes(overview, [*path.values(), *overview.ranked])
    rival = winner and runner_up(tree, winner)
    data = {
        "metric": tree.start.task.metric,
        "scored": tree.start.task.scored,
        "folds": tree.start.task.folds,
        "elapsed": tree.elapsed,
        "dollars": tree.cost,
        "workerSeconds": tree.seconds,
        "winner": winner and winner.id,
        "rival": rival and rival.id,
        "path": list(path),
        "ranked": [node.id for node in overview.ranked],
        "branches": [branch.root.id for branch in overview.branches],
        "dropped": [[branch, at, tree.dropped[branch]] for branch, at in history.dropped.items()],
        "advances": history.advances,
        "jobs": history.jobs[-_MOST_JOBS:],
        "direction": tree.start.task.direction,
        "classifier": behaviour.classifier,
        "dependence": behaviour.importance.curves if behaviour.importance else [],
        "residuals": behaviour.residuals,
        "forecasts": behaviour.forecasts,
        "byStep": behaviour.by_step,
        "nodes": [_node(overview, node) | {"code": codes.get(node.id)} for node in tree.nodes],
        "lines": lines,
    }
    return base64.b64encode(gzip.compress(to_json(data, inf_nan_mode="null"), 3, mtime=0)).decode()


def _node(overview: Overview, node: Node) -> dict[str, Any]:
    tree, proposal = overview.history.tree, node.proposal
    prose, log = (min(_LONGEST_TEXT, room // len(tree.nodes)) for room in (_PROSE_ROOM, _LOG_ROOM))
    acts = overview.history.acts.get(node.id, [])
    return {
        "name": node.name[:200],
        "parent": node.parent,
        "other": node.request.other,
        "branch": node.branch,
        "status": node.status,
        "state": words.state_of(node),
        "score": score_of(node),
        "standing": standing(tree, node),
        "folds": {fold: float(f"{score.value:.7g}") for fold, score in node.folds.items()},
        "at": overview.history.requested[node.id],
        "ended": overview.history.finished.get(node.id),
        "seconds": round(node.seconds, 3),
        "gpuSeconds": round(node.gpu_seconds, 3),
        "cost": node.cost,
        **dict(zip(("bytes", "predictSeconds"), size_and_time(tree, node), strict=True)),
        "calls": len(node.calls),
        "priced": all(call.cost is not None for call in node.calls.values()),
        "reason": _start(node.request.reason, prose),
        "plan": _start(proposal.plan if proposal else "", prose),
        "params": {name: _figure(value) for name, value in proposal.params.items()} if proposal else {},
        "weights": proposal.weights if proposal else {},
        "verdict": _start(node.verdict, prose),
        "review": _start(node.review or "", prose),
        "error": _end(node.failure.message if node.failure else "", prose),
        "rating": node.rating,
        "accepted": node.accepted,
        "acts": [
            [act.agent[:100], act.action[:100], _start(act.summary, prose // len(acts)), act.failed] for act in acts
        ],
        "log": _log(overview.folder.read_logs(node.id), log),
    }


def _codes(overview: Overview, by_importance: list[Node]) -> tuple[list[str], dict[int, list[int] | str]]:
    """Pack the nodes' code, with each distinct line stored once. Code that has no room becomes a note."""
    lines: dict[str, int] = {}
    codes: dict[int, list[int] | str] = {}
    room = _CODE_ROOM
    for node in by_importance:
        if node.id in codes or not (file := overview.folder.code(node.id)).exists():
            continue
        if room <= 0:
            codes[node.id] = f"This page has no room for it. See {file.relative_to(overview.folder.path)}."
            continue
        own = file.read_text(encoding="utf-8", errors="replace").splitlines()
        room -= 2 * len(own) + sum(len(line) for line in own if line not in lines)
        codes[node.id] = [lines.setdefault(line, len(lines)) for line in own]
    return list(lines), codes


def _log(texts: dict[str, str], room: int) -> str:
    """Return the end of each job's output."""
    return "\n\n".join(f"── {name} ──\n{_end(text, room // len(texts))}" for name, text in texts.items() if text)


def _figure(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _start(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[:room]} [the rest is in the journal]"


def _end(text: str, room: int) -> str:
    return text if len(text) <= room else f"[the start is in the run folder]\n{text[len(text) - room :]}"
