"""A conversation's past, and the messages that are made of it within a budget of tokens."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsray.agent.dialects import Dialect, ParsedReply, arguments_of, as_text
from dsray.agent.outputs import cut_middle
from dsray.llm.endpoint import count_tokens
from dsray.llm.messages import REASONING, Messages, with_texts

LONGEST_TEXT = 10_000  # bytes
_KEPT_TURNS = 5


@dataclass(frozen=True)
class Turn:
    number: int
    move: ParsedReply
    results: tuple[str, ...]

    @property
    def said(self) -> str:
        """Return what the model said, with any native calls written out."""
        return "\n".join([self.move.said.text, *map(as_text, self.move.said.calls)]).strip()

    def as_text(self) -> str:
        return "\n".join([f"You: {self.said}", *(f"Result: {result}" for result in self.results)])


@dataclass
class History:
    """The system message and the goal are always kept. Other strings are what dsray said between turns."""

    goal: str = ""
    earlier: Sequence[tuple[str, str]] = ()  # a chat's questions and answers
    summary: str = ""
    items: list[Turn | str] = field(default_factory=list)
    goal_was_cut: bool = False

    def compact(self, room: int, most_events: int, summarise: Callable[[str], str]) -> None:
        """Summarise old turns, so that the history fits in `room` tokens."""
        events = sum(1 if isinstance(item, str) else 1 + len(item.results) for item in self.items)
        if len(self.items) < 2 or (events <= most_events and size_of(self._messages("text", LONGEST_TEXT)) <= room):
            return
        spare = room - size_of(History(self.goal, self.earlier)._messages("text", LONGEST_TEXT))
        kept = min(_KEPT_TURNS, most_events // 4, len(self.items) - 1)
        while kept > 1 and size_of(History(items=self.items[-kept:])._messages("text", LONGEST_TEXT)) > spare * 0.4:
            kept -= 1
        old, self.items = self.items[:-kept], self.items[-kept:]
        share = max(300, room * 2 // len(old))
        told = [cut_middle(item if isinstance(item, str) else item.as_text(), share) for item in old]
        self.summary = cut_middle(
            summarise("\n\n".join(filter(None, [self.summary, *told]))), max(400, min(4000, spare))
        )

    def messages(self, system: str, dialect: Dialect, most_tokens: int) -> Messages:
        """Return the messages. If they don't fit, drop the oldest turns, and then cut every text."""
        trimmed, longest = History(self.goal, list(self.earlier), self.summary, list(self.items)), LONGEST_TEXT
        while True:
            first = [{"role": "system", "content": cut_middle(system, longest * 10)}] if system else []
            if size_of(messages := first + trimmed._messages(dialect, longest)) <= most_tokens or longest < 50:
                self.goal_was_cut |= len(self.goal.encode(errors="replace")) > longest * 10
                return messages
            if trimmed.earlier:
                trimmed.earlier = trimmed.earlier[1:]
            elif len(trimmed.items) > 2:
                del trimmed.items[0]
            else:
                longest = longest * 2 // 3

    def _messages(self, dialect: Dialect, longest: int) -> Messages:
        messages: Messages = []

        def add(role: str, text: str, most: int = longest) -> None:
            text = cut_middle(text, most)
            if messages and messages[-1]["role"] == role == "user":  # some templates insist on turns
                text = f"{messages.pop()['content']}\n\n{text}"
            messages.append({"role": role, "content": text})

        for question, answer in self.earlier:
            add("user", question)
            add("assistant", answer)
        add("user", self.goal, longest * 10)
        if self.summary:
            add("user", f"# Summary of your work so far\n{self.summary}")
        for item in self.items:
            if isinstance(item, str):
                add("user", item)
            elif item.move.native and dialect != "text":
                messages += _native(item, longest)
            else:
                add("assistant", item.said or "...")
                messages[-1] |= _reasoning(item)
                for result in item.results:
                    add("user", f"<Execute>\n{result}\n</Execute>" if dialect == "tags" else result, longest + 30)
        return messages


def size_of(part: Any) -> int:
    """Count tokens, with a margin for tokenizers that differ. Reasoning is left out, since it can't be cut."""
    if isinstance(part, dict):
        return 4 + size_of([value for key, value in part.items() if key != REASONING])
    if isinstance(part, list | tuple):
        return sum(map(size_of, part))
    text = str(part or "")
    return int(max(count_tokens(text) * 1.1, len(text) / 3.5))


def _reasoning(turn: Turn) -> dict[str, Any]:
    return {REASONING: turn.move.said.reasoning} if turn.move.said.reasoning else {}


def _native(turn: Turn, longest: int) -> Messages:
    said, given = turn.move.said, [call.id for call in turn.move.said.calls]
    ids = (
        given
        if all(given) and len(set(given)) == len(given)
        else [f"{turn.number:06d}{n:03d}" for n in range(len(given))]
    )
    calls = [
        {
            "id": id,
            "type": "function",
            "function": {
                "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "_",
                "arguments": json.dumps(with_texts(arguments_of(call), lambda text: cut_middle(text, longest))),
            },
        }
        for id, call in zip(ids, said.calls, strict=True)
    ]
    asked = {"role": "assistant", "content": cut_middle(said.text, longest) or None, "tool_calls": calls}
    results = zip(ids, turn.results, strict=True)
    return [
        asked | _reasoning(turn),
        *({"role": "tool", "tool_call_id": id, "content": cut_middle(result, longest)} for id, result in results),
    ]
