"""Writes a node as a script or a notebook that goes from the task's files to its submission, without dsray."""

import re
import textwrap
from pathlib import Path

from dsray.core.code.merging import merge_modules
from dsray.core.code.needs import read_needs
from dsray.core.code.source import Statement, bare_code, join_statements
from dsray.core.errors import DsrayError
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.own_files import write_output
from dsray.engine.tables.outputs import card_of
from dsray.engine.tables.solution import facts_about
from dsray.journal.folder import RunFolder
from dsray.predictor.versions import versions_for
from dsray.results.standalone.constants import Constants, as_code
from dsray.results.standalone.inlining import self_contained
from dsray.tasks.task import Task

_RECORDS = (
    "from dsray.core.series import SeriesSpec, TimeStep",
    "from dsray.data.sides.events import Events, Feature",
    "from dsray.data.sides.joins import Join, Link",
    "from dsray.data.sides.keys import Key",
)
_HOW_TO_RUN = """It trains on all the rows, and writes submission.csv. It looks for the task's files in FOLDER, or
else in /kaggle/input, or else here:

    python THIS_FILE [FOLDER] [--out submission.csv]"""


def write_standalone(folder: RunFolder, tree: Tree, task: Task, node: Node, path: Path) -> None:
    if (kind := path.suffix.lower()) not in (".py", ".ipynb"):
        raise DsrayError(f"Can't write a standalone script to {path}. Give a file that ends in .py or .ipynb.")
    assert node.proposal is not None
    code = bare_code(folder.read_code(node.id)).replace("from dsray.sandbox.embedding import embedding_fit\n", "")
    if re.search(r"(?m)^\s*(from|import) dsray\b", code):
        raise DsrayError(f"Node {node.id} imports dsray, or the files beside a solution. Put its code in one file.")
    needs, constants = read_needs(code), Constants(tree, task, card_of(folder, tree, task, node))
    values = constants.values(dict(node.proposal.params), code, needs.gpu)
    fixed = self_contained("dsray.results.standalone.script", {k: as_code(v) for k, v in values.items()}, _RECORDS)
    merged = merge_modules({node.id: code}, {node.id: ["fit", "embed"] if needs.embedding else ["fit"]}, fixed)
    fit = ", ".join(merged.exports[node.id])
    last = f'if __name__ == "__main__":\n    main({f"embedding_fit({fit})" if needs.embedding else fit})\n'
    every = dict.fromkeys([*fixed, *merged.statements])
    imports = [statement for statement in every if statement.is_import]
    parts = [imports, *([one for one in part if not one.is_import] for part in (merged.statements, fixed))]
    versions = ", ".join(f"{name} {version}" for name, version in versions_for(code).items() if name != "cloudpickle")
    about = f"A solution that dsray found.\n\n{facts_about(tree, node, task.spec.targets)}\n\n"
    about += textwrap.fill(f"It was scored with {versions}.", 110)
    if kind == ".py":
        docstring = Statement(f'"""{about}\n\n{_HOW_TO_RUN}\n"""')
        write_output(
            path, join_statements([docstring, *(one for part in parts for one in part), Statement(last.rstrip())])
        )
        return
    import nbformat

    cells = [
        nbformat.v4.new_raw_cell(about),
        *(nbformat.v4.new_code_cell(join_statements(part).rstrip()) for part in parts),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    write_output(
        path,
        nbformat.writes(nbformat.v4.new_notebook(cells=[*cells, nbformat.v4.new_code_cell(last)], metadata=kernel)),
    )
