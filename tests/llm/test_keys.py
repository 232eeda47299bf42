"""Which key each server is sent, through real LiteLLM. No test here calls an address beyond loopback."""

import contextlib
import gc
import logging
import os
import warnings

import pytest
from model_support import Notes
from scripted_model import Answer, ScriptedModel

from dsray import DsrayError
from dsray.core.interfaces import ModelUnavailable
from dsray.core.options import ModelOptions
from dsray.llm.credentials import find_credentials
from dsray.llm.library import litellm, shared_settings
from dsray.llm.model import CallSettings, Model
from dsray.llm.secrets import settings
from dsray.runs.presets import resolve_options
from dsray.sandbox.environment import bare_environment

CLAUDE, BEDROCK = "anthropic/claude-sonnet-4-5", "bedrock/converse/amazon.nova-pro-v1:0"


@pytest.fixture(autouse=True)
def configure(tmp_path, monkeypatch):
    """Takes the variables of the shell and of .env, each as words of NAME=value."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "VERTEXAI_"))]:
        monkeypatch.delenv(name)

    def apply(shell="", dotenv=""):
        for word in shell.split():
            monkeypatch.setenv(*word.split("=", 1))
        (tmp_path / ".env").write_text("\n".join(dotenv.split()))

    return apply


@pytest.fixture
def servers():
    with ScriptedModel(lambda ask: "fine") as one, ScriptedModel(lambda ask: "fine") as two:
        yield {"A": one, "B": two}


def ask(options, *names):
    with contextlib.closing(Model(options, None, names)) as model:
        for name in ("code", *names):
            model.converse(
                CallSettings(name, retries=0), "test", lambda _: [{"role": "user", "content": "Hello"}], Notes()
            )


def resolve(*names, **options):
    with shared_settings.applied():
        found = find_credentials(names, ModelOptions(**options))
    return [(credentials.address, credentials.key) for credentials in found.values()]


@pytest.mark.parametrize(
    ("model", "api_base", "shell", "dotenv", "key"),
    [
        # A provider's key doesn't follow --api-base or API_BASE.
        ("gpt-4o", "{A}", "OPENAI_API_KEY=own", "", "none"),
        ("unlisted", "{A}", "", "OPENAI_API_KEY=own", "none"),
        ("gpt-4o", None, "OPENAI_API_KEY=own", "API_BASE={A}", "none"),
        ("gpt-4o", "{A}", "OPENAI_API_KEY=own OPENAI_BASE_URL={B}", "", "none"),
        (CLAUDE, "{A}", "ANTHROPIC_API_KEY=own ANTHROPIC_AUTH_TOKEN=token", "", "none"),
        (CLAUDE, "{A}", "", "ANTHROPIC_AUTH_TOKEN=token", "none"),
        ("deepseek/deepseek-chat", "{A}", "DEEPSEEK_API_KEY=own OPENAI_API_KEY=other", "", "none"),
        ("perplexity/sonar", "{A}", "PERPLEXITYAI_API_KEY=own", "", "none"),
        ("openrouter/a/b", "{A}", "OPENROUTER_API_KEY=own", "", "none"),
        ("hosted_vllm/qwen", "{A}", "HOSTED_VLLM_API_KEY=own HOSTED_VLLM_API_BASE={B}", "", "none"),
        ("azure/gpt-4o", "{A}", "AZURE_AD_TOKEN=token AZURE_API_KEY=own AZURE_API_BASE={B}", "", "none"),
        ("sambanova/llama", None, "SAMBANOVA_API_BASE={A} OPENAI_API_KEY=other", "", "none"),
        # It follows its own base variable, and beats API_KEY.
        ("gpt-4o", None, "", "OPENAI_API_KEY=own OPENAI_BASE_URL={A}", "own"),
        ("gpt-4o", None, "API_KEY=generic OPENAI_API_KEY=own", "OPENAI_API_BASE={A}", "own"),
        ("gpt-4o", "{A}", "API_KEY=generic OPENAI_API_KEY=own OPENAI_BASE_URL={A}/", "", "own"),
        (CLAUDE, None, "API_KEY=generic", "ANTHROPIC_API_KEY=own ANTHROPIC_BASE_URL={A}", "own"),
        (CLAUDE, None, "API_KEY=generic", "ANTHROPIC_AUTH_TOKEN=token ANTHROPIC_BASE_URL={A}", "token"),
        ("perplexity/sonar", None, "API_KEY=generic", "PERPLEXITYAI_API_KEY=own PERPLEXITY_API_BASE={A}", "own"),
        ("hosted_vllm/qwen", None, "", "HOSTED_VLLM_API_KEY=own HOSTED_VLLM_API_BASE={A}", "own"),
        ("hosted_vllm/qwen", "{A}", "API_KEY=generic", "HOSTED_VLLM_API_KEY=own", "own"),
        # API_KEY follows API_BASE, or else --api-base, or else a provider that has no key.
        ("gpt-4o", None, "OPENAI_API_KEY=own OPENAI_BASE_URL={B}", "API_KEY=generic API_BASE={A}", "generic"),
        ("gpt-4o", "{A}", "OPENAI_API_KEY=own", "API_KEY=generic", "generic"),
        ("gpt-4o", "{A}", "", "API_KEY=generic API_BASE={B}", "none"),
        ("gpt-4o", None, "API_KEY=generic OPENAI_BASE_URL={A}", "", "generic"),
        # The shell and .env each keep their key with their address.
        ("gpt-4o", None, "OPENAI_API_KEY=shell", "OPENAI_API_KEY=file OPENAI_BASE_URL={A}", "file"),
        ("gpt-4o", None, "OPENAI_BASE_URL={A}", "OPENAI_API_KEY=file OPENAI_BASE_URL={B}", "none"),
        ("gpt-4o", None, "API_BASE={A}", "API_KEY=file API_BASE={B}", "none"),
        ("gpt-4o", "{A}", "API_KEY=shell", "API_KEY=file", "shell"),
    ],
)
def test_a_server_gets_only_the_key_that_belongs_to_it(configure, servers, model, api_base, shell, dotenv, key):
    urls = {name: server.url for name, server in servers.items()}
    configure(shell.format(**urls), dotenv.format(**urls))
    ask(resolve_options("auto", {"model": model, "api_base": api_base and api_base.format(**urls)}))
    assert [asked.key for asked in servers["A"].asks] == [key] and not servers["B"].asks


def test_each_of_several_models_has_its_own_key_and_address(configure, servers):
    one, two = servers.values()
    configure(f"API_KEY=generic ANTHROPIC_BASE_URL={one.url}", f"OPENAI_API_KEY=own OPENAI_BASE_URL={two.url}")
    ask(ModelOptions(model=CLAUDE), "gpt-4o")
    ask(ModelOptions(model="gpt-4o", api_key="given"), CLAUDE, "gpt-4o-mini")
    assert [asked.key for asked in one.asks] == ["generic", "generic"]
    assert [asked.key for asked in two.asks] == ["own", "given", "given"]


def test_a_providers_key_goes_to_its_public_address(configure):
    configure("API_KEY=generic OPENAI_API_KEY=openai", "DEEPSEEK_API_KEY=deepseek")
    assert resolve("gpt-4o", "deepseek/deepseek-chat", CLAUDE) == [
        (None, "openai"),
        (None, "deepseek"),
        (None, "generic"),
    ]
    for model, address, key in [
        ("gpt-4o", "https://api.openai.com/v1", "openai"),
        ("gpt-4o", "http://api.openai.com/v1", "generic"),
        ("gpt-4o", "https://api.openai.com.example/v1", "generic"),
        ("deepseek/deepseek-chat", "https://api.deepseek.com/v1", "deepseek"),
    ]:
        assert resolve(model, api_base=address) == [(address, key)]


def test_api_key_goes_to_the_one_provider_that_needs_it(configure):
    configure("API_KEY=generic")
    assert resolve("ollama_chat/qwen", "gpt-4o") == [(None, None), (None, "generic")]


@pytest.mark.parametrize(
    ("models", "options", "shell", "message"),
    [
        (["gpt-4o"], {}, "ANTHROPIC_API_KEY=other", "needs a key. Set OPENAI_API_KEY"),
        (["sambanova/llama"], {}, "OPENAI_API_KEY=other", "needs a key. Set SAMBANOVA_API_KEY"),
        (["gpt-4o", CLAUDE], {}, "API_KEY=generic", "needs a key. Set ANTHROPIC_API_KEY"),
        (["gpt-4o", CLAUDE], {"api_key": "given"}, "", "needs a key. Set ANTHROPIC_API_KEY"),
        (["hosted_vllm/qwen"], {}, "HOSTED_VLLM_API_KEY=own", "needs an address"),
        (["vertex_ai/gemini-2.5-pro"], {"api_base": "http://127.0.0.1:1"}, "", "set VERTEXAI_API_BASE"),
    ],
)
def test_a_missing_key_or_address_is_reported_before_any_call(configure, models, options, shell, message):
    configure(shell)
    with pytest.raises(DsrayError, match=message):
        resolve(*models, **options)


def test_a_server_that_wants_a_key_is_said_to_have_got_none(configure):
    configure("OPENAI_API_KEY=own")
    with ScriptedModel(lambda ask: Answer("No.", 401)) as server, pytest.raises(ModelUnavailable, match="Set API_KEY"):
        ask(ModelOptions(model="gpt-4o", api_base=server.url))


def test_a_providers_other_variables_come_from_dotenv_and_reach_no_job(configure):
    account = "AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=secret AWS_SESSION_TOKEN=session AWS_REGION_NAME=eu-north-1"
    with ScriptedModel(lambda ask: Answer("No.", 400)) as server:
        configure("API_KEY=generic", f"{account} AWS_BEDROCK_RUNTIME_ENDPOINT={server.url} OTHER=1")
        with pytest.raises(ModelUnavailable):
            ask(ModelOptions(model=BEDROCK))
    assert "Credential=id/" in server.asks[0].key and "/eu-north-1/bedrock/" in server.asks[0].key
    assert "x-amz-security-token" in server.asks[0].key
    configure("AWS_ACCESS_KEY_ID=another", f"{account} OTHER=1")
    with contextlib.closing(Model(ModelOptions(model=BEDROCK), None)):
        assert "AWS_REGION_NAME" in os.environ and not {"AWS_SESSION_TOKEN", "OTHER"} & os.environ.keys()
        assert not [name for name in bare_environment(1) if name.startswith("AWS_")]


def test_the_programs_settings_come_back_when_the_last_model_closes(configure):
    def state():
        level = logging.getLogger("LiteLLM").level
        return litellm().suppress_debug_info, level, dict(os.environ), list(warnings.filters)

    configure(dotenv="OPENAI_API_KEY=own OPENAI_ORGANIZATION=ours")
    gc.collect()  # other tests' models
    before = state()
    first, second = (Model(ModelOptions(model="gpt-4o"), None) for _ in range(2))
    first.close()
    assert os.environ["OPENAI_ORGANIZATION"] == "ours" and "OPENAI_API_KEY" not in os.environ
    second.close()
    assert state() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_dotenv_is_read_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / ".env").write_text("API_KEY=k\r\n# clé\r\n", encoding=encoding)
    assert settings()["API_KEY"] == "k"
