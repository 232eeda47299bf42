"""What a prompt recalls of the run so far. Each part has a fixed size, however large the tree grows."""

import re
from collections import Counter

from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.units import format_score

NOT_THE_CODES_FAULT = ("duplicate", "model")  # kinds of failure
_BEST, _LATEST, _LESSONS, _LOG_ENTRIES = 4, 4, 5, 8
_MISSING = re.compile(r"No module named '(\w+)'")
_RECENT = 300


def outcome(node: Node, tree: Tree) -> str:
    if node.failure:
        return f"failed: {node.failure.summary[:120]}"
    if node.score:
        return f"scored {format_score(node.score.value)}"
    if node.works:
        return f"stopped early, with a loss {tree.relative_loss(node) - 1:.1%} above the best"
    return "in progress"


def earlier_nodes(node: Node, tree: Tree, whole_run: bool) -> list[str]:
    """Describe the best and latest nodes, of the whole run or of this branch. A draft sees the other drafts."""
    if whole_run:
        nodes = tree.recalled()
    elif node.parent is None or node.branch is None:
        nodes = [tree.nodes[branch] for branch in list(tree.branches)]
    else:
        nodes = tree.branch(node.branch)
    nodes = [other for other in nodes if other.proposal and other.step not in ("tune", "blend")]
    best = sorted((other for other in nodes[:-_LATEST] if other.works), key=tree.relative_loss)[:_BEST]
    return [f"{other.name[:110]}: {outcome(other, tree)}" for other in best + nodes[-_LATEST:]]


def missing_packages(tree: Tree) -> list[str]:
    found = (_MISSING.search(node.failure.summary) for node in tree.recalled() if node.failure)
    return sorted({match[1][:40] for match in found if match})[:30]


def lessons(tree: Tree) -> list[str]:
    """Return the commonest recent errors in any branch, each with a fix that worked."""
    errors: Counter[str] = Counter()
    fixes = {}
    for node in tree.nodes[-_RECENT:]:
        if node.by_model and node.failure and node.failure.kind not in NOT_THE_CODES_FAULT:
            errors[node.failure.summary[:160]] += 1
        cause = tree.nodes[node.parent].failure if node.step == "debug" and node.parent is not None else None
        if cause and node.works and node.proposal:
            fixes[cause.summary[:160]] = f" Fixed by: {node.proposal.title}"
    return [error + fixes.get(error, "") for error, _ in errors.most_common(_LESSONS)]


def log_entries(tree: Tree, most: int | None = _LOG_ENTRIES) -> list[str]:
    reviewed = [node for node in (tree.recalled() if most else tree.nodes) if node.review is not None]
    return [f"{node.name[:110]}: {outcome(node, tree)}. {node.review}" for node in reviewed[-most if most else 0 :]]
