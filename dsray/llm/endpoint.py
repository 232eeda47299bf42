"""One model behind LiteLLM, and one attempt at a call."""

import asyncio
import functools
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from dsray.core.errors import DsrayError
from dsray.core.options import ModelOptions
from dsray.llm.credentials import Credentials
from dsray.llm.library import litellm
from dsray.llm.money import Price

Messages = list[dict[str, Any]]

_MOST_OUTPUT_TOKENS = 32_768


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON, if the model got it right
    id: str = ""


@dataclass(frozen=True)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: tuple[dict[str, Any], ...] = ()  # signed blocks, which some providers want back with tools' results


@dataclass(frozen=True)
class Reply:
    said: AssistantMessage
    cut: bool  # at the token limit
    input_tokens: int
    output_tokens: int
    cost: float | None


@functools.lru_cache(4096)
def count_tokens(text: str) -> int:
    """Count tokens with the tokenizer that LiteLLM bundles. Other models' differ a little."""
    return len(litellm().encode(model="", text=text))


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that calls run in. Only a task can be cut off at a deadline, as LiteLLM's timeout is per read."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="dsray-calls", daemon=True).start()
    return loop


class Endpoint:
    """One model at its address. Its public fields adapt to what the server refuses."""

    def __init__(self, name: str, credentials: Credentials, options: ModelOptions) -> None:
        self.name = name
        self._options = options
        self._loop = _event_loop()  # here, because threads that raced to it would each get their own
        self._route, self._provider = credentials.route, credentials.provider
        self.address, self.key = credentials.address, credentials.key
        listed = self._listing()
        self._stated_price = self._find_stated_price()
        self.price = self._stated_price
        if self.price is None and "input_cost_per_token" in listed and "output_cost_per_token" in listed:
            self.price = Price(listed["input_cost_per_token"], listed["output_cost_per_token"])
        self.most_tokens: int = listed.get("max_output_tokens") or max(_MOST_OUTPUT_TOKENS, options.max_tokens)
        self.tokens = options.max_tokens
        self.known_to_call_tools = bool(listed.get("supports_function_calling"))
        self.refused: set[str] = set()  # arguments
        self.token_argument = "max_tokens"
        self.prompt_scale = 1.0

    def send(self, messages: Messages, tokens: int, arguments: Mapping[str, Any]) -> Future[Reply]:
        attempt = asyncio.wait_for(self._complete(messages, tokens, arguments), self._options.call_timeout)
        return asyncio.run_coroutine_threadsafe(attempt, self._loop)

    async def _complete(self, messages: Messages, tokens: int, arguments: Mapping[str, Any]) -> Reply:
        extra = {**arguments, self.token_argument: tokens}
        if self._provider == "anthropic":  # others cache a repeated start unasked
            extra["cache_control_injection_points"] = [{"location": "message", "role": "system"}]
        response = await litellm().acompletion(
            model=self._route,
            messages=[dict(message) for message in messages],
            api_base=self.address,
            api_key=self.key,
            timeout=self._options.call_timeout,
            max_retries=0,
            drop_params=True,
            **extra,
        )
        said, cut = AssistantMessage(""), False
        for choice in response.choices[:1]:
            message, cut = choice.message, choice.finish_reason == "length"
            made = message.tool_calls or ()
            calls = tuple(ToolCall(call.function.name or "", call.function.arguments or "", call.id) for call in made)
            said = AssistantMessage(
                message.content or "", calls, tuple(getattr(message, "thinking_blocks", None) or ())
            )
        usage = getattr(response, "usage", None)
        used = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
        if self.price is None or (not any(used) and self.price.of(1, 1)):
            return Reply(said, cut, *used, cost=None)
        # LiteLLM's figure knows of cached tokens and tiers, but only at list prices.
        listed = None if self._stated_price else response._hidden_params.get("response_cost")
        return Reply(said, cut, *used, cost=listed or self.price.of(*used))

    def _listing(self) -> dict[str, Any]:
        """Return LiteLLM's facts about a model. The same name under another provider doesn't count."""
        bare = self._route.removeprefix(f"{self._provider}/")
        for name in (f"{self._provider}/{bare}", bare):
            entry: dict[str, Any] = litellm().model_cost.get(name, {})
            if entry.get("litellm_provider", "").startswith(self._provider):
                return entry
        return {}

    def _find_stated_price(self) -> Price | None:
        options = self._options
        per_million = options.prices.get(self.name, (options.input_price, options.output_price))
        if per_million == (None, None):
            return None
        if per_million[0] is None or per_million[1] is None:
            raise DsrayError(
                "A price has two parts. Give both input_price and output_price, in dollars a million tokens."
            )
        return Price(per_million[0] / 1e6, per_million[1] / 1e6)
