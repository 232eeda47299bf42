"""Merges options: the preset, then the user's file, then flags."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options import Options, parse_options
from dsray.core.options.agents import FUNCTION, AgentRole
from dsray.core.options.types import listed
from dsray.core.utils.files import bundled, read_texts
from dsray.llm.listing import resolve_default
from dsray.llm.secrets import settings

DEFAULT_STRATEGY = "auto"
NO_MODEL = "builtin"
_DECLARING = ("agents", *AgentRole.model_fields)  # a file with one of these declares an agent


class Strategy(NamedTuple):
    name: str  # of the built-in strategy that it is, copies or extends
    preset: dict[str, Any]
    changes: dict[str, Any]  # that the user's file makes


def read_strategy(strategy: str) -> Strategy:
    """Read a preset by its name, or a YAML file that `extends` a preset or is an edited copy of one."""
    if not strategy.lower().endswith((".yaml", ".yml")):
        return Strategy(strategy, _read_preset(strategy), {})
    own = _with_underscores(read_mapping(file := Path(strategy).expanduser(), "strategy"))
    if "preset" in own:
        name = str(own.pop("preset"))
        if own.pop("extends", name) != name:
            raise DsrayError(f"{file} is a copy of {name}, so it can't extend another. Remove `preset` or `extends`.")
        # Lines that the copy left alone stay defaults, which LLM_MODEL can replace. Deleted lines are gone.
        preset = {key: value for key, value in _read_preset(name).items() if key in own or key == "playbook"}
        own = {key: value for key, value in own.items() if key not in preset or preset[key] != value}
    else:
        name = str(own.pop("extends", DEFAULT_STRATEGY if own.keys().isdisjoint(_DECLARING) else "agent"))
        preset = _read_preset(name)
    return Strategy(name, preset, with_paths_from(file.parent, own))


def _read_preset(name: str) -> dict[str, Any]:
    texts = {file.removesuffix(".yaml"): text for file, text in sorted(read_texts(bundled(), ".yaml").items())}
    if name not in texts:
        raise DsrayError(f"There is no strategy {name!r}. {did_you_mean(name, texts)}")
    return {key: value for key, value in yaml.safe_load(texts[name]).items() if key != "preset"}


def resolve_options(strategy: str, overrides: Mapping[str, Any]) -> Options:
    """Return the options of a strategy, given by name or as a file, with `overrides` applied."""
    strategy, preset, own = read_strategy(strategy)
    if "model" in preset:  # so `auto` never spends money because of a variable
        preset["model"] = settings().get("LLM_MODEL", preset["model"])
    given = own | _with_agents_paths(Path.cwd(), _with_underscores(overrides))
    if "playbook" in given:  # private: it only says which of the bundled strategies a preset is
        raise DsrayError("There is no option 'playbook'. Choose a strategy, or name one under `extends`.")
    if strategy in ("orchestrated", "simple") and "model" not in given:
        named = {"model": settings().get("DEFAULT_MODEL"), "code_model": settings().get("CODING_MODEL")}
        preset |= {key: name for key, name in named.items() if name}
    if strategy == "explorer" and (given.get("questions") or given.get("library")):
        preset = _read_preset("qa_answer") | {"model": preset.get("model")}
    if given.get("start_from") and "playbook" in preset:
        raise DsrayError(f"{strategy} can't build on a solution. Leave out --start-from, or use a tree strategy.")
    if "max_iterations" in given:  # nodes in a tree, turns in a conversation
        name = "max_nodes" if "playbook" not in preset else "max_turns"
        if given.setdefault(name, count := given.pop("max_iterations")) != count:
            raise DsrayError(f"max_iterations and {name} are two names for one argument. Give only one.")
    return settle(parse_options(preset | given))


def settle(options: Options) -> Options:
    """Fill in the model options. Afterwards `model` is None if and only if the run uses none."""
    model = options.model or options.code_model
    if model is None and (options.plan_model or options.review_model):
        raise DsrayError("A plan or review model needs a model that writes code. Name one with --model.")
    changes: dict[str, Any] = {"model": None, "code_model": None, "plan_model": None, "review_model": None}
    if model not in (None, NO_MODEL):
        names = {role: getattr(options, role) for role in (*changes, "vision_model")} | {"model": model}
        changes = {role: resolve_default(name, options) for role, name in names.items()}
        changes["api_base"] = options.api_base or settings().get("API_BASE") or None
    if options.case_dir:  # a resume may start in another folder
        changes["case_dir"] = str(Path(options.case_dir).expanduser().resolve())
    return options.model_copy(update=changes)


def read_mapping(path: Path, kind: str) -> dict[str, Any]:
    try:
        values = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes()) or {}
    except OSError as error:
        raise DsrayError(f"The {kind} file {path} can't be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise DsrayError(f"{path} is not valid JSON, at line {error.lineno}: {error.msg}.") from None
    except yaml.YAMLError as error:
        line = f", at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise DsrayError(f"{path} is not valid YAML{line}: {getattr(error, 'problem', 'it is not text')}.") from None
    if not isinstance(values, dict):
        raise DsrayError(f"{path} must hold options as lines of `key: value`.")
    return values


def with_paths_from(folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Make the paths in a file's options start from the file's folder."""
    values = _with_underscores(options)
    if "recipes" in values:
        recipes = parse_options({"recipes": values["recipes"]}).recipes
        values["recipes"] = [str(folder / Path(name).expanduser()) if "." in name else name for name in recipes]
    if "start_from" in values:
        starts = parse_options({"start_from": values["start_from"]}).start_from
        values["start_from"] = [str(folder / Path(name).expanduser()) for name in starts]
    for key in ("prompts", "case_dir", "grader", "splitter", "metric"):
        if isinstance(values.get(key), str) and (key != "metric" or ":" in values[key]):
            values[key] = str(folder / Path(values[key]).expanduser())
    return dict(_with_agents_paths(folder.resolve(), values))


def _with_agents_paths(folder: Path, given: Any, depth: int = 0) -> Any:
    """Make agents' paths absolute, since a resume may start elsewhere. The options refuse what is malformed."""
    if not isinstance(given, Mapping) or depth > 20:
        return given

    def whole(name: Any) -> Any:
        return str(folder / Path(name).expanduser()) if isinstance(name, str | Path) else name

    def tool(name: Any) -> Any:
        return whole(name) if isinstance(name, str) and ":" in name and not name.startswith(FUNCTION) else name

    def inner(agent: Any) -> Any:
        return _with_agents_paths(folder, agent, depth + 1)

    values = {
        key: whole(value) if key in ("questions", "library", "answers") else value for key, value in given.items()
    }
    if "mcp" in values:
        values["mcp"] = _mcp_servers(folder, values["mcp"])
    changes: dict[str, Callable[[Any], Any]] = {
        "documents": whole,
        "skills": whole,
        "tools": tool,
        "agents": inner,
        "sub_agents": inner,
    }
    for key, change in changes.items():
        if isinstance(items := listed(values.get(key)), list | tuple):
            values[key] = [change(item) for item in items]
    return values


def _mcp_servers(folder: Path, given: Any) -> Any:
    """Return the servers by name, each with an absolute `cwd`. `given` may also be an mcp.json, or its path."""
    if isinstance(given, str | Path):
        given, folder = read_mapping(file := folder / Path(given).expanduser(), "MCP"), file.parent
    if not isinstance(given, Mapping):
        return given
    servers = dict(given["mcpServers"] if isinstance(given.get("mcpServers"), Mapping) else given)
    for name, server in servers.items():
        if isinstance(server, Mapping) and isinstance(server.get("cwd"), str):
            servers[name] = {**server, "cwd": str(folder / Path(server["cwd"]).expanduser())}
    return servers


def _with_underscores(values: Mapping[str, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in values.items()}
