"""The tree policy: draft some roots, repair what broke, and improve the branches that the allocator funds."""

import math
import random

from dsray.core.node import Node, Request, Step
from dsray.core.options import Options
from dsray.core.seams import Decision, Operator
from dsray.core.tree import Tree
from dsray.tuning.allocators import Allocator


class TreePolicy:
    def __init__(self, options: Options, operator: Operator, allocator: Allocator, workers: int) -> None:
        self._options = options
        self._operator = operator
        self._allocator = allocator
        self._workers = workers

    def decide(self, tree: Tree, nodes_left: int | None) -> Decision:
        dice = random.Random(f"{self._options.seed}:{len(tree.nodes)}")
        if dropped := self._allocator.drop(tree):
            return dropped
        wanted = self._drafts_wanted(tree)
        if len(tree.branches) < wanted and (draft := self._draft(tree, f"draft {len(tree.branches) + 1} of {wanted}")):
            return draft
        if nodes_left is not None and len(tree.pending) >= max(2, nodes_left / 2):
            return "wait"  # the last nodes should build on results, not run beside them
        repair = self._debug(tree, dice) if self._options.debug_prob else None
        if repair and dice.random() < self._options.debug_prob:
            return repair
        if request := self._grow(tree, dice) or repair:
            return request
        return "wait" if tree.pending else self._draft(tree, "no branch can be improved") or "done"

    def _drafts_wanted(self, tree: Tree) -> int:
        """A small budget keeps half of its nodes for improvements."""
        half = math.inf if tree.limits.nodes is None else max(2, tree.limits.nodes // 2)
        return int(min(self._options.num_drafts, half))

    def _draft(self, tree: Tree, reason: str) -> Request | None:
        return self._request("draft", None, tree, reason)

    def _debug(self, tree: Tree, dice: random.Random) -> Request | None:
        broken = sorted(tree.broken_leaves)
        dice.shuffle(broken)
        for node in (tree.nodes[node] for node in broken):
            if (
                node.failure
                and node.branch not in tree.dropped
                and _repairs(node, tree) < self._options.max_debug_depth
            ):
                reason = f"node {node.id} failed: {node.failure.summary}"
                if request := self._request("debug", node, tree, reason):
                    return request
        return None

    def _grow(self, tree: Tree, dice: random.Random) -> Request | None:
        bests = {
            branch: best for branch in tree.branches if branch not in tree.dropped and (best := tree.best_of(branch))
        }
        steps: list[Step] = ["improve", "tune"] if self._options.tune_prob else ["improve"]
        if dice.random() < self._options.tune_prob:
            steps.reverse()
        while bests:
            branch, reason = self._allocator.fund(tree, self._uncrowded(tree, list(bests)), dice.randrange(2**31))
            parent = bests.pop(branch)
            for step in steps:
                if request := self._request(step, parent, tree, reason):
                    return request
        return None

    def _uncrowded(self, tree: Tree, branches: list[int]) -> list[int]:
        """A sampler with no new results would send every free worker to the same branch."""
        if self._options.allocator == "greedy":
            return branches
        most = max(2, math.ceil(self._workers * 0.6))
        in_flight = [tree.nodes[node].branch for node in tree.pending]
        return [branch for branch in branches if in_flight.count(branch) < most] or branches

    def _request(self, step: Step, parent: Node | None, tree: Tree, reason: str) -> Request | None:
        idea = self._operator.idea(step, parent, tree)
        return (
            None if idea is None else Request(step=step, parent=parent.id if parent else None, idea=idea, reason=reason)
        )


def _repairs(node: Node, tree: Tree) -> int:
    """How many debug steps in a row led to this node."""
    return next(depth for depth, ancestor in enumerate(tree.lineage(node)) if ancestor.step != "debug")
