"""Lists the public surface, a promise on each line: `python tests/project/surface.py`."""

import dataclasses
import inspect

import typer

import dsray
from dsray.cli.execution import app
from dsray.core.options import Options
from dsray.core.options.agents import AgentSpec
from dsray.core.options.mcp_server import McpServer
from dsray.core.utils.files import bundled
from dsray.metrics.catalog import METRICS
from dsray.recipes import Recipe, Remedy
from dsray.recipes.files import built_in_names
from dsray.recipes.profile import Profile
from dsray.sandbox.context import Context


def commands_of(command=None, name="dsray"):
    command = command or typer.main.get_command(app)
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands_of(inner, f"{name} {word}")


def flags_of(command):
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    return [flag for option in options for flag in (*option.opts, *option.secondary_opts)]


def members_of(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return sorted(
        {name for name in (*fields, *vars(kind)) if not name.startswith("_") and not name.endswith("_request")}
    )  # scikit-learn adds those


def _function(name, function):
    """A line for each parameter, so that adding one breaks no line."""
    yield f"python {name}"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters, 1):
        where = f", at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        shown = "**" if parameter.kind is parameter.VAR_KEYWORD else parameter.replace(annotation=parameter.empty)
        yield f"python {name}({shown}{where})"


def _python():
    for name in [*dsray.__all__, *(f"qa.{name}" for name in dsray.qa.__all__)]:
        value = getattr(dsray.qa if "." in name else dsray, name.removeprefix("qa."))
        if inspect.isfunction(value) or value is dsray.Agent:
            yield from _function(name, value)
        else:
            yield f"python {name}"
        for member in members_of(value) if inspect.isclass(value) else ():
            if inspect.isfunction(method := getattr(value, member, None)):
                yield from _function(f"{name}.{member}", method)
            else:
                yield f"python {name}.{member}"


def _commands():
    for name, command in commands_of():
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        yield " ".join(["command", name, *(a.name.upper() if a.required else f"[{a.name.upper()}]" for a in arguments)])
        yield from (f"flag {name} {flag}" for flag in flags_of(command))


def _keys(kind, model):
    """With each word that a key takes, where it takes only certain ones."""
    for name, field in model.__pydantic_fields__.items():
        yield f"{kind} {name}"
        yield from (f"{kind} {name}={word}" for word in _words(field.annotation))


def _words(annotation):
    for part in getattr(annotation, "__args__", ()):
        yield from [part] if isinstance(part, str) else _words(part)


def surface():
    lines = [
        *_python(),
        *(f"python recipes.{name}" for name in dsray.recipes.__all__),
        *_commands(),
        *(line for line in _keys("option", Options) if not line.startswith("option playbook")),
        *_keys("agent-key", AgentSpec),
        *_keys("mcp-key", McpServer),
        *_keys("recipe-key", Recipe),
        *_keys("recipe-key", Remedy),
        *(f"recipe-data {name}" for name in members_of(Profile)),
        *(f"context {name}" for name in members_of(Context)),
        *(f"strategy {file.stem}" for file in bundled().glob("*.yaml") if not file.stem.startswith("qa_")),
        *(f"recipe {name}" for name in built_in_names()),
        *(f"metric {name}" for name in METRICS),
    ]
    return sorted(set(lines))


if __name__ == "__main__":
    print(*surface(), sep="\n")
