"""Keeps nodes' predictions and models, and bounds the disk that they take."""

import contextlib
import os

from dsray.engine.run import Run
from dsray.engine.tables.jobs import save_model
from dsray.journal.folder import Predictions


class Storage:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._with_models = set(run.tree.pending)
        self._sizes: dict[int, int] = {}  # of each node's predictions, the oldest first
        for node in run.tree.nodes:
            with contextlib.suppress(FileNotFoundError), os.scandir(run.folder.node(node.id)) as entries:
                for entry in entries:
                    if entry.name.endswith(".npz"):
                        self._sizes[node.id] = self._sizes.get(node.id, 0) + entry.stat().st_size
                    elif entry.name.endswith(".pickle"):
                        self._with_models.add(node.id)
        self._total = sum(self._sizes.values())

    def keep(self, node: int, fold: int | None, predictions: Predictions, model: bytes) -> None:
        size = self._run.folder.save_predictions(node, fold, predictions)
        self._sizes[node], self._total = self._sizes.get(node, 0) + size, self._total + size
        if model:
            save_model(self._run.folder, node, fold, model)
            self._with_models.add(node)

    def trim(self, contenders: set[int]) -> None:
        """Delete the models of nodes that can't be in the winner, and their predictions too past the disk limit."""
        folder, tree = self._run.folder, self._run.tree
        if tree.best is None:
            return
        needed = contenders | tree.pending | {tree.best.id, *(tree.best.proposal.weights if tree.best.proposal else ())}
        for node in self._with_models - needed:
            folder.drop_models(node)
            self._with_models.remove(node)
        while self._total > self._run.options.prediction_disk:
            if (oldest := next((node for node in self._sizes if node not in needed), None)) is None:
                break
            self._total -= self._sizes.pop(oldest)
            for file in folder.prediction_files(oldest):
                file.unlink()
