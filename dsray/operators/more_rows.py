"""Adds a step to any operator: the parent's code as it is, for a request that gives it more rows."""

from dsray.core.interfaces import Candidate, Proposer
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder


class WithMoreRows:
    def __init__(self, others: Proposer | None, folder: RunFolder) -> None:
        self._others, self._folder = others, folder

    def propose(self, node: Node, tree: Tree) -> Candidate:
        if node.request.idea.kind != "rows" or node.parent is None:
            assert self._others is not None
            return self._others.propose(node, tree)
        before, name = tree.nodes[node.parent].proposal, node.request.idea.name
        assert before is not None
        changes = {"title": name, "plan": f"Train the code of node {node.parent} {name}."}
        return Candidate(self._folder.read_code(node.parent), before.model_copy(update=changes))
