"""Every option, grouped by the component that reads it. Users see them as one flat set of keys."""

import codecs
import datetime
import math
import re
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    JsonValue,
    PlainSerializer,
    SecretStr,
    ValidationError,
)

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options.agents import AgentSpec, AnalysisOptions
from dsray.core.options.mcp_server import McpServer
from dsray.core.options.types import (
    ContextTokens,
    Count,
    Dollars,
    Machines,
    Name,
    Names,
    ReasoningEffort,
    ReplyTokens,
    Requirements,
    Seconds,
    Share,
    Strict,
    listed,
)

Problem = Literal[
    "binary", "multiclass", "multilabel", "ordinal", "regression", "text", "ranking", "survival", "masks", "boxes"
]
Kind = Literal["number", "time", "text", "category"]

_USUAL_TURNS, _SECONDS_FOR_TURNS, _DOLLARS_FOR_TURNS = 4, 300, 1.0
_OWN_ARGUMENTS = (
    "model",
    "messages",
    "tools",
    "api_key",
    "api_base",
    "base_url",
    "max_tokens",
    "max_completion_tokens",
)
_SECRET = re.compile(r"auth|secret|password|credentials|cookie|(api|access|subscription).?key|token$", re.IGNORECASE)


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ValueError("give one that Python knows, such as cp1252") from None


def _kinds(value: object) -> object:
    """Also accept column types as one text, such as `price:number,zip:category`."""
    if not isinstance(pairs := listed(value), list | tuple):
        return value
    if not all(":" in str(pair) for pair in pairs):
        raise ValueError("give COLUMN:TYPE, as in price:number,zip:category")
    return {name.strip(): kind.strip().lower() for name, _, kind in (pair.rpartition(":") for pair in pairs)}


def _side_times(value: object) -> object:
    """Also accept them as one text, such as `orders:paid_at,prices:none`."""
    if not isinstance(pairs := listed(value), list | tuple):
        return value
    if not all(":" in str(pair) for pair in pairs):
        raise ValueError("give TABLE:COLUMN, as in orders:paid_at")
    return {table.strip(): column.strip() for table, _, column in (pair.partition(":") for pair in pairs)}


def _directions(value: object) -> object:
    """Also accept them as one text, such as `size:up,age:down`."""
    if isinstance(pairs := listed(value), list | tuple):
        value = {name.strip(): way for name, _, way in (str(pair).rpartition(":") for pair in pairs)}
    if not isinstance(value, dict):
        return value
    ways = {"up": 1, "increasing": 1, "1": 1, "+1": 1, "down": -1, "decreasing": -1, "-1": -1}
    found = {name: ways.get(str(way).strip().lower()) for name, way in value.items()}
    if not all(found) or not all(found.values()):
        raise ValueError("give COLUMN:up or COLUMN:down, as in size:up,age:down")
    return found


def _as_text(value: object) -> object:
    """Also accept a date or a number, as YAML reads them."""
    return str(value) if isinstance(value, datetime.date | int | float) else value


def _levels(value: object) -> object:
    return [value] if isinstance(value, float) else listed(value)


def _splits(value: object) -> object:
    if not (value is None or isinstance(value, str) or hasattr(value, "get_n_splits")) or isinstance(value, type):
        raise ValueError("give a scikit-learn splitter, such as KFold(5), or FILE:NAME")
    return value


def _whole_or_fraction(gpus: float) -> float:
    if (gpus > 1 and gpus % 1) or 0 < gpus < 0.01:
        raise ValueError("give a whole number, or a fraction of one GPU such as 0.5")
    return gpus


def _passable(arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuse arguments that dsray sets itself, and secrets that would be stored with the run."""
    for name, value in arguments.items():
        if name in _OWN_ARGUMENTS:
            raise ValueError(f"dsray sets {name} itself")
        _check_no_secret(name, value)
    return arguments


def _check_no_secret(name: str, value: object) -> None:
    if isinstance(value, dict):
        for key, inner in value.items():
            _check_no_secret(key, inner)
    elif isinstance(value, str) and _SECRET.search(name) and "${" not in value:
        raise ValueError(f"options are stored with the run, so write {name} as ${{NAME}}, and set that variable")


def _described(value: object) -> object:
    """Return the name that the journal stores for a function or object. The task keeps what a resume needs."""
    return value if value is None or isinstance(value, str) else getattr(value, "__name__", None) or repr(value)[:200]


class TaskOptions(Strict):
    """The options that replace what would be inferred from the data."""

    train: Name | None = None
    test: Name | None = None
    sample: Name | None = None
    side_tables: Names | None = None
    side_times: Annotated[dict[str, str], BeforeValidator(_side_times)] = Field(default_factory=dict)
    as_of: Annotated[str | None, BeforeValidator(_as_text)] = None
    media: Names = ()
    id: str | None = None
    target: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    drop: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    column_types: Annotated[dict[str, Kind], BeforeValidator(_kinds)] = Field(default_factory=dict)
    weight_column: str | None = None
    problem: Problem | None = None
    metric: Annotated[str | Callable[..., Any] | None, PlainSerializer(_described, when_used="json")] = None
    positive_label: str | None = None
    class_order: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    submit: Literal["probabilities", "labels"] | None = None
    folds: Annotated[int, Field(ge=2, le=100)] | Literal["holdout"] | None = None
    split: Literal["random", "group", "time"] | None = None
    group_column: str | None = None
    time_column: str | None = None
    forecast: bool | None = None
    horizon: Annotated[int, Field(ge=1, le=100_000)] | None = None
    season: Annotated[int, Field(ge=1, le=100_000)] | None = None
    quantiles: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], BeforeValidator(_levels)] = ()
    monotone: Annotated[dict[str, Literal[1, -1]], BeforeValidator(_directions)] = Field(default_factory=dict)
    max_model_size: Annotated[ByteSize, Field(gt=0)] | None = None
    max_predict_time: Seconds | None = None
    fold_column: str | None = None
    splitter: Annotated[Any, AfterValidator(_splits), PlainSerializer(_described, when_used="json")] = None
    group_repeats: bool | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    script: bool | None = None
    grader: Name | None = None
    direction: Literal["maximize", "minimize"] | None = None


FILE_OPTIONS = ("train", "test", "sample", "side_tables", "media", "encoding", "sheet")  # they decide what is read


class SearchOptions(Strict):
    recipes: Names = ()
    start_from: Names = ()
    num_drafts: Count = 5
    debug_prob: Share = 0.8
    max_debug_depth: Annotated[int, Field(ge=0)] = 10
    tune_prob: Share = 0.25
    allocator: Literal["optuna", "greedy", "round_robin", "rank", "mcts"] = "optuna"
    portfolio: bool = False
    patience: Count | Literal["auto", "never"] = "never"
    greedy_prob: Share = 1.0
    blend_reward: bool = False
    cost_aware: bool = False
    late_focus: bool = False
    asynchronous: bool = True
    chain: bool = False
    branch_patience: Count = 4
    race: bool = True
    blend: bool = True
    refit: bool = True
    recipes_first: bool = False
    model_drafts: Annotated[int, Field(ge=0)] | None = None
    sample_first: bool = False
    stall_after: Count = 4
    reflect_on_stall: bool = False
    merge_on_stall: bool = False


class ModelOptions(Strict):
    model: str | None = None
    code_model: str | None = None
    plan_model: str | None = None
    review_model: str | None = None
    api_base: Annotated[str, Field(pattern=r"^https?://")] | None = None
    api_key: SecretStr | None = Field(None, exclude=True)
    temperature: Annotated[float, Field(ge=0, le=2)] | None = 0.5
    reasoning_effort: ReasoningEffort | None = None
    reply_tokens: ReplyTokens | None = None
    context_tokens: ContextTokens | None = None
    max_tokens: ReplyTokens | None = None
    litellm_arguments: Annotated[dict[str, JsonValue], AfterValidator(_passable)] = Field(default_factory=dict)
    parallel_calls: Count = 12
    call_timeout: Seconds = 300
    retry_time: Seconds = 600
    input_price: Dollars | None = None
    output_price: Dollars | None = None
    prices: dict[str, tuple[Dollars, Dollars]] = Field(default_factory=dict)

    @property
    def stated_tokens(self) -> tuple[int | None, int | None]:
        """The sizes of the context and of the reply, where the user gave them."""
        return self.context_tokens, self.reply_tokens or self.max_tokens


class WritingOptions(Strict):
    """What goes into a model's prompts, and how it is asked for code."""

    prompts: Name | None = None
    share_lessons: bool = True
    run_memory: bool = True
    diagnosis: bool = False
    error_analysis: bool = False
    patches: bool = False
    turns_per_node: Annotated[int, Field(ge=1, le=50)] | Literal["auto"] = 1
    research_log: bool = False
    stepwise: bool = False
    complexity_threshold: Annotated[float, Field(ge=0, le=5)] = 3.5
    max_code_steps: Count = 6
    code_step_tries: Count = 3
    trick_prob: Share = 0.0
    case_dir: Name | None = None
    enable_rag: bool = True
    exclude_same_task: bool = False


class SandboxOptions(Strict):
    address: str | None = None
    machines: Machines = ()
    machine_wait: Seconds = 600
    gpus: Annotated[int, Field(ge=0, le=1024)] | None = None
    gpus_per_worker: Annotated[float, Field(ge=0, le=64), AfterValidator(_whole_or_fraction)] | None = None
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    threads: Count | None = None
    memory: Annotated[ByteSize, Field(ge=200_000_000)] | None = None
    log_size: Annotated[ByteSize, Field(ge=1000)] = ByteSize(64_000)
    network: bool = False
    allow_packages: Requirements = ()
    require_confinement: bool = False
    confine_gpu_jobs: bool = True
    keep_models: bool = True
    keep_workspace: bool = False
    keep_workspace_on_failure: bool = True
    fresh_interpreter: bool = sys.platform == "darwin"  # Apple's system libraries don't survive a fork


class Options(TaskOptions, SearchOptions, ModelOptions, WritingOptions, AnalysisOptions, SandboxOptions):
    time: Seconds | None = None
    max_nodes: Count | None = None
    max_cost: Annotated[Dollars, Field(gt=0)] | None = None
    default_time: Seconds | None = None
    default_nodes: Count | None = None
    node_time: Seconds | None = None
    prediction_disk: Annotated[ByteSize, Field(ge=0)] = ByteSize(2 * 10**9)
    mlflow: bool = True

    @property
    def stated_tokens(self) -> tuple[int | None, int | None]:
        if self.kind.has_agents:  # in the original agents, max_tokens is the context
            return self.context_tokens or self.max_tokens, self.reply_tokens
        return super().stated_tokens

    @property
    def most_turns(self) -> int:
        """The turns that a model may take to write a node."""
        if self.model is None or self.kind.has_agents or self.stepwise:
            return 1
        if self.turns_per_node != "auto":
            return self.turns_per_node
        seconds = self.time or (None if self.max_nodes else self.default_time)
        can_afford = (seconds or math.inf) >= _SECONDS_FOR_TURNS and (self.max_cost or math.inf) >= _DOLLARS_FOR_TURNS
        return _USUAL_TURNS if can_afford else 1


def parse_options(values: Mapping[str, Any]) -> Options:
    """Validate, and turn the first fault into one line."""
    try:
        return Options.model_validate(values)
    except ValidationError as error:
        faults = error.errors()
    key = str(faults[0]["loc"][0])
    if key in ("agents", "sub_agents", "mcp") and len(faults[0]["loc"]) > 1:
        raise DsrayError(_inner_fault(max(faults, key=lambda fault: len(fault["loc"]))))
    if faults[0]["type"] in ("extra_forbidden", "invalid_key"):
        raise DsrayError(f"There is no option {key!r}. {did_you_mean(key, Options.model_fields)}")
    rules = [fault["msg"].removeprefix("Value error, ") for fault in faults if fault["loc"][0] == key]
    given = "that" if key in ("api_key", "litellm_arguments") else repr(values[key])
    raise DsrayError(f"Option {key} can't be {given}: {', or '.join(r[0].lower() + r[1:] for r in rules)}.")


def _inner_fault(fault: Mapping[str, Any]) -> str:
    """Describe an invalid nested option. Values are not quoted, because a server's may be secret."""
    *above, key = (str(part) for part in fault["loc"] if part not in ("str", "AgentSpec") and "[" not in str(part))
    if fault["type"] == "extra_forbidden":
        known = McpServer.model_fields if above[0] == "mcp" else AgentSpec.model_fields
        return f"There is no key {key!r} in {'.'.join(above)}. {did_you_mean(key, known)}"
    return f"Option {'.'.join([*above, key])[:200]} is wrong: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
