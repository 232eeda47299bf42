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
    "token_limit", "refused",
]  # fmt: skip

_OVERFLOW = r"context.?(length|window|size)|prompt is too long|too many (input )?tokens|input.{0,30}too long|n_ctx"
_QUOTA = r"insufficient.(quota|balance|credit|funds)|credit balance|billing.hard.limit|exceeded your current quota"
_NO_MODEL = r"model.{0,80}(not.found|not exist|not available|not supported)|(invalid|unknown|no such) model"
_ARGUMENTS = {
    "tools": r"support.{0,20}(tool|function)|\b(tools?|tool.choice|function.call\w*)\b.{0,40}(support|requires|allowed)"
    r"|(unknown|unrecognized|unexpected|extra).{0,40}\btools\b"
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
    message = re.sub(r"^(litellm\.\w+: |\w+Error: |\w+Exception - )+", "", one_line(redact(str(error))))[:500]
    status = getattr(error, "status_code", None) or 0
    retry_after = _retry_after(error)

    def says(pattern: str) -> bool:
        return re.search(pattern, message, re.IGNORECASE) is not None

    # llama.cpp refuses tools with a status of 500.
    named = [name for name in sent if says(_ARGUMENTS.get(name, name)) and (status < 500 or name == "tools")]
    rules: list[tuple[Kind, bool]] = [
        ("unreachable", bool(re.search("Connect(or)?(DNS)?Error|ConnectionRefused|gaierror", names))),
        ("lost", bool(re.search("Timeout|Disconnected|Protocol|ReadError|Payload|ConnectionReset", names))),
        ("quota", status == 402 or (says(_QUOTA) and retry_after is None and not says("retry in"))),
        ("key", status in (401, 403) or says("api.key not valid|(invalid|incorrect).{0,3}api.key")),
        ("busy", status == 429),
        ("overflow", "ContextWindow" in names or status == 413 or says(_OVERFLOW)),
        ("argument", bool(named)),
        ("token_name", status < 500 and says("max_tokens.*use.*max_completion_tokens")),
        ("token_limit", status < 500 and says(_TOKEN_LIMIT)),
        ("model", status == 404 or says(_NO_MODEL)),
        ("lost", "JSONDecode" in names or "APIConnectionError" in names or not status),
        ("server", status >= 500 or status in (408, 409)),
    ]
    kind: Kind = next((kind for kind, applies in rules if applies), "refused")
    return Fault(kind, message or "no whole reply came within call_timeout", retry_after, tuple(named[-1:]))


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _retry_after(error: BaseException) -> float | None:
    given = getattr(error, "litellm_response_headers", None) or getattr(getattr(error, "response", None), "headers", {})
    if (value := {name.lower(): value for name, value in given.items()}.get("retry-after")) is None:
        return None
    with contextlib.suppress(ValueError):
        return float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return None
