"""Keeps the submission and the model up to date during a search, beside the engine's thread."""

from concurrent.futures import Future, wait

from dsray.core.node import Node
from dsray.core.utils.threads import in_background
from dsray.engine.run import Run
from dsray.engine.tables.outputs import pick_winner, write_winner
from dsray.tasks.task import Task


class Publisher:
    """Of the winners that come while one is being written, only the last is written too."""

    def __init__(self, run: Run, task: Task) -> None:
        self.writing: Node | None = None  # its files must not be deleted meanwhile
        self._run, self._task = run, task
        self._work: Future[None] | None = None
        self._is_due = False

    def publish_soon(self) -> None:
        self._is_due = self._work is not None
        if not self._work and (winner := pick_winner(self._run.tree, self._task)):
            self.writing, self._work = winner, in_background(self._write, winner)
            self._run.inbox.when_done(self._work, self._on_written)

    def publish(self) -> Node | None:
        """Write the winner's files now, and return it."""
        self.wait()
        if winner := pick_winner(self._run.tree, self._task):
            self._write(winner)
        return winner

    def wait(self) -> None:
        wait([self._work] if self._work else [])
        self.writing = self._work = None

    def _write(self, winner: Node) -> None:
        self._run.commit()
        write_winner(self._run.folder, self._run.tree, self._task, winner)

    def _on_written(self, work: Future[None]) -> None:
        if work is self._work:
            self.writing = self._work = None
            work.result()
            if self._is_due:
                self.publish_soon()
