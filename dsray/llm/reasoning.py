"""Keeps a reply's reasoning, and passes it back on later turns in the form that its provider accepts.

It is kept as the `model` that wrote it, the `fields` of its message, and the digest of the conversation's `prefix`.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from dsray.llm.messages import REASONING, Messages


def reasoning_fields(message: Any, deltas: Iterable[Any]) -> dict[str, Any]:
    """Return the fields of a reply that hold its reasoning. `deltas` are the streamed pieces that it was built from."""
    fields = message.model_dump(include={"thinking_blocks", "reasoning_items", "provider_specific_fields"})
    # LiteLLM leaves OpenRouter's details out when it joins the pieces.
    details = [detail for delta in deltas for detail in getattr(delta, "reasoning_details", None) or ()]
    extra = fields.pop("provider_specific_fields", None) or {}
    fields["reasoning_details"] = _joined(details or extra.get("reasoning_details") or [])
    if not any(fields.values()):  # the others hold the same text
        fields["reasoning_content"] = getattr(message, "reasoning_content", None)
    kept = {name: extra[name] for name in ("openai_responses_replay", "thought_signatures") if extra.get(name)}
    return {name: value for name, value in (fields | {"provider_specific_fields": kept}).items() if value}


def pass_back(messages: Messages, model: str, tools: object, signed: bool) -> tuple[Messages, str]:
    """Return the messages with their reasoning in the provider's fields, and the conversation's digest.

    Claude signs its thinking together with all that precedes it. So that is left out if the past has changed since,
    as after a summary, or if `signed` is false. Other providers insist on theirs, whatever precedes it.
    """
    digest, sent = hashlib.sha256(json.dumps(tools, sort_keys=True).encode()), []
    for given in messages:
        message, reasoning = {key: value for key, value in given.items() if key != REASONING}, given.get(REASONING)
        if reasoning and reasoning["model"] == model:
            is_valid = signed and reasoning["prefix"] == digest.hexdigest()
            message |= reasoning["fields"] if is_valid else _unsigned(reasoning["fields"])
        digest.update(json.dumps(message, sort_keys=True).encode())
        sent.append(message)
    return sent, digest.hexdigest()


def _unsigned(fields: Mapping[str, Any]) -> dict[str, Any]:
    details = [part for part in fields.get("reasoning_details", ()) if "anthropic" not in str(part.get("format"))]
    rest = {**fields, "thinking_blocks": None, "reasoning_details": details}
    return {name: value for name, value in rest.items() if value}


def _joined(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the streamed pieces of each text, since a signature covers the whole."""
    joined: list[dict[str, Any]] = []
    for part in details:
        key = next((key for key in ("text", "summary") if part.get("type") == f"reasoning.{key}"), None)
        if key and joined and all(joined[-1].get(name) == part.get(name) for name in ("type", "index")):
            text = (joined[-1].get(key) or "") + (part.get(key) or "")
            joined[-1] |= {name: value for name, value in part.items() if value} | {key: text}
        else:
            joined.append(dict(part))
    return joined
