"""A benchmark's YAML file, and the cells that it calls for."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, ValidationError

from dsray.bench.grading import Answers, find_answers
from dsray.bench.results import cell_key
from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options.types import Count, Seconds, Strict
from dsray.data.locate import public_part
from dsray.runs.presets import DEFAULT_STRATEGY, read_mapping, resolve_options, with_paths_from

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDERS = ("here", "public", "target", "metric", "seconds", "seed", "submission")

Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]  # it becomes a folder's name
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1)]


def _by_name(given: object) -> object:
    """Turn a list of presets' names into a mapping with no changes."""
    if isinstance(given, list | str):
        return {str(name): {"strategy": name} for name in ([given] if isinstance(given, str) else given)}
    return {name: changes or {} for name, changes in given.items()} if isinstance(given, dict) else given


Strategies = Annotated[dict[Name, dict[str, JsonValue]], BeforeValidator(_by_name)]


class Peer(Strict):
    command: Annotated[list[str], Field(min_length=1)]
    seeds: Seeds | None = None


class Definition(Strict):
    tasks: str | None = None
    only: list[str] = Field(default_factory=list)
    seeds: Seeds = Field(default=[0])
    time: Seconds = 60
    cores: Count | None = None
    strategies: Strategies = Field(default={DEFAULT_STRATEGY: {}})
    peers: dict[Name, Peer] = Field(default_factory=dict)
    baseline: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    """One solver, on one task, with one seed."""

    task: str
    public: Path
    answers: Answers | None
    solver: str
    seed: int
    seconds: float
    here: Path  # where the definition's paths start from
    options: dict[str, Any] | None = None
    command: list[str] | None = None

    @property
    def key(self) -> str:
        return cell_key(self.task, self.solver, self.seed)

    @property
    def settings(self) -> dict[str, Any]:
        """What must not change between a benchmark's start and its end."""
        return {"seconds": self.seconds, "options": self.options, "command": self.command}

    @property
    def preset(self) -> tuple[str, dict[str, Any]]:
        """The strategy, and the changes to it."""
        changes = with_paths_from(self.here, self.options or {})
        strategy = str(changes.pop("strategy", self.solver))
        strategy = str(self.here / strategy) if strategy.lower().endswith((".yaml", ".yml")) else strategy
        return strategy, {"time": self.seconds, **changes, "seed": self.seed}


def read_definition(
    path: Path, tasks: Path | None, time: str | None, cores: int | None = None
) -> tuple[Definition, list[Cell]]:
    """Read a YAML file, or take a folder of tasks with the default settings."""
    here = path.resolve().parent
    fields = {"tasks": str(path.resolve())} if path.is_dir() else read_mapping(path, "benchmark")
    given = {"tasks": tasks and str(tasks.resolve()), "time": time, "cores": cores}
    fields |= {name: value for name, value in given.items() if value is not None}
    try:
        definition = Definition.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            known = Definition.model_fields if len(fault["loc"]) == 1 else Peer.model_fields
            raise DsrayError(
                f"A benchmark has no key {where!r}. {did_you_mean(str(fault['loc'][-1]), known)}"
            ) from None
        raise DsrayError(f"The benchmark's {where} is invalid: {fault['msg'].removeprefix('Value error, ')}.") from None
    solvers = [*definition.strategies, *definition.peers]
    if not solvers or len(set(solvers)) < len(solvers):
        raise DsrayError("A benchmark needs at least one strategy or peer, and each needs a name of its own.")
    for name in set(definition.baseline) - set(solvers):
        raise DsrayError(f"The baseline {name!r} is no strategy or peer here. {did_you_mean(name, solvers)}")
    return definition, list(_cells(definition, here))


def check(cell: Cell) -> None:
    """Find a mistake now, and not hours into the benchmark."""
    if cell.command is None:
        if "api_key" in (cell.options or {}):
            raise DsrayError("A benchmark stores its options, so give the key in the environment or in .env.")
        resolve_options(*cell.preset)
        return
    named = {name for word in cell.command for name in PLACEHOLDER.findall(os.path.expandvars(word))}
    if shutil.which(program := os.path.expandvars(cell.command[0]).replace("{here}", str(cell.here))) is None:
        raise DsrayError(f"The peer {cell.solver} runs {program}, which is not found. Install it, or set the variable.")
    for name in named - set(_PLACEHOLDERS):
        raise DsrayError(f"The peer {cell.solver} uses {{{name}}}. {did_you_mean(name, _PLACEHOLDERS)}")
    if cell.answers is None and named & {"target", "metric"}:
        raise DsrayError(f"The peer {cell.solver} needs the target and metric, and {cell.task} has no task.json.")


def _cells(definition: Definition, here: Path) -> Iterator[Cell]:
    """Yield the cells seed by seed, so that a benchmark which is cut short still covers every task."""
    tasks = {folder.name: (public_part(folder), find_answers(folder)) for folder in _task_folders(definition, here)}
    peers = definition.peers
    for seed in dict.fromkeys([*definition.seeds, *(seed for peer in peers.values() for seed in peer.seeds or ())]):
        for task, (public, answers) in tasks.items():
            for name, options in definition.strategies.items() if seed in definition.seeds else ():
                yield Cell(task, public, answers, name, seed, definition.time, here, options=options)
            for name, peer in peers.items():
                if seed in (peer.seeds or definition.seeds):
                    yield Cell(task, public, answers, name, seed, definition.time, here, command=peer.command)


def _task_folders(definition: Definition, here: Path) -> list[Path]:
    if definition.tasks is None:
        raise DsrayError("The benchmark names no tasks. Give their folder as `tasks` in its file, or with --tasks.")
    root = here / Path(definition.tasks).expanduser()
    places = [root, *sorted(root.glob("*"))]
    found = {path.name: path for path in places if (path / "public").is_dir() or (path / "prepared/public").is_dir()}
    if not found:
        raise DsrayError(f"{root} holds no task. Each needs a folder of its own, with public/ or prepared/public/.")
    for name in set(definition.only) - set(found):
        raise DsrayError(f"{root} has no task {name!r}. {did_you_mean(name, found)}")
    return [found[name] for name in dict.fromkeys(definition.only) or found]
