"""Adds the tune step to any operator: the parent's code, with values for its SPACE from Optuna."""

from collections.abc import Iterator

from dsray.core.interfaces import Candidate, Operator
from dsray.core.node import Idea, Node, Step
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.tuning.params import next_seed, suggest_params


class WithTuning:
    def __init__(self, writer: Operator, folder: RunFolder, seed: int) -> None:
        self._writer = writer
        self._folder = folder
        self._seed = seed

    def ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        if step != "tune" or parent is None:
            yield from self._writer.ideas(step, parent, tree)
            return
        params = suggest_params(parent, tree, next_seed(self._seed, tree))
        if params and all(tree.nodes[node].request.idea.params != params for node in tree.pending):
            yield Idea(kind="params", params=params, fold_seconds=parent.fold_seconds, gpu=parent.gpu)

    def propose(self, node: Node, tree: Tree) -> Candidate:
        if node.step != "tune" or node.parent is None:
            return self._writer.propose(node, tree)
        before, params = tree.nodes[node.parent].proposal, node.request.idea.params
        assert before is not None
        values = ", ".join(f"{name}={value}" for name, value in params.items())
        changes = {"title": values, "plan": f"Run the code of node {node.parent} with {values}.", "params": params}
        return Candidate(self._folder.read_code(node.parent), before.model_copy(update=changes))
