"""The interfaces that the engine is written against."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, Protocol

from dsray.core.events import BranchDropped, JournalEntry, ModelStopped, Noticed, WorkersReady
from dsray.core.jobs import Job, JobResult
from dsray.core.node import Failure, Idea, Node, Proposal, Request, Step
from dsray.core.tree import Tree

Decision = Request | BranchDropped | Literal["wait", "exhausted", "done"]
WorkerEvent = WorkersReady | Noticed | Exception


@dataclass(frozen=True)
class Capacity:
    """What the engine could start now."""

    nodes_left: int | None = None
    for_builtin: bool = True  # a worker is about to be idle
    for_model: bool = True  # one would be, by the time that a model has answered
    fold_seconds: float = math.inf  # a node whose folds take longer would not finish in time
    gpu_fold_seconds: float = math.inf  # the same, for a node that asks for a GPU
    busy: frozenset[bool] = frozenset()  # holds True if the workers for such nodes have enough to do, False for others

    def longest_fold(self, gpu: bool) -> float:
        return self.gpu_fold_seconds if gpu else self.fold_seconds


@dataclass(frozen=True)
class Candidate:
    code: str
    proposal: Proposal
    failure: Failure | None = None  # if the operator already knows that it doesn't work
    unfinished: str = ""  # the limit that a conversation reached


class ModelUnavailable(Exception):
    """No call can succeed until the user acts."""

    def __init__(self, reason: Literal["max_cost", "model_error"], message: str) -> None:
        super().__init__(message)
        self.event = ModelStopped(reason=reason, message=message)


class Policy(Protocol):
    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        """What to do next. The same tree always gives the same answer."""


class Proposer(Protocol):
    def propose(self, node: Node, tree: Tree) -> Candidate:
        """Write the requested node's code, or carry out an unscored node. It runs in a thread, and may be slow."""


class Operator(Proposer, Protocol):
    def ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        """Yield what this step could try, the best first. It must be quick, and do no I/O."""


class Reviewer(Protocol):
    def review(self, node: Node, tree: Tree) -> str:
        """A note on a finished node, kept apart from its score. Runs in a thread of its own."""


class Workers(Protocol):
    def workers(self, gpu: bool = False) -> int:
        """How many could take a job that asks for a GPU, or one that doesn't. It changes with the cluster."""

    def on_gpu(self, wanted: bool) -> bool:
        """Whether such a job would get one."""

    def listen(self, listener: Callable[[WorkerEvent], None]) -> None:
        """It is called from other threads. After an exception, no job runs."""


class Sandbox(Workers, Protocol):
    def submit(self, job: Job, priority: int) -> Future[JobResult]:
        """Queue a job. Lower priorities run first."""

    def cancel(self, job: Job) -> None:
        """Drop a job, whether it waits or runs."""


class Watcher(Protocol):
    def on_entry(self, entry: JournalEntry, tree: Tree) -> None:
        """Called once the entry is in the journal and in the tree."""

    def on_tick(self, tree: Tree, elapsed: float) -> None:
        """Called several times a second."""
