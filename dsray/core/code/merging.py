"""Merges several modules into one, with each definition that they share written once."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from dsray.core.code.source import Statement, edited, end_of, parse_quietly, split_statements, start_of

_Version = tuple[str, frozenset[str]]  # a name, and the syntax of its definition and of all that it depends on


@dataclass(frozen=True)
class Merged:
    statements: list[Statement]
    exports: dict[int, list[str]]  # for each module, an expression for each of its roots


def merge_modules(
    codes: Mapping[int, str], roots: Mapping[int, Sequence[str]], beside: Collection[Statement]
) -> Merged:
    """Keep what each module's roots need. A name that differs between modules gets the first one's number.

    `beside` are the statements that the result will also hold. A module that does more than define things is kept
    whole, inside a function.
    """
    imports = {name: statement for statement in beside if statement.is_import for name in statement.defines}
    modules: dict[int, dict[str, Statement]] = {}
    for number, code in codes.items():
        definitions = _definitions(code, roots[number])
        own_imports = {name: statement for name, statement in (definitions or {}).items() if statement.is_import}
        if definitions and all(imports.get(name, statement) == statement for name, statement in own_imports.items()):
            imports |= own_imports
            modules[number] = {name: statement for name, statement in definitions.items() if not statement.is_import}

    versions = {number: {name: _version(name, own, number) for name in own} for number, own in modules.items()}
    owners: dict[str, dict[_Version, int]] = defaultdict(dict)
    for number, own_versions in versions.items():
        for name, version in own_versions.items():
            owners[name].setdefault(version, number)
    reserved = {*imports, *vars(builtins), *(name for names in roots.values() for name in names)}
    reserved |= {name for statement in beside for name in statement.defines}
    words = " ".join(codes.values())

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in words else name

    statements, exports = list(imports.values()), {}
    for number, code in codes.items():
        if number not in modules:
            function = unused(f"node_{number}")
            statements.append(Statement(f"def {function}():\n{_as_body(code, roots[number])}"))
            exports[number] = [f"{function}()"] if len(roots[number]) == 1 else [f"*{function}()"]
            continue
        owner = {name: owners[name][version] for name, version in versions[number].items()}
        names = {name: unused(f"{name}_{owner[name]}") for name in owner if len(owners[name]) > 1 or name in reserved}
        statements += [_renamed(part, names) for name, part in modules[number].items() if owner[name] == number]
        exports[number] = [names[root] for root in roots[number]]
    return Merged(statements, exports)


def _definitions(code: str, roots: Sequence[str]) -> dict[str, Statement] | None:
    """Return the definitions that the roots need, or None if the module can't safely be taken apart."""
    statements = [statement for statement in split_statements(code) if not statement.is_docstring]
    definitions = {name: statement for statement in statements for name in statement.defines}
    if len(definitions) != len(statements) or any(len(statement.defines) != 1 for statement in statements):
        return None
    if not all(_can_rename(statement, definitions) for statement in statements):
        return None
    if any(root not in definitions or definitions[root].is_import for root in roots):
        return None
    # An import, a decorator or a call may act on more than its own name.
    acting = [name for name, statement in definitions.items() if _may_act(statement)]
    needed = _needed_by([*roots, *acting], definitions)
    return {name: statement for name, statement in definitions.items() if name in needed}


def _needed_by(names: Sequence[str], definitions: Mapping[str, Statement]) -> list[str]:
    needed = list(names)
    for name in needed:
        needed += [read for read in definitions[name].reads if read in definitions and read not in needed]
    return needed


def _may_act(statement: Statement) -> bool:
    node = statement.node
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return any(isinstance(part, ast.Call) for part in ast.walk(node))
    return statement.is_import or bool(getattr(node, "decorator_list", None))


def _version(name: str, definitions: Mapping[str, Statement], number: int) -> _Version:
    parts = [definitions[needed].node for needed in _needed_by([name], definitions)]
    own = [str(number)] if any(map(_holds_state, parts)) else []
    return name, frozenset([*map(ast.dump, parts), *own])


def _holds_state(node: ast.stmt) -> bool:
    """Return whether a definition may hold a value that changes, which two modules must not share."""
    if isinstance(node, ast.ClassDef):
        return any(map(_holds_state, node.body))
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        kinds = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator, ast.Name, ast.Load)
        return not all(isinstance(part, kinds) for part in ast.walk(node.value))
    return False


def _can_rename(statement: Statement, definitions: Collection[str]) -> bool:
    """Return whether each of the module's names in this statement means the module's, and can be found in its text."""
    if any(map(_needs_a_module, ast.walk(statement.node))):
        return False
    names = {name for name in (*statement.reads, *statement.defines) if name in definitions}
    inner = list(statement.scopes())[1:]
    if any(symbol.get_name() in names and symbol.is_local() for scope in inner for symbol in scope.get_symbols()):
        return False
    uses = (node for node in ast.walk(statement.node) if isinstance(node, ast.Name) and node.id in names)
    return all(ast.get_source_segment(statement.text, node) == node.id for node in uses)


def _renamed(statement: Statement, names: Mapping[str, str]) -> Statement:
    node, own = statement.node, {*statement.reads, *statement.defines} & names.keys()
    uses = (part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id in own)
    edits = [(start_of(use), end_of(use), names[use.id]) for use in uses]
    if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in names:
        line = statement.text.encode().splitlines()[node.lineno - 1]
        start = line.index(b" " + node.name.encode()) + 1
        edits.append(((node.lineno, start), (node.lineno, start + len(node.name.encode())), names[node.name]))
    return Statement(edited(statement.text, edits))


def _as_body(code: str, roots: Sequence[str]) -> str:
    """Return a module as the body of a function that returns its roots."""
    parts = list(ast.walk(parse_quietly(code)))
    if any(map(_needs_a_module, parts)):
        quoted = code.replace("\\", "\\\\").replace("'''", r"\'\'\'")
        returned = ", ".join(f"module[{root!r}]" for root in roots)
        return f"    module = {{'__name__': 'member'}}\n    exec('''\n{quoted}\n''', module)\n    return {returned}"
    strings = (part for part in parts if isinstance(part, ast.Constant | ast.JoinedStr))
    inside = {line for part in strings for line in range(part.lineno + 1, end_of(part)[0] + 1)}
    lines = enumerate(code.rstrip().split("\n"), 1)
    body = "\n".join(f"    {line}" if line and number not in inside else line for number, line in lines)
    return f"{body}\n\n    return {', '.join(roots)}"


def _needs_a_module(part: ast.AST) -> bool:
    if isinstance(part, ast.ImportFrom):
        return part.module == "__future__" or part.names[0].name == "*"
    return isinstance(part, ast.Global) or (isinstance(part, ast.Name) and part.id in ("globals", "eval", "exec"))
