"""Drafts, improves and debugs with recipes, and no language model."""

import contextlib
import itertools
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

_MOST_MISSES = 2  # in a row, of a change that repeats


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
        elif parent.proposal and is_recipes_own(parent):
            state = _State.model_validate(parent.proposal.state)
            yield from open_changes(self._changes(step, parent, state), step, parent, state.settings, tree)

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
        state.settings = settings_after(change, state.settings, node)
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


def is_recipes_own(node: Node) -> bool:
    """Return whether a node's code is a recipe's, which that recipe's changes apply to."""
    return not node.by_model and node.proposal is not None and "recipe" in node.proposal.state


def open_changes(
    changes: Sequence[Change], step: Step, parent: Node, settings: Mapping[str, JsonValue], tree: Tree
) -> Iterator[Idea]:
    """Yield the changes that are not spent on this parent, and that would alter its code."""
    assert parent.proposal is not None and parent.branch is not None
    tried = list(tree.lineage(parent))
    if step == "improve":
        tried += [node for node in tree.branch(parent.branch) if _rules_out(node, parent, tree)]
    names = [node.request.idea.name for node in tried if node.request.idea.kind == "change"]
    for change in changes:
        is_new = change.name not in names and _alters(change, settings, parent.proposal.params)
        if is_new or (change.repeats and _misses(change, parent.branch, tree) < _MOST_MISSES):
            seconds = (parent.fold_seconds or 0) * change.slowdown + _per_fold(change.once, tree)
            yield Idea(
                kind="change",
                name=change.name,
                fold_seconds=round(seconds, 3) if step == "improve" else None,
                gpu=parent.gpu,
                longer=change.longer,
                repeats=change.repeats,
            )


def settings_after(change: Change, settings: Mapping[str, JsonValue], node: Node) -> dict[str, JsonValue]:
    return {**settings, **(dict.fromkeys(change.settings, node.id) if change.repeats else change.settings)}


def _per_fold(once: float, tree: Tree) -> float:
    """Spread shared work over the folds. One worker does it, so it delays only a few."""
    return once and once / min(2, tree.start.task.folds)


def _misses(change: Change, branch: int, tree: Tree) -> int:
    """Count the tries of a change since the branch last gained, and those that still run."""
    nodes = itertools.takewhile(lambda node: not node.gain, reversed(tree.branch(branch)))
    return sum(node.request.idea.name == change.name for node in nodes)


def _wants_gpu(code: str) -> bool:
    with contextlib.suppress(SyntaxError, ValueError):  # its node will say what is wrong
        return read_needs(code).gpu
    return False


def _alters(change: Change, settings: Mapping[str, JsonValue], params: Mapping[str, Param]) -> bool:
    return {**settings, **change.settings} != settings or {**params, **change.params} != params


def _rules_out(node: Node, parent: Node, tree: Tree) -> bool:
    """Return whether this node's improvement is spent. One that helped may be tried again on a new parent."""
    return node.step == "improve" and (node.parent == parent.id or not tree.helped(node))
