"""The batch policy: one conversation for each question, side by side or, in a chat, each after the last."""

from collections.abc import Sequence

from dsray.core.interfaces import Capacity, Decision
from dsray.core.node import Idea, Request
from dsray.core.tree import Tree
from dsray.core.utils.strings import as_title


class BatchPolicy:
    def __init__(self, questions: Sequence[str], chat: bool) -> None:
        self._questions = questions
        self._chat = chat

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        if (number := len(tree.nodes)) == len(self._questions):
            return "wait" if tree.pending else "done"
        if not capacity.for_model or (self._chat and tree.pending):
            return "wait"
        return Request(
            step="converse",
            parent=number - 1 if self._chat and number else None,
            author="model",
            idea=Idea(kind="topic", name=as_title(self._questions[number])),
            reason=f"question {number + 1} of {len(self._questions)}",
        )
