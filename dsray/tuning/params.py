"""Suggests values for a node's SPACE."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from dsray.core.code.space import Dimension, Param, without_defaults
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.tuning.studies import rebuild_study, recent, value_of

_ATTEMPTS = 30


def suggest_params(parent: Node, tree: Tree, seed: int) -> dict[str, Param] | None:
    """Return values that the parent's code has not run with, or None if there seem to be none left.

    The study holds the branch's nodes with the same SPACE: what suited earlier code is a good first guess.
    """
    assert parent.proposal is not None and parent.branch is not None
    space = parent.proposal.space
    if not space:
        return None
    params = {
        node.id: node.proposal.params
        for node in tree.branch(parent.branch)
        if node.proposal and without_defaults(node.proposal.space) == without_defaults(space)
    }
    author = _author(parent, tree)
    tried = [params[node] for node in params if _author(tree.nodes[node], tree) == author]
    history = [
        (node, params[node.id], value_of(node, tree)) for node in recent([tree.nodes[node] for node in params], tree)
    ]
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    study = rebuild_study(optuna.samplers.TPESampler(seed=seed, n_startup_trials=4), distributions, history)
    for _ in range(_ATTEMPTS):
        suggestion = {name: _tidy(value, space[name]) for name, value in study.ask(distributions).params.items()}
        if suggestion not in tried:
            return suggestion
        study.sampler = optuna.samplers.RandomSampler(seed := seed + 1)  # TPE would only repeat its favourite
    return None


def _author(node: Node, tree: Tree) -> int:
    """Return the node that wrote this node's code."""
    return next(ancestor.id for ancestor in tree.lineage(node) if ancestor.step != "tune")


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:
        return CategoricalDistribution(dimension.choices)
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _tidy(value: Param, dimension: Dimension) -> Param:
    short = float(f"{value:.4g}") if isinstance(value, float) else value
    return short if dimension.holds(short) else value
