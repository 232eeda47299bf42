"""Reads what earlier formats of the run folder hold as today's."""

import json
import pprint
import re
from typing import Any

from dsray.core.node import UNSCORED_STEPS, Idea, IdeaKind, Node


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
    if step in UNSCORED_STEPS:
        kind = "topic"
    elif name and request["author"] == "model":
        kind = "rethink" if name == "reflect" else "trick"
    elif name and step == "draft":
        kind = "start" if re.match(r"start \d+, ", name) else "recipe"
    elif name:
        kind = "change"
    return Idea(kind=kind, name=name, fold_seconds=seconds)


def upgraded_prompt(template: str) -> str:
    """Rewrite a prompt of format 1, which takes a node's idea for a text."""
    return re.sub(r"\brequest\.idea\b(?!\.(name|kind))", "request.idea.name", template)


def solution_of_format_1(code: str, node: Node) -> str:
    """Return the best_solution.py that format 1 has for this node, to tell whether a user has edited it."""
    parts, proposal = [code.rstrip()], node.proposal
    if proposal and any(proposal.params[name] != part.start for name, part in proposal.space.items()):
        space, params = proposal.space.items(), proposal.params
        tuned = {name: part.model_dump(exclude_defaults=True) | {"default": params[name]} for name, part in space}
        literal = pprint.pformat(tuned, width=110, sort_dicts=False)
        parts.append(f"# These defaults are the values that node {node.id} was scored with.\nSPACE = {literal}")
    call = "dsray.run_solution(__file__, fit)  # trains on all the rows, without Ray. See --help."
    return "\n\n\n".join([*parts, f'if __name__ == "__main__":\n    import dsray\n\n    {call}\n'])
