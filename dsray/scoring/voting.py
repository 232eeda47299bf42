"""Chooses the members of a blend whose predictions are texts, masks or boxes."""

from collections.abc import Sequence

import numpy as np

from dsray.scoring.scores import cross_fit_parts, loss_of
from dsray.tasks.task import Task

_MOST_ROWS, _MOST_VOTERS = 1000, 5
_DECAY = 0.85  # of the weight, from each voter to the next best
_CLOSE = 1.1  # a member's loss over the best one's


class Voter:
    """Lets the best few members vote, and chooses how many by the metric itself. It stands in for a `Mixer`."""

    def __init__(self, task: Task, rows: np.ndarray, members: Sequence[np.ndarray]) -> None:
        self._task, self._rows, self._members = task, rows, [task.kind.unpacked(member) for member in members]
        self._used = np.arange(0, len(rows), len(rows) // _MOST_ROWS + 1)
        self._votes: dict[bytes, np.ndarray] = {}  # on the used rows, by their weights

    def loss(self, weights: np.ndarray, without: np.ndarray | None = None) -> float:
        if (key := weights.tobytes()) not in self._votes:
            self._votes[key] = self._vote(weights, self._used)
        kept = ~np.isin(self._used, [] if without is None else without)
        return loss_of(self._task, self._rows[self._used[kept]], self._votes[key][kept])

    def second_helps(self) -> bool:
        """Return whether the second of two members is good enough to vote. Two alone can't outvote each other."""
        return self.loss(np.array([0.0, 1.0])) < _CLOSE * self.loss(np.array([1.0, 0.0]))

    def weights(self, without: np.ndarray | None = None) -> np.ndarray:
        alone = [self.loss(weights, without) for weights in np.eye(len(self._members))]
        ranks = np.argsort(np.argsort(alone, kind="stable"))
        panels = [_DECAY**ranks * (ranks <= last) for last in range(min(len(ranks), _MOST_VOTERS))]
        return np.asarray(
            min((panel / panel.sum() for panel in panels), key=lambda weights: self.loss(weights, without))
        )

    def cross_fitted(self) -> np.ndarray:
        """Blend each part of the rows with the members that were chosen on the other parts."""
        mixed = np.empty_like(self._members[0])
        for part in cross_fit_parts(self._rows):
            mixed[part] = self._vote(self.weights(without=part), part)
        return self._task.kind.packed(mixed)

    def _vote(self, weights: np.ndarray, places: np.ndarray) -> np.ndarray:
        kind, voters = self._task.kind, np.flatnonzero(weights)
        texts = [kind.packed(self._members[voter][places]) for voter in voters]
        return kind.unpacked(self._task.spec.pooling.mix(texts, weights[voters]))
