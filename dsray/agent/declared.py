"""The agents that a run's options declare, checked before any call."""

import re
from collections.abc import Iterable, Mapping

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options import Options
from dsray.core.options.agents import AgentRole, AgentSettings, AgentSpec
from dsray.llm.listing import resolve_default
from dsray.llm.model import CallSettings

MAIN = "agent"
QUERY, CHUNKS = "sys.query", "formalized_content"
BLOCKS = {
    "task_analysis": ("agent_prompt", "task", "tool_desc", "context"),
    "plan_generation": ("task_analysis", "desc", "today"),
    "reflection": ("goal", "tool_calls"),
    "citation_guidelines": (),
}
SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")

_CREATIVITY = {"precise": (0.1, 0.3, 0.4, 0.7), "balance": (0.5, 0.85, 0.2, 0.3), "improvise": (0.8, 0.9, 0.1, 0.1)}
_DEFAULTS = {"max_turns": 10, "message_window_size": 12, "max_reflection_rounds": 1}
_SMALLEST_CONTEXT = 2000
_VARIABLE = re.compile(r"(\\?)(?:\{\{ *([A-Za-z_][\w.]*) *\}\}|\{([A-Za-z_][\w.]*)\})")


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill in the variables in one pass, so that braces in a value stay as they are."""
    return _VARIABLE.sub(lambda found: found[0][1:] if found[1] else values[found[2] or found[3]], template)


def variables_in(template: str) -> list[str]:
    return [double or single for escaped, double, single in _VARIABLE.findall(template) if not escaped]


def call_settings_of(spec: AgentSpec, options: Options) -> CallSettings:
    """Return how an agent's model is asked. `spec` is one of `DeclaredAgents.agents`."""
    return CallSettings(
        spec.model or "code",
        {name: getattr(spec, name) for name in (*SAMPLING, "reasoning_effort")},
        reply_tokens=spec.reply_tokens,
        context_tokens=spec.context_tokens,
        retries=None if options.plan_tasks else spec.max_retries,  # there, it counts repairs
        delay=spec.delay_after_error,
    )


class DeclaredAgents:
    """The run's agents, with their settings filled in. `chain` holds those that are nobody's sub-agent."""

    def __init__(self, options: Options, has_files: bool) -> None:
        self.agents: dict[str, AgentSpec] = {}
        self._options = options
        own = {name: getattr(options, name) for name in AgentRole.model_fields}
        for spec in options.agents:
            self._add(spec)
        if not options.agents or any(own[name] != field.default for name, field in AgentRole.model_fields.items()):
            builtin = options.builtin_tools
            given = (
                (["retrieval"] if options.documents else [])
                + (["skills"] if options.skills else [])
                + list(options.mcp)
            )
            tools = (
                *((("python", "files") if has_files else ()) if builtin is None else builtin),
                *given,
                *options.tools,
            )
            self._add(AgentSpec.model_validate(own | {"name": MAIN, "tools": tools}))
        for name in self.agents:
            self._check_sub_agents([name])
        helpers = {name for spec in self.agents.values() for name in spec.sub_agents}
        self.chain = [spec for name, spec in self.agents.items() if name not in helpers]
        known = [QUERY, CHUNKS, *options.variables]
        for spec in self.chain:
            self._check_variables(spec, known)
            known += [spec.output] if spec.output else []

    @property
    def models(self) -> set[str]:
        return {name for name in (self._options.vision_model, *(spec.model for spec in self.agents.values())) if name}

    @property
    def runs_code(self) -> bool:
        return any(tool in ("python", "notebook") for spec in self.agents.values() for tool in spec.tools)

    def _add(self, spec: AgentSpec) -> str:
        options = self._options
        if spec.name in self.agents:
            raise DsrayError(f"Two agents are named {spec.name!r}. Give each its own name.")
        self.agents[spec.name] = spec
        shared = (*AgentSettings.model_fields, "temperature", "reasoning_effort", "reply_tokens")
        inherited = {name: getattr(options, name) for name in shared}
        sampling = dict.fromkeys(SAMPLING) if spec.creativity else {}  # its own preset outranks the top level's values
        layers = (_DEFAULTS, _preset(spec.creativity or options.creativity), inherited | sampling, dict(spec))
        settled = {name: value for layer in layers for name, value in layer.items() if value is not None}
        names = tuple(sub if isinstance(sub, str) else self._add(sub) for sub in spec.sub_agents)
        context = spec.context_tokens or spec.max_tokens or options.stated_tokens[0]
        settled |= {"sub_agents": names, "context_tokens": context, "model": resolve_default(spec.model, options)}
        self.agents[spec.name] = spec.model_copy(update=settled)
        if context and context < _SMALLEST_CONTEXT:
            raise DsrayError(f"max_tokens is the size of an agent's whole context. Give at least {_SMALLEST_CONTEXT}.")
        return spec.name

    def _check_sub_agents(self, path: list[str]) -> None:
        for name in map(str, self.agents[path[-1]].sub_agents):
            if name not in self.agents:
                raise DsrayError(f"{path[-1]} has an unknown sub-agent {name!r}. {did_you_mean(name, self.agents)}")
            if name in path:
                raise DsrayError(f"Sub-agents form a cycle: {' -> '.join([*path, name])}. Remove one of these links.")
            self._check_sub_agents([*path, name])

    def _check_variables(self, spec: AgentSpec, known: list[str]) -> None:
        texts = {"system_prompt": (), "user_prompt": ()} | BLOCKS
        for key, given in texts.items():
            for name in variables_in(getattr(spec, key) or ""):
                self._check_variable(name, [*known, *given], f"The {key} of {spec.name}")
        for name in map(str, spec.sub_agents):
            self._check_variables(self.agents[name], known)

    def _check_variable(self, name: str, known: Iterable[str], where: str) -> None:
        if name == CHUNKS and not self._options.documents:
            raise DsrayError(f"{where} uses {{{CHUNKS}}}, which needs files in the option documents.")
        if name not in known:
            late = any(spec.output == name for spec in self.agents.values())
            advice = "Only an earlier agent's output can be used." if late else did_you_mean(name, known)
            raise DsrayError(
                f"{where} has an unknown variable {{{name}}}. {advice} Write \\{{{name}}} for plain braces."
            )


def _preset(creativity: str | None) -> dict[str, float]:
    return dict(zip(SAMPLING, _CREATIVITY[creativity], strict=True)) if creativity else {}
