"""Asks a model until there is a whole reply. All waiting, retrying and paying happens here."""

import contextlib
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Literal, Protocol
from urllib.parse import urlsplit

from dsray.core.errors import DsrayError
from dsray.core.node import Call
from dsray.core.options import ModelOptions
from dsray.core.seams import ModelUnavailable
from dsray.llm.endpoint import Endpoint, Messages, Reply
from dsray.llm.faults import Fault, diagnose
from dsray.llm.money import Price, Purse
from dsray.llm.replies import without_reasoning
from dsray.llm.secrets import Redactor

Role = Literal["code", "plan", "review"]

_BYTES_PER_TOKEN = 2.5  # low on purpose, so that estimates err towards a higher cost
_SMALLEST_SCALE = 0.1
_FEWEST_TOKENS = 512
_CUTS_ALLOWED = 2
_LONGEST_PAUSE = 30.0
_ADVICE = {
    "key": "refused the key. Correct it",
    "model": "is unknown to the server. Check --model and --api-base",
    "quota": "has no quota or credit left. Add some",
}


class NoReply(Exception):
    """This question got no usable answer, though others may."""


class Transcript(Protocol):
    """Where one node's calls are kept."""

    def next_number(self) -> int: ...

    def replay(self, purpose: str) -> str | None:
        """The reply to this question, if it was paid for before the run stopped."""

    def record(self, call: Call, messages: Messages, reply: str | None = None, error: str | None = None) -> None: ...


@dataclass
class _Attempts:
    """The history of one question."""

    began: float = field(default_factory=time.monotonic)
    failures: int = 0
    cuts: int = 0


class Model:
    """The run's models, by role. `ask` may be called from many threads."""

    def __init__(self, options: ModelOptions, dollars: float | None) -> None:
        assert options.model is not None
        names: dict[Role, str] = {
            "code": options.code_model or options.model,
            "plan": options.plan_model or options.model,
            "review": options.review_model or options.model,
        }
        endpoints = {name: Endpoint(name, options) for name in dict.fromkeys(names.values())}
        self.unpriced = [name for name, endpoint in endpoints.items() if endpoint.price is None]
        if dollars is not None and self.unpriced:
            raise DsrayError(
                f"--max-cost can't be kept, because the price of {self.unpriced[0]} is unknown. State it in dollars "
                "a million tokens: --set input_price=0.5 --set output_price=2"
            )
        self._options = options
        self._endpoints = {role: endpoints[name] for role, name in names.items()}
        self._purse = Purse(dollars)
        self._redact = Redactor([*(endpoint.key for endpoint in endpoints.values()), _password(options.api_base)])
        self._places = threading.Semaphore(options.max_calls)
        self._in_flight: set[Future[Reply]] = set()
        self._ended = threading.Event()
        self._cause = ModelUnavailable("model_error", "The run has stopped.")
        self._last_success = self._not_before = 0.0

    def ask(self, role: Role, purpose: str, prompt: Callable[[float], Messages], transcript: Transcript) -> str:
        """The reply without its reasoning. `prompt` is given a scale, below 1 if its long parts must shrink."""
        if (bought := transcript.replay(purpose)) is not None:
            return without_reasoning(bought)
        endpoint, attempts = self._endpoints[role], _Attempts()
        while True:
            self._ended.wait(self._not_before - time.monotonic())
            scale, tokens = endpoint.prompt_scale, min(endpoint.tokens, endpoint.most_tokens)
            with self._places:
                outcome = self._attempt(endpoint, purpose, prompt(scale), tokens, transcript)
            if isinstance(outcome, Fault):
                self._recover(endpoint, outcome, scale, tokens, attempts)
            elif _is_whole(outcome):
                return without_reasoning(outcome.text)
            elif attempts.cuts == _CUTS_ALLOWED:
                raise NoReply(f"{attempts.cuts + 1} replies in a row were empty or cut at the token limit")
            else:
                attempts.cuts += 1
                endpoint.tokens = max(endpoint.tokens, tokens * 2)
                if outcome.cut and 0 < outcome.output_tokens < tokens * 0.9:  # it was the context that ran out
                    endpoint.prompt_scale = max(_SMALLEST_SCALE, scale / 2)

    def close(self) -> None:
        self._ended.set()
        for call in list(self._in_flight):
            call.cancel()

    def _attempt(
        self, endpoint: Endpoint, purpose: str, messages: Messages, tokens: int, transcript: Transcript
    ) -> Reply | Fault:
        messages = [message | {"content": self._redact(message["content"])} for message in messages]
        price = endpoint.price or Price(0, 0)
        input_tokens = _estimate("".join(message["content"] for message in messages))
        tokens = self._purse.reserve(price, input_tokens, tokens)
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
            outcome = self._send(endpoint, messages, tokens)
            facts: dict[str, object] = {"seconds": time.monotonic() - started}
            if isinstance(outcome, Reply):
                guess = price.of(input_tokens, tokens if outcome.cut else _estimate(outcome.text))
                charged = guess if outcome.cost is None else outcome.cost
                facts |= {"cost": outcome.cost, "usable": _is_whole(outcome), "charged": charged}
                facts |= {"input_tokens": outcome.input_tokens, "output_tokens": outcome.output_tokens}
                transcript.record(call.model_copy(update=facts), messages, reply=outcome.text)
            else:
                # A reply that was lost may have been written and billed whole. A failing server may bill the prompt.
                charged = {"lost": reserved, "server": price.of(input_tokens, 0)}.get(outcome.kind, 0.0)
                facts |= {"cost": None if outcome.kind == "lost" else 0.0, "charged": charged}
                transcript.record(call.model_copy(update=facts), messages, error=outcome.message)
            return outcome
        finally:
            self._purse.settle(reserved, charged)

    def _send(self, endpoint: Endpoint, messages: Messages, tokens: int) -> Reply | Fault:
        self._in_flight.add(call := endpoint.send(messages, tokens))
        try:
            reply = call.result()
        except CancelledError:
            raise self._cause from None
        except Exception as error:  # noqa: BLE001 - LiteLLM lets many kinds through, and `diagnose` sorts them
            fault = diagnose(error, self._redact)
        else:
            self._last_success = time.monotonic()
            return Reply(self._redact(reply.text), reply.cut, reply.input_tokens, reply.output_tokens, reply.cost)
        finally:
            self._in_flight.discard(call)
        return fault

    def _recover(self, endpoint: Endpoint, fault: Fault, scale: float, tokens: int, attempts: _Attempts) -> None:
        """Return if another attempt is worth making. `scale` and `tokens` are what the failed one used."""
        attempts.failures += 1
        if fault.kind in _ADVICE:
            self._give_up(f"{endpoint.name} {_ADVICE[fault.kind]}, then resume. It said: {fault.message}")
        elif fault.kind in ("unreachable", "busy", "server", "lost"):
            self._back_off(endpoint, fault, attempts)
        elif fault.kind == "overflow" and (scale > _SMALLEST_SCALE or tokens > _FEWEST_TOKENS):
            # Some servers count the room for the reply too, so that shrinks once the prompt has.
            endpoint.prompt_scale = min(endpoint.prompt_scale, max(_SMALLEST_SCALE, scale / 2))
            if tokens > 2048 or scale <= _SMALLEST_SCALE:
                endpoint.most_tokens = max(_FEWEST_TOKENS, tokens // 2)
        elif fault.kind == "token_limit" and tokens > _FEWEST_TOKENS:
            endpoint.most_tokens = tokens // 2
        elif fault.kind == "temperature" and attempts.failures < 4:
            endpoint.temperature = None
        elif fault.kind == "token_name" and attempts.failures < 4:
            endpoint.token_argument = "max_completion_tokens"
        elif self._last_success:
            raise NoReply(f"{endpoint.name} refused the request: {fault.message}")
        else:
            self._give_up(f"{endpoint.name} refused the request: {fault.message}")

    def _back_off(self, endpoint: Endpoint, fault: Fault, attempts: _Attempts) -> None:
        pause = fault.retry_after or min(
            _LONGEST_PAUSE, 0.25 * 2 ** min(attempts.failures, 8) * random.uniform(0.7, 1.3)
        )
        now = time.monotonic()
        if fault.kind == "unreachable" and not self._last_success and attempts.failures >= 3:
            self._give_up(f"{endpoint.name} can't be reached. Check --api-base and the network, then resume.")
        if now + pause - attempts.began > self._options.retry_time:
            message = f"{endpoint.name} gave no reply in {attempts.failures} tries: {fault.message}"
            if self._last_success > attempts.began:
                raise NoReply(message)
            self._give_up(message)
        if fault.kind == "busy":  # the limit is the account's, so every call waits
            self._not_before = max(self._not_before, now + pause)
        self._ended.wait(pause)

    def _give_up(self, message: str) -> None:
        if not self._ended.is_set():
            self._cause = ModelUnavailable("model_error", message)
            self._ended.set()
        raise self._cause


def _is_whole(reply: Reply) -> bool:
    return not reply.cut and bool(reply.text.strip())


def _estimate(text: str) -> int:
    return int(len(text.encode()) / _BYTES_PER_TOKEN) + 10


def _password(address: str | None) -> str | None:
    with contextlib.suppress(ValueError):
        return urlsplit(address or "").password
    return None
