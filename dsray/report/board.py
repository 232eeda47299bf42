"""What the terminal shows of a run in progress. It keeps running totals, so that no tick scans the nodes."""

import heapq
import math
import time
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from dsray.core import events
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.strings import printable
from dsray.core.utils.units import format_duration, format_score
from dsray.report import words

_MOST_ROWS = 6
_OTHER_LINES = 12  # headings and totals, and some of what was printed before


@dataclass
class _Branch:
    failed: int = 0
    seconds: float = 0.0
    loss: float = math.inf
    score: float | None = None


class Board:
    def __init__(self, tree: Tree) -> None:
        self.pool: events.WorkersReady | None = None
        self._tree = tree
        self._branches: dict[int, _Branch] = {}
        self._failed = 0
        self._called, self._priced = any(node.calls for node in tree.nodes), tree.cost_complete
        for node in tree.nodes:  # those of a run that is resumed
            self._add_work(node, node.seconds, node.status != "pending")

    def hear(self, event: events.Event) -> None:
        match event:
            case events.WorkersReady():
                self.pool = event
            case events.CallRecorded():
                self._called = True
                self._priced &= event.call.seconds is None or event.call.cost is not None  # in flight, it has no price
            case events.Work():
                self._add_work(self._tree.nodes[event.node], event.seconds, isinstance(event, events.NodeFinished))

    def line(self, elapsed: float) -> str:
        """Return the progress as one line, for a log file."""
        parts = [*self._limits(elapsed), self._workers(), *filter(None, [self._best()])]
        return f"{format_duration(elapsed):>7}  {', '.join(parts)}"

    def view(self, elapsed: float, height: int) -> RenderableType:
        rows = max(1, min(_MOST_ROWS, (height - _OTHER_LINES) // 2))
        top = Table.grid(Column(width=7, justify="right"), Column(width=20), _cut(), padding=(0, 2))
        bar = ProgressBar(1, self._share_spent(elapsed), width=20, complete_style="cyan", finished_style="cyan")
        top.add_row(format_duration(elapsed), bar, Text(", ".join(self._limits(elapsed))))
        parts: list[RenderableType] = [Text(), top]
        if best := self._tree.best:
            parts.append(_line(f"{self._best()}  {best.name}", "bold green"))
        if self._tree.start.task.scored and self._branches:
            parts += [Text(), self._branch_table(rows)]
        parts += [Text(), _line(self._workers(), "bold")]
        for node in heapq.nsmallest(rows, self._tree.pending):
            parts.append(self._activity(self._tree.nodes[node]))
        return Group(*parts)

    def _add_work(self, node: Node, seconds: float, finished: bool) -> None:
        self._failed += finished and node.status == "failed"
        if node.branch is None:
            return
        branch = self._branches.setdefault(node.branch, _Branch())
        branch.seconds += seconds
        branch.failed += finished and node.status == "failed"
        if node.score and node.score.loss < branch.loss:
            branch.loss, branch.score = node.score.loss, node.score.value

    def _share_spent(self, elapsed: float) -> float:
        tree, limits = self._tree, self._tree.limits
        pairs = ((elapsed, limits.seconds), (tree.finished, limits.nodes), (tree.charged, limits.dollars))
        return min(1, max((spent / limit for spent, limit in pairs if limit), default=0))

    def _limits(self, elapsed: float) -> list[str]:
        limits, finished = self._tree.limits, self._tree.finished
        parts = [f"{format_duration(limits.seconds - elapsed)} left"] if limits.seconds else []
        nodes = f"{finished:,} of {limits.nodes:,} nodes" if limits.nodes else words.count(finished, "node")
        parts.append(nodes + (f" ({self._failed:,} failed)" if self._failed else ""))
        if self._called:
            parts.append(words.cost(self._tree.cost, self._priced))
            if limits.dollars:
                parts.append(f"{words.dollars(max(0, limits.dollars - self._tree.charged))} left")
        return parts

    def _workers(self) -> str:
        return f"{len(self._tree.pending)} in progress, {words.pool(self.pool)}" if self.pool else "starting workers"

    def _best(self) -> str | None:
        best = self._tree.best
        return f"best {words.scored(self._tree, best.score.value)}" if best and best.score else None

    def _branch_table(self, rows: int) -> Table:
        tree, branches = self._tree, self._branches
        numbers = (Column(name, justify="right", no_wrap=True) for name in ("best", "nodes", "failed", "time"))
        table = Table(_cut("branch", 44), *numbers, "", box=None, pad_edge=False, header_style="bold")
        total = sum(branch.seconds for branch in branches.values()) or 1
        for root in heapq.nsmallest(rows, branches, key=lambda root: (branches[root].loss, root)):
            branch = branches[root]
            table.add_row(
                Text(printable(tree.nodes[root].name)),
                "-" if branch.score is None else format_score(branch.score),
                f"{len(tree.branches[root]):,}",
                f"{branch.failed:,}",
                f"{branch.seconds / total:.0%}",
                "dropped" if root in tree.dropped else "",
                style="dim" if root in tree.dropped else "",
            )
        if len(branches) > rows:
            table.add_row(f"and {len(branches) - rows:,} more", style="dim")
        return table

    def _activity(self, node: Node) -> Text:
        folds = self._tree.start.task.folds
        doing = f"{len(node.folds)} of {folds} folds" if folds > 1 and self._tree.start.task.scored else "running"
        doing = doing if node.proposal else "asking the model" if node.calls else "preparing"
        return _line(f"{format_duration(time.time() - node.started):>7}  {doing:<16}  {node.name}", "cyan")


def _cut(heading: str = "", width: int | None = None) -> Column:
    return Column(heading, no_wrap=True, overflow="ellipsis", max_width=width)


def _line(text: str, style: str) -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")
