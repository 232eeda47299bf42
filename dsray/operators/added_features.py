"""Applies the recipes' feature changes to code that a user or a language model wrote, by wrapping its `fit`."""

import functools
from collections.abc import Iterator, Mapping

from pydantic import BaseModel, JsonValue

from dsray.core.code.merging import merge_modules
from dsray.core.code.needs import read_needs
from dsray.core.code.source import Statement, bare_code, join_statements, split_statements
from dsray.core.interfaces import Candidate, Operator
from dsray.core.node import Idea, Node, Proposal, Step
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.operators.recipes import is_recipes_own, open_changes, settings_after
from dsray.recipes import Change
from dsray.recipes.bundler import Bundle
from dsray.recipes.catalog import Catalog
from dsray.recipes.files import Module

_FILE = "builtin/added_features.py"
_DECLARED = ("GPU", "PRETRAINED", "PACKAGES", "SPACE")


class _State(BaseModel):
    wraps: int  # the node whose code it is
    settings: dict[str, JsonValue]


class WithAddedFeatures:
    def __init__(self, recipes: Operator, catalog: Catalog, folder: RunFolder) -> None:
        self._recipes, self._catalog, self._folder = recipes, catalog, folder
        self._embeds = functools.lru_cache(256)(lambda node: read_needs(folder.read_code(node)).embedding is not None)

    @functools.cached_property
    def _changes(self) -> list[Change]:
        if _FILE not in self._catalog.sources:  # a run folder of format 1
            return []
        recipe = Module(_FILE, "added_features", self._catalog.sources, self._catalog.data).declaration()
        return recipe.improvements if recipe else []

    def ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        if step != "improve" or parent is None or is_recipes_own(parent):
            yield from self._recipes.ideas(step, parent, tree)
        elif self._changes and not self._embeds(parent.id):
            yield from open_changes(self._changes, step, parent, _state_of(parent).settings, tree)

    def propose(self, node: Node, tree: Tree) -> Candidate:
        if node.step != "improve" or node.parent is None or is_recipes_own(parent := tree.nodes[node.parent]):
            return self._recipes.propose(node, tree)
        assert parent.proposal is not None
        change, state = next(one for one in self._changes if one.name == node.request.idea.name), _state_of(parent)
        state.settings = settings_after(change, state.settings, node)
        proposal = Proposal(
            title=change.name, plan=change.plan, params=parent.proposal.params, state=state.model_dump()
        )
        return Candidate(self._wrapped(state.wraps, node.id, state.settings), proposal)

    def _wrapped(self, inner: int, outer: int, settings: Mapping[str, JsonValue]) -> str:
        code = bare_code(self._folder.read_code(inner))
        wrapper = Bundle(_FILE, self._catalog.sources, settings, self._catalog.data).code(["fit_with_features"], False)
        declared = [statement for statement in split_statements(code) if statement.defines & {*_DECLARED}]
        reserved = [Statement(f"{name} = None") for name in (*_DECLARED, "fit", "embed")]
        merged = merge_modules({inner: code, outer: wrapper}, {inner: ["fit"], outer: ["fit_with_features"]}, reserved)
        (fit,), (around,) = merged.exports[inner], merged.exports[outer]
        own = Statement(f"def fit(X, y, context):\n    return {around}({fit}, X, y, context)")
        return join_statements(sorted([*declared, own, *merged.statements], key=lambda part: not part.is_import))


def _state_of(node: Node) -> _State:
    assert node.proposal is not None
    return _State.model_validate(
        node.proposal.state if "wraps" in node.proposal.state else {"wraps": node.id, "settings": {}}
    )
