"""Keeps a node's calls in its folder and in the journal."""

import itertools
import json
from collections.abc import Callable

from dsray.core.events import CallRecorded, Event
from dsray.core.files import write_durably
from dsray.core.node import Call, Node
from dsray.journal.folder import RunFolder
from dsray.llm.endpoint import Messages


class NodeTranscript:
    def __init__(self, node: Node, folder: RunFolder, record: Callable[[Event], None]) -> None:
        self._node = node.id
        self._folder = folder
        self._record = record
        self._numbers = itertools.count(len(node.calls))
        self._bought = [call for call in node.calls.values() if call.usable]

    def next_number(self) -> int:
        return next(self._numbers)

    def replay(self, purpose: str) -> str | None:
        for call in self._bought:
            if call.purpose == purpose:
                self._bought.remove(call)
                return str(json.loads(self._folder.exchange(self._node, call.number).read_bytes())["reply"])
        return None

    def record(self, call: Call, messages: Messages, reply: str | None = None, error: str | None = None) -> None:
        exchange = call.model_dump() | {"messages": messages, "reply": reply, "error": error}
        write_durably(
            self._folder.exchange(self._node, call.number), json.dumps(exchange, indent=1, ensure_ascii=False)
        )
        self._record(CallRecorded(node=self._node, call=call))
