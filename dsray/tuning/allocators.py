"""Decides which branch gets the next node, and which branches get no more."""

import math
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import create_trial

from dsray.core.events import BranchDropped
from dsray.core.node import Author, Node
from dsray.core.options import SearchOptions
from dsray.core.tree import Tree
from dsray.tuning.studies import STUDY_NAME, WORST, rebuild_study, recent, value_of

_CLOSE_ENOUGH = 1.03  # a branch whose loss is within this factor of the leader's is never dropped
_WORTH_A_CALL = 1.1
_PER_DOUBLING = 0.005  # a node that costs twice as much must have a loss this much lower to rank the same


class Allocator(ABC):
    @abstractmethod
    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        """Choose one of the branches, each of which has a working node, and say why."""

    def drop(self, tree: Tree) -> BranchDropped | None:
        """Return a branch that is to get no more nodes."""
        return None


def make_allocator(options: SearchOptions, author: Author) -> Allocator:
    allocators: dict[str, Allocator] = {
        "optuna": OptunaAllocator(options, author),
        "greedy": GreedyAllocator(options.greedy_prob),
        "round_robin": RoundRobinAllocator(),
        "rank": RankAllocator(),
        "mcts": BanditAllocator(),
    }
    return allocators[options.allocator]


class GreedyAllocator(Allocator):
    """AIDE's rule: the branch that holds the best node. AutoMind's takes another now and then."""

    def __init__(self, chance: float = 1.0, why: str = "greedy") -> None:
        self._chance = chance
        self._why = why

    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        best, *others = _best_first(tree, branches)
        dice = random.Random(seed)
        if others and dice.random() >= self._chance:
            return (branch := dice.choice(others)), f"{self._why}: branch {branch} was drawn in place of the best"
        return best, f"{self._why}: branch {best} has the best node that can still be improved"


class RoundRobinAllocator(Allocator):
    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        branch = min(branches, key=lambda branch: tree.branches[branch][-1])
        return branch, f"round robin: branch {branch} has waited the longest"


class RankAllocator(Allocator):
    """Draws the branch in place k with a weight of 1/k."""

    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        ranked = _best_first(tree, branches)
        (branch,) = random.Random(seed).choices(ranked, [1 / place for place in range(1, len(ranked) + 1)])
        return branch, f"by rank: branch {branch} was drawn from place {ranked.index(branch) + 1} of {len(ranked)}"


class BanditAllocator(Allocator):
    """The selection rule of Monte Carlo tree search, UCT, applied to the branches."""

    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        ranked = sorted((node for branch in branches for node in tree.branch(branch)), key=tree.relative_loss)
        rewards: dict[int | None, list[float]] = {branch: [] for branch in branches}
        for place, node in enumerate(ranked):  # a pending node ranks last, which spreads the workers out
            rewards[node.branch].append(1 - place / len(ranked) if node.works else 0.0)
        bounds = {b: fmean(rewards[b]) + 0.5 * math.sqrt(math.log(len(ranked)) / len(rewards[b])) for b in branches}
        branch = max(branches, key=bounds.__getitem__)
        return branch, f"UCT: branch {branch} has the highest upper bound, {bounds[branch]:.2f}"


class OptunaAllocator(Allocator):
    """A TPE sampler funds branches, and a median pruner stops them."""

    def __init__(self, options: SearchOptions, author: Author) -> None:
        self._options = options
        self._author = author

    def fund(self, tree: Tree, branches: Sequence[int], seed: int) -> tuple[int, str]:
        """Choose by TPE. Each past node is a trial, whose parameter is its branch and whose value is its loss."""
        if self._author == "model":  # a call costs too much to spend on a weak parent
            best = min(_standing(tree, branch) for branch in branches)
            branches = [branch for branch in branches if _standing(tree, branch) <= best * _WORTH_A_CALL]
        # A sampler with no new results would send every free worker to the same branch.
        in_flight = Counter(tree.nodes[node].branch for node in tree.pending)
        branches = [b for b in branches if in_flight[b] < max(2, math.ceil(tree.workers * 0.6))] or branches
        # That a model broke a branch's code says nothing of what recipes can do there.
        nodes = [n for n in tree.recalled() if n.branch in branches and (n.works or n.request.author == self._author)]
        history = recent(nodes, tree)
        space = {"branch": CategoricalDistribution(branches)}
        trials = zip(history, ({"branch": node.branch} for node in history), self._values(history, tree), strict=True)
        # With few candidates TPE follows where the good trials are. With many it chases the least tried branch.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, n_ei_candidates=2)
        study = rebuild_study(sampler, space, trials)
        branch: int = study.ask(dict(space)).params["branch"]
        standing = _standing(tree, branch)
        rank = 1 + sum(_standing(tree, other) < standing for other in branches)
        return branch, (
            f"Optuna's TPE sampler chose branch {branch} from {len(history)} trials; it ranks {rank} of "
            f"{len(branches)} open branches, has had {len(tree.branches[branch])} nodes, and {_gap(standing)}"
        )

    def _values(self, nodes: list[Node], tree: Tree) -> list[float]:
        values = [value_of(node, tree) for node in nodes]
        if self._options.blend_reward:  # lowering the blend's loss is as good as beating the leader by as much
            values = [
                min(value, 1 - node.gain) if node.gain else value for node, value in zip(nodes, values, strict=True)
            ]
        if self._options.cost_aware:
            spent = [self._spent(node, tree) for node in nodes]
            usual = median(spent)
            values = [
                value + _PER_DOUBLING * math.log2(cost / usual) for value, cost in zip(values, spent, strict=True)
            ]
        return values

    def _spent(self, node: Node, tree: Tree) -> float:
        """Return what a node spent, as its share of the run's seconds and dollars."""
        seconds = node.seconds / ((tree.limits.seconds or max(tree.elapsed, 1)) * tree.workers)
        return seconds + (node.cost / tree.limits.dollars if tree.limits.dollars else 0) + 1e-9

    def drop(self, tree: Tree) -> BranchDropped | None:
        """Ask the pruner. Each branch is a trial, whose steps are its nodes and whose value is its best loss so far."""
        curves = {
            branch: [value_of(node, tree) for node in tree.branch(branch) if self._counts(node)]
            for branch in tree.branches
        }
        kept = {*tree.dropped, *(tree.nodes[node].branch for node in tree.blend_members if self._options.blend_reward)}
        for branch, curve in curves.items():
            if branch in kept or len(curve) < self._options.branch_patience or not _CLOSE_ENOUGH < min(curve) < WORST:
                continue
            step = len(curve)
            # Only rivals still in the race count, so the bar rises as the field thins.
            rivals = [min(c[:step]) for b, c in curves.items() if b != branch and b not in tree.dropped and c]
            if is_pruned(min(curve), [rival for rival in rivals if rival < WORST], step):
                reason = (
                    f"After {step} nodes, branch {branch} {_gap(min(curve))}, and is behind most other branches "
                    "(Optuna's median pruner)"
                )
                return BranchDropped(branch=branch, reason=reason)
        return None

    def _counts(self, node: Node) -> bool:
        """Return whether a node uses up its branch's patience. A model's failures don't, as they can be repaired."""
        return node.works or (node.status == "failed" and not node.by_model)


def is_pruned(value: float, rivals: list[float], step: int) -> bool:
    """Ask Optuna's median pruner about a loss, beside the rivals' at the same step."""
    study = optuna.create_study(
        study_name=STUDY_NAME,
        sampler=optuna.samplers.RandomSampler(0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=1),
    )
    study.add_trials(create_trial(value=rival, intermediate_values={step: rival}) for rival in rivals)
    trial = study.ask()
    trial.report(value, step)
    return trial.should_prune()


def _best_first(tree: Tree, branches: Sequence[int]) -> list[int]:
    return sorted(branches, key=lambda branch: _standing(tree, branch))


def _standing(tree: Tree, branch: int) -> float:
    return tree.relative_loss(best) if (best := tree.best_of(branch)) else math.inf


def _gap(relative_loss: float) -> str:
    if relative_loss <= 1:
        return "is in the lead"
    excess = f"{relative_loss - 1:.1%} above" if relative_loss < 10 else "over ten times"
    return f"has a best loss {excess} the leader's"
