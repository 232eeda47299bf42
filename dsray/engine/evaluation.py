"""Takes a node that has code through its folds, and scores it. The labels never leave this side."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import numpy as np

from dsray.core.events import FoldScored, NodeFinished, NodeRefitted
from dsray.core.files import write_durably
from dsray.core.jobs import Job, JobResult
from dsray.core.node import Failure, Node
from dsray.core.predictions import InvalidPredictions, check_predictions, stored_shape
from dsray.core.seams import Sandbox
from dsray.engine.blending import Blender
from dsray.engine.inbox import Inbox
from dsray.engine.run import Run
from dsray.engine.schedule import Schedule
from dsray.journal.folder import Predictions
from dsray.tasks.scoring import score


class Evaluator:
    """A node runs its first fold alone, and gets the rest if it looks promising."""

    def __init__(
        self,
        run: Run,
        sandbox: Sandbox,
        inbox: Inbox,
        schedule: Schedule,
        blender: Blender,
        on_complete: Callable[[Node], None],
    ) -> None:
        self.jobs: dict[tuple[int, int | None], Job] = {}  # by node and fold, where None is a refit
        self._run = run
        self._sandbox = sandbox
        self._inbox = inbox
        self._schedule = schedule
        self._blender = blender
        self._on_complete = on_complete

    def advance(self, node_id: int) -> None:
        """Start what the node needs next, or finish it. A resumed node goes on from its scored folds."""
        run, node = self._run, self._run.tree.nodes[node_id]
        missing = [fold for fold in range(len(run.task.folds)) if fold not in node.folds]
        if not missing:
            whole = score(run.task, run.task.scored_rows, run.held_predictions(node))
            run.record(NodeFinished(node=node.id, status="complete", score=whole))
            self._on_complete(run.tree.nodes[node.id])
        elif any(key[0] == node.id for key in self.jobs):
            return
        elif run.options.race and not node.folds:
            self._submit(node, 0, priority=node.id)
        elif run.options.race and len(node.folds) == 1 and (verdict := self._lost_race(node)):
            run.record(NodeFinished(node=node.id, status="partial", verdict=verdict))
        else:
            for fold in missing:
                self._submit(node, fold, priority=node.id)

    def refit(self, node: Node, priority: int) -> None:
        self._submit(node, None, priority)

    def cancel(self, node_id: int | None = None) -> None:
        """Drop one node's jobs, or all."""
        for key in [key for key in self.jobs if node_id in (None, key[0])]:
            self._sandbox.cancel(self.jobs.pop(key))

    def _lost_race(self, node: Node) -> str | None:
        if (leader := self._run.tree.leader) is None:
            return None
        noise = 0.5 / math.sqrt(len(self._run.task.folds[0].held))
        if node.folds[0].loss <= leader.folds[0].loss * (1 + noise) or self._blender.would_gain(node):
            return None
        return f"behind node {leader.id} on the first fold" + ", and no help to the blend" * self._run.options.blend

    def _submit(self, node: Node, fold: int | None, priority: int) -> None:
        run = self._run
        assert node.proposal is not None
        everything = np.arange(len(run.task.labels))
        train_rows, held_rows = (everything, everything[:0]) if fold is None else run.task.folds[fold]
        job = self.jobs[node.id, fold] = Job(
            name=f"node-{node.id}-{'refit' if fold is None else fold}",
            code=run.folder.read_code(node.id),
            params=node.proposal.params,
            seed=(run.options.seed + (fold or 0)) % 2**31,  # the same for all nodes, so that luck cancels out
            train_rows=train_rows,
            labels=run.task.labels[train_rows],
            held_rows=held_rows,
            # A refit that hurried would be worse than the model that was scored, so it is never told to.
            time_limit=self._schedule.job_limit * (1.5 if fold is None else 1),
            finish_by=None if fold is None else time.monotonic() + self._schedule.search_seconds_left,
        )
        self._inbox.when_done(self._sandbox.submit(job, priority), partial(self._receive, node.id, fold))

    def _receive(self, node: int, fold: int | None, future: Future[JobResult]) -> None:
        if (job := self.jobs.pop((node, fold), None)) is None:
            return
        run, result = self._run, future.result()
        outcome = self._check(job, result)
        if log := result.log + (f"\n{outcome.message}\n" if isinstance(outcome, Failure) else ""):
            write_durably(run.folder.log(node, fold), log)
        if isinstance(outcome, Failure):
            if fold is not None:  # after a failed refit the scored models' predictions still stand
                self.cancel(node)
                run.record(NodeFinished(node=node, status="failed", failure=outcome, seconds=result.seconds))
            return
        run.folder.save_predictions(node, fold, outcome)
        if fold is None:
            run.record(NodeRefitted(node=node, seconds=result.seconds))
            return
        scored = score(run.task, job.held_rows, outcome.held)
        run.record(FoldScored(node=node, fold=fold, score=scored, seconds=result.seconds, worker=result.worker))
        self.advance(node)

    def _check(self, job: Job, result: JobResult) -> Predictions | Failure:
        """The job has checked its own output, but a candidate can tamper with that."""
        if result.failure:
            return Failure(kind=result.failure[0], message=result.failure[1])
        dataset, held = self._run.task.dataset, len(job.held_rows)
        shape = stored_shape(held + len(dataset.test), dataset.problem, dataset.classes)
        if len(result.predictions) != 8 * math.prod(shape):
            return Failure(kind="invalid", message=f"the job's output is damaged; expected an array of shape {shape}")
        try:
            values = np.frombuffer(result.predictions).reshape(shape)
            values = check_predictions(values, shape[0], dataset.problem, dataset.classes)
        except InvalidPredictions as error:
            return Failure(kind="invalid", message=str(error))
        return Predictions(values[:held], values[held:])
