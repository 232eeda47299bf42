"""The parent run's curves. A journal always gives the same points in the same order, so they can be sent in parts."""

from collections import defaultdict

from mlflow.entities import Metric

from dsray.core import events
from dsray.core.tree import Tree
from dsray.journal.history import score_of
from dsray.tracking.store import as_key, points

_SHORTEST_SPAN, _SPAN_SHARE = 2.0, 0.02  # points thin out as a run grows long
_MOST_BRANCHES = 30


def score_key(tree: Tree) -> str:
    return "score" if tree.start.task.verified else "unverified_score"


def ranking_key(tree: Tree) -> str:
    """Return the name of the score that every working node has, which says what the metric is."""
    return f"{score_key(tree)}.{as_key(tree.start.task.metric)}"


class Curves:
    """A point's step is the second of the run."""

    def __init__(self, tree: Tree) -> None:
        self.points: list[Metric] = []
        self._tree = tree
        self._last: events.JournalEntry | None = None
        self._sampled = self._measured = self._longest_job = 0.0
        self._jobs: list[tuple[float, float]] = []  # those that end after `_measured`
        self._branch_seconds = defaultdict[int, float](float)
        self._branch_keys: dict[int, str] = {}

    def hear(self, entry: events.JournalEntry) -> None:
        """Add the points that an entry gives. Call it before the entry is applied to the tree."""
        if isinstance(entry.event, events.RunResumed):
            self.close()
        elif entry.elapsed >= self._sampled + _span(self._sampled):
            self._sample()
            # A job is known only once it has ended, so this curve keeps behind the others.
            self._measure_workers(entry.elapsed - 2 * self._longest_job - _SHORTEST_SPAN, whole_spans=True)
        self._last = entry
        if isinstance(work := entry.event, events.Work) and work.seconds:
            if work.worker is not None:
                self._jobs.append((entry.elapsed - work.seconds, entry.elapsed))
                self._longest_job = max(self._longest_job, work.seconds)
            if (branch := self._tree.nodes[work.node].branch) is not None:
                self._branch_seconds[branch] += work.seconds

    def close(self) -> None:
        """Add the points up to the last entry, which ended the run or came before its death."""
        if self._last:
            self._sample()
            self._measure_workers(self._last.elapsed, whole_spans=False)
        self._last = None

    def _sample(self) -> None:
        if self._last is None:
            return
        tree, self._sampled = self._tree, self._last.elapsed
        values = {"cost": tree.cost, "nodes": float(tree.finished), "workers": float(tree.workers)}
        if (best := tree.best or tree.winner) and (score := score_of(best)) is not None:
            values[f"best_{score_key(tree)}"] = score
        for branch, seconds in self._branch_seconds.items() if tree.start.task.scored else ():
            if branch not in self._branch_keys and len(self._branch_keys) < _MOST_BRANCHES:
                name = as_key(tree.nodes[branch].name.replace(" draft:", "")[:40])
                self._branch_keys[branch] = f"seconds.{name}"
            key = self._branch_keys.get(branch, "seconds.others")
            values[key] = values.get(key, 0) + seconds
        self.points += points(values, self._last.time, int(self._sampled))

    def _measure_workers(self, until: float, whole_spans: bool) -> None:
        if self._last is None:
            return
        if whole_spans and self._tree.pending:
            oldest = self._tree.nodes[min(self._tree.pending)]
            until = min(until, self._last.elapsed - (self._last.time - oldest.started))
        while (start := self._measured) + _span(start) * whole_spans < until:
            self._measured = end = min(until, start + _span(start))
            busy = sum(max(0, min(end, ended) - max(start, began)) for began, ended in self._jobs) / (end - start)
            time = self._last.time - (self._last.elapsed - end)
            self.points += points({"busy_workers": round(busy, 2)}, time, int(end))
            self._jobs = [job for job in self._jobs if job[1] > end]


def _span(elapsed: float) -> float:
    return max(_SHORTEST_SPAN, elapsed * _SPAN_SHARE)
