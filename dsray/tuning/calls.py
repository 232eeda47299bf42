"""Decides what a model's next call is spent on, a draft or an improvement, from what its earlier calls returned."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import optuna
from optuna.distributions import CategoricalDistribution

from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.tuning.studies import rebuild_study, recent

Choice = TypeVar("Choice", int, str)

_NEAR, _NEAR_IN_BLEND = 1.05, 1.15  # a parent's loss over the leader's
_MOST_PARENTS = 3
_WEIGHT_OF_LOSS = 0.02  # beside what a call added to the blend, so that it mostly settles ties


def choose_step(tree: Tree, seed: int) -> tuple[str, str]:
    """Return `draft` or `improve`, and why. Each is tried once, the draft first."""
    returns = call_returns(tree)
    for step in ("draft", "improve"):
        if all(node.step != step for node, _ in returns):
            return step, f"the model's first {step}"
    step = _sample(["draft", "improve"], [(node, str(node.step), value) for node, value in returns], seed)
    return step, f"Optuna's TPE sampler chose to {step}, from what {len(returns)} nodes returned"


def choose_parent(tree: Tree, seed: int) -> tuple[Node, str] | None:
    """Return a node that is worth a call, and why: one near the leader, or fairly near and in the blend."""
    blended = {tree.nodes[member].branch for member in tree.blend_members}
    bests = [best for branch in tree.branches if (best := tree.best_of(branch))]
    near = [best for best in bests if tree.relative_loss(best) <= (_NEAR_IN_BLEND if best.branch in blended else _NEAR)]
    parents = {node.branch or 0: node for node in sorted(near, key=tree.relative_loss)[:_MOST_PARENTS]}
    if not parents:
        return None
    history = [(node, node.branch or 0, value) for node, value in call_returns(tree) if node.branch in parents]
    first = next(iter(parents))
    if all(node.step == "draft" or branch != first for node, branch, _ in history):
        return parents[first], f"node {parents[first].id} leads, and the model has not worked on its branch"
    parent = parents[_sample(list(parents), history, seed)]
    return (
        parent,
        f"node {parent.id} is one of the {len(parents)} near the lead, and was drawn from {len(history)} trials",
    )


def call_returns(tree: Tree) -> list[tuple[Node, float]]:
    """Return the model's drafts and improvements, each with a value that is lower the more it brought.

    A node is credited with its repairs and tunes, and with what recipes added to it.
    """
    credited: defaultdict[int, list[Node]] = defaultdict(list)
    for node in tree.recalled():
        if node.by_model:
            paid = (one for one in tree.lineage(node) if one.request.author == "model" and one.step != "debug")
            credited[next(paid, node).id].append(node)
    calls = recent([tree.nodes[node] for node in sorted(credited) if tree.nodes[node].step != "merge"], tree)

    def value(nodes: list[Node]) -> float:
        behind = min(2.0, *map(tree.relative_loss, nodes)) - 1
        return _WEIGHT_OF_LOSS * behind - sum(node.gain for node in nodes)

    return [(node, value(credited[node.id])) for node in calls if node.step in ("draft", "improve")]


def _sample(choices: Sequence[Choice], history: list[tuple[Node, Choice, float]], seed: int) -> Choice:
    space = {"choice": CategoricalDistribution(choices)}
    # With few candidates TPE follows where the good trials are. With many it chases the least tried choice.
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, n_ei_candidates=2)
    study = rebuild_study(sampler, space, ((node, {"choice": choice}, value) for node, choice, value in history))
    chosen: Choice = study.ask(dict(space)).params["choice"]
    return chosen
