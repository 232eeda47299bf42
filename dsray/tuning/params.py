"""Suggests values for a node's SPACE."""

import math
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from dsray.core.code.space import Dimension, Param, ranges_of
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.tuning.studies import rebuild_study, recent, value_of

_ATTEMPTS = 30
_FEWEST_TRIALS, _BEST_SHARE, _MOST_BEST = 4, 0.15, 8
_MARGIN, _LEAST_MARGIN = 0.3, 0.02  # of the best trials' range, and of the whole


def next_seed(run_seed: int, tree: Tree) -> int:
    """Return the sampler's seed for the tree's next node."""
    return (run_seed * 100_003 + len(tree.nodes)) % 2**31


def suggest_params(parent: Node, tree: Tree, seed: int) -> dict[str, Param] | None:
    """Return values that the parent's code has not run with, or None if there seem to be none left.

    The study holds the branch's nodes with the same SPACE: what suited earlier code is a good first guess.
    """
    assert parent.proposal is not None
    if not (space := parent.proposal.space):
        return None
    params, tried = _trials(parent, tree)
    history = [
        (node, params[node.id], value_of(node, tree)) for node in recent([tree.nodes[node] for node in params], tree)
    ]
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_FEWEST_TRIALS)
    study = rebuild_study(sampler, distributions, history)
    for _ in range(_ATTEMPTS):
        suggestion = {name: _tidy(value, space[name]) for name, value in study.ask(distributions).params.items()}
        if suggestion not in tried:
            return suggestion
        study.sampler = optuna.samplers.RandomSampler(seed := seed + 1)  # TPE would only repeat its favourite
    return None


def suggest_near_best(parent: Node, tree: Tree, seed: int, count: int) -> list[dict[str, Param]]:
    """Return up to `count` new sets of values, drawn from around the branch's best trials.

    With no new result between them, TPE's suggestions would be alike, and each would take milliseconds.
    """
    assert parent.proposal is not None
    space, (params, tried) = parent.proposal.space, _trials(parent, tree)
    ranked = sorted((tree.nodes[node] for node in params if tree.nodes[node].works), key=tree.relative_loss)
    best = [params[node.id] for node in ranked[: min(_MOST_BEST, max(2, round(len(ranked) * _BEST_SHARE)))]]
    distributions = {
        name: _distribution(_around([one[name] for one in best], dimension) if ranked[_FEWEST_TRIALS:] else dimension)
        for name, dimension in space.items()
    }
    study, found = rebuild_study(optuna.samplers.RandomSampler(seed), distributions, ()), []
    for _ in range(count):
        suggestion = {name: _tidy(value, space[name]) for name, value in study.ask(distributions).params.items()}
        if suggestion not in tried and suggestion not in found:
            found.append(suggestion)
    return found


def _trials(parent: Node, tree: Tree) -> tuple[dict[int, dict[str, Param]], list[dict[str, Param]]]:
    """Return the values of the branch's nodes with the parent's SPACE, and those that its own code has run with."""
    assert parent.proposal is not None and parent.branch is not None
    ranges, author = ranges_of(parent.proposal.space), _author(parent, tree)
    params = {
        node.id: node.proposal.params
        for node in tree.branch(parent.branch)
        if node.proposal and ranges_of(node.proposal.space) == ranges
    }
    return params, [params[node] for node in params if _author(tree.nodes[node], tree) == author]


def _around(values: list[Any], dimension: Dimension) -> Dimension:
    """Return the part of a range that holds these values, with a margin."""
    if dimension.choices:
        return dimension
    low, high, first, last = map(
        math.log if dimension.log else float, (min(values), max(values), dimension.low, dimension.high)
    )
    margin = max(_MARGIN * (high - low), _LEAST_MARGIN * (last - first))
    low, high = map(math.exp if dimension.log else float, (low - margin, high + margin))
    low, high = (math.floor(low), math.ceil(high)) if dimension.whole else (low, high)
    ends = (max(low, dimension.low), min(high, dimension.high))
    low, high = ends if dimension.whole else map(float, ends)
    return Dimension(low=low, high=high, log=dimension.log)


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
