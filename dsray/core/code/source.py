"""Reads and edits Python source without running it. Edits keep its comments and layout."""

import ast
import functools
import itertools
import json
import math
import symtable
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Position = tuple[int, int]  # a line from 1 and a byte from 0, as `ast` counts them
Edit = tuple[Position, Position, str]  # the start and the end of what to replace, and the new text

warnings.filterwarnings("ignore", module=r"solution(\.py)?$")  # about the escapes in a candidate's strings
_PARSING = threading.RLock()  # before Python 3.11.5, two threads that parse at once can get a SystemError


def parse_quietly(code: str) -> ast.Module:
    with _PARSING:
        return ast.parse(code, "solution.py")


# A node's code is read several times as it starts. Callers must not change the tree.
parse_shared = functools.lru_cache(32)(parse_quietly)


def assigned(statements: Sequence[ast.stmt], name: str) -> ast.expr | None:
    """Return what a module last assigns to a name, at its top level."""
    for statement in reversed(statements):
        match statement:
            case ast.Assign([ast.Name(found)], value) | ast.AnnAssign(ast.Name(found), _, ast.expr() as value):
                if found == name:
                    return value
    return None


def defined_names(statement: ast.stmt) -> set[str]:
    """Return the names that a definition, an assignment or an import binds. Other statements give none."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign([ast.Name(name)]):
            return {name}
        case ast.AnnAssign(ast.Name(name), _, ast.expr()):
            return {name}
        case ast.Assign([ast.Tuple(parts)]) if all(isinstance(part, ast.Name) for part in parts):
            return {ast.unparse(part) for part in parts}
        case ast.Import(names=names) | ast.ImportFrom(names=names) if names[0].name != "*":
            return {(alias.asname or alias.name).partition(".")[0] for alias in names}
    return set()


@dataclass(frozen=True)
class Statement:
    """A module's top-level statement, with the comments above and beside it."""

    text: str

    @functools.cached_property
    def node(self) -> ast.stmt:
        return parse_quietly(self.text).body[0]

    @functools.cached_property
    def defines(self) -> set[str]:
        return defined_names(self.node)

    @functools.cached_property
    def reads(self) -> list[str]:
        """The module's names that it reads, at once or when it is called."""
        symbols = (symbol for scope in self.scopes() for symbol in scope.get_symbols())
        return list(dict.fromkeys(s.get_name() for s in symbols if s.is_global() and s.is_referenced()))

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_docstring(self) -> bool:
        return isinstance(self.node, ast.Expr) and isinstance(self.node.value, ast.Constant)

    def scopes(self) -> Iterator[symtable.SymbolTable]:
        waiting = [symtable.symtable(self.text, "solution.py", "exec")]
        while waiting:
            yield (scope := waiting.pop(0))
            waiting += scope.get_children()


@functools.lru_cache(256)
def split_statements(code: str) -> tuple[Statement, ...]:
    """Return a module's statements. An import of several names becomes one for each."""
    lines, statements = code.encode().splitlines(keepends=True), []
    above = 0  # the last line of the statement before
    for node in parse_quietly(code).body:
        first, last = first_line(node), end_of(node)[0]
        if isinstance(node, ast.Import):
            statements += [Statement(ast.unparse(ast.Import([alias]))) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            statements += [Statement(ast.unparse(ast.ImportFrom(node.module, [a], node.level))) for a in node.names]
        else:
            comments = b"".join(lines[above : first - 1]).lstrip()
            own = lines[first - 1 : last]
            if own[-1][end_of(node)[1] :].lstrip().startswith(b";"):
                own[-1] = own[-1][: end_of(node)[1]]
            statements.append(Statement((comments + b"".join(own)[node.col_offset :]).decode().rstrip()))
        above = last
    return tuple(statements)


def join_statements(statements: Iterable[Statement]) -> str:
    """Lay statements out as a module. Imports that stand together are sorted and merged."""
    blocks = []
    for kind, run in itertools.groupby(statements, _layout_kind):
        texts = [statement.text for statement in run]
        blocks.append(_import_block(texts) if kind == "import" else ("\n\n\n" if kind == "code" else "\n").join(texts))
        blocks.append("\n\n" if kind in ("import", "docstring") else "\n\n\n")
        if kind == "code" and len(blocks) > 2:
            blocks[-3] = "\n\n\n"
    return "".join(blocks[:-1]) + "\n"


def _layout_kind(statement: Statement) -> str:
    if statement.is_import or statement.is_docstring:
        return "import" if statement.is_import else "docstring"
    return "constant" if isinstance(statement.node, ast.Assign | ast.AnnAssign) else "code"


def _import_block(lines: list[str]) -> str:
    """Merge imports of single names, and put those of the standard library first."""
    merged: dict[str, list[str]] = {}
    for line in sorted(set(lines), key=lambda line: (line.startswith("from"), line.lower())):
        start, _, name = line.partition(" import ")
        merged.setdefault(start, []).append(name)
    groups: tuple[list[str], ...] = ([], [], [])
    for start, names in merged.items():
        package = start.split()[1].partition(".")[0]
        group = 0 if package == "__future__" else 1 if package in sys.stdlib_module_names else 2
        groups[group].append(f"{start} import {', '.join(names)}" if start.startswith("from") else start)
    return "\n\n".join("\n".join(group) for group in groups if group)


def first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def start_of(node: ast.expr | ast.stmt | ast.arg) -> Position:
    return node.lineno, node.col_offset


def end_of(node: ast.expr | ast.stmt | ast.arg) -> Position:
    return node.end_lineno or 0, node.end_col_offset or 0


def edited(code: str, edits: Iterable[Edit]) -> str:
    """Apply edits that don't overlap."""
    content = code.encode()
    line_starts = [0, 0, *itertools.accumulate(map(len, content.splitlines(keepends=True)))]
    for start, end, text in sorted(edits, reverse=True):
        content = content[: line_starts[start[0]] + start[1]] + text.encode() + content[line_starts[end[0]] + end[1] :]
    return content.decode()


def literal(value: Any) -> str:
    """Write a value as Python source."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({literal(value[0])},)" if len(value) == 1 else f"({', '.join(map(literal, value))})"
    return repr(value)


def bare_code(code: str) -> str:
    """Return code without its docstring, and without its block for running as a script."""
    lines, statements = code.split("\n"), parse_quietly(code).body
    for statement in reversed(statements):
        is_main = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
        is_docstring = statement is statements[0] and ast.get_docstring(ast.Module([statement], [])) is not None
        has_own_lines = not any(other.lineno == statement.end_lineno for other in statements[1:2])
        if (is_main and not getattr(statement, "orelse", None)) or (is_docstring and has_own_lines):
            del lines[statement.lineno - 1 : statement.end_lineno]
    return "\n".join(lines)
