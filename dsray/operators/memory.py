"""What a prompt recalls of the run so far. Each part has a fixed size, however large the tree grows."""

import itertools
import re
from collections import Counter

from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.strings import one_line
from dsray.core.utils.units import format_score

NOT_THE_CODES_FAULT = ("duplicate", "model")  # kinds of failure
_BEST, _LATEST, _LESSONS, _LOG_ENTRIES = 4, 4, 5, 8
_LEADERS, _SETBACKS, _GAINS, _ANCESTORS = 3, 4, 2, 30
_LONGEST_PLAN = 600
_NOISE = 0.001
_MISSING = re.compile(r"No module named '(\w+)'")
_RECENT = 300


def outcome(node: Node, tree: Tree) -> str:
    """Say how a node did: by itself, against the node that it changed, and against the leader."""
    if node.failure:
        return f"failed: {node.failure.summary[:120]}"
    if not node.works:
        return "in progress"
    if node.score:
        parts = [f"scored {format_score(node.score.value)}"]
    else:
        parts = [
            f"was stopped early. On the first fold alone it scored {format_score(node.folds[min(node.folds)].value)}"
        ]
    if (change := _change(node, tree)) is not None:
        parts.append(f"with a loss {_compared(change)} its parent's")
    if node is not tree.leader:
        parts.append(f"{'and' if change is not None else 'with a loss'} {_compared(tree.relative_loss(node))} the best")
    return ", ".join(parts) + (f". It lowered the blend's loss by {node.gain:.1%}" if node.gain else "")


def earlier_nodes(node: Node, tree: Tree, whole_run: bool) -> list[str]:
    """Describe the best and latest nodes, of the whole run or of this branch. A draft sees each branch's best."""
    if whole_run:
        nodes = tree.recalled()
    elif node.parent is None or node.branch is None:
        nodes = [tree.best_of(branch) or tree.nodes[branch] for branch in list(tree.branches)]
    else:
        nodes = [other for other in tree.branch(node.branch) if other.step != "tune"]
    nodes = [other for other in nodes if other.proposal and not (whole_run and other.step == "tune")]
    best = sorted((other for other in nodes[:-_LATEST] if other.works), key=tree.relative_loss)[:_BEST]
    return [f"{_origin(other, tree).name[:110]}: {outcome(other, tree)}" for other in best + nodes[-_LATEST:]]


def leaders(tree: Tree) -> list[str]:
    """Describe the best nodes of the best branches: how each began, and the changes that did the most for it."""
    bests = [best for branch in list(tree.branches) if (best := tree.best_of(branch))]
    lines = []
    for best in sorted(bests, key=tree.relative_loss)[:_LEADERS]:
        changes = {one.id: _change(one, tree) or 1.0 for one in itertools.islice(tree.lineage(best), _ANCESTORS)}
        gains = sorted((one for one, change in changes.items() if change < 1 - _NOISE), key=changes.__getitem__)
        steps = [f"\n  - It began as: {_plan(tree.nodes[best.branch or 0], tree)}"]
        steps += [f"\n  - Loss down {1 - changes[one]:.1%}: {_plan(tree.nodes[one], tree)}" for one in gains[:_GAINS]]
        lines.append(f"Node {best.id} {outcome(best, tree)}.{''.join(steps)}")
    return lines


def setbacks(tree: Tree) -> list[str]:
    """Describe the model's latest ideas, in any branch, that ran and brought nothing."""
    own = (node for node in reversed(tree.nodes[-_RECENT:]) if node.request.author == "model" and node.works)
    fruitless = (node for node in own if not (node.gain or node is tree.leader or (_change(node, tree) or 1) < 1))
    return [f"{_plan(node, tree)} It {outcome(node, tree)}." for node in itertools.islice(fruitless, _SETBACKS)]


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


def _change(node: Node, tree: Tree) -> float | None:
    """Return a node's loss over that of its nearest working ancestor, on the folds that both ran."""
    before = next((one for one in tree.lineage(node) if one is not node and one.works), None)
    return tree.loss_ratio(node, before) if before and node.works else None


def _compared(ratio: float) -> str:
    if abs(ratio - 1) < _NOISE / 2:
        return "level with"
    return f"{1 - ratio:.1%} below" if ratio < 1 else f"{min(ratio - 1, 9.99):.1%} above"


def _origin(node: Node, tree: Tree, passed: tuple[str, ...] = ("tune",)) -> Node:
    """Return the node that brought this one's idea."""
    return next(one for one in tree.lineage(node) if one.step not in passed or one.parent is None)


def _plan(node: Node, tree: Tree) -> str:
    proposal = _origin(node, tree, ("debug",)).proposal
    text = one_line((proposal.plan or proposal.title).replace("\n", ". ", 1).replace(".. ", ". ")) if proposal else ""
    return text if len(text) <= _LONGEST_PLAN else f"{text[:_LONGEST_PLAN]}..."
