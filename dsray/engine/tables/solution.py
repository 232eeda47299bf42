"""The winner as one module that keeps the candidate contract."""

import pprint
from importlib import resources

import jinja2

from dsray.core.node import Node
from dsray.engine.run import Run
from dsray.tasks.mixing import PROBABILITY_FLOOR
from dsray.tasks.task import Task


def node_source(run: Run, node: Node) -> str:
    code, proposal = run.folder.read_code(node.id), node.proposal
    if proposal is None or all(proposal.params[name] == part.start for name, part in proposal.space.items()):
        return code
    tuned = {
        name: part.model_dump(exclude_defaults=True) | {"default": proposal.params[name]}
        for name, part in proposal.space.items()
    }
    literal = pprint.pformat(tuned, width=110, sort_dicts=False)
    note = f"# These defaults are the values that node {node.id} was scored with."
    return f"{code.rstrip()}\n\n\n{note}\nSPACE = {literal}\n"


def blend_source(run: Run, task: Task, weights: dict[int, float]) -> str:
    members = [
        {
            "name": " ".join(node.name.split()),
            "weight": weights[node.id],
            "params": repr(node.proposal.params if node.proposal else {}),
            "code": run.folder.read_code(node.id).replace("\\", "\\\\").replace("'''", r"\'\'\'"),
        }
        for node in (run.tree.nodes[member] for member in weights)
    ]
    text = (resources.files("dsray.engine.tables") / "blend.py.j2").read_text(encoding="utf-8")
    template = jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    return str(
        template.render(members=members, problem=task.dataset.problem, metric=task.metric.name, floor=PROBABILITY_FLOOR)
    )
