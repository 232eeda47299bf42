"""Writes a node's code for a person to read and run, and the code of a blend."""

import textwrap

from dsray.core.code.merging import merge_modules
from dsray.core.code.needs import read_needs
from dsray.core.code.source import Statement, bare_code, join_statements, literal, split_statements
from dsray.core.code.space import with_defaults
from dsray.core.errors import some_of
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.strings import one_line, printable
from dsray.core.utils.units import format_score
from dsray.journal.folder import RunFolder
from dsray.journal.history import score_of
from dsray.recipes.bundler import Bundle
from dsray.recipes.files import part_sources
from dsray.tasks.task import Task

_AS_A_SCRIPT = """if __name__ == "__main__":
    import dsray

    dsray.run_solution(__file__, fit)  # trains on all the rows, without Ray. See --help.
"""
_HOW_TO_RUN = """To train it on all the rows and predict the test rows, or other ones:

    python best_solution.py [ROWS] [--out predictions.csv] [--run RUN_FOLDER]

`fit(X, y, context)` trains, and returns a function that predicts."""


def solution_source(folder: RunFolder, tree: Tree, node: Node, targets: list[str]) -> str:
    """Return a node's code with a docstring about it, and with a block that runs it as a script."""
    assert node.proposal is not None
    about, code = (
        facts_about(tree, node, targets),
        with_defaults(bare_code(folder.read_code(node.id)), node.proposal.params),
    )
    return f'"""A solution that dsray found.\n\n{about}\n\n{_HOW_TO_RUN}\n"""\n\n{code.strip()}\n\n\n{_AS_A_SCRIPT}'


def facts_about(tree: Tree, node: Node, targets: list[str]) -> str:
    """Return a node's task, score and plan, escaped for a docstring."""
    task, score = tree.start.task, score_of(node)
    assert node.proposal is not None and score is not None
    folds = f"{len(node.folds)} of {task.folds} folds" if len(node.folds) < task.folds else "held-out rows"
    better = "higher" if task.direction == "maximize" else "lower"
    facts = {
        "Task": task.name,
        "Target": some_of(targets),
        "Score": f"{task.metric} {format_score(score)} on {folds} ({better} is better)",
        "Node": node.name,
        "Plan": node.proposal.plan[:600],
    }
    lines = [
        textwrap.fill(f"{name + ':':8}{one_line(fact)}", 110, subsequent_indent=" " * 8)
        for name, fact in facts.items()
        if fact
    ]
    return "\n".join(map(printable, "\n".join(lines).split("\n"))).replace("\\", "\\\\").replace('"""', r"\"\"\"")


def blend_source(folder: RunFolder, tree: Tree, task: Task, weights: dict[int, float]) -> str:
    codes = {member: bare_code(folder.read_code(member)) for member in weights}
    needs = {member: read_needs(code) for member, code in codes.items()}
    settings = {"POOLING": task.spec.pooling.name, "PROBLEM": task.spec.problem}
    own = list(split_statements(Bundle("ml/blend.py", part_sources(), settings).code(["fit_blend"], False)))
    if any(need.embedding for need in needs.values()):
        own.append(Statement("from dsray.sandbox.embedding import embedding_fit"))
    contract = [Statement(f"{name} = None") for name in ("GPU", "PRETRAINED", "SPACE", "embed")]
    roots = {member: ["fit", "embed"] if need.embedding else ["fit"] for member, need in needs.items()}
    merged = merge_modules(codes, roots, [*own, *contract])

    lines = ["def fit(X, y, context):", "    members = ["]
    for node in (tree.nodes[member] for member in weights):
        assert node.proposal is not None
        fit = ", ".join(merged.exports[node.id])
        fit = f"embedding_fit({fit})" if needs[node.id].embedding else fit
        lines.append(f"        # {printable(one_line(node.name))}")
        lines.append(f"        ({weights[node.id]:.4f}, {fit}, {literal(node.proposal.params)}),")
    lines += ["    ]", "    return fit_blend(members, X, y, context)"]
    gpus = max(need.most_gpus * need.gpu for need in needs.values())
    declared = [Statement(f"GPU = {gpus if gpus > 1 else True}")] if gpus else []
    if pretrained := sorted({name for need in needs.values() for name in need.pretrained}):
        declared.append(Statement(f"PRETRAINED = {literal(pretrained)}"))
    if packages := sorted({name for need in needs.values() for name in need.packages}):
        declared.append(Statement(f"PACKAGES = {literal(packages)}"))
    statements = [*declared, Statement("\n".join(lines)), *own, *merged.statements]
    return join_statements(sorted(statements, key=lambda statement: not statement.is_import))
