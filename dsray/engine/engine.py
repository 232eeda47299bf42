"""The search loop: ask the policy, let the operator write, evaluate, and close with the best that was found."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from dsray.core import events
from dsray.core.files import write_durably
from dsray.core.node import Failure, Node, Request
from dsray.core.seams import Candidate, Operator, Policy, Sandbox
from dsray.core.space import InvalidCandidate, Space, read_space
from dsray.engine.blending import Blender
from dsray.engine.evaluation import Evaluator
from dsray.engine.inbox import Inbox
from dsray.engine.outputs import pick_winner, write_winner
from dsray.engine.run import Run
from dsray.engine.schedule import Schedule

_TICK = 0.1
_SPARE_JOBS = 1  # queued beyond the workers, so that none waits for the driver


class Engine:
    def __init__(self, run: Run, policy: Policy, operator: Operator, sandbox: Sandbox, stop: threading.Event) -> None:
        self._run = run
        self._policy = policy
        self._operator = operator
        self._sandbox = sandbox
        self._stop = stop
        self._inbox = Inbox()
        self._blender = Blender(run)
        self._schedule = Schedule(run, self._blender, sandbox.workers)
        self._evaluator = Evaluator(run, sandbox, self._inbox, self._schedule, self._blender, self._on_complete)
        self._writers = ThreadPoolExecutor(sandbox.workers + _SPARE_JOBS, "dsray-operator")
        self._writing: set[int] = set()
        # Nodes that a stop left pending. They go first, as the limits allow.
        self._dormant = sorted(node for node in run.tree.pending if run.tree.nodes[node].step != "blend")

    def run(self) -> None:
        """Ends with RunStopped in the journal, even if it raises."""
        reason: events.StopReason = "error"
        try:
            ended = self._search()
            self._close()
            reason = "interrupted" if self._stop.is_set() else ended
        finally:
            self._abandon_work()
            if winner := pick_winner(self._run):
                write_winner(self._run, winner)
            self._run.record(events.RunStopped(reason=reason, winner=winner.id if winner else None))

    def _search(self) -> events.StopReason:
        self._inbox.when_done(self._sandbox.ready, lambda ready: self._run.record(ready.result()))
        changed = True
        while not self._stop.is_set():
            if self._schedule.search_seconds_left <= 0:
                return "time"
            if changed and (reason := self._keep_workers_busy()) and not self._in_flight:
                return reason
            changed = self._wait()
        return "interrupted"

    def _wait(self) -> bool:
        self._run.watcher.on_tick(self._run.tree, self._run.elapsed)
        return self._inbox.handle_next(_TICK)

    @property
    def _in_flight(self) -> int:
        return len(self._writing | {node for node, _ in self._evaluator.jobs})

    def _keep_workers_busy(self) -> events.StopReason | None:
        """Start nodes until the workers have enough to do. If none can be started, say why."""
        run = self._run
        while len(self._writing) + len(self._evaluator.jobs) < self._sandbox.workers + _SPARE_JOBS:
            if (left := self._nodes_left()) is not None and left <= 0:
                return "max_nodes"
            if self._dormant:
                self._start(run.tree.nodes[self._dormant.pop(0)])
                continue
            match decision := self._policy.decide(run.tree, left):
                case Request():
                    run.record(events.NodeRequested(node=len(run.tree.nodes), request=decision))
                    self._start(run.tree.nodes[-1])
                case events.BranchDropped():
                    run.record(decision)
                case _:
                    return "exhausted"
        return None

    def _nodes_left(self) -> int | None:
        """The blend is a node too, so the last place is kept for it while it may be needed."""
        tree = self._run.tree
        if tree.limits.nodes is None:
            return None
        left = tree.limits.nodes - tree.finished - self._in_flight
        may_blend = self._run.options.blend and tree.limits.nodes > 2 and (self._in_flight or self._blender.is_due)
        return left - bool(may_blend)

    def _start(self, node: Node) -> None:
        if node.proposal:
            self._evaluator.advance(node.id)
            return
        self._writing.add(node.id)
        written = self._writers.submit(self._operator.propose, node, self._run.tree)
        self._inbox.when_done(written, partial(self._on_written, node.id))

    def _on_written(self, node: int, written: Future[Candidate]) -> None:
        if node not in self._writing:
            return
        self._writing.remove(node)
        run, candidate = self._run, written.result()
        write_durably(run.folder.code(node), candidate.code)
        space: Space = {}
        failure = None
        try:
            space = read_space(candidate.code)
        except InvalidCandidate as error:
            failure = Failure(kind="invalid", message=str(error))
        given = candidate.proposal.params
        params = {name: given[name] if name in given and d.holds(given[name]) else d.start for name, d in space.items()}
        proposal = candidate.proposal.model_copy(update={"space": space, "params": params})
        run.record(events.NodeProposed(node=node, proposal=proposal))
        if failure:
            run.record(events.NodeFinished(node=node, status="failed", failure=failure))
        else:
            self._evaluator.advance(node)

    def _on_complete(self, node: Node) -> None:
        if self._run.tree.best == node:
            write_winner(self._run, node)
        self._blender.admit(node)

    def _close(self) -> None:
        run, tree = self._run, self._run.tree
        self._abandon_work()
        begun = [node for node in map(tree.nodes.__getitem__, sorted(tree.pending)) if node.folds]
        if pick_winner(run) is None and begun and run.task.has_test:
            furthest = max(begun, key=lambda node: len(node.folds))
            run.record(events.NodeFinished(node=furthest.id, status="partial", verdict="the run stopped"))
        cut_short = [node for node in tree.pending if tree.nodes[node].step == "blend"]
        if cut_short or (self._blender.is_due and tree.finished < (tree.limits.nodes or float("inf"))):
            self._blender.add_node(min(cut_short, default=len(tree.nodes)))
        if tree.best and tree.best.proposal:
            self._refit(tree.best.proposal.weights or {tree.best.id: 1.0})

    def _refit(self, weights: dict[int, float]) -> None:
        for priority, node in enumerate(self._schedule.to_refit(weights)):
            if self._schedule.refit_seconds(node) * 0.7 < self._schedule.job_seconds_left and not self._stop.is_set():
                self._evaluator.refit(node, priority)
        while self._evaluator.jobs and self._schedule.job_seconds_left > 0 and not self._stop.is_set():
            self._wait()

    def _abandon_work(self) -> None:
        """Unfinished nodes stay pending in the journal, for a resume."""
        self._writing.clear()
        self._writers.shutdown(wait=False, cancel_futures=True)
        self._evaluator.cancel()
