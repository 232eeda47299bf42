"""The winner as one module that keeps the candidate contract, and that also runs as a script."""

import ast
import pprint
from importlib import resources

import jinja2

from dsray.core.needs import read_needs
from dsray.core.node import Node
from dsray.core.source import parse_quietly
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.tasks.mixing import PROBABILITY_FLOOR
from dsray.tasks.task import Task

_AS_A_SCRIPT = """if __name__ == "__main__":
    import dsray

    dsray.run_solution(__file__, fit)  # trains on all the rows, without Ray. See --help.
"""


def solution_source(folder: RunFolder, node: Node) -> str:
    parts, proposal = [_without_main(folder.read_code(node.id)).rstrip()], node.proposal
    if proposal and any(proposal.params[name] != part.start for name, part in proposal.space.items()):
        tuned = {
            name: part.model_dump(exclude_defaults=True) | {"default": proposal.params[name]}
            for name, part in proposal.space.items()
        }
        literal = pprint.pformat(tuned, width=110, sort_dicts=False)
        parts.append(f"# These defaults are the values that node {node.id} was scored with.\nSPACE = {literal}")
    return "\n\n\n".join([*parts, _AS_A_SCRIPT])


def blend_source(folder: RunFolder, tree: Tree, task: Task, weights: dict[int, float]) -> str:
    needs = {member: read_needs(folder.read_code(member)) for member in weights}
    members = [
        {
            "id": node.id,
            "name": " ".join(node.name.split()),
            "weight": weights[node.id],
            "params": repr(node.proposal.params if node.proposal else {}),
            "body": _as_body(_without_main(folder.read_code(node.id)), bool(needs[node.id].embedding)),
        }
        for node in (tree.nodes[member] for member in weights)
    ]
    text = (resources.files("dsray.engine.tables") / "blend.py.j2").read_text(encoding="utf-8")
    template = jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    facts = {"problem": task.spec.problem, "targets": task.dataset.targets, "pooling": task.spec.pooling}
    declared = {
        "gpu": any(need.gpu for need in needs.values()),
        "pretrained": sorted({name for need in needs.values() for name in need.pretrained}),
        "embeds": any(need.embedding for need in needs.values()),
    }
    return str(template.render(members=members, floor=PROBABILITY_FLOOR, **facts, **declared))


def _without_main(code: str) -> str:
    lines = code.split("\n")
    for statement in reversed(parse_quietly(code).body):
        if (
            isinstance(statement, ast.If)
            and ast.unparse(statement.test) == "__name__ == '__main__'"
            and not statement.orelse
        ):
            del lines[statement.lineno - 1 : statement.end_lineno]
    return "\n".join(lines)


def _as_body(code: str, embeds: bool) -> str:
    """A module as the body of a function that returns its `fit`, so that members' names can't clash."""
    parts = list(ast.walk(parse_quietly(code)))
    if any(map(_needs_a_module, parts)):
        quoted = code.replace("\\", "\\\\").replace("'''", r"\'\'\'")
        fit = "embedding_fit(module['fit'], module['embed'])" if embeds else "module['fit']"
        return f"    module = {{'__name__': 'member'}}\n    exec('''\n{quoted}\n''', module)\n    return {fit}"
    strings = (part for part in parts if isinstance(part, ast.Constant | ast.JoinedStr))
    inside = {line for part in strings for line in range(part.lineno + 1, (part.end_lineno or 0) + 1)}
    lines = enumerate(code.rstrip().split("\n"), 1)
    body = "\n".join("    " * bool(line and number not in inside) + line for number, line in lines)
    return f"{body}\n\n    return {'embedding_fit(fit, embed)' if embeds else 'fit'}"


def _needs_a_module(part: ast.AST) -> bool:
    if isinstance(part, ast.ImportFrom):
        return part.module == "__future__" or part.names[0].name == "*"
    return isinstance(part, ast.Global) or (isinstance(part, ast.Name) and part.id in ("globals", "eval", "exec"))
