"""Reads what a model meant out of what it wrote."""

import ast
import re
import textwrap
from typing import Any

import json_repair

from dsray.core.code.source import parse_quietly
from dsray.core.utils.strings import encodable

_MARKS = re.compile(r"<(/?)(?:think|thinking|reasoning|thought)>|```+", re.IGNORECASE)
_OPENING = re.compile(r"(?:^[ \t]*~~~+|```+|<code>)[ \t]*\{?\.?([\w+-]*)[^\n`]*\n", re.MULTILINE)
_CLOSING = re.compile(r"(?:```+|^[ \t]*~~~+|</code>)(?=[ \t]*$)|^```+(?= )", re.MULTILINE)
_OTHER_LANGUAGES = re.compile("(ba)?sh|shell|console|te?xt|output|json|yaml|csv|diff|markdown", re.IGNORECASE)
_CODE_START = re.compile(r"^(import \w|from [\w.]+ import |def \w|class \w|SPACE\b)", re.MULTILINE)
_FIT = re.compile(r"^(def fit\b|fit *=)", re.MULTILINE)
_MOST_CHARACTERS = 200_000
_MOST_TRIES = 60


class Unusable(ValueError):
    """The message is written for the model. `code` is the likeliest attempt at code, if there was one."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


def without_reasoning(text: str) -> str:
    """Remove reasoning tags, which may nest. An unclosed one takes all after it, and a stray end all before."""
    kept, depth, fenced, position = "", 0, False, 0
    for mark in _MARKS.finditer(text):
        if mark[0].startswith("`") or (fenced and not depth):  # a tag inside the answer's code is just text
            fenced ^= not depth and mark[0].startswith("`")
            continue
        if not mark[1]:
            kept += "" if depth else text[position : mark.start()]
            depth += 1
        elif depth:
            depth -= 1
        else:
            kept = ""
        position = mark.end()
    return (kept if depth else kept + text[position:]).replace("\r\n", "\n").strip()[:_MOST_CHARACTERS]


def read_code(text: str, needs_fit: bool) -> str:
    blocks = _fenced_blocks(text) or _unfenced_code(text)
    if needs_fit and (fitting := [place for place, block in enumerate(blocks) if _FIT.search(block)]):
        # The last `fit` is the model's last word. Blocks of imports and helpers just before it belong to it.
        start = fitting[-2] + 1 if len(fitting) > 1 else 0
        code = "\n\n".join([*filter(_only_defines, blocks[start : fitting[-1]]), blocks[fitting[-1]]])
    elif not blocks:
        raise Unusable("Your reply had no Python code outside its reasoning.")
    else:
        code = max(reversed(blocks), key=len)
        if needs_fit:
            raise Unusable("Your code has no top-level function fit(X, y, context).", code)
    if fault := syntax_fault(code):
        raise Unusable(f"Your code does not parse: {fault}.", code)
    return code


def defines_fit(text: str) -> bool:
    return re.search(r"^def fit\(", text, re.MULTILINE) is not None


def read_plan(text: str) -> str:
    """Return the prose before the first code."""
    starts = (pattern.search(text) for pattern in (_OPENING, _CODE_START, re.compile("^<{4,}", re.MULTILINE)))
    prose = text[: min((start.start() for start in starts if start), default=len(text))]
    lines = (line.strip("#*>- \t") for line in prose.replace("**", "").splitlines())
    return "\n".join(filter(None, (re.sub(r"(?i)^(plan|title|code)\s*(:\s*|$)", "", line) for line in lines)))[:2000]


def read_json(text: str) -> dict[str, Any]:
    """Return the last JSON object in the text, however it is quoted or cut. It is empty if there is none."""
    try:
        found = json_repair.loads(text[max(0, text.find("{")) :][:20_000])
    except (ValueError, RecursionError):
        return {}
    objects = [item for item in (found if isinstance(found, list) else [found]) if isinstance(item, dict)]
    return {str(key).lower(): value for key, value in objects[-1].items()} if objects else {}


def as_prose(value: object) -> str:
    """Turn a field of `read_json` into text. It may have come as a list or an object."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return encodable(" ".join(map(str, parts))).strip()


def as_list(value: object) -> list[Any]:
    """Return a field that should be a list. Anything else counts as an empty one."""
    return value if isinstance(value, list) else []


def at_most(steps: list[str], most: int) -> list[str]:
    """Limit a list's length, by joining any extra items to the last one."""
    return steps if len(steps) <= most else [*steps[: most - 1], "; ".join(steps[most - 1 :])]


def syntax_fault(code: str) -> str | None:
    try:
        parse_quietly(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return str(error) or type(error).__name__
    return None


def _fenced_blocks(text: str) -> list[str]:
    text, position = text + "\n", 0
    blocks: list[str] = []
    while (opening := _OPENING.search(text, position)) and len(blocks) < _MOST_TRIES:
        ends = [(end.start(), end.end()) for end in _CLOSING.finditer(text, opening.end())][:4] or [(len(text),) * 2]
        bodies = [
            (textwrap.dedent(text[opening.end() : start]).strip("\n").rstrip() + "\n", end) for start, end in ends
        ]
        if _OTHER_LANGUAGES.fullmatch(opening[1]):
            position = bodies[0][1]
            continue
        # A fence inside a string is not the block's end, so take the first end that leaves whole code.
        body, position = next((pair for pair in bodies if not syntax_fault(pair[0])), bodies[0])
        blocks += [body] if body.strip() else []
    return blocks


def _unfenced_code(text: str) -> list[str]:
    """Find code that has no fence: from the first line that looks like code, less any closing words."""
    if not (start := _CODE_START.search(text)):
        return []
    lines = text[start.start() :].splitlines()
    for end in range(len(lines), max(0, len(lines) - _MOST_TRIES), -1):
        # Never cut through code: half a function can parse.
        if end < len(lines) and (lines[end].startswith((" ", "\t")) and lines[end].strip()):
            break
        if not syntax_fault(code := "\n".join(lines[:end]).rstrip() + "\n"):
            return [code]
    return ["\n".join(lines) + "\n"]


def _only_defines(block: str) -> bool:
    if syntax_fault(block):
        return False
    return all(
        isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
        or (isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]).isupper())
        for statement in parse_quietly(block).body
    )
