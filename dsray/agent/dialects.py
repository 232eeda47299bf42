"""The ways in which a model asks for an action: native tool calls, fenced text, or DeepAnalyze's tags."""

import json
import re
import textwrap
from dataclasses import dataclass
from typing import Any, Literal

from dsray.agent.tools.tool import Tool
from dsray.llm.messages import AssistantMessage, ToolCall
from dsray.llm.replies import read_json

Dialect = Literal["both", "native", "text", "tags"]  # both: tools are sent and described, until the model picks one
PYTHON = "run_python"

_BLOCK = re.compile(
    r"(?:^[ \t]*(?P<fence>```+)[ \t]*(?P<kind>[\w+-]*)[^\n`]*\n(?P<body>.*?)(?:^[ \t]*(?P=fence)|(?P=fence)[ \t]*$|\Z))"
    r"|<tool_call>(?P<call>.*?)(?:</tool_call>|\Z)",
    re.MULTILINE | re.DOTALL,
)
_FINAL = re.compile(r"^[#* \t]*final answer[* \t]*(:[* \t]*|$)", re.IGNORECASE | re.MULTILINE)
_INVENTED = re.compile(r"^[#* \t]*(observation|output|result|final answer)\b", re.IGNORECASE | re.MULTILINE)
_TAG = re.compile(
    r"<(Code|Answer|Execute)>(.*?)(?:</\1>|(?=<(?:Code|Answer|Execute|Analyze)>)|\Z)", re.DOTALL | re.IGNORECASE
)


@dataclass(frozen=True)
class ParsedReply:
    """What a reply comes to. `said` is as the history keeps it, without any results that the model made up."""

    said: AssistantMessage
    calls: tuple[ToolCall, ...] = ()
    answer: str | None = None

    @property
    def native(self) -> bool:
        return bool(self.said.calls)


def read_move(said: AssistantMessage, dialect: Dialect, tools: set[str]) -> ParsedReply:
    if dialect == "tags":
        return _read_tags(said.text)
    if said.calls:
        if dialect != "text":
            return ParsedReply(said, said.calls)
        return ParsedReply(AssistantMessage("\n".join([said.text, *map(as_text, said.calls)]).strip()), said.calls)
    if dialect != "native" and tools and (move := _read_blocks(said.text, tools)):
        return move
    final = _FINAL.search(said.text)
    if final and not tools and "```" in said.text[: final.start()]:  # the code above it is part of the answer
        final = None
    return ParsedReply(said, answer=(said.text[final.end() :] if final else said.text).strip() or None)


def as_text(call: ToolCall) -> str:
    arguments = arguments_of(call)
    if call.name == PYTHON:
        return f"```python\n{arguments.get('code', '')}\n```"
    return f"```tool\n{json.dumps({'name': call.name, 'arguments': arguments}, ensure_ascii=False)}\n```"


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments, strict=False)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def schema_of(tool: Tool) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
    }


def signature_of(tool: Tool) -> str:
    required, known = tool.parameters.get("required", ()), tool.parameters.get("properties", {})
    parts = (
        f"{name}{'' if name in required else '?'}: {schema.get('type', 'any') if isinstance(schema, dict) else 'any'}"
        for name, schema in known.items()
    )
    return f"{tool.name}({', '.join(parts)}): {' '.join(tool.description.split())[:400]}"


def _python(code: str) -> ToolCall:
    return ToolCall(PYTHON, json.dumps({"code": textwrap.dedent(code).strip()}))


def _read_blocks(text: str, tools: set[str]) -> ParsedReply | None:
    """Parse a reply's fenced blocks, up to where the model writes their results or its answer."""
    calls, end = list[ToolCall](), 0
    for block in _BLOCK.finditer(text):
        if (_INVENTED if calls else _FINAL).search(text, end, block.start()):
            break
        kind, body = (block["kind"] or "").lower(), block["body"] or block["call"] or ""
        if call := _read_call(body, tools, kind == "tool" or block["call"] is not None):
            calls.append(call)
        elif kind in ("python", "py", "python3", "ipython") and PYTHON in tools and body.strip():
            calls.append(_python(body))
        elif calls:
            break
        else:
            continue
        end = block.end()
    if not calls and (call := _read_call(text, tools, False)):
        calls, end = [call], len(text)
    return ParsedReply(AssistantMessage(text[:end].strip()), tuple(calls)) if calls else None


def _read_call(body: str, tools: set[str], meant: bool) -> ToolCall | None:
    """Parse a tool call. If it was `meant` as one, a malformed call gets an error and isn't taken for an answer."""
    fields = read_json(body) if meant or body.lstrip().startswith("{") else {}
    name, arguments = str(fields.get("name", fields.get("tool", ""))), fields.get("arguments", fields.get("parameters"))
    if not (meant or name in tools or (name and "arguments" in fields)):
        return None
    return ToolCall(name, arguments if isinstance(arguments, str) else json.dumps(arguments or {}))


def _read_tags(text: str) -> ParsedReply:
    """Parse DeepAnalyze's tags, up to the first code. What follows was written without seeing its result."""
    for tag in _TAG.finditer(text):
        if (kind := tag[1].lower()) == "execute":  # invented, and so is all that rests on it
            return ParsedReply(AssistantMessage(text[: tag.start()].strip() or "<Analyze></Analyze>"))
        if kind == "answer":
            return ParsedReply(AssistantMessage(text), answer=tag[2].strip() or None)
        fenced = [block["body"] for block in _BLOCK.finditer(tag[2]) if block["body"]]
        if not (code := "\n".join(fenced) or tag[2]).strip(". \t\n"):  # an empty block, or a placeholder
            continue
        return ParsedReply(AssistantMessage(f"{text[: tag.start()]}<Code>{tag[2]}</Code>"), (_python(code),))
    return _read_blocks(text, {PYTHON}) or ParsedReply(AssistantMessage(text))
