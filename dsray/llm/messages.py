"""Messages, their sizes and edits to them. Their parts may be text, tool calls or images."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Messages = list[dict[str, Any]]

REASONING = "reasoning"  # the key of an assistant's message that holds `AssistantMessage.reasoning`
BYTES_PER_TOKEN = 2.5  # low on purpose, so that estimates err towards more tokens
_IMAGE_TOKENS = 1600
_IMAGE = "image_url"


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON, if the model got it right
    id: str = ""


@dataclass(frozen=True)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: dict[str, Any] | None = None  # what its provider wants back on later turns


def image_part(media_type: str, content: bytes) -> dict[str, Any]:
    return {"type": _IMAGE, _IMAGE: {"url": f"data:{media_type};base64,{base64.b64encode(content).decode()}"}}


def estimate_tokens(part: Any) -> int:
    return int(_size(part) / BYTES_PER_TOKEN) + 10


def with_texts(part: Any, change: Callable[[str], str]) -> Any:
    if isinstance(part, list):
        return [with_texts(item, change) for item in part]
    if isinstance(part, dict) and _IMAGE not in part:
        return {key: with_texts(item, change) for key, item in part.items()}
    return change(part) if isinstance(part, str) else part


def without_images(part: Any) -> Any:
    """Return messages without their images, which are stored as files of their own."""
    if isinstance(part, list):
        return [without_images(item) for item in part]
    if isinstance(part, dict):
        return (
            {"type": "text", "text": "[an image]"}
            if _IMAGE in part
            else {k: without_images(v) for k, v in part.items()}
        )
    return part


def _size(part: Any) -> float:
    if isinstance(part, dict):
        return _IMAGE_TOKENS * BYTES_PER_TOKEN if _IMAGE in part else _size([*part, *part.values()])
    if isinstance(part, list | tuple):
        return sum(map(_size, part))
    return len(str(part or "").encode(errors="replace"))
