"""Scores nodes whose folds are done, and refits the running blend with them, beside the engine's thread."""

from collections.abc import Callable
from concurrent.futures import Future

from dsray.core.events import NodeFinished
from dsray.core.node import Failure, Node
from dsray.core.utils.threads import in_background
from dsray.engine.run import Run
from dsray.engine.tables.blending import Blend, Blender
from dsray.scoring.scores import score
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task

_MOST_NEW_MEMBERS = 8  # for one fit of the blend

_Outcome = tuple[list[NodeFinished], Blend]


class Completion:
    """One group of nodes is in work at a time. Those that end meanwhile form the next, and share one fit."""

    def __init__(self, run: Run, task: Task, blender: Blender, on_new_best: Callable[[], None]) -> None:
        self.nodes: set[int] = set()  # that wait, or are in work
        self._run, self._task, self._blender, self._on_new_best = run, task, blender, on_new_best
        self._work: Future[_Outcome] | None = None

    def add(self, node: int) -> None:
        self.nodes.add(node)
        self._start()

    def wait(self) -> None:
        while self._work:
            self._finish(self._work)

    def _start(self) -> None:
        if self.nodes and not self._work:
            self._work = in_background(self._score, [self._run.tree.nodes[node] for node in sorted(self.nodes)])
            self._run.inbox.when_done(self._work, self._finish)

    def _score(self, nodes: list[Node]) -> _Outcome:
        endings = [self._ending(node) for node in nodes]
        losses = {ending.node: ending.score.loss for ending in endings if ending.score}
        best = sorted((node for node in nodes if node.id in losses), key=lambda node: losses[node.id])
        return endings, self._blender.fitted_with(best[:_MOST_NEW_MEMBERS])

    def _ending(self, node: Node) -> NodeFinished:
        try:
            whole = score(self._task, self._task.scored_rows, self._run.folder.held_predictions(node))
        except MetricFailed as error:
            return NodeFinished(node=node.id, status="failed", failure=Failure(kind="invalid", message=str(error)))
        return NodeFinished(node=node.id, status="complete", score=whole)

    def _finish(self, work: Future[_Outcome]) -> None:
        if work is not self._work:  # it was waited for
            return
        self._work, tree = None, self._run.tree
        (endings, blend), before = work.result(), tree.best
        self._run.record(*endings)
        self.nodes -= {ending.node for ending in endings}
        self._blender.admit([tree.nodes[ending.node] for ending in endings if ending.score], blend)
        if tree.best is not before:
            self._on_new_best()
        self._start()
