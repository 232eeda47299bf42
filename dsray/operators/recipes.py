"""Drafts, improves and debugs with recipes, and no language model."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from pydantic import BaseModel, JsonValue

from dsray.core.code.needs import read_needs
from dsray.core.code.space import Param
from dsray.core.interfaces import Candidate
from dsray.core.node import Idea, Node, Proposal, Step
from dsray.core.tree import Tree
from dsray.recipes import Change
from dsray.recipes.catalog import Catalog


class _State(BaseModel):
    recipe: str
    settings: dict[str, JsonValue]


class RecipeOperator:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._on_gpu = {name for name, code in catalog.drafts.items() if _wants_gpu(code)}

    def ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        if parent is None:
            yield from self._drafts(tree)
        if parent is None or parent.proposal is None or parent.branch is None:
            return
        if parent.by_model or not parent.proposal.state:
            return
        state = _State.model_validate(parent.proposal.state)
        tried = list(tree.lineage(parent))
        if step == "improve":
            tried += [node for node in tree.branch(parent.branch) if _rules_out(node, parent, tree)]
        spent = {node.request.idea.name for node in tried if node.request.idea.kind == "change"}
        for change in self._changes(step, parent, state):
            if change.name not in spent and _alters(change, state.settings, parent.proposal.params):
                seconds = (parent.fold_seconds or 0) * change.slowdown + _per_fold(change.once, tree)
                estimate = round(seconds, 3) if step == "improve" else None
                yield Idea(kind="change", name=change.name, fold_seconds=estimate, gpu=parent.gpu)

    def propose(self, node: Node, tree: Tree) -> Candidate:
        name = node.request.idea.name
        change: Change
        if node.parent is None:
            change, state, params = self._catalog.recipes[name], _State(recipe=name, settings={}), {}
        else:
            parent = tree.nodes[node.parent]
            assert parent.proposal is not None
            state, params = _State.model_validate(parent.proposal.state), parent.proposal.params
            change = next(change for change in self._changes(node.step, parent, state) if change.name == name)
        state.settings |= change.settings
        proposal = Proposal(
            title=change.name, plan=change.plan, params=params | change.params, state=state.model_dump()
        )
        return Candidate(self._catalog.code(state.recipe, state.settings), proposal)

    def _drafts(self, tree: Tree) -> Iterator[Idea]:
        """Yield the undrafted recipes. Each one's own estimate is corrected by how far off the earlier ones were."""
        recipes, roots = self._catalog.recipes, (tree.nodes[branch] for branch in tree.branches)
        drafted = {node.request.idea.name: node for node in roots if node.request.idea.kind == "recipe"}
        timed = [(node, recipes[name].seconds) for name, node in drafted.items() if node.folds and name in recipes]
        pace = median([(node.fold_seconds or 0) / guess for node, guess in timed if guess] or [1.0])
        for name in (name for name in self._catalog.drafts if name not in drafted):
            recipe = recipes[name]
            seconds = recipe.seconds and round(recipe.seconds * pace + _per_fold(recipe.once, tree), 3)
            yield Idea(kind="recipe", name=name, fold_seconds=seconds, gpu=name in self._on_gpu)

    def _changes(self, step: Step, parent: Node, state: _State) -> Sequence[Change]:
        recipe = self._catalog.recipes[state.recipe]
        if step == "debug":
            return [remedy for remedy in recipe.remedies if parent.failure and remedy.treats(parent.failure)]
        return recipe.improvements if step == "improve" else []


def _per_fold(once: float, tree: Tree) -> float:
    """Spread shared work over the folds. One worker does it, so it delays only a few."""
    return once and once / min(2, tree.start.task.folds)


def _wants_gpu(code: str) -> bool:
    with contextlib.suppress(SyntaxError, ValueError):  # its node will say what is wrong
        return read_needs(code).gpu
    return False


def _alters(change: Change, settings: Mapping[str, JsonValue], params: Mapping[str, Param]) -> bool:
    return {**settings, **change.settings} != settings or {**params, **change.params} != params


def _rules_out(node: Node, parent: Node, tree: Tree) -> bool:
    """Return whether this node's improvement is spent. One that helped may be tried again on a new parent."""
    return node.step == "improve" and (node.parent == parent.id or not tree.helped(node))
