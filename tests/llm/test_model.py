"""The model layer, through real LiteLLM against a scripted server."""

import contextlib
import itertools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripted_model import Answer, ScriptedModel

from dsray import DsrayError
from dsray.core.interfaces import ModelUnavailable
from dsray.core.options import ModelOptions
from dsray.llm.model import Model, NoReply

KEY = "sk-test-0123456789abcdef"
PRICED = {"input_price": 1000, "output_price": 1000}  # a tenth of a cent for each token


class Notes:
    def __init__(self):
        self.calls, self.texts, self._numbers = {}, [], itertools.count()

    def next_number(self):
        return next(self._numbers)

    def replay(self, purpose):
        return None

    def record(self, call, messages, said=None, error=None):
        self.calls[call.number] = call
        self.texts.append(f"{messages} {said and said.text} {error}")


class Line:
    """A model, its server and what was noted of its calls."""

    def __init__(self, server, dollars, options):
        self.asks, self.notes = server.asks, Notes()
        usual = {"model": "openai/scripted", "api_base": server.url, "api_key": KEY}
        self.model = Model(ModelOptions(**usual | options), dollars)

    def ask(self, role="code", size=400):
        def prompt(scale):
            return [{"role": "system", "content": "rules"}, {"role": "user", "content": "x" * int(size * scale)}]

        return self.model.ask(role, "test", prompt, self.notes)

    @property
    def calls(self):
        return list(self.notes.calls.values())


@pytest.fixture
def line():
    """Takes a function, or answers that are given in turn, the last for ever."""
    with contextlib.ExitStack() as stack:

        def connect(*answers, dollars=None, **options):
            turns = itertools.chain(answers, itertools.repeat(answers[-1]))
            server = stack.enter_context(ScriptedModel(answers[0] if callable(answers[0]) else lambda ask: next(turns)))
            made = Line(server, dollars, options)
            stack.callback(made.model.close)
            return made

        yield connect


def test_each_role_has_its_model_and_options_reach_the_server(line):
    converse = line(
        lambda ask: ask.body["model"], plan_model="planner", review_model="openai/org/critic", temperature=0.2
    )
    assert [converse.ask(role) for role in ("code", "plan", "review")] == ["scripted", "planner", "org/critic"]
    assert {(ask.key, ask.body["temperature"], ask.body["max_tokens"]) for ask in converse.asks} == {(KEY, 0.2, 4096)}
    assert line(lambda ask: ask.body["model"], code_model="coder").ask() == "coder"


@pytest.mark.parametrize("name", ["deepseek/deepseek-chat", "hosted_vllm/qwen", "gpt-4o"])
def test_providers_that_speak_openais_protocol(line, name):
    converse = line(Answer("busy", 503), "fine", model=name)
    assert converse.ask() == "fine" and len(converse.asks) == 2


def test_anthropic_is_told_to_cache_the_stable_part():
    with ScriptedModel(lambda ask: "fine") as server:
        converse = Line(
            server, 1.0, {"model": "anthropic/claude-sonnet-4-5", "api_base": server.url.removesuffix("/v1")}
        )
        assert converse.ask() == "fine"
    assert "cache_control" in server.asks[0].system and server.asks[0].key == KEY and converse.calls[0].cost > 0


def test_calls_at_once_are_bounded(line):
    meeting, inside, most = threading.Barrier(3), [], []

    def script(ask):
        inside.append(1)
        most.append(len(inside))
        meeting.wait(30)
        time.sleep(0.05)
        inside.pop()
        return "fine"

    converse = line(script, parallel_calls=3)
    assert list(ThreadPoolExecutor(9).map(lambda _: converse.ask(), range(9))) == ["fine"] * 9
    assert max(most) == 3


@pytest.mark.parametrize(
    "first",
    [Answer("def fit(", finish="length"), Answer(None, finish="length"), Answer(replace={"choices": []}), Answer(" ")],
)
def test_a_cut_or_empty_reply_is_asked_again_with_more_room(line, first):
    converse = line(first, "whole", max_tokens=100, **PRICED)
    assert converse.ask() == "whole"
    assert [ask.body["max_tokens"] for ask in converse.asks] == [100, 200]
    assert [call.usable for call in converse.calls] == [False, True] and all(call.cost for call in converse.calls)


def test_a_reply_that_is_always_cut_is_never_used(line):
    converse = line(Answer("half", finish="length"))
    with pytest.raises(NoReply, match="cut"):
        converse.ask()
    assert len(converse.asks) == 3


def test_no_tools_are_needed_and_an_unasked_tool_call_is_read(line):
    call = {"id": "1", "type": "function", "function": {"name": "answer", "arguments": '{"plan": "a"}'}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    converse = line(Answer(replace={"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}))
    assert converse.ask() == '{"plan": "a"}' and "tools" not in converse.asks[0].body


def test_retry_after_is_obeyed(line):
    converse = line(Answer("slow down", 429, headers={"Retry-After": "1.5"}), "fine")
    assert converse.ask() == "fine" and converse.asks[1].time - converse.asks[0].time >= 1.5


@pytest.mark.parametrize(
    "fault",
    [Answer("oops", 500), Answer("down", 503), *(Answer(fault=kind) for kind in ("drop", "trickle", "garbage"))],
)
def test_a_passing_fault_is_retried_in_one_place(line, fault):
    converse = line(fault, fault, "fine", call_timeout=2 if fault.fault == "trickle" else 60)
    assert converse.ask() == "fine" and len(converse.asks) == len(converse.calls) == 3


def test_other_calls_go_on_while_one_trickles(line):
    converse = line(lambda ask: Answer(fault="trickle") if len(ask.user) > 100 else "fine")
    stuck = ThreadPoolExecutor().submit(converse.ask)
    assert [converse.ask(size=10) for _ in range(3)] == ["fine"] * 3 and not stuck.done()
    converse.model.close()
    with pytest.raises(ModelUnavailable):
        stuck.result(30)


def test_retries_end_at_their_deadline(line):
    with pytest.raises(ModelUnavailable, match=r"no reply in \d tries.*down"):
        line(Answer("down", 503), retry_time=1).ask()
    with pytest.raises(ModelUnavailable, match="no reply in 1 tries"):
        line(Answer("later", 429, headers={"Retry-After": "3600"})).ask()


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (Answer(f"Incorrect API key provided: {KEY}", 401), "refused the key"),
        (Answer("The model `scripted` does not exist", 404), "unknown to the server"),
        (Answer("You exceeded your current quota, please check your plan", 429), "no quota"),
        (Answer("Insufficient Balance", 402), "no quota"),
    ],
)
def test_a_lasting_fault_is_named_at_once_without_the_key(line, answer, advice):
    converse = line(answer)
    for _ in range(2):
        with pytest.raises(ModelUnavailable, match=advice) as raised:
            converse.ask()
    assert len(converse.asks) == 1 and KEY not in str(raised.value) + "".join(converse.notes.texts)


def test_a_server_that_is_not_there(line):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ModelUnavailable, match="can't be reached"):
            line("", api_base=f"http://127.0.0.1:{closed.getsockname()[1]}/v1").ask()


@pytest.mark.parametrize(
    "wording",
    [
        "This model's maximum context length is 8000 tokens",
        "the request exceeds the available context size, try increasing it",
        "prompt is too long: 20000 tokens > 8000 maximum",
    ],
)
def test_an_overflow_shrinks_the_prompt_for_good(line, wording):
    converse = line(lambda ask: Answer(wording, 400) if ask.tokens + ask.body["max_tokens"] > 8000 else "fine")
    assert converse.ask(size=80_000) == "fine"
    before = len(converse.asks)
    assert converse.ask(size=80_000) == "fine" and len(converse.asks) == before + 1


@pytest.mark.parametrize(
    ("argument", "wording"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.5 with this model."),
        ("max_tokens", "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    ],
)
def test_a_rejected_argument_is_dropped_for_good(line, argument, wording):
    converse = line(lambda ask: Answer(wording, 400) if argument in ask.body else "fine")
    assert [converse.ask(), converse.ask()] == ["fine"] * 2 and len(converse.asks) == 3


def test_an_unknown_price_is_not_free(line):
    converse = line("fine")
    converse.ask()
    assert converse.calls[0].cost is None and converse.model.unpriced == ["openai/scripted"]
    with pytest.raises(DsrayError, match=r"price of openai/scripted is unknown.*input_price"):
        line("fine", dollars=1)


def test_listed_and_stated_prices(line):
    for options in ({"model": "gpt-4o"}, PRICED, {"prices": {"openai/scripted": (2000, 0)}}):
        (converse := line("fine" * 10, **options)).ask()
        (call,) = converse.calls
        rates = {"model": (2.5e-6, 1e-5), "input_price": (1e-3, 1e-3), "prices": (2e-3, 0)}[next(iter(options))]
        assert call.cost == pytest.approx(call.input_tokens * rates[0] + 10 * rates[1])


def test_a_reply_without_usage_has_an_unknown_cost_and_is_still_charged(line):
    (converse := line(Answer("fine", replace={"usage": None}), **PRICED)).ask()
    assert converse.calls[0].cost is None and converse.calls[0].charged > 0


@pytest.mark.parametrize("answer", [Answer("x" * 400), Answer(fault="drop"), Answer("half", finish="length")])
def test_calls_in_flight_and_failed_ones_cannot_pass_the_budget(line, answer):
    converse = line(lambda ask: time.sleep(0.1) or answer, dollars=1.0, max_tokens=100, **PRICED)

    def spend():
        with pytest.raises(ModelUnavailable, match="--max-cost"):
            while True:
                with contextlib.suppress(NoReply):
                    converse.ask()

    for spender in [ThreadPoolExecutor().submit(spend) for _ in range(12)]:
        spender.result(60)
    assert 0.5 < sum(call.charged for call in converse.calls) <= 1 and len(converse.asks) == len(converse.calls)


def test_a_name_that_litellm_cannot_place():
    with pytest.raises(DsrayError, match="knows no model 'gtp-4o'"):
        Model(ModelOptions(model="gtp-4o"), None)
