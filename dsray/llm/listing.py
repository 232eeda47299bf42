"""What LiteLLM's list says of a model, and which model is the default."""

import datetime
from dataclasses import dataclass
from typing import Any

from dsray.core.options import ModelOptions
from dsray.llm.library import litellm
from dsray.llm.money import Price
from dsray.llm.secrets import settings

DEFAULT_NAMES = ("default", "default-small")
# A model for each of those names. The first provider that has a key is used.
DEFAULT_MODELS = {
    "OPENAI_API_KEY": ("gpt-6.2-sol", "gpt-6-luna"),
    "ANTHROPIC_API_KEY": ("anthropic/claude-sonnet-5-5", "anthropic/claude-haiku-5-5"),
    "GEMINI_API_KEY": ("gemini/gemini-3.8-flash", "gemini/gemini-3.5-flash-lite"),
    "DEEPSEEK_API_KEY": ("deepseek/deepseek-v4-pro", "deepseek/deepseek-flash"),
    "OPENROUTER_API_KEY": ("openrouter/openai/gpt-6.2-sol", "openrouter/openai/gpt-6.2-sol"),
}
_NOTICE = datetime.timedelta(days=183)
_LONGEST_SUCCESSION = 8


@dataclass(frozen=True)
class Listing:
    """A model's limits and price. None is unknown."""

    price: Price | None
    input_tokens: int | None
    output_tokens: int | None
    calls_tools: bool
    retirement: str  # a sentence, if it has retired or soon will


def resolve_default(name: str | None, options: ModelOptions) -> str | None:
    """Return the model that `default` or `default-small` stands for. Any other name is returned as it is."""
    if name not in DEFAULT_NAMES:
        return name
    known = settings()
    # A key or an address that names no provider must not be taken for that of another key's provider.
    is_generic = options.api_base or options.api_key or known.keys() & {"API_KEY", "API_BASE"}
    with_key = [] if is_generic else [variable for variable in DEFAULT_MODELS if variable in known]
    return DEFAULT_MODELS[next(iter(with_key), "OPENAI_API_KEY")][DEFAULT_NAMES.index(name)]


def look_up(route: str, provider: str) -> Listing:
    entry = _entry(route, provider)
    has_price = "input_cost_per_token" in entry and "output_cost_per_token" in entry
    limits = entry or (_makers_entry(route) if provider == "openrouter" else {})
    return Listing(
        price=Price(entry["input_cost_per_token"], entry["output_cost_per_token"]) if has_price else None,
        input_tokens=limits.get("max_input_tokens"),
        output_tokens=limits.get("max_output_tokens"),
        calls_tools=bool(limits.get("supports_function_calling")),
        retirement=_retirement(route, provider),
    )


def _entry(route: str, provider: str) -> dict[str, Any]:
    """Return a model's entry. The same name under another provider doesn't count."""
    bare = route.removeprefix(f"{provider}/").removeprefix("responses/").removeprefix("converse/")
    for name in (f"{provider}/{bare}", bare):
        entry: dict[str, Any] = litellm().model_cost.get(name, {})
        if entry.get("litellm_provider", "").startswith(provider):
            return entry
    return {}


def _makers_entry(route: str) -> dict[str, Any]:
    """Return the entry that a router's model has under its maker's own name."""
    name, listed = route.rpartition("/")[2], litellm().model_cost
    return dict(listed.get(name) or listed.get(name.replace(".", "-")) or {})


def _retires(entry: dict[str, Any]) -> str | None:
    """Return the day on which a model retires, if that is past or within six months."""
    day: str | None = entry.get("deprecation_date")
    return day if day and day <= str(datetime.date.today() + _NOTICE) else None


def _retirement(route: str, provider: str) -> str:
    if not (day := _retires(entry := _entry(route, provider))):
        return ""
    successor = None
    for _ in range(_LONGEST_SUCCESSION):  # a successor may have retired too
        if not (_retires(entry) and entry.get("successor_model")):
            break
        entry = _entry(successor := entry["successor_model"], provider)
    prefix = f"{provider}/" if route.startswith(f"{provider}/") else ""
    advice = f"Its successor is {prefix}{successor.removeprefix(prefix)}." if successor else "Choose a newer model."
    return f"{route} {'retired' if day <= str(datetime.date.today()) else 'retires'} on {day}. {advice}"
