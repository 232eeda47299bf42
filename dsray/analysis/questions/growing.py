"""What learning and reflection have in common: each stage may leave a new version of the helper library."""

from functools import cached_property
from pathlib import Path

from dsray.agent.session import NodeSession, RunResources
from dsray.analysis.questions.library import Library
from dsray.analysis.staged import Staged
from dsray.analysis.verdicts import Verdict
from dsray.core.node import Node
from dsray.core.stages import Progress
from dsray.core.tree import Tree

_LIBRARY = "library"
_LONGEST_DOCUMENT = 100_000


class LibraryPlaybook(Staged):
    """A playbook that changes a library. An accepted attempt's version becomes the user's."""

    def __init__(self, resources: RunResources, library: Library) -> None:
        super().__init__(resources)
        self._first, self._home = library, Path(resources.options.library or "")

    def publish(self, node: Node, tree: Tree) -> None:
        if node.step == "attempt" and node.accepted:
            self._publish(tree)

    def _publish(self, tree: Tree) -> None:
        if base := (progress := Progress(tree.nodes, self._options)).base:
            self._library(progress).publish(self._home, f"{self._options.playbook}: {base.request.idea}")

    def _library(self, progress: Progress) -> Library:
        return Library.read(self._folder.node(progress.base.id) / _LIBRARY) if progress.base else self._first

    def _settle(self, session: NodeSession, library: Library, fault: str | None, event: str) -> None:
        if fault is None:
            library.write(session.path / _LIBRARY)
        Verdict(fault is None, fault or event).record(session)

    @cached_property
    def _documents(self) -> str:
        paths = sorted(path for path in self._folder.inputs.rglob("*") if path.suffix.lower() in (".md", ".txt"))
        texts = []
        for path in filter(Path.is_file, paths[:20]):
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                texts.append(f"## {path.name}\n{file.read(_LONGEST_DOCUMENT)}")
        return "\n\n".join(texts)
