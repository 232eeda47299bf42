"""Corrects the winner's score for having been chosen among many nodes on the same rows."""

import numpy as np

from dsray.core.node import Node
from dsray.core.tree import Tree


def corrected_score(tree: Tree, winner: Node) -> float | None:
    """Return the score less its lead over a node that is chosen, for each fold, on the other folds.

    Return None where that changes nothing, or there is only one fold.
    """
    folds = range(tree.start.task.folds)
    if winner.score is None or len(folds) < 2:
        return None
    rivals = [node for node in tree.nodes if node.score and node is not winner]
    losses = np.array([[node.folds[fold].loss for fold in folds] for node in (winner, *rivals)])
    chosen = (losses.sum(axis=1, keepdims=True) - losses).argmin(axis=0)
    if (luck := float((losses[chosen, folds] - losses[0]).mean())) <= 0:
        return None
    return winner.score.value + (luck if tree.start.task.direction == "minimize" else -luck)
