"""Asks a model until there is a whole reply. All waiting, retrying and paying happens here."""

import contextlib
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError, Future
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from dsray.core.errors import DsrayError
from dsray.core.interfaces import ModelUnavailable
from dsray.core.node import Call
from dsray.core.options import ModelOptions
from dsray.llm.credentials import NO_KEY, find_credentials
from dsray.llm.endpoint import Endpoint, Reply, TokenSizes
from dsray.llm.faults import Fault, diagnose
from dsray.llm.library import shared_settings
from dsray.llm.messages import AssistantMessage, Messages, ToolCall, estimate_tokens, with_texts
from dsray.llm.money import Budget, Price
from dsray.llm.replies import without_reasoning
from dsray.llm.secrets import Redactor

Role = Literal["code", "plan", "review"]

_SMALLEST_SCALE = 0.1
_FEWEST_TOKENS, _AMPLE_REPLY = 512, 8192
_CUTS_ALLOWED = 2
_LONGEST_PAUSE = 30.0
_ADVICE = {
    "key": "refused the key. Correct it",
    "model": "is unknown to the server. Check --model and --api-base",
    "quota": "has no quota or credit left. Add some",
}
_NO_KEY_ADVICE = "wants a key, and none was given for its server. Set API_KEY to it, and API_BASE to the address"


class NoReply(Exception):
    """A question got no usable answer, though others may."""


class ToolsRefused(Exception):
    """The server takes no tools, so they must be described in the prompt."""


class Transcript(Protocol):
    """Stores one node's calls."""

    def next_number(self) -> int: ...

    def replay(self, purpose: str) -> AssistantMessage | None:
        """Return the reply to this question, if it was paid for before the run stopped."""

    def record(
        self, call: Call, messages: Messages, said: AssistantMessage | None = None, error: str | None = None
    ) -> None: ...


@dataclass(frozen=True)
class CallSettings:
    """Which model is asked, and how. What is left out is as the run's options say."""

    model: str  # a role, or a name
    arguments: Mapping[str, Any] = field(default_factory=dict)  # such as top_p or tools
    reply_tokens: int | None = None
    context_tokens: int | None = None
    continues: bool = False  # later calls will start with this one's messages
    retries: int | None = None
    delay: float | None = None  # between them
    optional: bool = False  # the run can go on without this model


@dataclass
class _Attempts:
    """The history of one question."""

    call_settings: CallSettings
    began: float = field(default_factory=time.monotonic)
    failures: int = 0
    busy: int = 0  # those of them that were rate limits
    cuts: int = 0


class Model:
    """The run's models, by role, and any `others` by name. It may be asked from many threads."""

    def __init__(self, options: ModelOptions, dollars: float | None, others: Iterable[str] = ()) -> None:
        roles = {"code": options.code_model, "plan": options.plan_model, "review": options.review_model}
        names = {role: name or options.model for role, name in roles.items()} if options.model else {}
        names |= {name: name for name in others if name not in names}
        with contextlib.ExitStack() as stack:
            if names:  # or LiteLLM needn't be imported
                stack.enter_context(shared_settings.applied())
            credentials = find_credentials(list(dict.fromkeys(names.values())), options)
            endpoints = {name: Endpoint(name, found, options) for name, found in credentials.items()}
            self.unpriced = [name for name, endpoint in endpoints.items() if endpoint.price is None]
            if dollars is not None and self.unpriced:
                raise DsrayError(
                    f"--max-cost can't be kept, because the price of {self.unpriced[0]} is unknown. State it in "
                    "dollars a million tokens: --set input_price=0.5 --set output_price=2"
                )
            self._restore_settings = weakref.finalize(self, stack.pop_all().close)  # a run may fail before `close`
        self.is_free = all(endpoint.price == Price(0, 0) for endpoint in endpoints.values())
        self.redact = Redactor(
            secret for one in endpoints.values() for secret in (one.key, _password(one.address), *one.secrets)
        )
        self.retirements = [one.listing.retirement for one in endpoints.values() if one.listing.retirement]
        self._options = options
        self._endpoints = {role: endpoints[name] for role, name in names.items()}
        self._budget = Budget(dollars)
        self._places = threading.Semaphore(options.parallel_calls)
        self._in_flight: set[Future[Reply]] = set()
        self._ended = threading.Event()
        self._cause = ModelUnavailable("model_error", "The run has stopped.")
        self._last_success = self._not_before = 0.0

    def ask(self, role: Role, purpose: str, prompt: Callable[[float], Messages], transcript: Transcript) -> str:
        """Return the reply, without its reasoning. `prompt` is given a scale, below 1 if its long parts must shrink."""
        room = self.sizes(call_settings := CallSettings(role)).prompt

        def fitting(scale: float) -> Messages:
            while estimate_tokens(messages := prompt(scale)) > room and scale > _SMALLEST_SCALE:
                scale *= 0.75
            return messages

        said = self.converse(call_settings, purpose, fitting, transcript)
        return said.text or "\n".join(call.arguments for call in said.calls)  # some call tools unasked

    def converse(
        self, call_settings: CallSettings, purpose: str, prompt: Callable[[float], Messages], transcript: Transcript
    ) -> AssistantMessage:
        if (bought := transcript.replay(purpose)) is not None:
            return replace(bought, text=without_reasoning(bought.text))
        endpoint, attempts = self._endpoints[call_settings.model], _Attempts(call_settings)
        while True:
            if "tools" in call_settings.arguments and "tools" in endpoint.refused:
                raise ToolsRefused
            self._ended.wait(self._not_before - time.monotonic())
            wanted = max(self.sizes(call_settings).reply, endpoint.least_tokens)
            scale, tokens = endpoint.prompt_scale, min(wanted, endpoint.most_tokens)
            with self._places:
                outcome = self._attempt(endpoint, call_settings, purpose, prompt(scale), tokens, transcript)
            if isinstance(outcome, Fault):
                self._recover(endpoint, outcome, scale, tokens, attempts)
            elif outcome.refusal:
                raise NoReply(f"{endpoint.name} declined to answer: {self.redact(outcome.refusal)[:300]}")
            elif _is_whole(outcome):
                return replace(outcome.said, text=without_reasoning(outcome.said.text))
            elif attempts.cuts == _CUTS_ALLOWED:
                raise NoReply(f"{attempts.cuts + 1} replies in a row were empty or cut at the token limit")
            else:
                attempts.cuts += 1
                endpoint.least_tokens = max(endpoint.least_tokens, tokens * 2)
                if outcome.cut and 0 < outcome.output_tokens < tokens * 0.9:  # it was the context that ran out
                    endpoint.prompt_scale = max(_SMALLEST_SCALE, scale / 2)

    def sizes(self, call_settings: CallSettings) -> TokenSizes:
        return self._endpoints[call_settings.model].sizes(call_settings.context_tokens, call_settings.reply_tokens)

    def known_to_call_tools(self, model: str) -> bool:
        return self._endpoints[model].listing.calls_tools

    def close(self) -> None:
        self._ended.set()
        for call in list(self._in_flight):
            call.cancel()
        self._restore_settings()

    def _attempt(
        self,
        endpoint: Endpoint,
        call_settings: CallSettings,
        purpose: str,
        messages: Messages,
        tokens: int,
        transcript: Transcript,
    ) -> Reply | Fault:
        messages = with_texts(messages, self.redact)
        price = endpoint.price or Price(0, 0)
        input_tokens = estimate_tokens([messages, call_settings.arguments.get("tools")])
        tokens = self._budget.reserve(price, input_tokens, tokens)
        reserved, charged = price.of(input_tokens, tokens), 0.0
        try:
            if self._ended.is_set():
                raise self._cause
            call = Call(
                number=transcript.next_number(),
                purpose=purpose,
                model=endpoint.name,
                sent=time.time(),
                charged=reserved,
            )
            transcript.record(call, messages)
            started, charged = time.monotonic(), reserved
            outcome = self._send(endpoint, call_settings, messages, tokens)
            facts: dict[str, object] = {"seconds": time.monotonic() - started}
            if isinstance(outcome, Reply):
                guess = price.of(input_tokens, tokens if outcome.cut else estimate_tokens(asdict(outcome.said)))
                charged = guess if outcome.cost is None else outcome.cost
                facts |= {"cost": outcome.cost, "usable": _is_whole(outcome), "charged": charged}
                facts |= {"input_tokens": outcome.input_tokens, "output_tokens": outcome.output_tokens}
                transcript.record(call.model_copy(update=facts), messages, said=outcome.said)
            else:
                # A reply that was lost may have been written and billed whole. A failing server may bill the prompt.
                charged = {"lost": reserved, "server": price.of(input_tokens, 0)}.get(outcome.kind, 0.0)
                facts |= {"cost": None if outcome.kind == "lost" else 0.0, "charged": charged}
                transcript.record(call.model_copy(update=facts), messages, error=outcome.message)
            return outcome
        finally:
            self._budget.settle(reserved, charged)

    def _send(self, endpoint: Endpoint, call_settings: CallSettings, messages: Messages, tokens: int) -> Reply | Fault:
        sent = endpoint.optional_arguments(call_settings.arguments)
        sizes = self.sizes(call_settings)
        sizes = TokenSizes(sizes.prompt + max(tokens, sizes.reply), tokens)
        self._in_flight.add(call := endpoint.send(messages, sizes, sent, call_settings.continues))
        try:
            reply = call.result()
        except CancelledError:
            raise self._cause from None
        except Exception as error:  # noqa: BLE001 - LiteLLM lets many kinds through, and `diagnose` sorts them
            fault = diagnose(error, self.redact, sent)
        else:
            self._last_success = time.monotonic()
            calls = tuple(ToolCall(*map(self.redact, (c.name, c.arguments, c.id or ""))) for c in reply.said.calls)
            return replace(reply, said=replace(reply.said, text=self.redact(reply.said.text), calls=calls))
        finally:
            self._in_flight.discard(call)
        return fault

    def _recover(self, endpoint: Endpoint, fault: Fault, scale: float, tokens: int, attempts: _Attempts) -> None:
        """Return if another attempt is worth making. `scale` and `tokens` are what the failed one used."""
        attempts.failures += 1
        if fault.kind == "flagged":
            raise NoReply(f"{endpoint.name} declined to answer: {fault.message}")
        if attempts.call_settings.optional and (
            fault.kind in (*_ADVICE, "refused", "overflow") or attempts.failures > 3
        ):
            raise NoReply(f"{endpoint.name} refused the request: {fault.message}")
        if fault.kind in _ADVICE:
            advice = _NO_KEY_ADVICE if fault.kind == "key" and endpoint.key == NO_KEY else _ADVICE[fault.kind]
            retirement = f"{endpoint.listing.retirement} ".lstrip() if fault.kind == "model" else ""
            self._give_up(f"{endpoint.name} {advice}, then resume. {retirement}It said: {fault.message}")
        elif fault.kind == "not_a_stream" and not endpoint.has_streamed:
            endpoint.refused.add("stream")
        elif fault.kind == "signature" and "signatures" not in endpoint.refused:
            endpoint.refused.add("signatures")
        elif fault.kind in ("unreachable", "busy", "server", "lost", "not_a_stream"):
            self._back_off(endpoint, fault, attempts)
        elif fault.kind == "overflow" and (scale > _SMALLEST_SCALE or tokens > _FEWEST_TOKENS):
            # Some servers count the room for the reply too, so both shrink.
            if tokens <= _AMPLE_REPLY:
                endpoint.prompt_scale = min(endpoint.prompt_scale, max(_SMALLEST_SCALE, scale / 2))
            if tokens > 2048 or scale <= _SMALLEST_SCALE:
                endpoint.most_tokens = max(_FEWEST_TOKENS, tokens // 2)
        elif fault.kind == "token_limit" and tokens > _FEWEST_TOKENS:
            endpoint.most_tokens = tokens // 2
        elif fault.kind == "argument":
            endpoint.refused.update(fault.arguments)
        elif fault.kind == "token_name" and attempts.failures < 4:
            endpoint.token_argument = "max_completion_tokens"
        elif self._last_success:
            raise NoReply(f"{endpoint.name} refused the request: {fault.message}")
        else:
            self._give_up(f"{endpoint.name} refused the request: {fault.message} {endpoint.listing.retirement}".strip())

    def _back_off(self, endpoint: Endpoint, fault: Fault, attempts: _Attempts) -> None:
        call_settings, now = attempts.call_settings, time.monotonic()
        growing = min(_LONGEST_PAUSE, 0.25 * 2 ** min(attempts.failures, 8) * random.uniform(0.7, 1.3))
        is_busy = fault.kind == "busy"  # a rate limit passes within a minute or so, however few retries are allowed
        attempts.busy += is_busy
        pause = fault.retry_after or (growing if call_settings.delay is None or is_busy else call_settings.delay)
        tries_spent = call_settings.retries is not None and attempts.failures - attempts.busy > call_settings.retries
        if fault.kind == "unreachable" and not self._last_success and attempts.failures >= 3:
            self._give_up(f"{endpoint.name} can't be reached. Check --api-base and the network, then resume.")
        if tries_spent or now + pause - attempts.began > self._options.retry_time:
            message = f"{endpoint.name} gave no reply in {attempts.failures} tries: {fault.message}"
            if self._last_success > attempts.began:
                raise NoReply(message)
            self._give_up(message)
        if is_busy:  # the limit is the account's, so every call waits
            self._not_before = max(self._not_before, now + pause)
        self._ended.wait(pause)

    def _give_up(self, message: str) -> None:
        if not self._ended.is_set():
            self._cause = ModelUnavailable("model_error", message)
            self._ended.set()
        raise self._cause


def _is_whole(reply: Reply) -> bool:
    return not (reply.cut or reply.refusal) and bool(reply.said.text.strip() or reply.said.calls)


def _password(address: str | None) -> str | None:
    with contextlib.suppress(ValueError):
        return urlsplit(address or "").password
    return None
