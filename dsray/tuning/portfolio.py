"""Says what each idea would add to the blend, from what it added on stored tasks.

For each stored task, the file holds each configuration's loss and seconds, and the distances between their errors. The
loss of any blend follows from those. A task counts the more, the closer its shape and its results are to this run's.
"""

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsray.core.code.space import Param
from dsray.core.node import Idea, Node
from dsray.core.tree import Tree
from dsray.core.utils.files import bundled
from dsray.tuning.studies import WORST

_SHAPE_WIDTH, _RESULTS_WIDTH = 2.0, 1.5  # of the kernels that weigh the stored tasks
_SMALL_GAP = 0.02  # between two losses. Larger ones count by their logarithm.
_NOT_RUN = 0.1  # the weight of a task that lacks a configuration, as a gain of 0
_SHRINKAGE = 15.0  # on the blend's weights, for one row


@dataclass(frozen=True)
class StoredResults:
    """Arrays by task and configuration. One that was not run on a task has NaN."""

    names: np.ndarray  # of the configurations: a recipe, or a recipe and a change
    values: str  # JSON: the SPACE values of the configurations that are sets of them
    shapes: np.ndarray
    seconds: np.ndarray
    losses: np.ndarray  # under the task's metric
    squares: np.ndarray  # mean squared errors, over the lowest
    distances: np.ndarray  # mean squared differences between two configurations' errors, on the same scale

    @classmethod
    def load(cls, file: Path) -> "StoredResults":
        with np.load(file) as arrays:
            return cls(**{**arrays, "values": str(arrays["values"])})


class Gains(NamedTuple):
    """An idea's gain on each stored task, and how much that task counts."""

    gains: np.ndarray
    weights: np.ndarray

    @property
    def expected(self) -> float:
        return float(np.average(self.gains, weights=self.weights))

    def draws(self, count: int, seed: int) -> np.ndarray:
        """Return plausible values of the expected gain, by a Bayesian bootstrap of the tasks."""
        weights = self.weights * np.random.default_rng(seed).exponential(size=(count, len(self.weights)))
        return np.asarray(weights @ self.gains / weights.sum(axis=1))


@functools.cache
def bundled_results() -> StoredResults:
    return StoredResults.load(bundled("portfolio.npz"))


def name_of(idea: Idea, branch: int | None, tree: Tree) -> str:
    """Return an idea's name among the stored results. `branch` is None for a draft."""
    return idea.name if branch is None else f"{tree.nodes[branch].request.idea.name}: {idea.name}"


def name_of_node(node: Node, tree: Tree) -> str:
    return name_of(node.request.idea, None if node.parent is None else node.branch, tree)


class Portfolio:
    def __init__(self, results: StoredResults, shape: Sequence[float], rows: int) -> None:
        self.rows = rows
        self._results = results
        self._places = {str(name): place for place, name in enumerate(results.names)}
        self._values: dict[str, dict[str, Param]] = json.loads(results.values)
        self._by_shape = -((results.shapes - shape) ** 2).sum(axis=1) / _SHAPE_WIDTH**2
        squares = results.squares
        self._products = (squares[:, :, None] + squares[:, None, :] - results.distances) / 2
        self._products += np.eye(squares.shape[1]) * _SHRINKAGE / rows
        self._gains = functools.lru_cache(4)(self._gains_beside)

    def knows(self, name: str) -> bool:
        return name in self._places

    def values_for(self, recipe: str) -> dict[str, dict[str, Param]]:
        """Return the stored sets of values for a recipe's SPACE, by their ideas' names."""
        prefix = f"{recipe}: "
        return {name.removeprefix(prefix): values for name, values in self._values.items() if name.startswith(prefix)}

    def slowdown(self, name: str) -> float:
        """Return a configuration's usual time, as a multiple of its draft's."""
        seconds, draft = self._results.seconds, self._places[name.partition(": ")[0]]
        return float(np.nanmedian(seconds[:, self._places[name]] / seconds[:, draft]))

    def forecast(self, tried: Collection[str], losses: Mapping[str, float]) -> dict[str, Gains]:
        """Return what each configuration would add to a blend of those `tried`, some of whose `losses` are known."""
        gains = self._gains(tuple(sorted({self._places[name] for name in tried if name in self._places})))
        closeness = self._by_shape + self._by_results(losses)
        weights = np.exp(np.maximum(closeness - closeness.max(), -20))
        weights = weights[:, None] * np.where(np.isnan(gains), _NOT_RUN, 1)
        gains = np.nan_to_num(gains)
        return {name: Gains(gains[:, place], weights[:, place]) for name, place in self._places.items()}

    def _by_results(self, losses: Mapping[str, float]) -> np.ndarray:
        """Return how alike the gaps between these losses are on each stored task, as a log weight."""
        own = {self._places[name]: loss for name, loss in losses.items() if name in self._places and 0 < loss < WORST}
        stored = self._results.losses[:, list(own)]
        if len(own) < 2:
            return np.zeros(len(stored))
        has = ~np.isnan(stored)

        def gaps(losses: np.ndarray) -> np.ndarray:
            best = np.where(has, losses, np.inf).min(axis=1, keepdims=True)
            return np.asarray(np.arcsinh(np.log(np.where(has, losses / best, 1)) / _SMALL_GAP))

        differences = ((gaps(stored) - gaps(np.array(list(own.values())))) ** 2).sum(axis=1)
        # A task that shares few configurations with the run is taken to be somewhat unlike it.
        return np.asarray(-(differences + 1) / has.sum(axis=1).clip(1) * len(own) ** 0.5 / _RESULTS_WIDTH**2)

    def _gains_beside(self, tried: tuple[int, ...]) -> np.ndarray:
        """Return the share of each task's loss that each configuration saves, given its best weight in the blend."""
        gains = np.full(self._results.squares.shape, np.nan)
        for task, products in enumerate(self._products):
            if members := [place for place in tried if not np.isnan(products[place, place])]:
                weights = _best_weights(products[np.ix_(members, members)])
                with_blend = products[:, members] @ weights
                loss = with_blend[members] @ weights
                slope, curvature = loss - with_blend, (products.diagonal() - 2 * with_blend + loss).clip(1e-9)
                step = (slope / curvature).clip(0, 1)
                gains[task] = ((2 * step * slope - step**2 * curvature) / loss).clip(0)
        return gains


def _best_weights(products: np.ndarray) -> np.ndarray:
    """Return the weights, none negative and with a sum of 1, of the blend with the least squared error."""
    from scipy.optimize import nnls

    variances, directions = np.linalg.eigh(products)
    errors = (directions * np.sqrt(variances.clip(0))).T
    weights = nnls(np.vstack([errors, np.ones(len(errors))]), np.r_[np.zeros(len(errors)), 1], maxiter=1000)[0]
    return np.asarray(weights / weights.sum())
