"""Every option, grouped by the component that reads it. Users see them as one flat set of keys."""

import os
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.units import parse_duration

Seconds = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Problem = Literal["binary", "multiclass", "ordinal", "regression"]
Name = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)]


def _listed(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class TaskOptions(_Strict):
    """Each of these replaces something that would be inferred from the data."""

    train: Name | None = None
    test: Name | None = None
    sample: Name | None = None
    id: str | None = None
    target: str | None = None
    problem: Problem | None = None
    metric: str | None = None
    positive_label: str | None = None
    submit: Literal["probabilities", "labels"] | None = None
    folds: Annotated[int, Field(ge=2, le=100)] | Literal["holdout"] | None = None
    split: Literal["random", "group", "time"] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0


class SearchOptions(_Strict):
    recipes: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    num_drafts: Count = 5
    debug_prob: Share = 0.8
    max_debug_depth: Annotated[int, Field(ge=0)] = 10
    tune_prob: Share = 0.25
    allocator: Literal["optuna", "greedy"] = "optuna"
    branch_patience: Count = 4
    race: bool = True
    blend: bool = True
    refit: bool = True


class SandboxOptions(_Strict):
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    threads: Count | None = None
    memory: Annotated[ByteSize, Field(ge=200_000_000)] | None = None
    log_size: Annotated[ByteSize, Field(ge=1000)] = ByteSize(64_000)
    network: bool = False
    require_confinement: bool = False
    fresh_interpreter: bool = sys.platform == "darwin"  # Apple's system libraries don't survive a fork


class Options(TaskOptions, SearchOptions, SandboxOptions):
    time: Seconds | None = None
    max_nodes: Count | None = None
    default_time: Seconds = 300
    node_time: Seconds | None = None


def parse_options(values: Mapping[str, Any]) -> Options:
    """Validate, and turn the first fault into one line."""
    try:
        return Options.model_validate(values)
    except ValidationError as error:
        faults = error.errors()
    key = str(faults[0]["loc"][0])
    if faults[0]["type"] in ("extra_forbidden", "invalid_key"):
        raise DsrayError(f"There is no option {key!r}. {did_you_mean(key, Options.model_fields)}")
    rules = [fault["msg"].removeprefix("Value error, ") for fault in faults if fault["loc"][0] == key]
    raise DsrayError(f"Option {key} can't be {values[key]!r}: {', or '.join(r[0].lower() + r[1:] for r in rules)}.")
