"""Lets one decision start several tunings, so that a large cluster doesn't wait for the driver."""

from dsray.core.interfaces import Capacity, Decision, Policy
from dsray.core.node import Request
from dsray.core.tree import Tree
from dsray.tuning.params import next_seed, suggest_near_best

_WORKERS_FOR_A_NODE, _LARGEST_BATCH = 4, 48


class TuneInBatches:
    def __init__(self, policy: Policy, seed: int) -> None:
        self._policy, self._seed = policy, seed

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        first = self._policy.decide(tree, capacity)
        if not isinstance(first, Request) or first.step != "tune" or first.idea.name or first.parent is None:
            return first
        parent = tree.nodes[first.parent]
        size = min(tree.workers // _WORKERS_FOR_A_NODE, _LARGEST_BATCH)
        if capacity.nodes_left is not None:  # the last nodes should build on results
            size = min(size, capacity.nodes_left // 4)
        if size < 2 or parent.gpu:
            return first
        seed = next_seed(self._seed, tree)
        reason = f"it was drawn near the branch's best values, beside node {len(tree.nodes)}"
        return [first] + [
            first.model_copy(update={"idea": first.idea.model_copy(update={"params": params}), "reason": reason})
            for params in suggest_near_best(parent, tree, seed, size - 1)
            if params != first.idea.params
        ]
