"""On a large table, drafts train on a sample, and the branches that do well get more and more rows."""

import math
from dataclasses import dataclass

from dsray.core.interfaces import Capacity, Decision, Policy
from dsray.core.node import Idea, Node, Request
from dsray.core.tree import Tree
from dsray.tasks.task import Task
from dsray.tuning.allocators import is_pruned

_FIRST_CELLS, _FEWEST_FIRST, _MOST_FIRST = 2_000_000, 20_000, 100_000
_LARGE = 400_000  # training rows
_FEWEST_NODES = 8
_GROWTH, _LEAST_GROWTH = 4, 1.8
_BYTES_FOR_A_CELL, _BYTES_FOR_LIBRARIES = 32, 300_000_000  # a job holds about four copies of its rows
_LEAST_GAIN = 0.002
_CLOSE_ENOUGH = 1.01  # to the best loss on as many rows


@dataclass(frozen=True)
class SampleSizes:
    """How many rows a node may train on."""

    whole: int
    first: int  # for a draft
    most: int  # that a worker's memory holds
    predicted: int  # rows, by every job

    @classmethod
    def of(cls, task: Task, memory: int, first: int | None) -> "SampleSizes":
        whole, columns = max(len(fold.train) for fold in task.folds), task.dataset.train.shape[1]
        fit = max(_FEWEST_FIRST, _rounded((memory - _BYTES_FOR_LIBRARIES) / _BYTES_FOR_A_CELL / columns))
        most = min(whole, fit) if _is_plain(task) else whole
        return cls(whole, min(first or most, most), most, len(task.folds[0].held) + len(task.dataset.test))


def draft_rows(task: Task, sample_first: bool, nodes: int | None) -> int | None:
    """Return the size of the sample to draft on, if the table is large and the run can spare nodes for that."""
    is_large = len(task.folds[0].train) > _LARGE and _is_plain(task) and task.spec.problem != "ranking"
    if not (sample_first and is_large) or (nodes or math.inf) < _FEWEST_NODES:
        return None
    rows = _rounded(_FIRST_CELLS / task.dataset.train.shape[1] / math.prod(task.kind.shape(1)))
    return max(_FEWEST_FIRST, min(rows, _MOST_FIRST))


def _is_plain(task: Task) -> bool:
    """Return whether it is a plain table. The recipes for series, media and texts bound their own work."""
    return task.kind.is_numeric and not (task.spec.series or task.spec.media)


class GrowingSamples:
    """Gives another policy's nodes their rows. A node trains on as many as its parent, so that the two compare."""

    def __init__(self, policy: Policy, sizes: SampleSizes, job_limit: float = math.inf) -> None:
        self._policy, self._sizes, self._job_limit = policy, sizes, job_limit

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        if capacity.for_builtin and (larger := self._grow(tree, capacity)):
            return larger
        if not isinstance(decision := self._policy.decide(tree, capacity), Request):
            return decision
        if decision.parent is not None:
            rows = self._rows(tree.nodes[decision.parent])
        elif decision.idea.kind == "start":
            rows = self._sizes.whole
        elif not tree.nodes and self._sizes.first < self._sizes.most:  # it brings the first submission
            rows = self._sizes.first // _GROWTH
        else:
            rows = self._sizes.first
        return decision.model_copy(update={"rows": self._or_all(min(rows, self._sizes.most))})

    def _grow(self, tree: Tree, capacity: Capacity) -> Request | None:
        """Ask for the best node that is worth more rows to be trained on them, if there is time."""
        bests = (best for branch in tree.branches if branch not in tree.dropped and (best := tree.best_of(branch)))
        for best in sorted(bests, key=tree.relative_loss):
            own, before = tree.branch(best.branch or 0), self._rows(best)
            if capacity.is_busy(best.gpu) or any(self._rows(node) > before for node in own):  # it is or was tried
                continue
            rows = self._sizes.most if before * _GROWTH * 1.5 > self._sizes.most else before * _GROWTH
            longest = min(capacity.longest_fold(best.gpu), self._job_limit)
            while rows > before * _LEAST_GROWTH and self._seconds(best, rows) > longest:
                rows = _rounded(rows * 0.75)
            is_worth_it = rows > before * _LEAST_GROWTH or before < rows == self._sizes.most
            seconds = self._seconds(best, rows)
            if is_worth_it and seconds <= longest and not self._is_behind(best, tree):
                name = f"on {'all ' * (rows == self._sizes.whole)}{rows:,} rows"
                idea = Idea(kind="rows", name=name, fold_seconds=round(seconds, 3), gpu=best.gpu)
                reason = f"Optuna's median pruner kept branch {best.branch} at {before:,} rows"
                return Request(step="improve", parent=best.id, idea=idea, rows=self._or_all(rows), reason=reason)
        return None

    def _is_behind(self, node: Node, tree: Tree) -> bool:
        """Return whether Optuna's pruner stops a branch, beside the others' best losses on no more rows."""
        parent = tree.nodes[node.parent] if node.parent is not None and node.request.idea.kind == "rows" else None
        if parent and tree.loss_ratio(node, parent) > 1 - _LEAST_GAIN:  # its last rows brought nothing
            return True
        losses: dict[int | None, float] = {}
        for other in tree.recalled():
            if other.works and self._step(other) <= self._step(node):
                losses[other.branch] = min(losses.get(other.branch, math.inf), tree.relative_loss(other))
        own = losses.pop(node.branch)
        if not losses or own <= min(losses.values()) * _CLOSE_ENOUGH:
            return False
        return is_pruned(own, list(losses.values()), self._step(node))

    def _seconds(self, node: Node, rows: int) -> float:
        """Estimate a fold's seconds on more rows. Predicting grows only as the model does."""
        whole, growth = node.fold_seconds or 0, rows / self._rows(node)
        predicting = min(whole * 0.9, (node.predict_seconds or 0) * self._sizes.predicted / 1000)
        return (whole - predicting) * growth + predicting * math.sqrt(growth)

    def _step(self, node: Node) -> int:
        return max(0, 1 + round(math.log(self._rows(node) / self._sizes.first, _GROWTH)))

    def _rows(self, node: Node) -> int:
        return node.request.rows or self._sizes.whole

    def _or_all(self, rows: int) -> int | None:
        return None if rows >= self._sizes.whole else rows


def _rounded(rows: float) -> int:
    return int(float(f"{rows:.2g}"))
