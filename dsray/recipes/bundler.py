"""Makes one self-contained module of a recipe and the parts of `dsray.ml` that it uses.

A constant is a name in capitals that a module assigns once. The bundler sets the constants, removes the branches that
they rule out, and copies the definitions that can still be reached.
"""

import ast
import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from dsray.core.code.source import Statement, edited, end_of, join_statements, literal, split_statements, start_of
from dsray.core.errors import DsrayError
from dsray.recipes.folding import NotConstant, evaluate, fold, names_in, without_annotations
from dsray.recipes.profile import Profile

CONTRACT = ("GPU", "PRETRAINED", "SPACE", "fit", "embed")
PART_FOLDERS = ("ml", "core/targets")
_PART = re.compile(r"dsray\.(ml|core\.targets)(?:\.(\w+))?")
_FACTS = "ml/task.py"


class _Definition(NamedTuple):
    file: str
    statement: Statement


def imports_parts(code: str) -> bool:
    return re.search(r"^(from|import) dsray\.(ml|recipes)\b", code, re.MULTILINE) is not None


class Bundle:
    """A recipe with its settings. `sources` holds the text of its `file`, and of each part as `ml/NAME.py`."""

    def __init__(
        self, file: str, sources: Mapping[str, str], settings: Mapping[str, Any], data: Profile | None = None
    ) -> None:
        self._file, self._sources, self._data, self._settings = file, sources, data, settings
        self._values: dict[_Definition, Any] = {}

    def code(self, roots: Iterable[str] = CONTRACT, other_statements: bool = True) -> str:
        """Return a module with the `roots` and all that they need. `other_statements` are those that define nothing."""
        own = _statements(self._sources[self._file])
        reached: dict[_Definition, Statement] = {}
        waiting = [found for name in roots for found in self._find(self._file, name)]
        waiting += [_Definition(self._file, part) for part in own if other_statements and not part.defines]
        for definition in waiting:
            if definition not in reached:
                reached[definition] = statement = self._simplified(definition)
                waiting += [found for name in statement.reads for found in self._find(definition.file, name)]
        self._check_names(reached)
        return join_statements(dict.fromkeys(reached[definition] for definition in self._in_order(reached)))

    def constant(self, name: str) -> Any:
        """Return the value of a constant in the recipe, or else in a part that it imports, directly or not."""
        files = [self._file]
        for file in files:
            if name in _constant_names(self._sources[file]):
                return self._value(self._find(file, name)[0])
            parts = (self._part_of(file, statement) for statement in _statements(self._sources[file]))
            files += [part for part in dict.fromkeys(parts) if part and part not in files]
        raise NotConstant

    def _find(self, file: str, name: str) -> list[_Definition]:
        """Return the statements that bind a name, following its import from a part."""
        found = []
        for statement in _bindings(self._sources[file]).get(name, ()):
            if not (part := self._part_of(file, statement)):
                found.append(_Definition(file, statement))
            elif in_part := self._find(part, name):
                found += in_part
            else:
                raise DsrayError(
                    f"The recipe {self._file} has a mistake in `{statement.text}`. "
                    "Import a part by its own name, as in `from dsray.ml.encoders import TargetEncoder`."
                )
        return found

    def _part_of(self, file: str, statement: Statement) -> str | None:
        """Return the file of parts that this statement imports from."""
        if not statement.is_import or not (match := _PART.fullmatch(statement.text.split()[1])):
            return None
        if (part := f"{match[1].replace('.', '/')}/{match[2] or '__init__'}.py") not in self._sources:
            raise DsrayError(f"The recipe {file} imports {match[0]}, which does not exist.")
        return part

    def _value(self, definition: _Definition) -> Any:
        file, (name, *others) = definition.file, definition.statement.defines or {""}
        node = definition.statement.node
        if others or name not in _constant_names(self._sources[file]) or not isinstance(node, ast.Assign):
            raise NotConstant
        if name in self._settings:
            return self._settings[name]
        if file == _FACTS:
            return getattr(self._data, name.lower())
        if definition not in self._values:
            self._values[definition] = evaluate(node.value, dict(self._constants(file, names_in(node.value))))
        return self._values[definition]

    def _constants(self, file: str, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
        for name in filter(str.isupper, names):
            with contextlib.suppress(NotConstant):
                yield from ((name, self._value(definition)) for definition in self._find(file, name))

    def _simplified(self, definition: _Definition) -> Statement:
        statement = definition.statement
        with contextlib.suppress(NotConstant):
            return _with_value(statement, self._value(definition))
        fixed = (pair for pair in self._constants(definition.file, statement.reads) if _is_immutable(pair[1]))
        return _statement(fold(statement.text, tuple(fixed)) or "pass")

    def _check_names(self, reached: Mapping[_Definition, Statement]) -> None:
        first: dict[str, _Definition] = {}
        for definition, statement in reached.items():
            for name in statement.defines:
                other = first.setdefault(name, definition)
                is_same = reached[other] == statement or all(map(_imports_a_package, (statement, reached[other])))
                if other.file != definition.file and not is_same:
                    raise DsrayError(f"{other.file} and {definition.file} both define {name}. Rename one.")

    def _in_order(self, reached: Mapping[_Definition, Statement]) -> list[_Definition]:
        """Put the recipe's own code before the parts, unless it uses them as soon as it is imported."""
        files = list(dict.fromkeys([self._file, *(definition.file for definition in reached)]))
        ordered = [
            d for file in files for s in _statements(self._sources[file]) if (d := _Definition(file, s)) in reached
        ]
        own = [definition for definition in ordered if definition.file == self._file]
        parts = ordered[len(own) :]
        from_parts = {
            name
            for part in parts
            if isinstance(part[1].node, ast.FunctionDef | ast.ClassDef)
            for name in part[1].defines
        }
        is_plain = all(_is_plain(reached[definition], from_parts) for definition in own)

        def rank(definition: _Definition) -> int:
            statement = reached[definition]
            if statement.is_docstring and definition == own[0]:
                return 0
            if definition.file == self._file and not is_plain:
                return 0 if statement.text.startswith("from __future__") else 5
            return 1 if statement.is_import else 2 if isinstance(statement.node, ast.Assign) else 3

        return sorted(ordered, key=rank)


def _is_plain(statement: Statement, parts: set[str]) -> bool:
    """Return whether a statement could run before the parts are defined."""
    if isinstance(statement.node, ast.Assign):
        return not statement.reads or statement.reads == ["float"]
    scopes = (scope for scope in statement.scopes() if scope.get_type() != "function")
    at_once = {symbol.get_name() for scope in scopes for symbol in scope.get_symbols() if symbol.is_global()}
    return statement.is_docstring or (bool(statement.defines) and not at_once & parts)


def _imports_a_package(statement: Statement) -> bool:
    return isinstance(statement.node, ast.Import) and statement.node.names[0].asname is None


def _is_immutable(value: Any) -> bool:
    return all(map(_is_immutable, value)) if isinstance(value, tuple) else isinstance(value, str | int | float | None)


def _with_value(statement: Statement, value: Any) -> Statement:
    assert isinstance(statement.node, ast.Assign)
    written, text = statement.node.value, literal(value)
    if isinstance(written, ast.Constant) and repr(written.value) == repr(value):
        return statement
    if isinstance(value, dict) and len(value) > 1:
        text = "{\n" + "".join(f"    {literal(key)}: {literal(part)},\n" for key, part in value.items()) + "}"
    return _statement(edited(statement.text, [(start_of(written), end_of(written), text)]))


_statement = functools.lru_cache(4096)(Statement)  # so that each text is parsed once


@functools.lru_cache(128)
def _statements(code: str) -> tuple[Statement, ...]:
    return split_statements(without_annotations(code))


@functools.lru_cache(128)
def _bindings(code: str) -> dict[str, list[Statement]]:
    bindings: dict[str, list[Statement]] = {}
    for statement in _statements(code):
        for name in statement.defines:
            bindings.setdefault(name, []).append(statement)
    return bindings


@functools.lru_cache(128)
def _constant_names(code: str) -> set[str]:
    nodes = (node for statement in _statements(code) for node in ast.walk(statement.node))
    stores = Counter(node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load))
    return {name for name in _bindings(code) if name.isupper() and stores[name] == 1}
