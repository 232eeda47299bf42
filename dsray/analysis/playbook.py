"""What each kind of analysis has in common: it carries out unscored nodes, and says what the run came to."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from dsray.agent.publishing import recognise_published
from dsray.agent.session import RunResources
from dsray.core.interfaces import Candidate
from dsray.core.node import Node
from dsray.core.tree import Tree

REPORT = "report.md"


@dataclass(frozen=True)
class Conclusion:
    error: str | None = None  # if it is not a success
    answer: str | None = None
    output: str | None = None  # the main file, from the run folder
    more: dict[str, Any] = field(default_factory=dict)  # other fields of result.json


class Playbook(ABC):
    def __init__(self, resources: RunResources) -> None:
        self._resources, self._options, self._folder = resources, resources.options, resources.folder
        recognise_published(resources.folder)

    @abstractmethod
    def propose(self, node: Node, tree: Tree) -> Candidate: ...

    def publish(self, node: Node, tree: Tree) -> None:  # noqa: B027 - optional
        """Publish what the node brought."""

    @abstractmethod
    def conclude(self, tree: Tree) -> Conclusion:
        """Write the last files, however the run stopped."""


def is_done(tree: Tree) -> bool:
    """Return whether the run stopped because no work was left."""
    return tree.stop is not None and tree.stop.reason == "done"


def why_stopped(tree: Tree) -> str:
    """Say why a run stopped with work left."""
    if tree.model_stop:
        return tree.model_stop.message
    reasons = {"time": "The time ran out", "interrupted": "The run was interrupted"}
    return f"{reasons.get(tree.stop.reason if tree.stop else '', 'The run stopped')} before the work was done."
