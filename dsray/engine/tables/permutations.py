"""Has the winner's fold models predict their held-out rows again, with one feature at a time shuffled."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dsray.core.code.needs import read_needs
from dsray.core.jobs import JobResult, PermuteJob
from dsray.core.node import Node
from dsray.core.utils.files import write_durably
from dsray.engine.run import Run
from dsray.problems import InvalidPredictions
from dsray.scoring.associations import strongest_groups
from dsray.scoring.importance import measure_importance
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task

_FEWEST_ROWS, _ENOUGH_ROWS, _MOST_ROWS = 200, 600, 2000
_FEWEST_GROUPS, _MOST_GROUPS = 10, 40
_MOST_CELLS = 10_000_000
_USED_SHARE = 0.6  # of the time, since jobs take a while to start


def can_permute(task: Task, run: Run) -> bool:
    return run.options.keep_models and task.kind.is_numeric and not task.spec.series and not task.spec.media


class Permutations:
    """`seconds` are those of all workers together."""

    def __init__(self, run: Run, task: Task, winner: Node, seconds: float) -> None:
        self._run, self._task, self._winner, self._seconds = run, task, winner, seconds
        self._weights = (winner.proposal.weights if winner.proposal else {}) or {winner.id: 1.0}
        self._groups: dict[str, list[str]] = {}
        self._rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by fold, with their donors
        self._predicted: dict[tuple[int, int], np.ndarray] = {}

    def jobs(self, limit: float) -> Iterator[tuple[int, int, PermuteJob]]:
        """Yield each job with its node and fold. There are none for a winner that is too slow, or has no models."""
        task, folder = self._task, self._run.folder
        if not can_permute(task, self._run) or folder.importance(self._winner.id).exists():
            return
        codes = {node: folder.read_code(node) for node in self._weights}
        needs = {node: read_needs(code) for node, code in codes.items()}
        if any(need.embedding for need in needs.values()):
            return
        self._plan()
        files = {(node, fold): folder.saved_model(node, fold) for node in codes for fold in self._rows}
        for (node, fold), file in files.items() if self._groups and all(map(Path.exists, files.values())) else ():
            (rows, donors), groups = self._rows[fold], list(self._groups.values())
            job = PermuteJob(
                name=f"node-{node}-permute-{fold}",
                code=codes[node],
                needs=needs[node],
                time_limit=limit,
                most_bytes=len(rows) * (len(groups) + 1) * task.kind.most_bytes_per_row(),
                model=file.read_bytes(),
                rows=rows,
                donors=donors,
                groups=groups,
            )
            yield node, fold, job

    def receive(self, node: int, fold: int, result: JobResult) -> None:
        """Take a job's result. The last one completes the measurement, unless one has failed."""
        task, count = self._task, len(self._groups) + 1
        with contextlib.suppress(InvalidPredictions, MetricFailed):
            self._predicted[node, fold] = task.kind.read(result.output, len(self._rows[fold][0]) * count)
            if len(self._predicted) < len(self._weights) * len(self._rows):
                return
            weights, by_fold = list(self._weights.values()), []
            for own in self._rows:
                mixed = task.spec.pooling.mix([self._predicted[member, own] for member in self._weights], weights)
                by_fold.append(mixed.reshape(count, -1, *mixed.shape[1:]))
            rows, donors = map(np.concatenate, zip(*self._rows.values(), strict=True))
            found = measure_importance(task, self._groups, rows, donors, np.concatenate(by_fold, axis=1))
            write_durably(self._run.folder.importance(self._winner.id), found.model_dump_json())

    def _plan(self) -> None:
        """Choose as many groups of columns, and held-out rows, as there is time to predict."""
        task, tree, folds = self._task, self._run.tree, sorted(self._winner.folds)
        seconds = sum(tree.nodes[node].predict_seconds or 1.0 for node in self._weights) / 1000
        room = min(_USED_SHARE * self._seconds / seconds, _MOST_CELLS / task.dataset.train.shape[1])
        groups = task.spec.feature_groups(name for name in task.dataset.train if name not in task.spec.keys)
        if len(groups) > (most := int(np.clip(room / _ENOUGH_ROWS, _FEWEST_GROUPS, _MOST_GROUPS))):
            held, predicted = task.folds[folds[0]].held, self._run.folder.predictions(self._winner.id, folds[0], "held")
            groups = strongest_groups(task.dataset.train, groups, held, predicted, most)
        wanted, random = min(_MOST_ROWS, room / (len(groups) + 1)), np.random.default_rng(0)
        if wanted < _FEWEST_ROWS / 3:
            return
        sizes = np.cumsum([len(task.folds[fold].held) for fold in folds])
        folds = folds[: np.searchsorted(sizes, min(wanted, _ENOUGH_ROWS)) + 1]
        for fold in folds:
            held, count = task.folds[fold].held, int(max(wanted, _FEWEST_ROWS) / len(folds))
            rows = np.sort(np.resize(random.permutation(held), count))
            self._rows[fold] = rows, random.permutation(rows)
        self._groups = groups
