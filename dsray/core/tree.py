"""The state of a run: the fold of its journal."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from dsray.core import events
from dsray.core.code.space import Space
from dsray.core.node import Author, Call, Node, Proposal
from dsray.core.run_kinds import RUN_KINDS, RunKind

_TINY_LOSS = 1e-12
_LATEST, _BEST, _CHANGES = 100, 20, 40  # how many nodes of each kind a long branch is recalled by


class Tree:
    """Changed only by `apply`. Everything else reads it."""

    start: events.RunStarted
    limits: events.Limits
    started: float
    updated: float  # the time of the last entry

    def __init__(self, entries: Iterable[events.JournalEntry] = ()) -> None:
        self.nodes: list[Node] = []  # a node's id is its index
        self.branches: dict[int, list[int]] = {}
        self.dropped: dict[int, str] = {}
        self.pending: set[int] = set()
        self.parked: set[int] = set()
        self.blend_members: tuple[int, ...] = ()
        self.digests: dict[str, int] = {}  # the first node with each
        self.options: dict[str, Any] = {}
        self.model_stop: events.ModelStopped | None = None
        self.broken_leaves: set[int] = set()
        self.stop: events.RunStopped | None = None
        self.confined: bool | None = None  # None until workers have started
        self.threads = 1  # of each job
        self.workers = 1
        self.cost = self.charged = self.seconds = 0.0
        self.blend_is_stale = False  # a node was completed after the last blend
        self.resumed_at = 0  # how many nodes there were at the last resume
        self.completed = 0  # blends aside
        self.by_author: Counter[Author] = Counter()
        self._unpriced = 0
        self._recalled: dict[int, list[int]] = {}
        self._spaces: dict[int | None, Space] = {}
        self.elapsed = 0.0
        self._best: int | None = None
        self._leader: int | None = None
        for entry in entries:
            self.apply(entry)

    def apply(self, entry: events.JournalEntry) -> None:
        self.elapsed, self.updated = entry.elapsed, entry.time
        match event := entry.event:
            case events.RunStarted():
                self.start, self.limits, self.started = event, event.limits, entry.time
                self.options = dict(event.options)
                for call in event.task.calls:
                    self._count(call, 1)
            case events.RunResumed():
                self.limits, self.stop, self.model_stop = event.limits, None, None
                self.pending, self.parked = self.pending | self.parked, set()
                self.options |= event.options
                self.resumed_at = len(self.nodes)
            case events.WorkersReady():
                self.confined = event.confined and self.confined is not False
                self.threads, self.workers = event.threads, max(1, event.workers)
            case events.NodeRequested():
                self._add(event, entry.time)
            case events.NodeProposed():
                self._propose(event.node, event.proposal)
            case events.CallRecorded():
                self._charge(event.node, event.call)
            case events.ModelStopped():
                self.model_stop = event
            case events.NodeParked():
                self.pending.discard(event.node)
                self.parked.add(event.node)
            case events.NodeSampled():
                self._spend(event, estimate=event.estimate)
            case events.NodeBlended():
                self._update(event.node, gain=event.gain)
                self.blend_members = event.members
            case events.NodeReviewed():
                self._update(event.node, review=event.review, rating=event.rating, accepted=event.accepted)
            case events.Acted():
                self._spend(event)
            case events.FoldScored():
                self._score_fold(event)
            case events.NodeFinished():
                self._finish(event, entry.time)
            case events.NodeRefitted():
                self._spend(event, refitted=True, **self._saved(event, None))
            case events.BranchDropped():
                self.dropped[event.branch] = event.reason
            case events.RunStopped():
                self.stop = event

    def _add(self, event: events.NodeRequested, time: float) -> None:
        request = event.request
        by_model = request.author == "model" or (request.parent is not None and self.nodes[request.parent].by_model)
        if request.parent is not None:
            branch = self.nodes[request.parent].branch
            self.broken_leaves.discard(request.parent)
        else:
            branch = None if request.step == "blend" else event.node
        self.nodes.append(Node(event.node, branch, request, time, by_model=by_model))
        self.pending.add(event.node)
        self.by_author[request.author] += 1
        if branch is not None:
            self.branches.setdefault(branch, []).append(event.node)
            self._recalled.setdefault(branch, []).append(event.node)
            if len(self.branches[branch]) % _LATEST == 0:
                self._forget(branch)

    def _forget(self, branch: int) -> None:
        nodes = self.branch(branch)
        ended = [node for node in nodes if node.status != "pending"]
        earlier = ended[:-_LATEST]
        ranked = sorted((node for node in earlier if node.works), key=self.relative_loss)
        changes = [node for node in earlier if node.step != "tune" and not node.by_model][-_CHANGES:]
        kept = [*ranked[:_BEST], *[node for node in ranked if not node.by_model][:1], *changes]
        forgotten = {node.id for node in earlier} - {branch, *(node.id for node in kept)}
        self._recalled[branch] = [node.id for node in nodes if node.id not in forgotten]

    def _propose(self, node_id: int, proposal: Proposal) -> None:
        self.digests.setdefault(proposal.digest, node_id)
        branch = self.nodes[node_id].branch
        if self._spaces.get(branch) == proposal.space:  # most of a node's memory, and the same for most nodes
            proposal = proposal.model_copy(update={"space": self._spaces[branch]})
        self._spaces[branch] = proposal.space
        self._update(node_id, proposal=proposal)

    def _charge(self, node_id: int, call: Call) -> None:
        calls = self.nodes[node_id].calls
        for sign, counted in ((-1, calls.get(call.number)), (1, call)):
            if counted:
                self._count(counted, sign)
        self._update(node_id, calls=calls | {call.number: call})

    def _count(self, call: Call, sign: int) -> None:
        self.cost += sign * (call.cost or 0.0)
        self.charged = round(self.charged + sign * call.charged, 12)
        self._unpriced += sign * (call.cost is None)

    def _score_fold(self, event: events.FoldScored) -> None:
        node = self.nodes[event.node]
        self._spend(
            event,
            **self._saved(event, event.fold),
            folds=node.folds | {event.fold: event.score},
            fold_times=(*node.fold_times, round(event.seconds - event.embed_seconds, 2)),
            training_score=node.training_score if event.training_score is None else event.training_score,
        )

    def _saved(self, event: events.ModelSaved, fold: int | None) -> dict[str, Any]:
        node = self.nodes[event.node]
        sizes = node.model_bytes | ({fold: event.model_bytes} if event.model_bytes else {})
        return {"model_bytes": sizes, "predict_seconds": node.predict_seconds or event.predict_seconds}

    def _spend(self, work: events.Work, **changes: Any) -> Node:
        node, self.seconds = self.nodes[work.node], self.seconds + work.seconds
        spent = {"seconds": node.seconds + work.seconds, "gpu_seconds": node.gpu_seconds + work.gpu_seconds}
        return self._update(work.node, **spent, embed_seconds=node.embed_seconds + work.embed_seconds, **changes)

    def _update(self, node_id: int, **changes: Any) -> Node:
        self.nodes[node_id] = replace(self.nodes[node_id], **changes)
        return self.nodes[node_id]

    def _finish(self, event: events.NodeFinished, time: float) -> None:
        outcome = {"status": event.status, "score": event.score, "failure": event.failure, "verdict": event.verdict}
        node = self._spend(event, ended=time, **outcome)
        self.pending.discard(node.id)
        if node.status == "failed":
            self.broken_leaves.add(node.id)
            if len(self.broken_leaves) > _LATEST:  # those that were never repaired
                self.broken_leaves.remove(min(self.broken_leaves))
        if node.status == "complete":
            self.blend_is_stale = node.step != "blend"
            self.completed += node.step != "blend"
        if _loss(node) < _loss(self.best):
            self._best = node.id
        if node.step != "blend" and _loss(node) < _loss(self.leader):
            self._leader = node.id

    @property
    def kind(self) -> RunKind:
        return RUN_KINDS[self.options.get("playbook", "search")]

    @property
    def finished(self) -> int:
        return len(self.nodes) - len(self.pending) - len(self.parked)

    @property
    def calls(self) -> Iterator[Call]:
        return itertools.chain(self.start.task.calls, *(node.calls.values() for node in self.nodes))

    @property
    def cost_complete(self) -> bool:
        return not self._unpriced

    @property
    def best(self) -> Node | None:
        """The best complete node, blends included."""
        return None if self._best is None else self.nodes[self._best]

    @property
    def winner(self) -> Node | None:
        """The winner, or the best so far while the run goes on."""
        return self.best if self.stop is None or self.stop.winner is None else self.nodes[self.stop.winner]

    @property
    def leader(self) -> Node | None:
        """The best complete node that is not a blend."""
        return None if self._leader is None else self.nodes[self._leader]

    def branch(self, branch: int) -> list[Node]:
        """Return a branch's nodes. A long one gives its best and latest, so that decisions stay quick."""
        return [self.nodes[node] for node in self._recalled[branch]]

    def recalled(self) -> list[Node]:
        """Return what `branch` gives for all branches, in order."""
        return [self.nodes[node] for node in sorted(itertools.chain(*list(self._recalled.values())))]

    def best_of(self, branch: int) -> Node | None:
        return min((node for node in self.branch(branch) if node.works), key=self.relative_loss, default=None)

    def helped(self, node: Node) -> bool:
        """Return whether a node beat its parent."""
        return node.parent is not None and self.relative_loss(node) < self.relative_loss(self.nodes[node.parent])

    def loss_ratio(self, node: Node, other: Node) -> float:
        """Return one working node's loss over another's, on the rows that both predicted."""
        if node.score and other.score:
            return _ratio(node.score.loss, other.score.loss)
        shared = node.folds.keys() & other.folds.keys()
        return _ratio(*(sum(one.folds[fold].loss for fold in shared) for one in (node, other)))

    def lineage(self, node: Node) -> Iterator[Node]:
        """Yield the node, its parent, and so on up to its draft."""
        yield node
        while node.parent is not None:
            node = self.nodes[node.parent]
            yield node

    def relative_loss(self, node: Node) -> float:
        """Return the node's loss over the leader's, on the rows that both predicted. Infinite without a result."""
        if not node.works:
            return math.inf
        if (leader := self.leader) is None:
            return 1.0
        ratio = self.loss_ratio(node, leader)
        return ratio if node.score else max(ratio, 1 + 1e-9)  # one lucky fold never outranks the leader


def _ratio(loss: float, other: float) -> float:
    """Divide one loss by another. A script's score can be on any scale, so this keeps the order below 0 too."""
    return 1 + (loss - other) / (abs(other) + _TINY_LOSS)


def _loss(node: Node | None) -> float:
    return node.score.loss if node and node.score else math.inf
