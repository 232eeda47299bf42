"""Applies a model's edits to its parent's code."""

import re
import textwrap
from collections.abc import Callable

from dsray.llm.replies import Unusable, syntax_fault

_START = re.compile(r"^[ \t]*<{4,} *SEARCH", re.MULTILINE)
_EDIT = re.compile(r"<{4,} *SEARCH[ \t]*\n(.*?)^[ \t]*={4,}[ \t]*\n(.*?)^[ \t]*>{4,}", re.MULTILINE | re.DOTALL)


def has_patch(text: str) -> bool:
    return _START.search(text) is not None


def apply_patch(code: str, text: str) -> str:
    """Apply all the edits or none. Each must match whole lines in one place, exactly or apart from indentation."""
    edits = _EDIT.findall(text)
    if len(edits) != len(_START.findall(text)):
        raise Unusable(f"Edit {len(edits) + 1} was not finished.")
    lines = code.splitlines()
    for number, (old, new) in enumerate(edits, 1):
        wanted = old.splitlines()
        places = _places(lines, wanted, str.rstrip) or _places(lines, wanted, str.strip)
        if len(places) != 1:
            start = old.strip().partition("\n")[0][:80]
            raise Unusable(
                f"The SEARCH text of edit {number}, which starts `{start}`, occurs {len(places)} times in the code, "
                "not once."
            )
        found = slice(places[0], places[0] + len(wanted))
        lines[found] = _reindented(new, old, "\n".join(lines[found])).splitlines()
    patched = "\n".join(lines) + "\n"
    if fault := syntax_fault(patched):
        raise Unusable(f"After your edits the code does not parse: {fault}.")
    return patched


def _places(lines: list[str], wanted: list[str], trim: Callable[[str], str]) -> list[int]:
    lines, wanted = list(map(trim, lines)), list(map(trim, wanted))
    return [at for at in range(len(lines)) if any(wanted) and lines[at : at + len(wanted)] == wanted]


def _reindented(new: str, old: str, actual: str) -> str:
    """Give the new lines the indentation that the SEARCH text has lost or gained."""
    given, true = _indent(old), _indent(actual)
    if given == true or _indent(new) == true:
        return new
    if textwrap.dedent(old).split("\n")[1:2] != textwrap.dedent(actual + "\n").split("\n")[1:2]:
        return true + new.lstrip(" ")  # only the first line lost it
    return "\n".join(true + line.removeprefix(given) if line.strip() else "" for line in new.splitlines())


def _indent(text: str) -> str:
    first = next((line for line in text.splitlines() if line.strip()), "")
    return first[: len(first) - len(first.lstrip())]
