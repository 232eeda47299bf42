"""`auto` with a model: recipes keep the workers busy, and the model gets the share that it earns."""

import math

from dsray.core.interfaces import Capacity, Decision, Operator
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.policies.tree import TreePolicy, idle_streak
from dsray.tuning.allocators import Allocator, GreedyAllocator

_TRUSTED_FOR = 5  # fruitless nodes after a useful one
_LONGEST_REST = 10  # recipe nodes between two of a model that brings nothing
_SECONDS_SHARE = {True: 0.6, False: 0.15}  # by whether the model is trusted
_NODES_SHARE = {True: 0.6, False: 0.35}


class PairedPolicy:
    def __init__(self, options: Options, recipes: Operator, writer: Operator) -> None:
        self._recipes = TreePolicy(options, "builtin", recipes)
        # Tuning needs no model, so it belongs to the recipes' turn.
        self._model = _AfterRecipes(options.model_copy(update={"tune_prob": 0}), "model", writer)

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        alive = tree.model_stop is None
        if alive and _has_earned_a_node(tree) and not isinstance(decision := self._model.decide(tree, capacity), str):
            return decision
        decision = self._recipes.decide(tree, capacity)
        recipes_spent = (
            all(tree.nodes[node].request.author == "model" for node in tree.pending) and capacity.for_builtin
        )
        return self._model.decide(tree, capacity) if alive and isinstance(decision, str) and recipes_spent else decision


class _AfterRecipes(TreePolicy):
    """Plans a model's nodes: first an improvement of the recipes' best, and then a draft as every third node."""

    def _drafts_wanted(self, tree: Tree) -> int:
        return min(self._options.model_drafts, math.ceil(tree.by_author["model"] / 3))

    def _allocator_now(self, tree: Tree) -> Allocator:
        return (
            super()._allocator_now(tree) if tree.by_author["model"] else GreedyAllocator(why="the model's first node")
        )


def _has_earned_a_node(tree: Tree) -> bool:
    if tree.leader is None:
        return False
    recalled = tree.recalled()
    if not (own := [node for node in recalled if node.request.author == "model"]):
        return True
    pending = sum(node.status == "pending" for node in own)
    streak = idle_streak(own, tree)
    trusted = streak < min(_TRUSTED_FOR, len(own) - pending)
    if not trusted and (pending >= 2 or len(tree.nodes) - own[-1].id <= min(streak - _TRUSTED_FOR, _LONGEST_REST)):
        return False
    if tree.limits.nodes is not None and tree.by_author["model"] > _NODES_SHARE[trusted] * len(tree.nodes):
        return False
    return sum(node.seconds for node in own) <= _SECONDS_SHARE[trusted] * sum(node.seconds for node in recalled)
