"""Reads what earlier formats of the run folder hold as today's."""

import json
import re
from typing import Any

from dsray.core.node import TALKING, Idea, IdeaKind


def upgraded(line: dict[str, Any]) -> dict[str, Any]:
    if line["version"] == 1 and line["event"]["type"] == "node_requested":
        request = line["event"]["request"]
        request["idea"] = _idea_of_format_1(request)
    return line


def _idea_of_format_1(request: dict[str, Any]) -> Idea:
    """Format 1 has a text for the idea, whose meaning depends on the step and the author."""
    step, name, seconds = request["step"], request["idea"], request["forecast"]
    if step == "tune":
        return Idea(kind="params", params=json.loads(name), fold_seconds=seconds)
    kind: IdeaKind = "free"
    if step in TALKING:
        kind = "topic"
    elif name and request["author"] == "model":
        kind = "rethink" if name == "reflect" else "trick"
    elif name and step == "draft":
        kind = "start" if re.match(r"start \d+, ", name) else "recipe"
    elif name:
        kind = "change"
    return Idea(kind=kind, name=name, fold_seconds=seconds)


def upgraded_prompt(template: str) -> str:
    """A prompt of format 1 takes a node's idea for a text."""
    return re.sub(r"\brequest\.idea\b(?!\.(name|kind))", "request.idea.name", template)
