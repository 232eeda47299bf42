"""Writes a journal into MLflow: one parent run, and a child run for each finished node. Repeating it is harmless."""

import os
from collections.abc import Iterator

from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.journal.journal import JournalReader
from dsray.tracking.children import REVISION_TAG, ended_calls, fill_child, revision
from dsray.tracking.curves import Curves
from dsray.tracking.parent import close_parent, open_parent
from dsray.tracking.store import NODE_TAG, PARENT_TAG, RUN_TAG, log, milliseconds, open_store, tagged_runs
from dsray.tracking.traces import traced_calls, write_trace

_POINTS_TAG = "dsray.points"
_BATCH = 500


class Source:
    """What has been read of a journal. It outlasts a failure of the store."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.tree = Tree()
        self.curves = Curves(self.tree)
        self.changed: set[int] = set()  # nodes, since the mirror last looked
        self._reader = JournalReader(folder.journal)

    def read(self) -> None:
        for entry in self._reader.stream():
            self.curves.hear(entry)
            self.tree.apply(entry)
            if (node := getattr(entry.event, "node", None)) is not None:
                self.changed.add(node)


class Mirror:
    """Copies a run into MLflow. It begins from what the store holds, so it can take over from one that failed."""

    def __init__(self, source: Source) -> None:
        self._source, self._folder, self._tree = source, source.folder, source.tree
        uri, name = os.environ["MLFLOW_TRACKING_URI"], os.environ.get("MLFLOW_EXPERIMENT_NAME", "dsray")
        self.client, self.experiment = open_store(uri, name, self._folder.path.parent)
        self.parent = ""
        self._children: dict[int, str] = {}
        self._written: dict[int, str] = {}  # the `revision` of each node that MLflow has
        self._winners: set[int] = set()
        self._points = 0  # of the curves, that MLflow has
        self._opened = False
        self._find_runs()
        source.changed.update(range(len(self._tree.nodes)))

    def sync(self, last: bool) -> Iterator[None]:
        """Write what the store lacks, the parent run first. Yield after each node, as a sign of progress."""
        if not self._opened:
            name = f"{self._tree.start.task.name} ({self._folder.path.name})"
            self.parent = self.parent or self._create(name, self._tree.started, {})
            open_parent(self.client, self.parent, self._folder, self._tree)
            if not last:
                self.client.update_run(self.parent, status="RUNNING")
            self._opened = True
        if last:
            self._source.curves.close()
        self._write_curves()
        if last:
            self._close()
        for node in sorted(self._source.changed):
            self._write_node(self._tree.nodes[node])
            yield
        self._source.changed.clear()

    def _find_runs(self) -> None:
        """Find the runs that were written before. Delete any empty one that a repeated request left."""
        runs = tagged_runs(self.client, self.experiment, RUN_TAG, self._tree.start.run_id)
        for run in sorted(runs, key=lambda run: -len(run.data.tags)):
            tags, run_id = run.data.tags, run.info.run_id
            if NODE_TAG not in tags and not self.parent:
                self.parent, self._points = run_id, int(tags.get(_POINTS_TAG, 0))
            elif NODE_TAG in tags and (node := int(tags[NODE_TAG])) not in self._children:
                self._children[node], self._written[node] = run_id, tags.get(REVISION_TAG, "")
                self._winners |= {node} if "winner" in tags else set()
            else:
                self.client.delete_run(run_id)

    def _write_curves(self) -> None:
        while batch := self._source.curves.points[self._points : self._points + _BATCH]:
            log(self.client, self.parent, batch, tags={_POINTS_TAG: self._points + len(batch)})
            self._points += len(batch)

    def _write_node(self, node: Node) -> None:
        if node.status == "pending" or self._written.get(node.id) == revision(node):
            return
        traced: set[int] = set()
        if node.id not in self._children:
            tags = {PARENT_TAG: self.parent, NODE_TAG: str(node.id)}
            self._children[node.id] = self._create(node.name, node.started, tags)
        elif node.calls:
            traced = traced_calls(self.client, self.experiment, self._children[node.id])
        for call in ended_calls(node):
            if call.number not in traced:
                write_trace(self.client, self.experiment, self._children[node.id], self._folder, node, call)
        fill_child(self.client, self._children[node.id], self._folder, self._tree, node)
        self._written[node.id] = revision(node)

    def _close(self) -> None:
        winner = self._tree.winner
        close_parent(self.client, self.experiment, self.parent, self._folder, self._tree, winner)
        for former in self._winners - {winner.id if winner else None}:
            self.client.delete_tag(self._children[former], "winner")
        if winner and winner.status != "pending":
            self._write_node(winner)
            self.client.set_tag(self._children[winner.id], "winner", "true")

    def _create(self, name: str, started: float, tags: dict[str, str]) -> str:
        tags = tags | {RUN_TAG: self._tree.start.run_id}
        return str(self.client.create_run(self.experiment, milliseconds(started), tags, name[:200]).info.run_id)
