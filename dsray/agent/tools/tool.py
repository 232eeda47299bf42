"""What a tool is, how a Python function becomes one, and how a model's call reaches it."""

import inspect
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from dsray.core.errors import DsrayError, did_you_mean, some_of

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts
_NAME_RULE = "up to 64 letters, digits, _ or -, starting with a letter"
_NEVER_NULL = ("string", "integer", "number", "boolean", "array", "object")


class ToolError(Exception):
    """A call that failed. The message is for the model, and says how to do better."""


@dataclass(frozen=True)
class Image:
    media_type: str
    content: bytes


@dataclass(frozen=True)
class Output:
    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema
    run: Callable[[dict[str, Any]], Output]


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools = tuple(tools)
        if invalid := [tool.name for tool in self.tools if not _NAME.fullmatch(tool.name)]:
            raise DsrayError(f"A tool can't be named {some_of(invalid)}. Use {_NAME_RULE}.")
        if repeated := [name for name, count in Counter(tool.name for tool in self.tools).items() if count > 1]:
            raise DsrayError(f"Several tools are named {some_of(repeated)}. Give each its own name.")
        self._by_name = {tool.name: tool for tool in self.tools}

    def call(self, name: str, arguments: dict[str, Any] | str) -> Output:
        """Call a tool. Any failure is a ToolError, whose `__cause__` is the tool's own exception if there was one."""
        if name not in self._by_name:
            advice = did_you_mean(name[:100], self._by_name) if self.tools else "Answer without tools."
            raise ToolError(f"There is no tool {name[:100]!r}. {advice}")
        tool = self._by_name[name]
        try:
            return tool.run(_checked(tool, _parsed(tool, arguments)))
        except ToolError:
            raise
        except DsrayError as error:
            raise ToolError(f"{name} failed: {error}") from error
        except (Exception, SystemExit) as error:
            raise ToolError(
                f"{name} failed with {type(error).__name__}: {str(error)[:2000]}\n"
                "Change the arguments, or take another way."
            ) from error


def _parsed(tool: Tool, arguments: object) -> dict[str, Any]:
    """Parse a call's arguments. Broken JSON is not repaired, because arguments that were cut short would then run."""
    try:
        for _ in range(2):  # some models encode them twice
            if isinstance(arguments, str):
                arguments = json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. {_usage(tool)}") from None
    if not isinstance(arguments, dict | None):
        raise ToolError(f"The arguments are not a JSON object. {_usage(tool)}")
    return arguments or {}


def _checked(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Check the arguments' names. Values are left to the tool, which may accept "3" for 3."""
    known = tool.parameters.get("properties", {})
    if tool.parameters.get("additionalProperties") is False:
        for name in arguments.keys() - known.keys():
            advice = did_you_mean(name[:100], known) if known else _usage(tool)
            raise ToolError(f"{tool.name} has no argument {name[:100]!r}. {advice}")
    # Models write null for an argument that they mean to leave out.
    no_null = {name for name, schema in known.items() if isinstance(schema, dict) and schema.get("type") in _NEVER_NULL}
    given = {name: value for name, value in arguments.items() if value is not None or name not in no_null}
    if missing := [name for name in tool.parameters.get("required", ()) if name not in given]:
        raise ToolError(f"The call lacks {some_of(missing)}. {_usage(tool)}")
    return given


def _usage(tool: Tool) -> str:
    required = tool.parameters.get("required", ())
    names = [name if name in required else f"{name} (optional)" for name in tool.parameters.get("properties", {})]
    return f"{tool.name} takes " + (f"a JSON object with the keys {', '.join(names)}." if names else "no arguments.")


class _WithoutTitles(GenerateJsonSchema):
    """Titles repeat the names, and would be paid for in every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def tool_from(function: Callable[..., Any], name: str | None = None) -> Tool:
    """Make a tool of a function. Its docstring describes it, and its type hints check the arguments."""
    original = getattr(function, "func", function)  # of a functools.partial
    name = name or str(getattr(original, "__name__", type(original).__name__))
    if not (callable(function) and _NAME.fullmatch(name)):
        raise DsrayError(f"{name!r} can't be a tool. Give a function that is defined with def, named by {_NAME_RULE}.")
    try:
        everything = inspect.signature(function, eval_str=True).parameters.values()
        # Fields are numbered, because pydantic keeps names such as `schema` and `_id` for itself.
        taken = {f"p{n}": p for n, p in enumerate(everything) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        fields: dict[str, Any] = {field: _field(parameter) for field, parameter in taken.items()}
        config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        model = pydantic.create_model(name, __config__=config, **fields)
        schema = model.model_json_schema(schema_generator=_WithoutTitles)
    except (pydantic.PydanticUserError, NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        cause = re.split(r"\. |\n", str(error))[0]
        raise DsrayError(
            f"The function {name} can't be described to a model: {cause}. "
            "Give its arguments types that JSON can hold, such as str, int or list[float]."
        ) from None
    del schema["title"]

    def run(arguments: dict[str, Any]) -> Output:
        try:
            values = model.model_validate(arguments)
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
            raise ToolError(f"Bad arguments for {name}. {'; '.join(faults)}.") from None
        by_place = [getattr(values, field) for field, p in taken.items() if p.kind == p.POSITIONAL_ONLY]
        by_name = {p.name: getattr(values, field) for field, p in taken.items() if p.kind != p.POSITIONAL_ONLY}
        result = function(*by_place, **by_name)
        return _as_output(_awaited(result) if inspect.isawaitable(result) else result)

    return Tool(name, inspect.getdoc(original) or name.replace("_", " "), schema, run)


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, pydantic.Field(alias=parameter.name)], default


def _awaited(result: Awaitable[object]) -> object:
    import asyncio

    async def wait() -> object:
        return await result

    with ThreadPoolExecutor(1) as pool:  # this thread may have a loop running already, as in a notebook
        return pool.submit(asyncio.run, wait()).result()


def _as_output(result: Any) -> Output:
    if isinstance(result, Output):
        return result
    if isinstance(result, Image):
        return Output("An image.", (result,))
    if result is None:
        return Output("Done.")
    if isinstance(result, str):
        return Output(result)
    if hasattr(result, "to_csv"):  # printing a pandas table would leave out its middle
        return Output(result.to_csv())
    try:
        return Output(to_json(result, fallback=_plain).decode())
    except ValueError:
        return Output(repr(result))


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
