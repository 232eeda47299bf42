"""An open run: its folder, task and tree, and the only way to change them."""

import math
import time

import numpy as np

from dsray.core.events import Entry, Event
from dsray.core.node import Node
from dsray.core.options import Options
from dsray.core.seams import Watcher
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal
from dsray.tasks.task import Task


class Run:
    """`began` is when the user's command started, on the monotonic clock: start-up counts against the limit."""

    def __init__(
        self, folder: RunFolder, journal: Journal, task: Task, options: Options, watcher: Watcher, began: float
    ) -> None:
        self.folder = folder
        self.task = task
        self.options = options
        self.watcher = watcher
        self.tree = Tree(journal.past)
        self._journal = journal
        self._zero = began - self.tree.elapsed

    def record(self, event: Event) -> None:
        """Call it from one thread only."""
        entry = Entry(time=time.time(), elapsed=round(self.elapsed, 3), event=event)
        self._journal.append(entry)
        self.tree.apply(entry)
        self.watcher.on_entry(entry, self.tree)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._zero

    @property
    def seconds_left(self) -> float:
        return (self.tree.limits.seconds or math.inf) - self.elapsed

    def held_predictions(self, node: Node) -> np.ndarray:
        """For the folds that the node ran, in order."""
        return np.concatenate([self.folder.predictions(node.id, fold, "held") for fold in sorted(node.folds)])
