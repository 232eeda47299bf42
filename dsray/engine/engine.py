"""The search loop: ask the policy, let an operator write, evaluate, and close with the best that was found."""

import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from dsray.core import events
from dsray.core.errors import DiskFull
from dsray.core.interfaces import (
    Candidate,
    Capacity,
    ModelUnavailable,
    Policy,
    Proposer,
    Reviewer,
    WorkerEvent,
    Workers,
)
from dsray.core.node import Author, Failure, Node, Request
from dsray.core.tree import Tree
from dsray.core.utils.files import disk_errors_named, write_durably
from dsray.core.utils.threads import in_background
from dsray.engine.evaluation import Closing, Evaluation
from dsray.engine.literals import read_literals, with_literals
from dsray.engine.run import Run
from dsray.scoring.selection import corrected_score

_TICK = 0.1
_COMMIT_EVERY = 0.5
_WORKERS_FOR_A_SPARE = 16  # jobs are queued beyond the workers, so that none waits for the driver


@dataclass(frozen=True)
class Components:
    policy: Policy
    operators: Mapping[Author, Proposer]
    reviewer: Reviewer | None = None
    needs_model: bool = False  # and so can't go on without it
    publish: Callable[[Node, Tree], None] = lambda node, tree: None  # called once an unscored node has ended


class Engine:
    def __init__(
        self, run: Run, components: Components, evaluation: Closing, sandbox: Workers, stop: threading.Event
    ) -> None:
        self._run = run
        self._components = components
        self._evaluation = evaluation
        self._sandbox = sandbox
        self._stop = stop
        self._committed_at = run.elapsed
        self._writing: set[int] = set()
        self._reviewing: set[int] = set()
        self._unreviewed = {n.id for n in run.tree.nodes if n.request.author == "model" and n.review is None}
        # Nodes that a stop left pending. They go first, as the limits allow.
        self._dormant = sorted(node for node in run.tree.pending if run.tree.nodes[node].step != "blend")

    def run(self) -> None:
        """Run the search. It ends with RunStopped in the journal, even if it raises."""
        reason: events.StopReason = "error"
        try:
            with disk_errors_named():
                self._run.folder.reserve_disk_space()
                ended = self._search()
                self._writing.clear()
                self._evaluation.close(self._wait_unless_stopped)
            reason = "interrupted" if self._stop.is_set() else ended
        except DiskFull:
            reason = "disk_full"
            raise
        finally:
            self._writing.clear()
            self._run.folder.release_disk_space()
            self._evaluation.stop()  # unfinished nodes stay pending in the journal, for a resume
            self._stop_for(reason)

    def _stop_for(self, reason: events.StopReason) -> None:
        """Write the winner's files, and then RunStopped, even if they can't be written."""
        stopped = events.RunStopped(reason="error", winner=None)
        try:
            with disk_errors_named():
                winner = self._run.tree.best if reason == "disk_full" else self._evaluation.publish()
            score = corrected_score(self._run.tree, winner) if winner else None
            stopped = events.RunStopped(reason=reason, winner=winner.id if winner else None, score=score)
        except DiskFull:
            stopped = events.RunStopped(reason="disk_full", winner=None)
            raise
        finally:
            self._run.record(stopped)

    def _search(self) -> events.StopReason:
        self._sandbox.listen(lambda event: self._run.inbox.post(partial(self._hear, event)))
        changed = True
        while not self._stop.is_set():
            if self._evaluation.search_seconds_left <= 0:
                return "time"
            if changed:
                self._start_reviews()
                if (reason := self._start_nodes()) and not (self._in_flight or self._reviewing):
                    return reason
            changed = self._wait()
        return "interrupted"

    def _hear(self, event: WorkerEvent) -> None:
        if isinstance(event, Exception):
            raise event
        self._run.record(event)

    def _wait(self) -> bool:
        self._run.watcher.on_tick(self._run.tree, self._run.elapsed)
        if self._run.elapsed - self._committed_at > _COMMIT_EVERY:
            self._committed_at = self._run.elapsed
            self._run.commit()
            self._evaluation.trim()
        return self._run.inbox.handle(_TICK)

    def _wait_unless_stopped(self) -> bool:
        self._wait()
        return not self._stop.is_set()

    @property
    def _in_flight(self) -> int:
        """How many nodes are being written, run or scored."""
        return len(self._writing) + len(self._evaluation.jobs.nodes) + len(self._evaluation.finishing)

    def _start_nodes(self) -> events.StopReason | None:
        """Start nodes until the workers have enough to do. If none can be started, say why."""
        run, tree = self._run, self._run.tree
        if tree.model_stop and (self._components.needs_model or tree.model_stop.reason == "max_cost"):
            return tree.model_stop.reason
        if self._in_flight and not run.options.asynchronous:
            return None
        while capacity := self._capacity():
            if capacity.nodes_left is not None and capacity.nodes_left <= 0:
                return "max_nodes"
            if self._dormant:
                self._start(tree.nodes[self._dormant.pop(0)])
                continue
            match decision := self._components.policy.decide(tree, capacity):
                case Request():
                    self._request([decision])
                case list():
                    self._request(decision)
                case events.BranchDropped():
                    run.record(decision)
                case "done" | "converged":
                    return decision
                case _ if not (capacity.cpus_busy or capacity.gpus_busy) and self._lacks_only_time(capacity):
                    self._evaluation.wind_down()
                    return "time"
                case _:
                    return "exhausted"
        return None

    def _request(self, requests: list[Request]) -> None:
        first = len(self._run.tree.nodes)
        self._run.record(*(events.NodeRequested(node=n, request=one) for n, one in enumerate(requests, first)))
        for node in self._run.tree.nodes[first:]:
            self._start(node)

    def _lacks_only_time(self, capacity: Capacity) -> bool:
        unhurried = replace(capacity, fold_seconds=math.inf, gpu_fold_seconds=math.inf)
        decision = capacity != unhurried and self._components.policy.decide(self._run.tree, unhurried)
        return isinstance(decision, Request | list)

    def _capacity(self) -> Capacity | None:
        """Return what could start now, or None if the workers and the model have enough to do."""
        tree, sandbox, evaluation = self._run.tree, self._sandbox, self._evaluation
        by_model, for_model = set[int](), False
        if "model" in self._components.operators:
            workers = sandbox.workers() + (sandbox.workers(gpu=True) if sandbox.device_for(gpu=True) == "gpu" else 0)
            in_flight, wanted = (
                (*self._writing, *evaluation.jobs.nodes, *evaluation.finishing),
                self._proposals_wanted(),
            )
            by_model = {node for node in in_flight if tree.nodes[node].request.author == "model"}
            for_model = len(self._writing & by_model) < wanted and len(by_model) < wanted + workers
        # These could turn out to need either kind of worker.
        on_the_driver = len(self._writing - by_model) + len(evaluation.finishing)
        cpus_busy, gpus_busy = (self._has_enough(gpu, on_the_driver) for gpu in (False, True))
        if cpus_busy and gpus_busy and not for_model:
            return None
        kept = self._in_flight + evaluation.needs_last_node(self._in_flight)
        return Capacity(
            nodes_left=None if tree.limits.nodes is None else tree.limits.nodes - tree.finished - kept,
            for_builtin=not (cpus_busy and gpus_busy),
            for_model=for_model,
            fold_seconds=evaluation.fold_seconds_left(gpu=False),
            gpu_fold_seconds=evaluation.fold_seconds_left(gpu=True),
            cpus_busy=cpus_busy,
            gpus_busy=gpus_busy,
        )

    def _has_enough(self, gpu: bool, coming: int) -> bool:
        """Return whether one kind of worker has enough to do, with some jobs still to come."""
        device_for, workers = self._sandbox.device_for, self._sandbox.workers(gpu)
        jobs = sum(count for asks, count in self._evaluation.jobs.by_gpu.items() if device_for(asks) == device_for(gpu))
        return jobs + coming > workers + workers // _WORKERS_FOR_A_SPARE

    def _proposals_wanted(self) -> int:
        """Return how many nodes the workers could evaluate in the time that the model takes to write one."""
        most = self._run.options.parallel_calls
        finished = (node for node in self._run.tree.nodes[-50:] if node.status != "pending")
        recent = [node for node in finished if node.calls and node.is_scored]
        if not recent:
            return most
        writing = fmean(sum(call.seconds or 0 for call in node.calls.values()) for node in recent)
        evaluating = max(0.01, fmean(node.seconds for node in recent))
        return min(most, math.ceil(self._run.tree.workers * writing / evaluating) + 1)

    def _start(self, node: Node) -> None:
        if node.request.author == "model":
            self._unreviewed.add(node.id)
        if node.proposal and node.is_scored:  # an unscored one is done again, from its journalled replies
            self._advance(node.id, read_literals(self._run.folder.read_code(node.id))[2])
        elif operator := self._components.operators.get(node.request.author):
            self._writing.add(node.id)
            written = in_background(self._write, operator, node)
            self._run.inbox.when_done(written, partial(self._on_written, node.id))
        else:  # resumed without its model
            self._run.record(events.NodeParked(node=node.id))

    def _write(self, operator: Proposer, node: Node) -> Candidate:
        """Have the operator write a node's code, and save it. This runs in a thread of its own."""
        self._run.commit()
        candidate = operator.propose(node, self._run.tree)
        candidate = with_literals(candidate) if node.is_scored else candidate
        if node.id in self._writing:  # or else the run has stopped
            write_durably(self._run.folder.code(node.id), candidate.code)
        return candidate

    def _on_written(self, node: int, written: Future[Candidate]) -> None:
        if node not in self._writing:
            return
        self._writing.remove(node)
        try:
            accept = self._accept if self._run.tree.nodes[node].is_scored else self._conclude
            accept(self._run.tree.nodes[node], written.result())
        except ModelUnavailable as error:
            self._stop_model(error)
            self._run.record(events.NodeParked(node=node))

    def _conclude(self, node: Node, candidate: Candidate) -> None:
        run, status = self._run, "failed" if candidate.failure else "partial" if candidate.unfinished else "complete"
        run.record(events.NodeProposed(node=node.id, proposal=candidate.proposal))
        ending = {"status": status, "failure": candidate.failure, "verdict": candidate.unfinished}
        run.record(events.NodeFinished.model_validate({"node": node.id, **ending}))
        self._components.publish(run.tree.nodes[node.id], run.tree)

    def _advance(self, node: int, failure: Failure | None) -> None:
        assert isinstance(self._evaluation, Evaluation)
        if failure:
            self._run.record(events.NodeFinished(node=node, status="failed", failure=failure))
        else:
            self._evaluation.advance(node)

    def _accept(self, node: Node, candidate: Candidate) -> None:
        run, proposal, failure = self._run, candidate.proposal, candidate.failure
        if node.request.author == "model" and not failure and proposal.digest in run.tree.digests:
            message = f"the same code as node {run.tree.digests[proposal.digest]}, so it was not run again"
            failure = Failure(kind="duplicate", message=message)
        run.record(events.NodeProposed(node=node.id, proposal=proposal))
        self._advance(node.id, failure)

    def _start_reviews(self) -> None:
        tree, reviewer = self._run.tree, self._components.reviewer
        if reviewer is None or tree.model_stop:
            return
        for node in [node for node in self._unreviewed if tree.nodes[node].status != "pending"]:
            self._unreviewed.remove(node)
            self._reviewing.add(node)
            review = in_background(reviewer.review, tree.nodes[node], tree)
            self._run.inbox.when_done(review, partial(self._on_reviewed, node))

    def _on_reviewed(self, node: int, review: Future[str]) -> None:
        self._reviewing.discard(node)
        try:
            self._run.record(events.NodeReviewed(node=node, review=review.result()))
        except ModelUnavailable as error:
            self._stop_model(error)

    def _stop_model(self, error: ModelUnavailable) -> None:
        if self._run.tree.model_stop is None:
            self._run.record(error.event)
