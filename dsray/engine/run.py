"""An open run: its folder and tree, and the only way to change them."""

import math
import threading
import time

from dsray.core.events import CallRecorded, Event, JournalEntry, RunResumed, RunStarted, RunStopped
from dsray.core.interfaces import Watcher
from dsray.core.options import Options
from dsray.engine.inbox import Inbox
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal


class Run:
    """An open run. `began` is when the command started, on the monotonic clock, so start-up counts as its time."""

    def __init__(self, folder: RunFolder, journal: Journal, options: Options, watcher: Watcher, began: float) -> None:
        self.folder = folder
        self.options = options
        self.watcher = watcher
        self.tree = journal.tree
        self.inbox = Inbox()
        self._journal = journal
        self._zero = began - self.tree.elapsed
        self._writing = threading.Lock()

    def record(self, *events: Event) -> None:
        """Add events to the journal and the tree, all or none. Only agents and model calls do so from other threads."""
        with self._writing:
            if self.tree.stop and not isinstance(events[0], RunResumed):
                return  # a call that outlived the run keeps the charge that it was sent with
            entries = [JournalEntry(time=time.time(), elapsed=round(self.elapsed, 3), event=event) for event in events]
            self._journal.append(*entries)
            for entry in entries:
                self.tree.apply(entry)
                self.watcher.on_entry(entry, self.tree)
        if isinstance(events[-1], RunStarted | RunResumed | CallRecorded | RunStopped):
            self.commit()

    def commit(self) -> None:
        """Put the journal on disk. Whatever writes or deletes a file because of an event calls this first."""
        self._journal.commit()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._zero

    @property
    def seconds_left(self) -> float:
        return (self.tree.limits.seconds or math.inf) - self.elapsed
