"""Decides which branch gets the next node, and which branches get no more."""

import math
from collections.abc import Sequence
from typing import Protocol

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import create_trial

from dsray.core.events import BranchDropped
from dsray.core.options import SearchOptions
from dsray.core.tree import Tree
from dsray.tuning.studies import WORST, rebuild_study, recent, value_of

_CLOSE_ENOUGH = 1.03  # a branch whose loss is within this factor of the leader's is never dropped


class Allocator(Protocol):
    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        """One of the branches, each of which has a working node, and the reason."""

    def drop(self, tree: Tree) -> BranchDropped | None: ...


def make_allocator(options: SearchOptions) -> Allocator:
    return OptunaAllocator(options.branch_patience) if options.allocator == "optuna" else GreedyAllocator()


class GreedyAllocator:
    """AIDE's rule: always the branch that holds the best node."""

    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        branch = min(branches, key=lambda branch: _standing(tree, branch))
        return branch, f"greedy: branch {branch} has the best node that can still be improved"

    def drop(self, tree: Tree) -> BranchDropped | None:
        return None


class OptunaAllocator:
    """A TPE sampler funds branches, and a median pruner stops them."""

    def __init__(self, patience: int) -> None:
        self._patience = patience

    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        """Each past node is a trial, whose one parameter is its branch and whose value is its relative loss."""
        history = recent([node for node in tree.nodes if node.branch in branches], tree)
        space = {"branch": CategoricalDistribution(branches)}
        # With few candidates TPE follows where the good trials are. With many it chases the least tried branch.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, n_ei_candidates=2)
        study = rebuild_study(sampler, space, ((node, {"branch": node.branch}) for node in history), tree)
        branch: int = study.ask(dict(space)).params["branch"]
        standing = _standing(tree, branch)
        rank = 1 + sum(_standing(tree, other) < standing for other in branches)
        return branch, (
            f"Optuna's TPE sampler chose branch {branch} from {len(history)} trials; it ranks {rank} of "
            f"{len(branches)} open branches, has had {len(tree.branches[branch])} nodes, and {_gap(standing)}"
        )

    def drop(self, tree: Tree) -> BranchDropped | None:
        """Each branch is a trial, whose steps are its finished nodes and whose value is its best loss so far."""
        curves = {
            branch: [value_of(node, tree) for node in tree.branch(branch) if node.status != "pending"]
            for branch in tree.branches
        }
        for branch, curve in curves.items():
            if branch in tree.dropped or len(curve) < self._patience or not _CLOSE_ENOUGH < min(curve) < WORST:
                continue
            step = len(curve)
            # Only rivals still in the race count, so the bar rises as the field thins.
            rivals = [min(c[:step]) for b, c in curves.items() if b != branch and b not in tree.dropped and c]
            if _is_pruned(min(curve), [rival for rival in rivals if rival < WORST], step):
                reason = (
                    f"Optuna's median pruner stopped branch {branch} after {step} nodes: it {_gap(min(curve))}, "
                    "and is behind the median of the other branches at that point"
                )
                return BranchDropped(branch=branch, reason=reason)
        return None


def _is_pruned(value: float, rivals: list[float], step: int) -> bool:
    study = optuna.create_study(
        sampler=optuna.samplers.RandomSampler(0), pruner=optuna.pruners.MedianPruner(n_startup_trials=1)
    )
    study.add_trials(create_trial(value=rival, intermediate_values={step: rival}) for rival in rivals)
    trial = study.ask()
    trial.report(value, step)
    return trial.should_prune()


def _standing(tree: Tree, branch: int) -> float:
    return tree.relative_loss(best) if (best := tree.best_of(branch)) else math.inf


def _gap(relative_loss: float) -> str:
    if relative_loss <= 1:
        return "is in the lead"
    excess = f"{relative_loss - 1:.1%} above" if relative_loss < 10 else "over ten times"
    return f"has a best loss {excess} the leader's"
