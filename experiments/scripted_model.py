"""A model server on loopback whose replies come from a function. It shows mechanics, and never quality.

`python experiments/scripted_model.py [PORT]` serves `Solver`, for `--model openai/scripted --api-base URL`.
"""

import contextlib
import itertools
import json
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self

from wire_formats import Reply, chat_response, stream

_HEADINGS = {
    "draft": "Write a first solution",
    "debug": "Repair the code",
    "improve": "Improve the solution",
    "merge": "Merge the two",
    "reflect": "Step back",
    "experiment": "Plan the next experiment",
    "plan": "Plan (a first|one change)",
    "step": "Write step",
    "log": "Write the log entry",
}


@dataclass(frozen=True)
class Ask:
    body: dict[str, Any]
    key: str
    time: float
    path: str = ""

    @property
    def messages(self) -> list[dict[str, Any]]:
        return self.body.get("messages") or self.body.get("input") or []

    @property
    def system(self) -> str:
        return _text(self.body.get("system") or self.body.get("instructions") or self.messages[0])

    @property
    def user(self) -> str:
        return _text(self.messages[-1])

    @property
    def turn(self) -> int:
        """How many replies the conversation holds already."""
        return sum(m.get("role") == "assistant" or m.get("type") == "function_call" for m in self.messages)

    @property
    def text(self) -> str:
        return "\n".join(map(_text, self.messages))

    @property
    def reply_tokens(self) -> int:
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[name] for name in names if name in self.body), 0)

    @property
    def kind(self) -> str:
        found = (kind for kind, heading in _HEADINGS.items() if re.search(f"(?m)^# {heading}", self.user))
        return next(found, "other")

    @property
    def tokens(self) -> int:
        return len(self.system + self.user if len(self.messages) < 3 else self.text) // 4


def _text(part: Any) -> str:
    if isinstance(part, dict):
        return _text(part.get("content") or part.get("text") or part.get("output"))
    return "".join(map(_text, part)) if isinstance(part, list) else str(part or "")


@dataclass(frozen=True)
class Answer:
    """With a `status` of 400 or more, `text` is the error's message."""

    text: str | None = ""
    status: int = 200
    calls: Sequence[tuple[str, dict[str, Any] | str]] = ()  # native tool calls
    finish: str = "stop"
    headers: dict[str, str] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)  # more of the message, such as reasoning_content
    signature: str | None = None  # of a block of thought, in Anthropic's protocol or the Responses API
    cost: float | None = None  # as OpenRouter reports it
    has_usage: bool = True
    pause: float = 0.0  # between the pieces of a stream
    fault: Literal["drop", "trickle", "garbage", "break"] | None = None  # `break` ends a stream halfway


Script = Callable[[Ask], Answer | str]


class ScriptedModel(ThreadingHTTPServer):
    """Speaks OpenAI's two protocols, Anthropic's and Ollama's, each at its own path."""

    request_queue_size = 128

    def __init__(self, script: Script, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.asks: list[Ask] = []
        self.closing = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.socket.close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        sent = (
            self.headers.get(name, "").removeprefix("Bearer ") for name in ("x-api-key", "api-key", "Authorization")
        )
        key = " ".join(dict.fromkeys(filter(None, sent)))
        ask = Ask(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), key, time.monotonic(), self.path)
        if self.path.endswith("/api/show"):  # Ollama's facts about a model
            return self.send_error(404)
        self.server.asks.append(ask)
        answer = given if isinstance(given := self.server.script(ask), Answer) else Answer(given)
        if answer.fault == "drop":
            return None
        streams = ask.body.get("stream") and answer.status < 400
        with contextlib.suppress(ConnectionError):
            self.send_response(answer.status)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            while answer.fault == "trickle" and not self.server.closing.wait(0.05):
                self.wfile.write(b" ")
            for piece in self._pieces(ask, answer)[: 2 if answer.fault == "break" else None]:
                self.wfile.write(piece)
                time.sleep(answer.pause)
        return None

    def _pieces(self, ask: Ask, answer: Answer) -> list[bytes]:
        if answer.fault == "garbage":
            return [b"<html>"]
        if answer.status >= 400:
            return [json.dumps({"error": {"message": answer.text, "type": "error"}}).encode()]
        calls = [
            (f"call{ask.turn}x{number}", name, given if isinstance(given, str) else json.dumps(given))
            for number, (name, given) in enumerate(answer.calls)
        ]
        text = answer.text or ""
        written = ask.reply_tokens if answer.finish == "length" else len(text) // 4
        usage = (ask.tokens, written) if answer.has_usage else None
        model = ask.body.get("model", "")
        reply = Reply(model, text, calls, answer.finish, usage, answer.fields, answer.cost, answer.signature)
        return list(stream(self.path, reply)) if ask.body.get("stream") else [json.dumps(chat_response(reply)).encode()]

    def log_message(self, format: str, *args: Any) -> None:
        pass


def fenced(code: str, plan: str = "Try this") -> str:
    return f"{plan}\n\n```python\n{code}\n```"


def boosted_trees(rounds: int, mark: int, mistake: str = "") -> str:
    """A candidate for any table. `mark` makes it differ from all others."""
    return f"""import lightgbm


def fit(X, y, context):
    columns = list(X.select_dtypes(["number", "category"]))
    classifies = context.problem in ("binary", "multiclass")
    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    model = kind(n_estimators={rounds}, verbose=-1, n_jobs=1, random_state={mark}){mistake}

    def prepare(rows):
        return rows[columns].set_axis(range(len(columns)), axis=1)

    model.fit(prepare(X), y)
    return lambda rows: (model.predict_proba if classifies else model.predict)(prepare(rows))"""


class Solver:
    """Its drafts are broken, its repairs are weak, and its improvements add trees."""

    def __init__(self, latency: float = 0.0, most_rounds: int = 40) -> None:
        self._latency = latency
        self._most_rounds = most_rounds
        self._marks = itertools.count()

    def __call__(self, ask: Ask) -> str:
        time.sleep(self._latency)
        mark = next(self._marks)
        match ask.kind:
            case "draft":
                return fenced(boosted_trees(2, mark, ".misspelt()"), "Boosted trees on every column")
            case "debug":
                return fenced(boosted_trees(2, mark), "Drop the misspelt call")
            case "improve" | "merge":
                rounds = min(10 + 3 * mark, self._most_rounds)
                return fenced(boosted_trees(rounds, mark), f"Grow {rounds} trees. Two are too few to fit the data.")
            case "plan":
                return json.dumps({"plan": "Boosted trees. Keep them small.", "complexity": 2, "steps": ["all of it"]})
            case "log":
                return "The number of trees changed."
        return "Change the number of trees. Then measure it."


if __name__ == "__main__":
    server = ScriptedModel(Solver(), int(sys.argv[1]) if sys.argv[1:] else 8080)
    print(server.url, flush=True)
    server.serve_forever()
