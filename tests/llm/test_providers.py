"""What each provider's current models insist on, through real LiteLLM against a scripted server."""

import datetime
import json
import re
import subprocess
from pathlib import Path

import pytest
from model_support import KEY, Notes
from scripted_model import Answer

from dsray import DsrayError
from dsray.agent.dialects import ParsedReply, schema_of
from dsray.agent.history import History, Turn
from dsray.agent.tools.tool import tool_from
from dsray.core.interfaces import ModelUnavailable
from dsray.llm.endpoint import TokenSizes
from dsray.llm.library import litellm
from dsray.llm.listing import DEFAULT_MODELS
from dsray.llm.model import CallSettings, Model, NoReply
from dsray.runs.presets import resolve_options

CLAUDE, GPT = "anthropic/claude-sonnet-5-5", "gpt-6.2-sol"
CALL = [("look", {})]


def look() -> str:
    """Look."""
    return "seen"


def take_turn(client, history, system="rules", **settings):
    """Ask with a tool, and add the turn to the history."""
    call_settings = CallSettings("code", {"tools": [schema_of(tool_from(look))]}, continues=True, **settings)
    said = client.model.converse(call_settings, "test", lambda _: history.messages(system, "native", 9000), Notes())
    history.items.append(Turn(len(history.items), ParsedReply(said, said.calls), ("seen",) * len(said.calls)))
    return json.dumps(client.asks[-1].body)


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({"model": "deepseek/deepseek-v4-pro"}, Answer(calls=CALL, fields={"reasoning_content": "THOUGHT"})),
        (
            {"model": "openrouter/google/gemini-3.8-flash"},
            Answer(calls=CALL, fields={"reasoning_details": [{"type": "reasoning.encrypted", "data": "THOUGHT"}]}),
        ),
        ({"model": GPT, "reasoning_effort": "high"}, Answer(calls=CALL, signature="THOUGHT")),
        ({"model": CLAUDE}, Answer(calls=CALL, signature="THOUGHT")),
    ],
)
def test_reasoning_is_passed_back(connect, options, answer):
    client, history = connect(answer, **options), History("goal")
    assert [take_turn(client, history).count("THOUGHT") for _ in range(2)] == [0, 1]
    history.summary = "the past has changed"
    assert ("THOUGHT" in take_turn(client, history)) == (options["model"] != CLAUDE)


@pytest.mark.parametrize("change", ["system", "trim"])
def test_claudes_signatures_are_sent_only_after_the_past_that_they_cover(connect, change):
    client = connect(*(Answer(calls=CALL, signature=f"SIG{number}") for number in range(9)), model=CLAUDE)
    history, system = History("goal"), "rules"
    assert [re.findall(r"SIG\d", take_turn(client, history)) for _ in range(3)][-1] == ["SIG0", "SIG1"]
    if change == "trim":
        del history.items[0]
    else:
        system = "other rules"
    assert [re.findall(r"SIG\d", take_turn(client, history, system)) for _ in range(2)] == [[], ["SIG3"]]


def test_a_signature_that_is_refused_all_the_same_is_left_out(connect):
    def script(ask):
        stale = "SIG" in json.dumps(ask.body)
        return Answer("Invalid `signature` in `thinking` block", 400) if stale else Answer(calls=CALL, signature="SIG")

    client, history = connect(script, model=CLAUDE), History("goal")
    assert not any("SIG" in take_turn(client, history) for _ in range(3)) and len(client.asks) == 4


@pytest.mark.parametrize("model", [CLAUDE, "openrouter/anthropic/claude-sonnet-5.5"])
def test_a_history_is_marked_for_caching_but_not_a_single_question(connect, model):
    client = connect("fine", model=model)
    client.ask()
    assert json.dumps(client.asks[0].body).count("cache_control") == 1
    assert take_turn(client, History("goal")).count("cache_control") == 2


def test_bedrock_is_marked_for_caching(connect):
    client = connect(Answer("no", 400), model="bedrock/us.anthropic.claude-sonnet-5-5")
    with pytest.raises(ModelUnavailable):
        take_turn(client, History("goal"))
    assert json.dumps(client.asks[0].body).count("cachePoint") == 2


@pytest.mark.parametrize(
    ("strategy", "given", "sizes"),
    [
        ("aide", {}, (200_000, 32_768)),
        ("explorer", {}, (200_000, 32_768)),
        ("aide", {"max_tokens": 5000}, (200_000, 5000)),
        ("explorer", {"max_tokens": 20_000}, (20_000, 5000)),
        ("explorer", {"context_tokens": 500_000, "reply_tokens": 100_000}, (500_000, 100_000)),
        ("explorer", {"model": "openai/unlisted"}, (32_768, 8192)),
        ("explorer", {"model": "openrouter/anthropic/claude-haiku-5.5"}, (200_000, 32_768)),
    ],
)
def test_sizes_come_from_the_model_unless_they_are_stated(strategy, given, sizes):
    model = Model(
        resolve_options(strategy, {"model": GPT, "api_key": KEY, "api_base": "http://127.0.0.1:1"} | given), None
    )
    assert model.sizes(CallSettings("code")) == TokenSizes(*sizes)
    model.close()


def test_the_room_that_a_reply_needed_is_kept_for_later_turns(connect):
    client = connect(lambda ask: Answer("long", finish="stop" if ask.reply_tokens > 20_000 else "length"), model=GPT)
    for _ in range(2):
        take_turn(client, History("goal"), reply_tokens=8000)
    assert [ask.reply_tokens for ask in client.asks] == [8000, 16_000, 32_000, 32_000]


def test_effort_and_other_arguments_reach_the_server_and_secrets_are_not_stored(connect, monkeypatch):
    monkeypatch.setenv("TEAM", "open-sesame-1234")
    client = connect("fine", reasoning_effort="high", litellm_arguments={"seed": 7, "extra_body": {"team": "${TEAM}"}})
    client.ask()
    assert client.asks[0].body.items() >= {"reasoning_effort": "high", "seed": 7, "team": "open-sesame-1234"}.items()
    for arguments in ({"api_key": "x"}, {"extra_headers": {"Authorization": "Bearer hunter2"}}):
        with pytest.raises(DsrayError, match="litellm_arguments") as raised:
            resolve_options("aide", {"litellm_arguments": arguments})
        assert "hunter2" not in str(raised.value)


def test_a_reply_may_take_longer_than_the_timeout_if_it_keeps_coming(connect):
    client = connect(Answer("x" * 10_000, pause=0.1), call_timeout=1.5)
    assert len(client.ask()) == 10_000 and client.calls[0].seconds > 2


def test_a_server_that_cannot_stream_is_asked_without(connect):
    refusal = Answer("Your organization must be verified to stream this model.", 400)
    client = connect(lambda ask: refusal if ask.body.get("stream") else "fine")
    assert [client.ask(), client.ask()] == ["fine"] * 2 and len(client.asks) == 3


def test_openrouters_replies_tell_their_cost_so_a_limit_is_kept(connect):
    client = connect(Answer("x" * 4000, cost=0.05), dollars=1.0, model="openrouter/some/unlisted")
    with pytest.raises(ModelUnavailable, match="--max-cost"):
        while True:
            client.ask(size=8000)
    assert {call.cost for call in client.calls} == {0.05} and 16 <= len(client.calls) <= 20


def test_ollama_gets_its_context_and_no_reward_for_repeats(connect):
    client = connect(Answer(calls=CALL), model="ollama_chat/qwen3", context_tokens=16_000)
    call_settings = CallSettings("code", {"frequency_penalty": 0.7, "tools": [schema_of(tool_from(look))]})
    said = client.model.converse(call_settings, "test", lambda _: [{"role": "user", "content": "goal"}], Notes())
    options = client.asks[0].body["options"]
    assert options["num_ctx"] == 16_000 and "repeat_penalty" not in options and said.calls[0].name == "look"
    client.ask(size=200_000)
    assert client.asks[1].tokens < 12_000


def test_geminis_limit_for_a_minute_is_waited_out(connect):
    quotas = "* Quota exceeded for metric: generativelanguage.googleapis.com/generate_content_free_tier_requests\n" * 6
    client = connect(Answer(f"You exceeded your current quota.\n{quotas}Please retry in 0.7s.", 429), "fine")
    assert client.ask() == "fine" and client.asks[1].time - client.asks[0].time >= 0.7


def test_a_request_over_the_accounts_limit_shrinks(connect):
    refusal = Answer("Request too large on tokens per min (TPM). The input or output tokens must be reduced.", 429)
    client = connect(lambda ask: refusal if ask.tokens + ask.reply_tokens > 10_000 else "fine", model=GPT)
    assert client.ask(size=4000) == "fine" and client.asks[-1].tokens == client.asks[0].tokens


def test_a_rate_limit_does_not_use_up_an_agents_retries(connect):
    client = connect(*[Answer("slow down", 429)] * 2, "fine")
    take_turn(client, History("goal"), retries=1, delay=0)
    assert len(client.asks) == 3


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        ("openrouter/a/b", Answer("a/b requires moderation on OpenAI. Your input was flagged for violence", 403)),
        (GPT, Answer("", fields={"refusal": "I can't help with that."})),
        (CLAUDE, Answer("", finish="refusal")),
    ],
)
def test_a_refusal_is_named_and_ends_only_its_own_question(connect, model, answer):
    client = connect(answer, "fine", model=model)
    with pytest.raises(NoReply, match="declined to answer"):
        client.ask()
    assert client.ask() == "fine" and len(client.asks) == 2


def test_anthropics_usage_limit_is_a_quota(connect):
    with pytest.raises(ModelUnavailable, match="no quota"):
        connect(Answer("You have reached your specified workspace API usage limits.", 400), model=CLAUDE).ask()


def test_a_retired_name_gets_its_living_successor(connect):
    client = connect(Answer("Model Not Exist", 400), model="deepseek/deepseek-chat")
    with pytest.raises(ModelUnavailable, match=r"retired on 2026-07-24. Its successor is deepseek/deepseek-flash\."):
        client.ask()


@pytest.mark.parametrize("variable", DEFAULT_MODELS)
def test_the_default_is_that_of_the_provider_with_a_key(variable, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, KEY)
    assert tuple(resolve_options(name, {}).model for name in ("aide", "qa_answer")) == DEFAULT_MODELS[variable]
    model = Model(resolve_options("aide", {}), 1.0)  # it has a key and a price
    model.close()
    assert resolve_options("aide", {"api_key": "given"}).model == GPT


def test_no_model_that_is_shipped_retires_within_six_months():
    root, soon = Path(__file__).parents[2], str(datetime.date.today() + datetime.timedelta(days=183))
    files = subprocess.check_output(
        ["git", "ls-files", "README.md", "docs", "strategies", "cluster", "dsray/llm"], cwd=root
    )
    texts = (name for name in files.decode().splitlines() if not name.endswith((".png", ".npz")))
    text = " ".join((root / name).read_text() for name in texts)
    names = {name.rstrip(".") for word in re.findall(r"[\w./-]+", text) for name in (word, word.partition("/")[2])}
    assert not [name for name in names if litellm().model_cost.get(name, {}).get("deprecation_date", "9") <= soon]
