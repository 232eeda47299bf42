"""Copies into a module the definitions that it imports from dsray, so that it runs without dsray."""

import ast
import functools
from collections.abc import Mapping, Sequence
from importlib import resources

from dsray.core.code.source import Statement, split_statements


def self_contained(module: str, replaced: Mapping[str, str], imports: Sequence[str]) -> list[Statement]:
    """Return a module's statements, each after those that it needs.

    `replaced` gives other code for some of its constants, and `imports` are more that this code needs. A name that the
    module defines stands in for dsray's own.
    """
    own = _definitions(module) | {name: Statement(f"{name} = {code}") for name, code in replaced.items()}
    named = {name: one for text in imports for one in split_statements(text) for name in one.defines} | own
    found: dict[Statement, None] = {}
    entered = set[str]()

    def add(name: str, scope: Mapping[str, Statement]) -> None:
        if name in own and not own[name].is_import:
            scope = named
        if (statement := scope.get(name)) is None:
            return
        node = statement.node
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("dsray."):
            add(name, _definitions(str(node.module)))
        elif statement.text not in entered:
            entered.add(statement.text)
            for read in () if statement.is_import else statement.reads:
                add(read, scope)
            found[statement] = None

    for name, statement in own.items():
        if not statement.is_import:
            add(name, named)
    return sorted(found, key=lambda statement: not statement.is_import)


@functools.cache
def _definitions(module: str) -> dict[str, Statement]:
    package, _, name = module.rpartition(".")
    code = (resources.files(package) / f"{name}.py").read_text(encoding="utf-8")
    return {name: statement for statement in split_statements(code) for name in statement.defines}
