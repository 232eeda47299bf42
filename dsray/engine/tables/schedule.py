"""Divides the run's time between the search and the work that must follow it."""

import math

from dsray.core.interfaces import Sandbox
from dsray.core.jobs import DEVICES
from dsray.core.node import Node
from dsray.engine.evaluation import seconds_until_closing
from dsray.engine.open_jobs import OpenJobs
from dsray.engine.run import Run
from dsray.engine.tables.blending import Blender
from dsray.engine.tables.permutations import can_permute
from dsray.tasks.task import Task

_MOST_FOR_REFITS = 0.4
_LEAST_WEIGHT = 0.08  # a lighter member is refitted only if there is time to spare
_PERMUTING_SHARE, _USUAL_PERMUTING, _LONGEST_PERMUTING = 0.025, 1.5, 30.0
_SLACK = 1.1
_NODES_FOR_A_SHARE = 100
_MOST_NODES_READ = 64  # of those in flight, to estimate their work


class Schedule:
    """Says what still fits in the time."""

    def __init__(self, run: Run, task: Task, blender: Blender, sandbox: Sandbox, jobs: OpenJobs) -> None:
        self.refits_begun: set[int] = set()
        self._run = run
        self._task = task
        self._blender = blender
        self._sandbox = sandbox
        self._jobs = jobs
        self._allowed = (run.tree.limits.seconds or 0.0) - run.tree.elapsed  # since this start or resume
        self._growth = len(task.labels) * len(task.folds) / sum(len(fold.train) for fold in task.folds)

    @property
    def job_seconds_left(self) -> float:
        """The seconds until even refits must stop."""
        return seconds_until_closing(self._run) - len(self._task.layout.template) * 3e-6

    @property
    def search_seconds_left(self) -> float:
        """The blend is fitted while the refits run."""
        weights = self._blender.weights
        due = [node for node in self.to_refit(weights) if weights[node.id] >= _LEAST_WEIGHT]
        by_device = dict.fromkeys(DEVICES, 0.0)
        for node in due:
            by_device[self._sandbox.device_for(node.gpu)] += self.refit_seconds(node) / self._sandbox.workers(node.gpu)
        refits = min(max([*by_device.values(), *map(self.refit_seconds, due)]), _MOST_FOR_REFITS * self._allowed)
        after = max(self._blender.closing_seconds, refits) + self.permuting_seconds * can_permute(self._task, self._run)
        return self.job_seconds_left - after

    @property
    def permuting_seconds(self) -> float:
        """The seconds for measuring the features' importance."""
        return min(_PERMUTING_SHARE * self._allowed, _LONGEST_PERMUTING) if self._allowed > 0 else _USUAL_PERMUTING

    def fold_seconds_left(self, gpu: bool) -> float:
        """Return the longest that a new node's folds may take each, if it is to finish after the work in hand."""
        tree, folds = self._run.tree, len(self._task.folds)
        if tree.leader is None or tree.limits.seconds is None:
            return math.inf
        device_for, running = self._sandbox.device_for, list(self._jobs.nodes)
        step, in_hand = len(running) // _MOST_NODES_READ + 1, 0.0
        survival = tree.completed / tree.finished if tree.finished >= _NODES_FOR_A_SHARE else 1.0  # of the race
        for node in (tree.nodes[node] for node in running[::step]):
            if device_for(node.gpu) == device_for(gpu):
                to_come = folds - len(node.folds) if node.folds else 1 + survival * (folds - 1)
                in_hand += step * (node.fold_seconds or 0) * max(0.5, to_come - 0.5)  # one is likely half done
        left = self.search_seconds_left
        longest = left / (2 if self._task.spec.series else 1)  # its refit follows its folds
        return min(longest, (left * self._sandbox.workers(gpu) - in_hand) / (folds + self._needs_refits * self._growth))

    def can_finish(self, node: Node) -> bool:
        """Return whether its other folds could end in time, if it had all the workers."""
        rounds = math.ceil((len(self._task.folds) - len(node.folds)) / self._sandbox.workers(node.gpu))
        rounds += self._task.spec.series is not None  # its refit
        return rounds * (node.fold_seconds or 0) * 0.8 < self.search_seconds_left

    def to_refit(self, weights: dict[int, float]) -> list[Node]:
        """Return those of these nodes that have yet to train on all rows, by weight."""
        if not self._refits:
            return []
        nodes = (self._run.tree.nodes[node] for node in sorted(weights, key=lambda node: -weights[node]))
        return [
            one for one in nodes if self._gains_from_refit(one) and not one.refitted and one.id not in self.refits_begun
        ]

    def refit_seconds(self, node: Node) -> float:
        return (node.fold_seconds or 0) * (1 if node.request.rows else self._growth) * _SLACK

    def _gains_from_refit(self, node: Node) -> bool:
        """Return whether a refit brings a node more rows or, if it trains on a sample, later ones."""
        return node.request.rows is None or self._task.dataset.splitter.times is not None

    @property
    def _needs_refits(self) -> bool:
        leader = self._run.tree.leader
        if leader and not self._gains_from_refit(leader):
            return False
        return self._task.spec.series is not None or (self._refits and self._task.serves_one_model)

    @property
    def _refits(self) -> bool:
        return self._run.options.refit and (self._task.has_test or self._run.options.keep_models)
