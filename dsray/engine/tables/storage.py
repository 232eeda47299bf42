"""Keeps nodes' predictions and models, and bounds the disk that they take."""

import contextlib
import os
import threading

from dsray.engine.run import Run
from dsray.engine.tables.jobs import save_model
from dsray.journal.folder import Predictions


class Storage:
    """Any thread may keep files, and the engine's trims them."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._counting = threading.Lock()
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
        if model:
            save_model(self._run.folder, node, fold, model)
        with self._counting:
            self._sizes[node], self._total = self._sizes.get(node, 0) + size, self._total + size
            self._with_models |= {node} if model else set()

    def trim(self, contenders: set[int]) -> None:
        """Delete the models of nodes that can't be in the winner, and their predictions too past the disk limit."""
        folder, tree = self._run.folder, self._run.tree
        if tree.best is None:
            return
        needed = contenders | tree.pending | {tree.best.id, *(tree.best.proposal.weights if tree.best.proposal else ())}
        without_predictions = []
        with self._counting:
            without_models, self._with_models = self._with_models - needed, self._with_models & needed
            while self._total > self._run.options.prediction_disk:
                if (oldest := next((node for node in self._sizes if node not in needed), None)) is None:
                    break
                self._total -= self._sizes.pop(oldest)
                without_predictions.append(oldest)
        for node in without_models:
            folder.drop_models(node)
        for file in (file for node in without_predictions for file in folder.prediction_files(node)):
            file.unlink()
