"""Takes a node that has code through its folds, and scores it. The labels never leave this side."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dsray.core.code.needs import read_needs
from dsray.core.code.space import InvalidCandidate, complete_params, read_space
from dsray.core.events import NodeFinished, NodeSampled
from dsray.core.interfaces import Sandbox
from dsray.core.jobs import FitJob, JobResult
from dsray.core.node import Failure, Node
from dsray.core.splits import Fold
from dsray.engine.evaluation import USUAL_JOB_LIMIT, Evaluation, work_of
from dsray.engine.run import Run
from dsray.engine.tables.blending import Blender
from dsray.engine.tables.completion import Completion
from dsray.engine.tables.jobs import fit_job, last_rows, read_predictions, rows_of, seed_of
from dsray.engine.tables.model_limits import ModelLimits
from dsray.engine.tables.outputs import pick_winner, recognise_files
from dsray.engine.tables.permutations import Permutations
from dsray.engine.tables.publisher import Publisher
from dsray.engine.tables.results import Outcome, ResultReader
from dsray.engine.tables.schedule import Schedule
from dsray.engine.tables.storage import Storage
from dsray.journal.folder import stage_name
from dsray.tasks.task import Task

_SAMPLE_SHARE, _SMALLEST_SAMPLE = 0.1, 500
_SAMPLE_TIME = 0.4  # of a job's limit. At a tenth of the rows, code that needs more can't finish a fold.
_TRAINING_SAMPLE = 500
_EMBED_TIME = 0.6  # of the run
_LEAST_DEEP_LIMIT = 40.0  # a network's libraries can take a quarter of that to load
_STAND_IN_FIT = """

if "fit" not in globals():
    def fit(X, y, context):
        import numpy
        if "check" in globals():
            check(X, y, context)
        return lambda rows: numpy.full((len(rows), *{shape}), {value!r})
"""


class TableEvaluation(Evaluation):
    """A node runs its first fold alone, and keeps the rest for as long as it looks promising."""

    def __init__(self, run: Run, sandbox: Sandbox, task: Task) -> None:
        super().__init__(run, sandbox)
        self._task = task
        self._blender = Blender(run, task)
        self._schedule = Schedule(run, task, self._blender, sandbox, self.jobs)
        self._sample = _sample_of(task)
        self._storage = Storage(run)
        self._reader = ResultReader(task, self._storage, ModelLimits(run.options))
        self._publisher = Publisher(run, task)
        self._completion = Completion(run, task, self._blender, self._publisher.publish_soon)
        self.finishing = self._completion.nodes
        recognise_files(run.folder, run.tree, task)
        if run.tree.best and not run.folder.submission.exists():  # a kill came between the two
            self._publisher.publish_soon()

    @property
    def search_seconds_left(self) -> float:
        return self._schedule.search_seconds_left

    @property
    def job_limit(self) -> float:
        deep = (self._task.spec.media or not self._task.kind.is_numeric) and not self._run.options.node_time
        return max(super().job_limit, _LEAST_DEEP_LIMIT) if deep else super().job_limit

    def fold_seconds_left(self, gpu: bool) -> float:
        return self._schedule.fold_seconds_left(gpu)

    def wind_down(self) -> None:
        self._refit(self._blender.weights, most=self._run.tree.workers - len(self.jobs))

    def needs_last_node(self, in_flight: int) -> bool:
        run = self._run
        return self._blender.blends and (run.tree.limits.nodes or 0) > 2 and (in_flight > 0 or self._blender.is_due)

    def advance(self, node_id: int) -> None:
        """Start the node's next jobs, or finish it. A resumed node goes on from its scored folds."""
        run, node = self._run, self._run.tree.nodes[node_id]
        missing = [fold for fold in range(len(self._task.folds)) if fold not in node.folds]
        # Only a model that has seen the latest history can forecast, so a node is not complete without it.
        must_refit = self._task.spec.series is not None and not node.refitted
        if not (missing or must_refit):
            self._completion.add(node.id)
        elif verdict := self._reason_to_stop(node):
            self.cancel(node.id)
            run.record(NodeFinished(node=node.id, status="partial", verdict=verdict))
        elif node.id in self.jobs.nodes:
            return
        elif not missing:
            self._submit_refit(node, node.id)
        elif self._needs_sample(node):
            job = self._node_job(node, "sample", self._sample, self.job_limit * _SAMPLE_TIME)
            self._submit(node.id, "sample", job, node.id, lambda result: result, partial(self._on_sample, node.id, job))
        else:
            races = self._races(node)
            for fold in [0] if races else missing:
                self._submit_fold(node, fold, races and len(missing) > 1)

    def trial(self, code: str, finished: bool) -> Failure | None:
        try:
            params = complete_params(read_space(code), {})
            read_needs(code)
        except InvalidCandidate as error:
            return Failure(kind="invalid", message=str(error))
        kind = self._task.kind
        whole = (
            code
            if finished
            else code + _STAND_IN_FIT.format(shape=kind.shape(1)[1:], value=1 if kind.is_numeric else "")
        )
        job = fit_job(
            self._task,
            f"trial-{next(self._trials)}",
            whole,
            params,
            self._sample,
            self._run.options.seed,
            self.job_limit,
            False,
        )
        outcome = read_predictions(self._task, job, self._sandbox.submit(job, -1).result())
        return outcome if isinstance(outcome, Failure) else None

    def publish(self) -> Node | None:
        winner = self._publisher.publish()
        self.trim()
        return winner

    def trim(self) -> None:
        writing = [self._publisher.writing] if self._publisher.writing else []
        self._storage.trim({node.id for node in (*self._blender.contenders, *writing)})

    def stop(self) -> None:
        super().stop()
        self._publisher.wait()

    def close(self, wait: Callable[[], bool]) -> None:
        run, tree = self._run, self._run.tree
        for node in [node for node in self.jobs.nodes if self.jobs.stages(node) != [stage_name(None)]]:
            self.cancel(node)
        self._completion.wait()
        self.wind_down()  # these refits run while the blend is fitted
        begun = [tree.nodes[node] for node in sorted(tree.pending) if tree.nodes[node].folds]
        if pick_winner(tree, self._task) is None and begun and self._task.has_test and not self._task.spec.series:
            furthest = max(begun, key=lambda node: len(node.folds))
            run.record(NodeFinished(node=furthest.id, status="partial", verdict="the run stopped"))
        cut_short = [node for node in tree.pending if tree.nodes[node].step == "blend"]
        if cut_short or (self._blender.is_due and tree.finished < (tree.limits.nodes or math.inf)):
            self._blender.add_node(min(cut_short, default=len(tree.nodes)))
        if tree.best and tree.best.proposal:
            members = tree.best.proposal.weights or {tree.best.id: 1.0}
            for node in self.jobs.nodes - set(members):
                self.cancel(node)
            self._refit(members, most=len(members))
        if (winner := pick_winner(tree, self._task)) and self._schedule.job_seconds_left > 0:
            permutations = Permutations(run, self._task, winner, self._schedule.permuting_seconds * tree.workers)
            for node, fold, job in permutations.jobs(self.job_limit):
                receive = partial(permutations.receive, node, fold)
                self._submit(node, f"permute-{fold}", job, len(tree.nodes), lambda result: result, receive)
        while self.jobs and self._schedule.job_seconds_left > 0 and wait():
            pass
        self._completion.wait()

    def _races(self, node: Node) -> bool:
        """Return whether a node's first fold goes alone.

        The very first node has nothing to race against, and brings the first submission. Nor have the others until
        one is complete, so idle workers take their folds too.
        """
        idle = self._sandbox.workers(node.gpu) - len(self.jobs)
        has_room = idle >= 2 * len(self._task.folds) and self._run.tree.leader is None
        return self._run.options.race and not node.folds and bool(node.id or node.by_model) and not has_room

    def _needs_sample(self, node: Node) -> bool:
        """Return whether to try a node on a sample first: a model's new code, on a large table."""
        worthwhile = len(self._sample.train) * 5 <= self._training_rows(node)
        untried = node.request.author == "model" and node.estimate is None and not node.folds
        return self._run.options.sample_first and worthwhile and untried

    def _training_rows(self, node: Node) -> int:
        return node.request.rows or len(self._task.folds[0].train)

    def _reason_to_stop(self, node: Node, held: np.ndarray | None = None) -> str | None:
        """Return why a node gets no more folds, if so. The last few are left to run, as they have begun."""
        options, leader, done = self._run.options, self._run.tree.leader, sorted(node.folds)
        begun = len(done) > 1 and len(self._task.folds) - len(done) <= self._sandbox.workers(node.gpu)
        if leader is None or not done or begun:
            return None
        if not self._schedule.can_finish(node):
            return "there was no time for its other folds"
        # A near miss may still lead in the end. With a blend it would add nothing that the leader doesn't.
        noise = 0 if self._blender.blends else 0.5 / math.sqrt(sum(len(self._task.folds[fold].held) for fold in done))
        own, leaders = (sum(rival.folds[fold].loss for fold in done) for rival in (node, leader))
        if not options.race or own <= leaders * (1 + noise) or self._blender.would_gain(node, held):
            return None
        where = "the first fold" if len(done) == 1 else f"{len(done)} folds"
        return f"behind node {leader.id} on {where}" + (", and no help to the blend" if self._blender.blends else "")

    def _refit(self, weights: dict[int, float], most: int) -> None:
        schedule = self._schedule
        due = [
            node
            for node in schedule.to_refit(weights)
            if schedule.refit_seconds(node) * 0.7 < schedule.job_seconds_left
        ]
        for node in due[: max(0, most)]:
            schedule.refits_begun.add(node.id)
            self._submit_refit(node, len(self._run.tree.nodes))

    def _submit_fold(self, node: Node, fold: int, races: bool) -> None:
        job = self._node_job(node, stage_name(fold), self._task.folds[fold], self.job_limit, fold)
        job = replace(job, leaves_model=races and job.keep_model)
        read, act = (
            partial(self._reader.read_fold, node, fold, job, self._reason_to_stop if races else None),
            partial(self._on_fold, node.id, fold),
        )
        self._submit(node.id, stage_name(fold), job, node.id, read, act)

    def _submit_refit(self, node: Node, priority: int) -> None:
        job = self._node_job(node, "refit", rows_of(self._task, None), self.job_limit * 1.5)
        self._submit(
            node.id,
            "refit",
            job,
            priority,
            partial(self._reader.read_refit, node, job),
            partial(self._on_refit, node.id),
        )

    def _node_job(self, node: Node, stage: str, rows: Fold, limit: float, fold: int | None = None) -> FitJob:
        assert node.proposal is not None
        options, code = self._run.options, self._run.folder.read_code(node.id)
        seed, rows = seed_of(options.seed, fold), last_rows(self._task, rows, node.request.rows)
        keep = options.keep_models and (stage == "refit" if self._task.spec.series else stage != "sample")
        job = fit_job(self._task, f"node-{node.id}-{stage}", code, node.proposal.params, rows, seed, limit, keep)
        job = replace(job, times_predict=stage == "refit" if self._task.spec.series else fold == 0)
        if not options.node_time:  # the embedding is made once, of all rows
            job = replace(job, embed_limit=_EMBED_TIME * (self._run.tree.limits.seconds or 8 * USUAL_JOB_LIMIT))
        if fold == 0 and options.model and self._task.kind.is_numeric and not self._task.spec.series:
            sample = min(_TRAINING_SAMPLE, len(rows.train), len(rows.held))
            most_bytes = job.most_bytes + sample * self._task.kind.most_bytes_per_row()
            job = replace(job, training_sample=sample, most_bytes=most_bytes)
        # A refit that hurried would be worse than the model that was scored, so only folds are told to.
        return job if fold is None else replace(job, finish_by=time.monotonic() + self.search_seconds_left)

    def _on_sample(self, node: int, job: FitJob, result: JobResult) -> None:
        growth = self._training_rows(self._run.tree.nodes[node]) / len(job.train_rows)
        estimate = (result.seconds - result.embed_seconds) * growth
        if not isinstance(outcome := read_predictions(self._task, job, result), Failure):
            self._run.record(NodeSampled(**work_of(node, result), estimate=estimate))
            self.advance(node)
        elif outcome.kind == "timeout":
            message = (
                f"a sample of {len(job.train_rows):,} rows took over {result.seconds:.2g} s, so a fold would take "
                f"over {estimate:.0f} s, against a limit of {self.job_limit:.3g} s"
            )
            self._fail(node, Failure(kind="timeout", message=message), result)
        else:
            self._fail(node, outcome, result)

    def _on_fold(self, node: int, fold: int, outcome: Outcome) -> None:
        if outcome.failure:
            self._fail(node, outcome.failure, outcome.result)
        elif outcome.event is None:
            self._submit_fold(self._run.tree.nodes[node], fold, races=False)
        elif outcome.verdict:  # together, since it can't go on without its model
            self._run.record(outcome.event, NodeFinished(node=node, status="partial", verdict=outcome.verdict))
        else:
            self._run.record(outcome.event)
            self.advance(node)

    def _on_refit(self, node: int, outcome: Outcome) -> None:
        """Record a refit. If it failed, the scored models' predictions still stand, except in a forecast."""
        if outcome.event:
            self._run.record(outcome.event)
        if self._task.spec.series and outcome.failure:
            self._fail(node, outcome.failure, outcome.result)
        elif self._task.spec.series:
            self.advance(node)


def _sample_of(task: Task) -> Fold:
    """Return a small part of the first fold."""
    train, held = task.folds[0]
    if task.spec.series and (ids := task.dataset.splitter.groups) is not None:  # whole series, and not their ends
        some = np.unique(ids[held])[:: int(1 / _SAMPLE_SHARE)]
        return Fold(train[np.isin(ids[train], some)], held[np.isin(ids[held], some)])
    return last_rows(task, Fold(train, held[:_SMALLEST_SAMPLE]), max(_SMALLEST_SAMPLE, int(len(train) * _SAMPLE_SHARE)))
