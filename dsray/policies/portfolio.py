"""The tree policy for recipes on ordinary tables: it takes the step that should add most to the blend for its time."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dsray.core.interfaces import Capacity, Operator
from dsray.core.node import Idea, Node, Request, Step
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.policies.tree import TreePolicy, parents_for
from dsray.tuning.portfolio import Gains, Portfolio, name_of, name_of_node
from dsray.tuning.steps import choose_arm

_ARMS = 5  # in a study
_STORED, _LATEST = 4, 1  # trials of each arm: from the stored results, and from its own nodes
_UNKNOWN_GAIN = {"improve": 0.004, "tune": 0.0005}  # of an idea with no stored result, on a branch in the blend
_WORTH_A_TRY = 0.02  # of the largest expected gain, whether or not there is time for that
_ALWAYS_WORTH_IT = 0.0002
_NEW_BRANCH = 0.001  # added to a draft's gain, since it opens further ideas and this table may be unlike any stored
_FAR_BEHIND = 0.03  # of the leader's loss
_OVERHEAD, _OVERHEAD_SHARE, _UNHURRIED = 0.1, 0.005, 5.0  # seconds that are added to a fold's


@dataclass(frozen=True)
class Offer:
    step: Step
    parent: Node | None
    idea: Idea
    gains: Gains

    @property
    def arm(self) -> str:
        return _arm(self.step, self.parent.branch if self.parent else None, self.idea)


class PortfolioPolicy(TreePolicy):
    """Under `allocator: optuna` it chooses the branch and the step. Under another, only the idea within them."""

    def __init__(self, options: Options, operator: Operator, portfolio: Portfolio) -> None:
        super().__init__(options, "builtin", operator, portfolio.rows)
        self._portfolio = portfolio
        self._chooses_steps = options.allocator == "optuna"

    def _drafts_wanted(self, tree: Tree) -> int:
        """Return how many drafts go before any other step. Recipes that the user named or wrote always do."""
        wanted = super()._drafts_wanted(tree)
        if not self._chooses_steps or "all" not in self._options.recipes:
            return wanted
        drafts = self._operator.ideas("draft", None, tree)
        is_due = not self._has_begun(tree) or any(not self._portfolio.knows(idea.name) for idea in drafts)
        return wanted if is_due else 0

    def _has_begun(self, tree: Tree) -> bool:
        """Return whether a stored recipe is drafted. Until then there is no blend to add to."""
        return any(self._portfolio.knows(tree.nodes[branch].request.idea.name) for branch in tree.branches)

    def _drop(self, tree: Tree) -> None:
        """Drop no branch: one with little to add is never chosen."""

    def _ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        ideas = self._operator.ideas(step, parent, tree)
        if step in ("debug", "tune") or not self._has_begun(tree):
            return ideas
        forecast, overhead = self._forecast(tree), self._overhead(tree)
        offers = [self._offer(step, parent, idea, tree, forecast) for idea in ideas]
        return (offer.idea for offer in sorted(offers, key=lambda offer: -_rate(offer, overhead)))

    def _grow(self, tree: Tree, capacity: Capacity, dice: random.Random) -> Request | None:
        if not self._chooses_steps:
            return super()._grow(tree, capacity, dice)
        overhead, by_arm = self._overhead(tree), dict[str, Offer]()
        for offer in sorted(self._offers(tree, capacity), key=lambda offer: -_rate(offer, overhead)):
            by_arm.setdefault(offer.arm, offer)
        earned = defaultdict(list)
        for node in (node for node in tree.recalled() if node.works and node.parent is not None):
            earned[_arm(node.step, node.branch, node.request.idea)].append(node.gain / (_seconds(node) + overhead))
        while by_arm:
            seed, rewards = dice.randrange(2**31), {}
            for arm, offer in list(by_arm.items())[:_ARMS]:
                stored = offer.gains.draws(_STORED, seed) / (_seconds(offer.idea) + overhead)
                rewards[arm] = [*stored, *earned[arm][-_LATEST:]]
            offer = by_arm.pop(choose_arm(rewards, seed))
            reason = (
                f"Optuna's TPE sampler chose to {offer.arm}, among {len(rewards)} steps; "
                f"it is expected to lower the blend's loss by {offer.gains.expected:.2%}"
            )
            if offer.idea.name:
                parent = offer.parent.id if offer.parent else None
                return Request(step=offer.step, parent=parent, idea=offer.idea, reason=reason)
            if request := self._request("tune", offer.parent, tree, reason, capacity):
                return request
        return None

    def _offers(self, tree: Tree, capacity: Capacity) -> list[Offer]:
        """Return the steps that are worth taking now, and that could finish in time."""
        forecast, open_ideas = self._forecast(tree), list[tuple[Step, Node | None, Idea]]()
        if self._drafts_made(tree) < self._options.num_drafts:
            open_ideas += [("draft", None, idea) for idea in self._operator.ideas("draft", None, tree)]
        for branch in (branch for branch in tree.branches if branch not in tree.dropped):
            for parent in parents_for(branch, tree):
                open_ideas += [("improve", parent, idea) for idea in self._operator.ideas("improve", parent, tree)]
            if self._options.tune_prob and (best := tree.best_of(branch)):
                open_ideas += [("tune", best, idea) for idea in self._tunings(best, tree)]
        offers = [self._offer(step, start, idea, tree, forecast) for step, start, idea in open_ideas]
        least = min(_WORTH_A_TRY * max((offer.gains.expected for offer in offers), default=0), _ALWAYS_WORTH_IT)
        return [offer for offer in offers if offer.gains.expected >= least and capacity.fits(offer.idea)]

    def _tunings(self, parent: Node, tree: Tree) -> Iterator[Idea]:
        """Yield the stored values that the branch has not run, and an idea with no name for Optuna's own."""
        assert parent.branch is not None and parent.proposal is not None
        draft, space = tree.nodes[parent.branch], parent.proposal.space
        tried = {node.request.idea.name for node in tree.branch(draft.id)}
        for name, values in self._portfolio.values_for(draft.request.idea.name).items():
            suits = values.keys() == space.keys() and all(space[key].holds(value) for key, value in values.items())
            if suits and name not in tried and not parent.by_model:
                slowdown = self._portfolio.slowdown(f"{draft.request.idea.name}: {name}")
                seconds = round(_seconds(parent) * slowdown, 3)
                yield Idea(kind="params", name=name, params=values, fold_seconds=seconds, gpu=parent.gpu)
        if space:
            yield Idea(kind="params", fold_seconds=parent.fold_seconds, gpu=parent.gpu)

    def _offer(self, step: Step, parent: Node | None, idea: Idea, tree: Tree, forecast: dict[str, Gains]) -> Offer:
        if parent is None or parent.branch is None:
            gains = forecast.get(idea.name) or _certain(1.0)
            return Offer(step, None, idea, gains._replace(gains=gains.gains + _NEW_BRANCH))
        name, own = name_of(idea, parent.branch, tree), tree.branch(parent.branch)
        earlier = [node for node in own if node.step == step and node.request.idea.name == idea.name]
        if name in forecast and not parent.by_model and (idea.repeats or not earlier):
            gains = forecast[name]
        else:
            is_member = any(tree.nodes[member].branch == parent.branch for member in tree.blend_members)
            behind = 0.0 if is_member else (tree.relative_loss(parent) - 1) / _FAR_BEHIND
            gains = _certain(_UNKNOWN_GAIN[step] / (1 + behind) ** 2)
        # Each further try adds less, and less still if the earlier ones added nothing.
        fading = 1 + len(earlier) + 2 * sum(node.status != "pending" and not node.gain for node in earlier)
        return Offer(step, parent, idea, gains._replace(gains=gains.gains / fading))

    def _forecast(self, tree: Tree) -> dict[str, Gains]:
        """Pending nodes count as tried, so that workers get ideas that differ."""
        nodes = [n for n in tree.recalled() if n.status != "failed" and not (n.by_model or n.request.idea.repeats)]
        names = [name_of_node(node, tree) for node in nodes]
        pairs = zip(names, nodes, strict=True)
        return self._portfolio.forecast(names, {name: tree.relative_loss(node) for name, node in pairs if node.works})

    def _overhead(self, tree: Tree) -> float:
        """Return the seconds to add to each fold's, so that quick but useless ideas don't go first."""
        if tree.limits.seconds is None or not self._options.cost_aware:
            return _UNHURRIED
        return _OVERHEAD + _OVERHEAD_SHARE * tree.limits.seconds * tree.workers / (tree.start.task.folds + 1)


def _arm(step: Step, branch: int | None, idea: Idea) -> str:
    if branch is None:
        return f"draft {idea.name}"
    return f"train branch {branch} for longer" if idea.longer else f"{step} branch {branch}"


def _certain(gain: float) -> Gains:
    return Gains(np.array([gain]), np.ones(1))


def _seconds(work: Node | Idea) -> float:
    return work.fold_seconds or 0.0


def _rate(offer: Offer, overhead: float) -> float:
    return offer.gains.expected / (_seconds(offer.idea) + overhead)
