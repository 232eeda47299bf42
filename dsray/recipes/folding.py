"""Simplifies a definition for known constants: branches that can't run are removed, and so are annotations."""

import ast
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from dsray.core.code.source import Edit, edited, end_of, first_line, parse_quietly, start_of

_FUNCTIONS = {kind.__name__: kind for kind in (abs, bool, float, int, len, max, min, round, sorted, str, tuple)}


class NotConstant(Exception):
    """The expression depends on more than the constants."""


def evaluate(expression: ast.expr, constants: Mapping[str, Any]) -> Any:
    if any(name not in constants and name not in _FUNCTIONS for name in names_in(expression)):
        raise NotConstant
    try:
        return eval(compile(ast.Expression(expression), "constant", "eval"), {"__builtins__": _FUNCTIONS, **constants})
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):  # left for the node to report
        raise NotConstant from None


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


@functools.lru_cache(1024)
def without_annotations(code: str) -> str:
    """Remove the annotations, except those of a class's fields, which are read when it is made."""
    tree, edits = parse_quietly(code), list[Edit]()
    fields = {field for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for field in node.body}
    content = code.encode().splitlines()
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign) and node.value and node not in fields:
            edits.append((end_of(node.target), end_of(node.annotation), ""))
        elif isinstance(node, ast.FunctionDef) and node.returns:
            line, column = start_of(node.returns)
            if content[line - 1][:column].endswith(b" -> "):
                edits.append(((line, column - len(" -> ")), end_of(node.returns), ""))
        elif isinstance(node, ast.arg) and node.annotation:
            line, column = end_of(node)
            has_default = content[line - 1][column:].startswith(b" = ")
            end = (line, column + len(" = ")) if has_default else (line, column)
            edits.append((start_of(node), end, f"{node.arg}=" if has_default else node.arg))
    return edited(code, edits)


@functools.lru_cache(4096)
def fold(code: str, constants: tuple[tuple[str, Any], ...]) -> str:
    """Remove what these constants rule out."""
    while constants and (edit := next(_Folder(code, dict(constants)).edits(), None)):
        code = edited(code + "\n", [edit]).rstrip()
    return code


class _Folder:
    """Finds the edits that would simplify the code, the outermost first."""

    def __init__(self, code: str, constants: Mapping[str, Any]) -> None:
        self._code, self._constants, self._tree = code, constants, parse_quietly(code)
        self._lines = ["", *(line.decode() + "\n" for line in code.encode().splitlines())]  # numbered from 1

    def edits(self) -> Iterator[Edit]:
        waiting: list[ast.AST] = [self._tree]
        for node in waiting:
            if isinstance(node, ast.JoinedStr):  # the positions within one are not reliable
                continue
            waiting += ast.iter_child_nodes(node)
            if isinstance(node, ast.IfExp) and (holds := self._truth(node.test)) is not None:
                yield start_of(node), end_of(node), self._text(node.body if holds else node.orelse)
            elif isinstance(node, ast.BoolOp) and (holds := self._truth(node.values[0])) is not None:
                is_or = isinstance(node.op, ast.Or)
                kept = node.values[:1] if holds == is_or else node.values[1:]
                texts = (self._text(part, ast.BoolOp, ast.IfExp) for part in kept)
                yield start_of(node), end_of(node), (" or " if is_or else " and ").join(texts)
            for block in (getattr(node, name, None) for name in ("body", "orelse", "finalbody")):
                if isinstance(block, list):
                    yield from self._block_edits(block)

    def _truth(self, test: ast.expr) -> bool | None:
        try:
            return bool(evaluate(test, self._constants)) if names_in(test) & self._constants.keys() else None
        except NotConstant:
            return None

    def _text(self, node: ast.expr, *loose: type) -> str:
        text = ast.get_source_segment(self._code, node) or ""
        return f"({text})" if "\n" in text or isinstance(node, (ast.NamedExpr, ast.Lambda, *loose)) else text

    def _block_edits(self, block: list[ast.stmt]) -> Iterator[Edit]:
        for statement in block:
            if isinstance(statement, ast.Return) and end_of(statement)[0] < block[-1].lineno:
                yield (end_of(statement)[0] + 1, 0), (end_of(block[-1])[0] + 1, 0), ""
            elif isinstance(statement, ast.If) and (holds := self._truth(statement.test)) is not None:
                yield from self._if_edit(statement, holds, is_alone=len(block) == 1)

    def _if_edit(self, statement: ast.If, holds: bool, is_alone: bool) -> Iterator[Edit]:
        indent, kept = " " * statement.col_offset, statement.body if holds else statement.orelse
        start, end, is_elif = (statement.lineno, 0), (end_of(statement)[0] + 1, 0), self._is_elif(statement)
        if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in ast.walk(statement)):
            return  # without it, the function might no longer be a generator
        if not kept:
            yield (self._first_comment(statement), 0), end, f"{indent}pass\n" if is_alone and not is_elif else ""
        elif self._is_elif(kept[0]):
            yield start_of(statement), (kept[0].lineno, kept[0].col_offset + len("elif")), "elif" if is_elif else "if"
        elif self._lines[first_line(kept[0])][: kept[0].col_offset].isspace():  # not on the line of its `if`
            numbers = range(self._first_comment(kept[0]), end_of(kept[-1])[0] + 1)
            if is_elif:
                yield start, end, f"{indent}else:\n" + "".join(self._lines[number] for number in numbers)
            else:
                yield start, end, self._dedented(numbers, kept[0].col_offset - statement.col_offset)

    def _is_elif(self, statement: ast.stmt) -> bool:
        return isinstance(statement, ast.If) and self._lines[statement.lineno].lstrip().startswith("elif")

    def _first_comment(self, statement: ast.stmt) -> int:
        """Return the line where the statement starts, with the comments above it."""
        number = first_line(statement)
        while self._lines[number - 1].lstrip().startswith("#"):
            number -= 1
        return number

    def _dedented(self, numbers: range, spaces: int) -> str:
        strings = (node for node in ast.walk(self._tree) if isinstance(node, ast.Constant | ast.JoinedStr))
        in_strings = {number for node in strings for number in range(node.lineno + 1, end_of(node)[0] + 1)}
        lines = ((self._lines[number], number in in_strings) for number in numbers)
        return "".join(line if is_kept else line.removeprefix(" " * spaces) for line, is_kept in lines)
