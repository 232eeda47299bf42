"""Applies a model's edits to its parent's code."""

import re

from dsray.llm.replies import Unusable, syntax_fault

_START = re.compile(r"^[ \t]*<{4,} *SEARCH", re.MULTILINE)
_EDIT = re.compile(r"<{4,} *SEARCH[ \t]*\n(.*?)^[ \t]*={4,}[ \t]*\n(.*?)^[ \t]*>{4,}", re.MULTILINE | re.DOTALL)


def has_patch(text: str) -> bool:
    return _START.search(text) is not None


def apply_patch(code: str, text: str) -> str:
    """Apply all the edits or none. Each must match whole lines in one place, apart from spaces at their ends."""
    edits = _EDIT.findall(text)
    if len(edits) != len(_START.findall(text)):
        raise Unusable("One of your edits was not finished.")
    lines = code.splitlines()
    for old, new in edits:
        wanted, present = [line.rstrip() for line in old.splitlines()], [line.rstrip() for line in lines]
        places = [at for at in range(len(lines)) if wanted and present[at : at + len(wanted)] == wanted]
        if len(places) != 1:
            raise Unusable(f"The SEARCH text of one of your edits occurs {len(places)} times in the code, not once.")
        lines[places[0] : places[0] + len(wanted)] = new.splitlines()
    patched = "\n".join(lines) + "\n"
    if fault := syntax_fault(patched):
        raise Unusable(f"After your edits the code does not parse: {fault}.")
    return patched
