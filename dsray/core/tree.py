"""The state of a run: the fold of its journal."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from dsray.core import events
from dsray.core.node import Node

_TINY_LOSS = 1e-12


class Tree:
    """Changed only by `apply`. Everything else reads it."""

    start: events.RunStarted
    limits: events.Limits
    started: float

    def __init__(self, entries: Iterable[events.Entry] = ()) -> None:
        self.nodes: list[Node] = []  # a node's id is its index
        self.branches: dict[int, list[int]] = {}
        self.dropped: dict[int, str] = {}
        self.pending: set[int] = set()
        self.broken_leaves: set[int] = set()
        self.stop: events.RunStopped | None = None
        self.confined: bool | None = None  # None until workers have started
        self.elapsed = 0.0
        self._best: int | None = None
        self._leader: int | None = None
        for entry in entries:
            self.apply(entry)

    def apply(self, entry: events.Entry) -> None:
        self.elapsed = entry.elapsed
        match event := entry.event:
            case events.RunStarted():
                self.start, self.limits, self.started = event, event.limits, entry.time
            case events.RunResumed():
                self.limits, self.stop = event.limits, None
            case events.WorkersReady():
                self.confined = event.confined and self.confined is not False
            case events.NodeRequested():
                self._add(event, entry.time)
            case events.NodeProposed():
                self._update(event.node, 0, proposal=event.proposal)
            case events.FoldScored():
                self._update(event.node, event.seconds, folds=self.nodes[event.node].folds | {event.fold: event.score})
            case events.NodeFinished():
                self._finish(event, entry.time)
            case events.NodeRefitted():
                self._update(event.node, event.seconds, refitted=True)
            case events.BranchDropped():
                self.dropped[event.branch] = event.reason
            case events.RunStopped():
                self.stop = event

    def _add(self, event: events.NodeRequested, time: float) -> None:
        request = event.request
        if request.parent is not None:
            branch = self.nodes[request.parent].branch
            self.broken_leaves.discard(request.parent)
        else:
            branch = None if request.step == "blend" else event.node
        self.nodes.append(Node(event.node, branch, request, time))
        self.pending.add(event.node)
        if branch is not None:
            self.branches.setdefault(branch, []).append(event.node)

    def _update(self, node_id: int, more_seconds: float, **changes: Any) -> Node:
        node = self.nodes[node_id]
        self.nodes[node_id] = replace(node, seconds=node.seconds + more_seconds, **changes)
        return self.nodes[node_id]

    def _finish(self, event: events.NodeFinished, time: float) -> None:
        outcome = {"status": event.status, "score": event.score, "failure": event.failure, "verdict": event.verdict}
        node = self._update(event.node, event.seconds, ended=time, **outcome)
        self.pending.discard(node.id)
        if node.status == "failed":
            self.broken_leaves.add(node.id)
        if _loss(node) < _loss(self.best):
            self._best = node.id
        if node.step != "blend" and _loss(node) < _loss(self.leader):
            self._leader = node.id

    @property
    def finished(self) -> int:
        return len(self.nodes) - len(self.pending)

    @property
    def cost(self) -> float:
        return math.fsum(node.cost for node in self.nodes)

    @property
    def best(self) -> Node | None:
        """The best complete node, blends included."""
        return None if self._best is None else self.nodes[self._best]

    @property
    def leader(self) -> Node | None:
        """The best complete node that is not a blend."""
        return None if self._leader is None else self.nodes[self._leader]

    def branch(self, branch: int) -> list[Node]:
        return [self.nodes[node] for node in self.branches[branch]]

    def best_of(self, branch: int) -> Node | None:
        return min((node for node in self.branch(branch) if node.works), key=self.relative_loss, default=None)

    def lineage(self, node: Node) -> Iterator[Node]:
        """The node, its parent, and so on up to its draft."""
        yield node
        while node.parent is not None:
            node = self.nodes[node.parent]
            yield node

    def relative_loss(self, node: Node) -> float:
        """The node's loss over the leader's, on the rows that both predicted. Infinite without a result."""
        if not node.works:
            return math.inf
        if (leader := self.leader) is None:
            return 1.0
        if node.score is not None:
            return (node.score.loss + _TINY_LOSS) / (_loss(leader) + _TINY_LOSS)
        own, leaders = (sum(n.folds[fold].loss for fold in node.folds) for n in (node, leader))
        return max((own + _TINY_LOSS) / (leaders + _TINY_LOSS), 1 + 1e-9)  # one lucky fold never outranks the leader


def _loss(node: Node | None) -> float:
    return node.score.loss if node and node.score else math.inf
