"""Solutions that the user brings: a file, a node's folder, or an earlier run's best."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from dsray.core.code.neighbours import with_neighbours
from dsray.core.errors import DsrayError
from dsray.core.interfaces import Candidate, Proposer
from dsray.core.node import Node, Proposal
from dsray.core.tree import Tree


def gather_starts(names: Iterable[str], read: Callable[[Path], str], first: int = 1) -> dict[str, str]:
    starts = {}
    for number, name in enumerate(names, first):
        path = Path(name).expanduser()
        inside = [path / "best_solution.py", path / "solution.py"] if path.is_dir() else [path]
        if (file := next((file for file in inside if file.suffix == ".py" and file.is_file()), None)) is None:
            raise DsrayError(
                f"{name} holds no solution to start from. Give a .py file, a run folder or a node's folder."
            )
        try:
            starts[f"start {number}, {path.resolve().name.removesuffix('.py')}.py"] = with_neighbours(read(file), file)
        except (OSError, UnicodeDecodeError) as error:
            raise DsrayError(f"The solution {file} can't be read: {error}.") from None
    return starts


class StartOperator:
    """Drafts them as they are. All else is left to the recipes, which tune them and add features."""

    def __init__(self, starts: Mapping[str, str], recipes: Proposer | None) -> None:
        self._starts = starts
        self._recipes = recipes

    def propose(self, node: Node, tree: Tree) -> Candidate:
        name = node.request.idea.name
        if node.request.idea.kind != "start":
            assert self._recipes is not None
            return self._recipes.propose(node, tree)
        title = name.partition(", ")[2].removesuffix(".py")
        return Candidate(
            self._starts[name], Proposal(title=f"from {title}", plan=f"Run the solution {title} as it is.")
        )
