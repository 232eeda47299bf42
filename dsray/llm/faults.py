"""Sorts a failed call by what to do about it. Servers agree on little but their wording."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

from dsray.core.utils.strings import one_line

Kind = Literal[
    "key", "model", "quota", "unreachable", "busy", "server", "lost", "overflow", "argument", "token_name",
    "token_limit", "signature", "flagged", "not_a_stream", "refused",
]  # fmt: skip

_OVERFLOW = r"context.?(length|window|size)|prompt is too long|too many (input )?tokens|input.{0,30}too long|n_ctx"
_TOO_LARGE = r"request too large|tokens must be reduced"  # for the account's limit a minute, so waiting can't help
_QUOTA = (
    r"insufficient.(quota|balance|credit|funds)|credit balance|billing.hard.limit|exceeded your current quota"
    r"|reached your.{0,40}usage limit|spend.limit.reached"
)
_FLAGGED = r"flagged|requires moderation|content.(policy|filter|management policy)|content exists risk"
_RETRY_IN = r"(?:retry in|retryDelay\W+) ?(\d+(?:\.\d+)?) ?(m?)s"
_NO_MODEL = r"model.{0,80}(not.found|not exist|not available|not supported)|(invalid|unknown|no such) model"
_ARGUMENTS = {
    "tools": r"support.{0,20}(tool|function)|\b(tools?|tool.choice|function.call\w*)\b.{0,40}(support|requires|allowed)"
    r"|(unknown|unrecognized|unexpected|extra).{0,40}\btools\b",
    "stream": r"\bstream(ing)?\b",
    "reasoning_effort": r"reasoning.effort|support.{0,20}thinking",
}
_TOKEN_LIMIT = r"max_(completion_|output_)?tokens.{0,60}(too large|less than|at most|exceed|valid range|must be|>)"


@dataclass(frozen=True)
class Fault:
    kind: Kind
    message: str
    retry_after: float | None = None
    arguments: tuple[str, ...] = ()  # that the server won't take


def diagnose(error: BaseException, redact: Callable[[str], str], sent: Iterable[str]) -> Fault:
    """Classify a failed call. `sent` names its optional arguments."""
    causes = _causes(error)
    names = " ".join(type(cause).__name__ for cause in causes)
    message = re.sub(r"^(litellm\.\w+: |\w+Error: |\w+Exception - )+", "", one_line(redact(str(error))))
    status = getattr(error, "status_code", None) or 0
    retry_after = _retry_after(error) or _stated_delay(message)

    def says(pattern: str) -> bool:
        return re.search(pattern, message, re.IGNORECASE) is not None

    # llama.cpp refuses tools with a status of 500.
    named = [name for name in sent if says(_ARGUMENTS.get(name, name)) and (status < 500 or name == "tools")]
    rules: list[tuple[Kind, bool]] = [
        ("unreachable", bool(re.search("Connect(or)?(DNS)?Error|ConnectionRefused|gaierror", names))),
        ("not_a_stream", "EmptyStream" in names),
        ("lost", bool(re.search("Timeout|Disconnected|Protocol|ReadError|Payload|ConnectionReset", names))),
        ("overflow", says(_TOO_LARGE)),
        ("quota", status == 402 or (says(_QUOTA) and retry_after is None)),
        ("flagged", status < 500 and ("ContentPolicy" in names or says(_FLAGGED))),
        ("key", status in (401, 403) or says("api.key not valid|(invalid|incorrect).{0,3}api.key")),
        ("busy", status == 429),
        ("overflow", "ContextWindow" in names or status == 413 or says(_OVERFLOW)),
        ("signature", status < 500 and says("signature.{0,40}thinking|thinking.{0,60}(signature|be modified)")),
        ("argument", bool(named)),
        ("token_name", status < 500 and says("max_tokens.*use.*max_completion_tokens")),
        ("token_limit", status < 500 and says(_TOKEN_LIMIT)),
        ("model", status == 404 or says(_NO_MODEL)),
        ("lost", "MidStream" in names or "JSONDecode" in names or "APIConnectionError" in names or not status),
        ("server", status >= 500 or status in (408, 409)),
    ]
    kind: Kind = next((kind for kind, applies in rules if applies), "refused")
    return Fault(kind, message[:500] or "it was silent for longer than call_timeout", retry_after, tuple(named[-1:]))


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _stated_delay(message: str) -> float | None:
    """Return the seconds to wait, where the message gives them, as Gemini's does."""
    found = re.search(_RETRY_IN, message, re.IGNORECASE)
    return float(found[1]) / (1000 if found[2] else 1) if found else None


def _retry_after(error: BaseException) -> float | None:
    given = getattr(error, "litellm_response_headers", None) or getattr(getattr(error, "response", None), "headers", {})
    if (value := {name.lower(): value for name, value in given.items()}.get("retry-after")) is None:
        return None
    with contextlib.suppress(ValueError):
        return float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return None
