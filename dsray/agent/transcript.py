"""Keeps a node's calls in its folder and in the journal."""

import itertools
import json
from collections.abc import Callable

from dsray.core.events import CallRecorded, Event
from dsray.core.node import Call, Node
from dsray.core.utils.files import write_durably
from dsray.journal.folder import RunFolder
from dsray.llm.messages import REASONING, AssistantMessage, Messages, ToolCall, without_images


class NodeTranscript:
    def __init__(self, node: Node, folder: RunFolder, record: Callable[[Event], None]) -> None:
        self._node = node.id
        self._folder = folder
        self._record = record
        self._numbers = itertools.count(len(node.calls))
        self._bought: dict[str, list[int]] = {}  # by purpose
        for call in node.calls.values():
            self._bought.setdefault(call.purpose, []).extend([call.number] if call.usable else [])

    def next_number(self) -> int:
        return next(self._numbers)

    def replay(self, purpose: str) -> AssistantMessage | None:
        if not (bought := self._bought.get(purpose)):
            return None
        exchange = json.loads(self._folder.exchange(self._node, bought.pop(0)).read_bytes())
        calls = tuple(ToolCall(**call) for call in exchange.get("tool_calls", ()))
        reasoning = exchange.get("reasoning")  # in format 1 a list, which doesn't say what its signatures cover
        return AssistantMessage(exchange["reply"], calls, reasoning if isinstance(reasoning, dict) else None)

    def record(
        self, call: Call, messages: Messages, said: AssistantMessage | None = None, error: str | None = None
    ) -> None:
        exchange = call.model_dump() | {
            "messages": without_images([{k: v for k, v in one.items() if k != REASONING} for one in messages]),
            "reply": said and said.text,
            "error": error,
        }
        if said and said.calls:
            exchange["tool_calls"] = [vars(made) for made in said.calls]
        if said and said.reasoning:
            exchange["reasoning"] = said.reasoning
        write_durably(
            self._folder.exchange(self._node, call.number), json.dumps(exchange, indent=1, ensure_ascii=False)
        )
        self._record(CallRecorded(node=self._node, call=call))
