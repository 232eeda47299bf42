"""A run's tree, and what the tree forgets: when each thing happened. Times are the run's own seconds."""

import fcntl
from collections import Counter, defaultdict
from statistics import fmean
from typing import Literal, NamedTuple

from dsray.core import events
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder

State = Literal["running", "ended", "killed"]


class JobSpan(NamedTuple):
    worker: int
    node: int
    start: float
    end: float
    stage: str


class Improvement(NamedTuple):
    """A new best score, and what had been spent by then."""

    node: int
    at: float
    dollars: float
    worker_seconds: float


class History:
    def __init__(self) -> None:
        self.tree = Tree()
        self.requested: dict[int, float] = {}  # by node
        self.finished: dict[int, float] = {}
        self.dropped: dict[int, float] = {}  # by branch
        self.jobs: list[JobSpan] = []
        self.advances: list[Improvement] = []
        self.acts: defaultdict[int, list[events.Acted]] = defaultdict(list)  # by node
        self.notices: Counter[str] = Counter()
        self.pool: events.WorkersReady | None = None  # at its largest
        self.resumes = 0

    def apply(self, entry: events.JournalEntry) -> None:
        self.tree.apply(entry)
        match event := entry.event:
            case events.RunResumed():
                self.resumes += 1
            case events.WorkersReady() if self.pool is None or event.workers > self.pool.workers:
                self.pool = event
            case events.Noticed():
                self.notices[event.message] += 1
            case events.NodeRequested():
                self.requested[event.node] = entry.elapsed
            case events.BranchDropped():
                self.dropped[event.branch] = entry.elapsed
            case events.Work():
                self._add_work(event, entry.elapsed)

    def state(self, folder: RunFolder) -> State:
        return "ended" if self.tree.stop else "running" if is_in_use(folder) else "killed"

    def ranked(self) -> list[Node]:
        """Return the nodes, the best first. One that ran only some folds follows all those that ran them all."""

        def rank(node: Node) -> tuple[float, ...]:
            return node.score is None, not node.works, standing(self.tree, node), not node.accepted, -(node.rating or 0)

        return sorted(self.tree.nodes, key=rank)

    def _add_work(self, event: events.Work, at: float) -> None:
        if isinstance(event, events.Acted):
            self.acts[event.node].append(event)
        if event.worker is not None and event.seconds:
            self.jobs.append(JobSpan(event.worker, event.node, round(at - event.seconds, 3), at, _stage(event)))
        if isinstance(event, events.NodeFinished):
            self.finished[event.node] = at
            if self.tree.best and self.tree.best.id == event.node:
                self.advances.append(Improvement(event.node, at, self.tree.cost, self.tree.seconds))


def is_in_use(folder: RunFolder) -> bool:
    """Return whether a run holds the journal's lock."""
    with folder.journal.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def score_of(node: Node) -> float | None:
    """Return a node's score, over the folds that it ran."""
    if node.score:
        return node.score.value
    return fmean(fold.value for fold in node.folds.values()) if node.folds and node.works else None


def reported_score(tree: Tree, winner: Node) -> float | None:
    """Return the run's score: the winner's, with any correction for having been chosen among many."""
    if tree.stop and tree.stop.winner == winner.id and tree.stop.score is not None:
        return tree.stop.score
    return score_of(winner)


def size_and_time(tree: Tree, node: Node) -> tuple[int | None, float | None]:
    """Return the bytes of the models that a node predicts new rows with, and their seconds for 1,000 rows."""
    if node.proposal and node.proposal.weights:
        sizes, times = zip(*(size_and_time(tree, tree.nodes[one]) for one in node.proposal.weights), strict=True)
        return None if None in sizes else sum(sizes), None if None in times else sum(times)
    folds: list[int | None] = [*[None] * node.refitted, *sorted(node.folds)]
    used = folds[:1] if tree.start.task.serves_one_model else folds
    if not node.works or not used:
        return None, None
    size = sum(node.model_bytes[fold] for fold in used) if node.model_bytes.keys() >= set(used) else None
    return size, node.predict_seconds and node.predict_seconds * len(used)


def standing(tree: Tree, node: Node) -> float:
    """Return a key to rank a node by. Lower is better, and a node with no score has infinity."""
    return tree.relative_loss(node) if node.works and (node.score or node.folds) else float("inf")


def _stage(event: events.Work) -> str:
    match event:
        case events.FoldScored():
            return f"fold {event.fold}"
        case events.NodeFinished():
            return "failed" if event.failure else "job"
        case events.NodeRefitted():
            return "refit"
        case events.Acted():
            return "step"
    return "sample"
