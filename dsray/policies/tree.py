"""The tree policy: draft some roots, repair what broke, and improve the branches that the allocator funds."""

import math
import random
from collections.abc import Iterator

from dsray.core.events import BranchDropped
from dsray.core.interfaces import Capacity, Decision, Operator, Policy
from dsray.core.node import Author, Idea, Node, Request, Step
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.tuning.allocators import Allocator, GreedyAllocator, make_allocator

_LATE = 0.8  # the share of the budget after which `late_focus` backs only the best
_PATIENCE, _LEAST_PATIENCE = 0.6, 30  # nodes, for the square root of the scored rows
_ROUNDS = 4  # of one node for each worker
_CHANCE_GAIN = 1.0  # of the loss, times the rows


class TreePolicy:
    """Plans the nodes of one author."""

    def __init__(self, options: Options, author: Author, operator: Operator, scored_rows: int = 0) -> None:
        self._options = options
        self._scored_rows = scored_rows
        self._author = author
        self._operator = operator
        self._allocator = make_allocator(options, author)

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        if not (capacity.for_model if self._author == "model" else capacity.for_builtin):
            return "wait"
        dice = random.Random(f"{self._options.seed}:{len(tree.nodes)}")
        if dropped := self._drop(tree):
            return dropped
        drafts = self._drafts_made(tree)
        if drafts < (wanted := self._drafts_wanted(tree)) and (
            draft := self._draft(tree, capacity, f"draft {drafts + 1} of {wanted}")
        ):
            return draft
        if self._has_converged(tree):
            return self._draft(tree, capacity, "no branch gains any more") or ("wait" if tree.pending else "converged")
        if capacity.nodes_left is not None and len(tree.pending) >= max(2, capacity.nodes_left / 2):
            return "wait"  # the last nodes should build on results, not run beside them
        repair = self._debug(tree, dice) if self._options.debug_prob else None
        if repair and dice.random() < self._options.debug_prob:
            return repair
        if request := self._break_stall(tree) or self._grow(tree, capacity, dice) or repair:
            return request
        return "wait" if tree.pending else self._draft(tree, capacity, "no branch can be improved") or "exhausted"

    def _drop(self, tree: Tree) -> BranchDropped | None:
        return self._allocator.drop(tree)

    def _has_converged(self, tree: Tree) -> bool:
        """Return whether recipes have long gained no more than chance would, so that more would only fit the folds."""
        patience, rows = self._options.patience, self._scored_rows
        if self._author == "model" or not rows or patience == "never" or (patience == "auto" and tree.limits.nodes):
            return False
        if patience == "auto":
            # Nodes that run together can't learn from one another, so many workers need more of them.
            patience = max(_LEAST_PATIENCE, round(_PATIENCE * math.sqrt(rows)), _ROUNDS * tree.workers)
        first = max(tree.resumed_at, len(tree.nodes) - 2 * patience - len(tree.pending))
        ended = (node for node in tree.nodes[first:] if node.status != "pending")
        latest = [node for node in sorted(ended, key=lambda node: (node.ended, node.id))[-patience:] if node.works]
        gains = (node.gain if tree.blend_members else float(node is tree.leader) for node in latest)
        return tree.finished - tree.resumed_at >= patience and sum(gains) < _CHANCE_GAIN * math.sqrt(patience) / rows

    def _drafts_made(self, tree: Tree) -> int:
        return sum(tree.nodes[branch].request.author == self._author for branch in tree.branches)

    def _drafts_wanted(self, tree: Tree) -> int:
        """Return how many drafts to make. A small budget keeps half of its nodes for improvements."""
        half = math.inf if tree.limits.nodes is None else max(2, tree.limits.nodes // 2)
        return int(min(self._options.num_drafts, half))

    def _allocator_now(self, tree: Tree) -> Allocator:
        late = self._options.late_focus and _share_spent(tree) > _LATE
        return GreedyAllocator(why="late in the run") if late else self._allocator

    def _draft(self, tree: Tree, capacity: Capacity, reason: str) -> Request | None:
        return self._request("draft", None, tree, reason, capacity)

    def _debug(self, tree: Tree, dice: random.Random) -> Request | None:
        broken = [tree.nodes[node] for node in sorted(tree.broken_leaves)]
        dice.shuffle(broken)
        for node in broken:
            open_to_repair = node.request.author == self._author and node.branch not in tree.dropped
            if open_to_repair and (request := self._repair(node, tree)):
                return request
        return None

    def _repair(self, node: Node, tree: Tree) -> Request | None:
        depth = next(depth for depth, ancestor in enumerate(tree.lineage(node)) if ancestor.step != "debug")
        if node.failure is None or depth >= self._options.max_debug_depth:
            return None
        return self._request("debug", node, tree, f"node {node.id} failed: {node.failure.summary}")

    def _break_stall(self, tree: Tree) -> Request | None:
        """Have the model merge two branches or rethink, in turn, when its last nodes brought nothing."""
        options, leader = self._options, tree.leader
        if self._author != "model" or leader is None:
            return None
        own = [node for node in tree.recalled() if node.request.author == "model"]
        responses = [node for node in own if node.step == "merge" or node.request.idea.kind == "rethink"]
        last = max([leader.id, *(node.id for node in responses)])
        since = [node for node in own if node.id > last]
        if (fruitless := idle_streak(since, tree)) < options.stall_after:
            return None
        reason = f"the last {fruitless} nodes brought nothing"
        rivals = [best for branch in tree.branches if branch != leader.branch and (best := tree.best_of(branch))]
        if options.merge_on_stall and rivals and not (options.reflect_on_stall and len(responses) % 2 == 0):
            other = min(rivals, key=tree.relative_loss)
            return Request(step="merge", parent=leader.id, other=other.id, author="model", reason=reason)
        if options.reflect_on_stall:
            return Request(step="improve", parent=leader.id, author="model", idea=Idea(kind="rethink"), reason=reason)
        return None

    def _grow(self, tree: Tree, capacity: Capacity, dice: random.Random) -> Request | None:
        if self._author == "model":  # it may write quicker code, and the workers will be free by then
            capacity = Capacity()
        bests = {branch: tree.best_of(branch) for branch in tree.branches if branch not in tree.dropped}
        branches = [branch for branch, best in bests.items() if best and capacity.fits(best)]
        steps: list[Step] = ["improve", "tune"] if self._options.tune_prob else ["improve"]
        if dice.random() < self._options.tune_prob:
            steps.reverse()
        while branches:
            branch, reason = self._allocator_now(tree).fund(tree, branches, dice.randrange(2**31))
            branches.remove(branch)
            for step in steps:
                own = step == "improve" and self._author == "builtin"
                for parent in parents_for(branch, tree) if own else [bests[branch]]:
                    if request := self._request(step, parent, tree, reason, capacity):
                        return request
        return None

    def _request(
        self, step: Step, parent: Node | None, tree: Tree, reason: str, capacity: Capacity | None = None
    ) -> Request | None:
        """Ask for the operator's best idea that can finish in time."""
        author: Author = "builtin" if step == "tune" else self._author
        for idea in self._ideas(step, parent, tree):
            if capacity is None or idea.fold_seconds is None or idea.fold_seconds <= capacity.longest_fold(idea.gpu):
                return Request(step=step, parent=parent.id if parent else None, author=author, idea=idea, reason=reason)
        return None

    def _ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        return self._operator.ideas(step, parent, tree)


class ChainPolicy(TreePolicy):
    """DS-Agent's shape: one node at a time, each going on from the last."""

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        if tree.pending or (tree.nodes and self._awaits_log(tree.nodes[-1])):
            return "wait"
        if tree.nodes and (repair := self._repair(tree.nodes[-1], tree)):
            return repair
        latest = next((node for node in reversed(tree.nodes) if node.works and node.step != "blend"), None)
        step = latest and self._request("improve", latest, tree, f"the chain goes on from node {latest.id}")
        return step or self._draft(tree, capacity, "the chain starts") or "exhausted"

    def _awaits_log(self, node: Node) -> bool:
        """Return whether a node's entry in the research log is still to come. Only a model's nodes get one."""
        logged = self._options.research_log and self._author == node.request.author == "model"
        return logged and node.review is None


class StartFirst:
    """Drafts the user's own solutions, and then leaves the search to another policy."""

    def __init__(self, starts: list[str], policy: Policy) -> None:
        self._starts = starts
        self._policy = policy

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        drafted = {tree.nodes[root].request.idea.name for root in tree.branches}
        if name := next((name for name in self._starts if name not in drafted), None):
            idea = Idea(kind="start", name=name)
            return Request(step="draft", idea=idea, reason="you gave it to start from")
        return self._policy.decide(tree, capacity)


def parents_for(branch: int, tree: Tree) -> list[Node]:
    """Return a branch's best node and, if a model wrote that, the best that a recipe's own changes apply to."""
    ranked = sorted((node for node in tree.branch(branch) if node.works), key=tree.relative_loss)
    own = [node for node in ranked if not node.by_model][:1]
    return ranked[:1] + own if ranked and ranked[0].by_model else own


def idle_streak(nodes: list[Node], tree: Tree) -> int:
    """Count the last finished nodes in a row that neither lead nor added to the blend."""
    finished = [node for node in reversed(nodes) if node.status != "pending"]
    return next((count for count, node in enumerate(finished) if node.gain > 0 or node is tree.leader), len(finished))


def _share_spent(tree: Tree) -> float:
    limits = tree.limits
    pairs = ((tree.elapsed, limits.seconds), (len(tree.nodes), limits.nodes), (tree.cost, limits.dollars))
    return max((spent / limit for spent, limit in pairs if limit), default=0.0)
