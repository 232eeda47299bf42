"""The interfaces that the engine is written against."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, Protocol

from dsray.core.events import BranchDropped, JournalEntry, ModelStopped, Noticed, WorkersReady
from dsray.core.jobs import Device, Job, JobResult
from dsray.core.node import Failure, Idea, Node, Proposal, Request, Step
from dsray.core.tree import Tree

Decision = Request | list[Request] | BranchDropped | Literal["wait", "exhausted", "converged", "done"]
WorkerEvent = WorkersReady | Noticed | Exception


@dataclass(frozen=True)
class Capacity:
    """What the engine could start now."""

    nodes_left: int | None = None
    for_builtin: bool = True  # a worker is about to be idle
    for_model: bool = True  # one would be, by the time that a model has answered
    fold_seconds: float = math.inf  # a node whose folds take longer would not finish in time
    gpu_fold_seconds: float = math.inf  # the same, for a node that asks for a GPU
    cpus_busy: bool = False  # the workers for nodes that ask for no GPU have enough to do
    gpus_busy: bool = False

    def is_busy(self, gpu: bool) -> bool:
        return self.gpus_busy if gpu else self.cpus_busy

    def longest_fold(self, gpu: bool) -> float:
        return self.gpu_fold_seconds if gpu else self.fold_seconds

    def fits(self, work: Node | Idea) -> bool:
        """Return whether work like this could start now, and finish in time."""
        return not self.is_busy(work.gpu) and (work.fold_seconds or 0) <= self.longest_fold(work.gpu)


@dataclass(frozen=True)
class Candidate:
    code: str
    proposal: Proposal
    failure: Failure | None = None  # if the operator already knows that it doesn't work
    unfinished: str = ""  # the limit that a conversation reached


@dataclass(frozen=True)
class TrialResult:
    """How a module did on rows that no node is scored on."""

    failure: Failure | None
    output: str = ""
    score: float = math.nan
    seconds: float = 0.0


class ModelUnavailable(Exception):
    """No call can succeed until the user acts."""

    def __init__(self, reason: Literal["max_cost", "model_error"], message: str) -> None:
        super().__init__(message)
        self.event = ModelStopped(reason=reason, message=message)


class Policy(Protocol):
    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        """Decide what to do next. The same tree always gives the same answer."""


class Proposer(Protocol):
    def propose(self, node: Node, tree: Tree) -> Candidate:
        """Write the requested node's code, or carry out an unscored node. It runs in a thread, and may be slow."""


class Operator(Proposer, Protocol):
    def ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        """Yield what this step could try, the best first. It must be quick."""


class Reviewer(Protocol):
    def review(self, node: Node, tree: Tree) -> str:
        """Write a note on a finished node, which is kept apart from its score. It runs in a thread."""


class Workers(Protocol):
    def workers(self, gpu: bool = False) -> int:
        """Count the workers for a job that asks for a GPU, or for one that doesn't. It changes with the cluster."""

    def device_for(self, gpu: bool) -> Device:
        """Return where a job runs that asks for a GPU, or one that doesn't."""

    def listen(self, listener: Callable[[WorkerEvent], None]) -> None:
        """Set the listener, which is called from other threads. After an exception, no job runs."""


class Sandbox(Workers, Protocol):
    def submit(self, job: Job, priority: int) -> Future[JobResult]:
        """Queue a job. Lower priorities run first."""

    def cancel(self, job: Job) -> None:
        """Drop a job, whether it waits or runs."""


class Watcher(Protocol):
    def on_entry(self, entry: JournalEntry, tree: Tree) -> None:
        """Take note of an entry, once it is in the journal and in the tree."""

    def on_tick(self, tree: Tree, elapsed: float) -> None:
        """Refresh the display. It is called several times a second."""
