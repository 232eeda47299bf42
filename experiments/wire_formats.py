"""The providers' protocols, as far as the scripted server needs them. Each turns a reply into streamed events."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    model: str
    text: str
    calls: Sequence[tuple[str, str, str]]  # an id, a name and JSON
    finish: str
    usage: tuple[int, int] | None
    fields: dict[str, Any]  # of the message, such as reasoning_content
    cost: float | None
    signature: str | None  # of a block of thought


def chat_events(reply: Reply) -> Iterator[Event]:
    """OpenAI's chat completions, which most other providers speak too."""

    def chunk(delta: Event, finish: str | None = None) -> Event:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return {
            "id": "scripted",
            "object": "chat.completion.chunk",
            "created": 0,
            "model": reply.model,
            "choices": choices,
        }

    yield chunk({"role": "assistant", **reply.fields})
    for start in range(0, len(reply.text), 500):
        yield chunk({"content": reply.text[start : start + 500]})
    for index, (id, name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": arguments}
        yield chunk({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})
    yield chunk({}, reply.finish)
    if reply.usage:
        usage = {"prompt_tokens": reply.usage[0], "completion_tokens": reply.usage[1], "total_tokens": sum(reply.usage)}
        yield chunk({}) | {"choices": [], "usage": usage | ({} if reply.cost is None else {"cost": reply.cost})}


def chat_response(reply: Reply) -> Event:
    """The same without streaming."""
    calls = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in reply.calls]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls or None, **reply.fields}
    return list(chat_events(reply))[-1] | {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish}],
    }


def anthropic_events(reply: Reply) -> Iterator[Event]:
    used, blocks = reply.usage or (0, 0), list[tuple[Event, list[Event]]]()
    message = {"id": "scripted", "type": "message", "role": "assistant", "model": reply.model, "content": []}
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": used[0], "output_tokens": 0}}}
    if reply.signature:
        thought = {"type": "thinking_delta", "thinking": "Hm."}
        signature = {"type": "signature_delta", "signature": reply.signature}
        blocks.append(({"type": "thinking", "thinking": ""}, [thought, signature]))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}]))
    for id, name, arguments in reply.calls:
        delta = {"type": "input_json_delta", "partial_json": arguments}
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, [delta]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = {"stop": "tool_use" if reply.calls else "end_turn", "length": "max_tokens"}.get(reply.finish, reply.finish)
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": used[1]}}
    yield {"type": "message_stop"}


def responses_events(reply: Reply) -> Iterator[Event]:
    """OpenAI's Responses API."""
    used, items = reply.usage or (0, 0), list[Event]()
    response = {"id": "resp_scripted", "object": "response", "created_at": 0, "model": reply.model, "output": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    if reply.signature:
        items.append({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": reply.signature})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content})
    for id, name, arguments in reply.calls:
        items.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments})
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if item["type"] == "message":
            yield {"type": "response.output_text.delta", "delta": reply.text, **place}
        elif item["type"] == "function_call":
            yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"], **place}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": used[0], "output_tokens": used[1], "total_tokens": sum(used)}
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "output": items, "usage": usage},
    }


def ollama_events(reply: Reply) -> Iterator[Event]:
    calls = [{"function": {"name": name, "arguments": json.loads(arguments)}} for _, name, arguments in reply.calls]
    used, message = reply.usage or (0, 0), {"role": "assistant", "content": reply.text}
    yield {"model": reply.model, "message": message | ({"tool_calls": calls} if calls else {}), "done": False}
    counts = {"prompt_eval_count": used[0], "eval_count": used[1], "done_reason": reply.finish}
    yield {"model": reply.model, "message": message | {"content": ""}, "done": True, **counts}


def stream(path: str, reply: Reply) -> Iterator[bytes]:
    """Yield a reply's pieces, in the protocol that is spoken at this path."""
    if path.endswith("/api/chat"):
        yield from (f"{json.dumps(event)}\n".encode() for event in ollama_events(reply))
    elif path.endswith(("/messages", "/responses")):
        events = anthropic_events(reply) if path.endswith("/messages") else responses_events(reply)
        yield from (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)
    else:
        yield from (f"data: {json.dumps(event)}\n\n".encode() for event in chat_events(reply))
        yield b"data: [DONE]\n\n"
