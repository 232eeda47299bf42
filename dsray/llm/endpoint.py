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
from dsray.llm.listing import look_up
from dsray.llm.messages import AssistantMessage, Messages, ToolCall
from dsray.llm.money import Price
from dsray.llm.reasoning import pass_back, reasoning_fields
from dsray.llm.secrets import with_variables

_UNLISTED_CONTEXT, _UNLISTED_REPLY, _UNLISTED_MOST_REPLY = 32_768, 8192, 65_536
_LARGEST_CONTEXT, _LARGEST_FIRST_REPLY = 200_000, 32_768  # unless the user asks for more
_KEEP_ALIVE = 4  # for so many times `call_timeout`, a server may send only signs of life
_DEAREST = Price(30e-6, 150e-6)  # what is set aside for a model whose replies will tell their cost
_CACHE_POINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
_STREAMING: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}


@dataclass(frozen=True)
class TokenSizes:
    """The size of a whole context, and the part of it that is kept for the reply."""

    context: int
    reply: int

    @property
    def prompt(self) -> int:
        return self.context - self.reply


@dataclass(frozen=True)
class Reply:
    said: AssistantMessage
    cut: bool  # at the token limit
    refusal: str  # why the model or its provider declined, if it did
    input_tokens: int
    output_tokens: int
    cost: float | None


class EmptyStream(ConnectionError):
    """The server answered with something that is not a stream."""


@functools.lru_cache(4096)
def count_tokens(text: str) -> int:
    """Count tokens with the tokenizer that LiteLLM bundles. Other models' differ a little."""
    return len(litellm().encode(model="", text=text))


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that calls run in. Only a task can be cancelled while it waits for a server."""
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
        self.listing = look_up(self._route, self._provider)
        self._extra, self.secrets = with_variables(options.litellm_arguments, "litellm_arguments")
        self._stated_price = self._find_stated_price()
        self._known_price = self._stated_price or self.listing.price
        self.price = self._known_price or (_DEAREST if self._provider == "openrouter" else None)
        self.most_tokens = self.listing.output_tokens or max(_UNLISTED_MOST_REPLY, self.sizes().reply)
        self.least_tokens = 0  # raised when a reply is cut
        self.refused: set[str] = set()  # arguments, and "signatures"
        self.token_argument = "max_tokens"
        self.prompt_scale = 1.0
        self.has_streamed = False

    def sizes(self, context: int | None = None, reply: int | None = None) -> TokenSizes:
        """Return the sizes that are given, or else those in the options, or else what the model supports."""
        listing, (stated_context, stated_reply) = self.listing, self._options.stated_tokens
        context, reply = context or stated_context, reply or stated_reply
        if context is None:
            usual = min(listing.input_tokens or _UNLISTED_CONTEXT, _LARGEST_CONTEXT)
            context = max(usual, 2 * (reply or 0))
        reply = reply or min(listing.output_tokens or _UNLISTED_REPLY, _LARGEST_FIRST_REPLY, context // 4)
        if reply >= context:
            raise DsrayError(f"A reply of {reply} tokens leaves no room in a context of {context}. Lower reply_tokens.")
        return TokenSizes(context, reply)

    def optional_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that a call can do without, less those that the server has refused."""
        usual = {"temperature": self._options.temperature, "reasoning_effort": self._options.reasoning_effort}
        arguments = {**usual, **({} if "stream" in self.refused else _STREAMING), **given}
        if self._provider.startswith("ollama"):  # LiteLLM would send it as repeat_penalty, where 0.7 rewards repeats
            arguments.pop("frequency_penalty", None)
        return {name: value for name, value in arguments.items() if name not in self.refused and value is not None}

    def send(
        self, messages: Messages, sizes: TokenSizes, arguments: Mapping[str, Any], continues: bool
    ) -> Future[Reply]:
        """Start a call. If the conversation `continues`, all of it is marked for caching."""
        extra = {**arguments, self.token_argument: sizes.reply}
        if "claude" in self._route.lower() and self._provider in ("anthropic", "bedrock", "openrouter", "vertex_ai"):
            extra["cache_control_injection_points"] = _CACHE_POINTS[: 1 + continues]  # other models cache unasked
        if self._provider.startswith("ollama"):  # or it cuts the prompt to its own default, and doesn't say so
            extra["num_ctx"] = sizes.context
        if "reasoning_effort" in extra and self._provider in ("openai", "hosted_vllm") and not self.listing.price:
            extra["allowed_openai_params"] = ["reasoning_effort"]  # LiteLLM drops it for a model that it doesn't list
        return asyncio.run_coroutine_threadsafe(self._complete(messages, extra | self._extra), self._loop)

    async def _complete(self, messages: Messages, arguments: dict[str, Any]) -> Reply:
        sent, prefix = pass_back(messages, self.name, arguments.get("tools"), "signatures" not in self.refused)
        settings = {"timeout": self._options.call_timeout, "max_retries": 0, "drop_params": True} | arguments
        patience = self._options.call_timeout * _KEEP_ALIVE  # LiteLLM's timeout is for each read
        call = litellm().acompletion(self._route, sent, api_base=self.address, api_key=self.key, **settings)
        response, deltas, has_usage = await asyncio.wait_for(call, patience), list[Any](), True
        if arguments.get("stream"):
            response, deltas, has_usage = await self._join(response, patience)
        usage = response.usage if has_usage and getattr(response, "usage", None) else None
        used = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
        cost = self._cost(response, used)
        if not response.choices:
            return Reply(AssistantMessage(""), False, "", *used, cost)
        message, finish = response.choices[0].message, response.choices[0].finish_reason
        made = message.tool_calls or ()
        calls = tuple(ToolCall(call.function.name or "", call.function.arguments or "", call.id) for call in made)
        fields = reasoning_fields(message, deltas)
        reasoning = {"model": self.name, "prefix": prefix, "fields": fields} if fields else None
        refusal = getattr(message, "refusal", None) or (message.provider_specific_fields or {}).get("refusal")
        refusal = refusal or ("its provider's filter stopped the reply" if finish == "content_filter" else "")
        return Reply(
            AssistantMessage(message.content or "", calls, reasoning), finish == "length", refusal, *used, cost
        )

    async def _join(self, stream: Any, patience: float) -> tuple[Any, list[Any], bool]:
        """Read a stream. Return the whole response, its deltas, and whether the server counted the tokens."""
        chunks = []
        try:
            while chunk := await asyncio.wait_for(anext(stream, None), patience):
                chunks.append(chunk)
        finally:
            await stream.aclose()  # so that the provider stops writing, and billing
        deltas = [choice.delta for chunk in chunks for choice in chunk.choices[:1]]
        for call in (call for delta in deltas for call in delta.tool_calls or ()):
            if call.function.name and not call.id:  # LiteLLM would leave it out
                call.id = f"call{len(chunks):03d}{call.index:02d}"
        if stream.received_finish_reason is None and not any(delta.content or delta.tool_calls for delta in deltas):
            raise EmptyStream("the server's answer held no reply")
        self.has_streamed = True
        return litellm().stream_chunk_builder(chunks), deltas, any(getattr(c, "usage", None) for c in stream.chunks)

    def _cost(self, response: Any, used: tuple[int, int]) -> float | None:
        if self._provider == "openrouter" and (told := getattr(response.usage, "cost", None)) is not None:
            self._learn_price(float(told), *used)
            return float(told)
        if self._known_price is None or (not any(used) and self._known_price.of(1, 1)):
            return None
        # LiteLLM's figure knows of cached tokens and tiers, but only at list prices.
        listed = None if self._stated_price else response._hidden_params.get("response_cost")
        return listed or self._known_price.of(*used)

    def _learn_price(self, cost: float, input_tokens: int, output_tokens: int) -> None:
        """Set aside less for later calls: neither the prompt nor the reply can have cost more than the whole."""
        if self._known_price is None and self.price and input_tokens and output_tokens:
            highest = cost / output_tokens
            output = highest if cost > self.price.of(input_tokens, output_tokens) else min(highest, self.price.output)
            # A cached prompt is cheap, and the next may not be cached.
            self.price = Price(max(cost / input_tokens, output / 5), output)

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
