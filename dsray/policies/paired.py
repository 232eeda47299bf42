"""`auto` with a model: recipes keep the workers busy, and the model gets the share that it earns."""

import random

from dsray.core.interfaces import Capacity, Decision, Operator, Policy
from dsray.core.node import Request
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.policies.tree import TreePolicy, idle_streak
from dsray.tuning.calls import choose_parent, choose_step

_TRUSTED_FOR = 5  # fruitless nodes after a useful one
_LONGEST_REST = 10  # recipe nodes between two of a model that brings nothing
_SECONDS_SHARE = {True: 0.6, False: 0.15}  # by whether the model is trusted
_NODES_SHARE = {True: 0.6, False: 0.35}


class PairedPolicy:
    def __init__(self, options: Options, recipes: Policy, writer: Operator) -> None:
        self._recipes = recipes
        self._model = _AfterRecipes(options, "model", writer)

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
    """Plans a model's nodes. Optuna chooses between a draft and an improvement, and among the strong parents."""

    def _drafts_wanted(self, tree: Tree) -> int:
        return 0

    def _draft(self, tree: Tree, capacity: Capacity, reason: str) -> Request | None:
        is_allowed = self._options.model_drafts is None or self._drafts_made(tree) < self._options.model_drafts
        return super()._draft(tree, Capacity(), reason) if is_allowed else None

    def _grow(self, tree: Tree, capacity: Capacity, dice: random.Random) -> Request | None:
        step, reason = choose_step(tree, dice.randrange(2**31))
        if step == "draft" and (draft := self._draft(tree, capacity, reason)):
            return draft
        if not (chosen := choose_parent(tree, dice.randrange(2**31))):
            return None
        parent, why = chosen
        return self._request("improve", parent, tree, f"{reason}; {why}" if step == "improve" else why)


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
