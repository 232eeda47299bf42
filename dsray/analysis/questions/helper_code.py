"""Reads and edits helper.py without running it."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

from dsray.agent.tools.tool import ToolError
from dsray.core.code.source import parse_quietly
from dsray.core.utils.strings import one_line
from dsray.llm.replies import syntax_fault

_DEPRECATED = "Deprecated"
_REPLACES = re.compile(r"(?im)^\s*replaces:? +(.+)")


@dataclass(frozen=True)
class Function:
    name: str
    signature: str
    doc: str

    @property
    def summary(self) -> str:
        return one_line(re.split(r"\n\s*\n|>>>|Example", self.doc)[0])[:200]


def functions_in(helper: str) -> list[Function]:
    """Return the functions that a model should call."""
    found = []
    for statement in parse_quietly(helper).body:
        if isinstance(statement, ast.FunctionDef) and statement.name[0] != "_":
            returns = f" -> {ast.unparse(statement.returns)}" if statement.returns else ""
            signature = f"{statement.name}({ast.unparse(statement.args)}){returns}"
            found.append(Function(statement.name, signature, ast.get_docstring(statement) or ""))
    return [function for function in found if not function.doc.startswith(_DEPRECATED)]


def names_in(code: str) -> set[str]:
    return set() if syntax_fault(code) else _used(parse_quietly(code))


class CellPreparer:
    """Prepares a notebook's cells: each must parse, and an import waits until some cell uses it."""

    def __init__(self) -> None:
        self._waiting: dict[str, str] = {}

    def __call__(self, code: str) -> str:
        if fault := syntax_fault(code):
            raise ToolError(f"The code was not run, because it does not parse: {fault}.")
        tree, lines = parse_quietly(code), code.split("\n")
        used, starts = _used(tree), [statement.lineno for statement in tree.body]
        due = [line for name, line in self._waiting.items() if name in used]
        self._waiting = {name: line for name, line in self._waiting.items() if name not in used}
        for statement in reversed(tree.body):
            alone = starts.count(statement.lineno) == 1 and statement.end_lineno not in set(starts) - {statement.lineno}
            names = _defined(statement)
            if isinstance(statement, ast.Import | ast.ImportFrom) and alone and "*" not in names and not names & used:
                self._waiting |= dict.fromkeys(names, ast.unparse(statement))
                del lines[statement.lineno - 1 : statement.end_lineno]
        return "\n".join([*dict.fromkeys(due), *lines])


@dataclass(frozen=True)
class HelperUpdate:
    helper: str
    solution: str
    added: list[ast.stmt]


def grow(helper: str, cells: Iterable[str], everything: bool = False) -> HelperUpdate:
    """Move into the library the definitions that the last cell needs, or all. What is left of it is the solution."""
    definitions: dict[str, tuple[ast.stmt, str]] = {}
    rest: list[tuple[ast.stmt, str]] = []
    for cell in (cell for cell in cells if not syntax_fault(cell)):
        parts = _statements(cell)
        definitions |= {name: part for part in parts if _is_definition(part[0]) for name in _defined(part[0])}
        rest = [part for part in parts if not _is_definition(part[0])]
    old = _statements(helper)
    present = {name for statement, _ in old for name in _defined(statement)}
    replacing = {name for name in present & definitions.keys() if isinstance(definitions[name][0], ast.FunctionDef)}
    wanted = set(definitions) if everything else replacing.union(*(_used(statement) for statement, _ in rest))
    while more := set().union(*(_used(definitions[name][0]) for name in wanted & definitions.keys())) - wanted:
        wanted |= more
    known = {ast.dump(statement) for statement, _ in old}
    new = {part: None for name, part in definitions.items() if name in wanted and name not in _GIVEN}
    added = [part for part in new if ast.dump(part[0]) not in known]
    return HelperUpdate(
        _merged(helper, added), "\n".join(text for _, text in rest), [statement for statement, _ in added]
    )


def style_fault(added: Iterable[ast.stmt]) -> str | None:
    faults = []
    for function in (s for s in added if isinstance(s, ast.FunctionDef) and s.name[0] != "_"):
        arguments = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
        doc = ast.get_docstring(function) or ""
        checks = any(isinstance(part, ast.Raise | ast.Assert) or _calls_a_check(part) for part in ast.walk(function))
        needs = {
            "type hints": function.returns and all(argument.annotation for argument in arguments),
            "a docstring with an example": f"{function.name}(" in doc,
            "a check that raises on bad arguments": checks or not arguments,
        }
        faults += (
            [f"{function.name} lacks {' and '.join(n for n in needs if not needs[n])}."]
            if not all(needs.values())
            else []
        )
    return " ".join(faults) or None


def constants_in(statements: Iterable[ast.AST]) -> list[str]:
    """Return the code's literal values, without its docstrings."""
    parts = [part for statement in statements for part in ast.walk(statement)]
    docs = {id(part.value) for part in parts if isinstance(part, ast.Expr)}
    values = (part.value for part in parts if isinstance(part, ast.Constant) and id(part) not in docs)
    return [str(value) for value in values if isinstance(value, str | int | float)]


_GIVEN = ("answer", "load_table", "helper")


def _merged(helper: str, added: list[tuple[ast.stmt, str]]) -> str:
    """Merge new definitions into the library, keeping the user's comments and layout."""
    lines, imports, appended = helper.rstrip("\n").split("\n"), [], dict(added)
    body = parse_quietly(helper).body
    docs = {s.name: ast.get_docstring(s) or "" for s in appended if isinstance(s, ast.FunctionDef)}
    heirs = {old: name for name, doc in docs.items() for old in re.findall(r"\w+", " ".join(_REPLACES.findall(doc)))}
    for statement in [s for s in appended if isinstance(s, ast.Import | ast.ImportFrom)]:
        imports.append(appended.pop(statement))
    for old in reversed(body):
        span = slice(_first_line(old) - 1, old.end_lineno)
        if new := next((s for s in appended if _is_definition(old) and _defined(s) == _defined(old)), None):
            lines[span] = appended.pop(new).split("\n")
        elif isinstance(old, ast.FunctionDef) and old.name in heirs:
            doc = ast.get_docstring(old, clean=False)
            mark = ast.Expr(ast.Constant(f"{_DEPRECATED}: use {heirs[old.name]}. {doc or ''}"))
            old.body[: doc is not None] = [mark]
            lines[span] = ast.unparse(old).split("\n")
    top = next(
        (_first_line(s) - 1 for s in body if not isinstance(s, ast.Expr) and "__future__" not in ast.dump(s)),
        len(lines),
    )
    lines[top:top] = (
        [*([""] if top == len(lines) else []), *imports, *([""] if top < len(lines) else [])] if imports else []
    )
    return "\n\n\n".join(["\n".join(lines), *appended.values()]) + "\n"


def _statements(code: str) -> list[tuple[ast.stmt, str]]:
    lines = code.split("\n")
    return [
        (
            s,
            "\n".join(lines[_first_line(s) - 1 : s.end_lineno])
            if hasattr(s, "body")
            else ast.get_source_segment(code, s) or "",
        )
        for s in parse_quietly(code).body
    ]


def _first_line(statement: ast.stmt) -> int:
    return min([statement.lineno, *(decorator.lineno for decorator in getattr(statement, "decorator_list", ()))])


def _is_definition(statement: ast.stmt) -> bool:
    """Return whether this is a function, a class, an import, or a constant in capitals."""
    names = _defined(statement)
    if isinstance(statement, ast.ImportFrom) and statement.module == "helper":
        return False
    return bool(names) and (not isinstance(statement, ast.Assign | ast.AnnAssign) or all(map(str.isupper, names)))


def _defined(statement: ast.stmt) -> set[str]:
    match statement:
        case (
            ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
            | ast.Assign([ast.Name(name)])
            | ast.AnnAssign(ast.Name(name))
        ):
            return {name}
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return {(alias.asname or alias.name).partition(".")[0] for alias in names}
    return set()


def _used(tree: ast.AST) -> set[str]:
    parts = list(ast.walk(tree))
    return {part.id for part in parts if isinstance(part, ast.Name)} | {
        part.attr for part in parts if isinstance(part, ast.Attribute) and ast.unparse(part.value) == "helper"
    }


def _calls_a_check(part: ast.AST) -> bool:
    return isinstance(part, ast.Call) and bool(re.search("check|valid|require", ast.unparse(part.func)))
