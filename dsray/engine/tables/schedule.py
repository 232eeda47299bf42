"""Divides the run's time between the search and the work that must follow it."""

from dsray.core.node import Node
from dsray.engine.evaluation import CLOSING_SECONDS
from dsray.engine.run import Run
from dsray.engine.tables.blending import Blender
from dsray.tasks.task import Task

_REFIT_OVER_FOLD = 1.4  # more rows, and some slack
_MOST_FOR_REFITS = 0.35


class Schedule:
    def __init__(self, run: Run, task: Task, blender: Blender, workers: int) -> None:
        self._run = run
        self._task = task
        self._blender = blender
        self._workers = workers
        self._allowed = (run.tree.limits.seconds or 0.0) - run.tree.elapsed  # since this start or resume

    @property
    def job_seconds_left(self) -> float:
        """Until even refits must stop."""
        return self._run.seconds_left - CLOSING_SECONDS - len(self._task.layout.template) * 3e-6

    @property
    def search_seconds_left(self) -> float:
        costs = [self.refit_seconds(node) for node in self.to_refit(self._blender.weights)]
        refits = min(max([sum(costs) / self._workers, *costs]), _MOST_FOR_REFITS * self._allowed)
        return self.job_seconds_left - self._blender.closing_seconds - refits

    def to_refit(self, weights: dict[int, float]) -> list[Node]:
        """Those of these nodes that would gain from training on all rows, the weightiest first."""
        run = self._run
        if not (run.options.refit and self._task.leaves_rows_unused and self._task.has_test):
            return []
        nodes = (run.tree.nodes[node] for node in sorted(weights, key=lambda node: -weights[node]))
        return [node for node in nodes if not node.refitted]

    def refit_seconds(self, node: Node) -> float:
        return node.seconds / len(node.folds) * _REFIT_OVER_FOLD
