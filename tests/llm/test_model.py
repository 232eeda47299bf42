"""The model layer, through real LiteLLM against a scripted server."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from model_support import KEY, PRICED
from scripted_model import Answer

from dsray import DsrayError
from dsray.core.interfaces import ModelUnavailable
from dsray.core.options import ModelOptions
from dsray.llm.model import Model, NoReply


def test_each_role_has_its_model_and_options_reach_the_server(connect):
    client = connect(
        lambda ask: ask.body["model"], plan_model="planner", review_model="openai/org/critic", temperature=0.2
    )
    assert [client.ask(role) for role in ("code", "plan", "review")] == ["scripted", "planner", "org/critic"]
    assert {(ask.key, ask.body["temperature"], ask.reply_tokens) for ask in client.asks} == {(KEY, 0.2, 8192)}
    assert connect(lambda ask: ask.body["model"], code_model="coder").ask() == "coder"


@pytest.mark.parametrize("name", ["deepseek/deepseek-v4-pro", "hosted_vllm/qwen", "gpt-6.2-sol"])
def test_providers_that_speak_openais_protocol(connect, name):
    client = connect(Answer("busy", 503), "fine", model=name)
    assert client.ask() == "fine" and len(client.asks) == 2


def test_calls_at_once_are_bounded(connect):
    meeting, inside, most = threading.Barrier(3), [], []

    def script(ask):
        inside.append(1)
        most.append(len(inside))
        meeting.wait(30)
        time.sleep(0.05)
        inside.pop()
        return "fine"

    client = connect(script, parallel_calls=3)
    assert list(ThreadPoolExecutor(9).map(lambda _: client.ask(), range(9))) == ["fine"] * 9
    assert max(most) == 3


@pytest.mark.parametrize(
    "first",
    [Answer("def fit(", finish="length"), Answer(None, finish="length"), Answer(" ")],
)
def test_a_cut_or_empty_reply_is_asked_again_with_more_room(connect, first):
    client = connect(first, "whole", max_tokens=100, **PRICED)
    assert client.ask() == "whole"
    assert [ask.reply_tokens for ask in client.asks] == [100, 200]
    assert [call.usable for call in client.calls] == [False, True] and all(call.cost for call in client.calls)


def test_a_reply_that_is_always_cut_is_never_used(connect):
    client = connect(Answer("half", finish="length"))
    with pytest.raises(NoReply, match="cut"):
        client.ask()
    assert len(client.asks) == 3


def test_no_tools_are_needed_and_an_unasked_tool_call_is_read(connect):
    client = connect(Answer(None, calls=[("answer", {"plan": "a"})]))
    assert client.ask() == '{"plan": "a"}' and "tools" not in client.asks[0].body


def test_retry_after_is_obeyed(connect):
    client = connect(Answer("slow down", 429, headers={"Retry-After": "1.5"}), "fine")
    assert client.ask() == "fine" and client.asks[1].time - client.asks[0].time >= 1.5


@pytest.mark.parametrize(
    "fault",
    [
        Answer("oops", 500),
        Answer("down", 503),
        *(Answer("half", fault=kind) for kind in ("drop", "trickle", "garbage", "break")),
    ],
)
def test_a_passing_fault_is_retried_in_one_place(connect, fault):
    client = connect(fault, fault, "fine", call_timeout=0.5 if fault.fault == "trickle" else 60)
    assert client.ask() == "fine" and len(client.asks) == len(client.calls) == 3


def test_other_calls_go_on_while_one_trickles(connect):
    client = connect(lambda ask: Answer(fault="trickle") if len(ask.user) > 100 else "fine")
    stuck = ThreadPoolExecutor().submit(client.ask)
    assert [client.ask(size=10) for _ in range(3)] == ["fine"] * 3 and not stuck.done()
    client.model.close()
    with pytest.raises(ModelUnavailable):
        stuck.result(30)


def test_retries_end_at_their_deadline(connect):
    with pytest.raises(ModelUnavailable, match=r"no reply in \d tries.*down"):
        connect(Answer("down", 503), retry_time=1).ask()
    with pytest.raises(ModelUnavailable, match="no reply in 1 tries"):
        connect(Answer("later", 429, headers={"Retry-After": "3600"})).ask()


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (Answer(f"Incorrect API key provided: {KEY}", 401), "refused the key"),
        (Answer("The model `scripted` does not exist", 404), "unknown to the server"),
        (Answer("You exceeded your current quota, please check your plan", 429), "no quota"),
        (Answer("Insufficient Balance", 402), "no quota"),
    ],
)
def test_a_lasting_fault_is_named_at_once_without_the_key(connect, answer, advice):
    client = connect(answer)
    for _ in range(2):
        with pytest.raises(ModelUnavailable, match=advice) as raised:
            client.ask()
    assert len(client.asks) == 1 and KEY not in str(raised.value) + "".join(client.notes.texts)


def test_a_server_that_is_not_there(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ModelUnavailable, match="can't be reached"):
            connect("", api_base=f"http://127.0.0.1:{closed.getsockname()[1]}/v1").ask()


@pytest.mark.parametrize(
    "wording",
    [
        "This model's maximum context length is 8000 tokens",
        "the request exceeds the available context size, try increasing it",
        "prompt is too long: 20000 tokens > 8000 maximum",
    ],
)
def test_an_overflow_shrinks_the_prompt_for_good(connect, wording):
    client = connect(lambda ask: Answer(wording, 400) if ask.tokens + ask.reply_tokens > 8000 else "fine")
    assert client.ask(size=80_000) == "fine"
    before = len(client.asks)
    assert client.ask(size=80_000) == "fine" and len(client.asks) == before + 1


@pytest.mark.parametrize(
    ("argument", "wording"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.5 with this model."),
        ("max_tokens", "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    ],
)
def test_a_rejected_argument_is_dropped_for_good(connect, argument, wording):
    client = connect(lambda ask: Answer(wording, 400) if argument in ask.body else "fine")
    assert [client.ask(), client.ask()] == ["fine"] * 2 and len(client.asks) == 3


def test_an_unknown_price_is_not_free(connect):
    client = connect("fine")
    client.ask()
    assert client.calls[0].cost is None and client.model.unpriced == ["openai/scripted"]
    with pytest.raises(DsrayError, match=r"price of openai/scripted is unknown.*input_price"):
        connect("fine", dollars=1)


def test_listed_and_stated_prices(connect):
    for options in ({"model": "gpt-4o"}, PRICED, {"prices": {"openai/scripted": (2000, 0)}}):
        (client := connect("fine" * 10, **options)).ask()
        (call,) = client.calls
        rates = {"model": (2.5e-6, 1e-5), "input_price": (1e-3, 1e-3), "prices": (2e-3, 0)}[next(iter(options))]
        assert call.cost == pytest.approx(call.input_tokens * rates[0] + 10 * rates[1])


def test_a_reply_without_usage_has_an_unknown_cost_and_is_still_charged(connect):
    (client := connect(Answer("fine", has_usage=False), **PRICED)).ask()
    assert client.calls[0].cost is None and client.calls[0].charged > 0


@pytest.mark.parametrize("answer", [Answer("x" * 400), Answer(fault="drop"), Answer("half", finish="length")])
def test_calls_in_flight_and_failed_ones_cannot_pass_the_budget(connect, answer):
    client = connect(lambda ask: time.sleep(0.1) or answer, dollars=1.0, max_tokens=100, **PRICED)

    def spend():
        with pytest.raises(ModelUnavailable, match="--max-cost"):
            while True:
                with contextlib.suppress(NoReply):
                    client.ask()

    for spender in [ThreadPoolExecutor().submit(spend) for _ in range(12)]:
        spender.result(60)
    assert 0.5 < sum(call.charged for call in client.calls) <= 1 and len(client.asks) == len(client.calls)


def test_a_name_that_litellm_cannot_place():
    with pytest.raises(DsrayError, match="knows no model 'gtp-4o'"):
        Model(ModelOptions(model="gtp-4o"), None)
