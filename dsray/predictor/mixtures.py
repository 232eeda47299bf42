"""Which of a node's trained models make its predictions for new rows."""

import numpy as np

from dsray.core.errors import DsrayError
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.scoring.blending import Fitted, Mixture
from dsray.tasks.task import Task


def final_predictions(folder: RunFolder, tree: Tree, task: Task, node: Node) -> np.ndarray:
    """Return a node's predictions for the test rows."""
    if task.spec.series and node.status != "complete":
        raise DsrayError(f"Node {node.id} was stopped before it forecast the test rows. Choose a complete node.")
    mixture = mixture_of(tree, task, node)
    return mixture.predict(task.spec.pooling, lambda model: folder.predictions(model.node, model.fold, "test"))


def mixture_of(tree: Tree, task: Task, node: Node) -> Mixture:
    if node.proposal and (weights := node.proposal.weights):
        return Mixture(weights=list(weights.values()), parts=[mixture_of(tree, task, tree.nodes[n]) for n in weights])
    refit = Fitted(node=node.id, fold=None)
    folds: list[Mixture | Fitted] = [Fitted(node=node.id, fold=fold) for fold in sorted(node.folds)]
    if task.serves_one_model:
        return Mixture(weights=[1.0], parts=[refit if node.refitted else folds[0]])
    average = Mixture(weights=[1 / len(folds)] * len(folds), parts=folds)
    # The refit has seen more rows, and the average has less noise.
    return Mixture(weights=[0.5, 0.5], parts=[average, refit]) if node.refitted else average
