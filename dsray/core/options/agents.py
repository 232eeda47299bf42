"""The options of conversations, of staged runs and of question answering."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from dsray.core.options.mcp_server import McpServer
from dsray.core.options.types import (
    ContextTokens,
    Count,
    Name,
    Names,
    ReasoningEffort,
    ReplyTokens,
    Seconds,
    Strict,
    listed,
)
from dsray.core.run_kinds import RUN_KINDS, PlaybookName, RunKind
from dsray.core.utils.units import parse_duration

FUNCTION = "a Python function, "  # how the journal names a tool that only the user's program has

Penalty = Annotated[float, Field(ge=-2, le=2)]
Tries = Annotated[int, Field(ge=0, le=100)]
OwnTool = Annotated[
    str | Callable[..., Any],
    PlainSerializer(
        lambda tool: tool if isinstance(tool, str) else f"{FUNCTION}{getattr(tool, '__name__', 'unnamed')}",
        when_used="json",
    ),
]


class AgentRole(Strict):
    """What one agent is told and given."""

    system_prompt: str = ""
    user_prompt: str = "{sys.query}"
    tools: Annotated[tuple[OwnTool, ...], BeforeValidator(listed)] = ()
    sub_agents: Annotated[tuple["AgentSpec | str", ...], BeforeValidator(listed)] = ()


class AgentSettings(Strict):
    """How it works. An agent takes from the top level whatever it doesn't set."""

    creativity: Literal["precise", "balance", "improvise"] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    task_analysis: str | None = None
    plan_generation: str | None = None
    reflection: str | None = None
    citation_guidelines: str | None = None
    message_window_size: Tries | None = None
    max_retries: Tries | None = None
    delay_after_error: Annotated[float, BeforeValidator(parse_duration), Field(ge=0, le=3600)] | None = None
    max_reflection_rounds: Tries | None = None
    max_turns: Count | None = None


class AgentSpec(AgentRole, AgentSettings):
    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")]
    description: str = ""
    output: Annotated[str, Field(pattern=r"^[A-Za-z_]\w{0,59}$")] | None = None
    model: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    reasoning_effort: ReasoningEffort | None = None
    reply_tokens: ReplyTokens | None = None
    context_tokens: ContextTokens | None = None
    max_tokens: Count | None = None


class AnalysisOptions(AgentRole, AgentSettings):
    playbook: PlaybookName = "search"
    agents: tuple[AgentSpec, ...] = ()
    variables: dict[str, str] = Field(default_factory=dict)
    tool_calls: Literal["auto", "native", "text", "tags"] = "auto"
    builtin_tools: Names | None = None
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    documents: Names = ()
    skills: Names = ()
    allow_private_addresses: bool = False
    cell_time: Seconds = 300
    search_models_time: Seconds = 60
    summarise_after: Annotated[int, Field(ge=4)] = 40
    planner: bool = False
    plan_tasks: bool = False
    describe_plots: bool = False
    vision_model: str | None = None

    max_attempts_per_phase: Annotated[int, Field(ge=1, le=100)] = 5
    success_threshold: Annotated[float, Field(ge=1, le=5)] = 3.0
    parallel_attempts: Annotated[int, Field(ge=1, le=16)] = 1
    max_stages: Annotated[int, Field(ge=1, le=100)] = 10
    max_plan_rounds: Annotated[int, Field(ge=1, le=20)] = 3

    questions: Name | None = None
    library: Name | None = None
    answers: Name | None = None
    prompt_tokens: Annotated[int, Field(ge=1000)] = 4000
    cache_answers: bool = True

    @property
    def kind(self) -> RunKind:
        return RUN_KINDS[self.playbook]


AgentRole.model_rebuild()
