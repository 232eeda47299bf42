"""`dsray doctor`. The model is scripted."""

import json
import socket

import pytest
from scripted_model import Answer, ScriptedModel
from support import command_here

from dsray.api import doctor
from dsray.runs.presets import resolve_options
from dsray.workers.shares import Machine


def test_it_checks_the_machine_a_worker_and_a_model(shared_ray, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "has_extra", lambda extra: extra != "rag")
    with ScriptedModel(lambda ask: "ready") as server:
        flags = ["--model", "openai/scripted", "--api-base", server.url, "--set", "workers=1", "--set", "gpus=0"]
        done = command_here(capsys, "doctor", "--json", *flags)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, len(server.asks)) == (0, 1) and not list(tmp_path.iterdir())
    assert {checks[name]["state"] for name in ("LightGBM", "MLflow", "Ray", "Model")} == {"ok"}
    assert checks["Ray"]["detail"].startswith("1 worker on 1 machine.") and "input_price" in checks["Price"]["fix"]
    assert checks["Extra rag"]["state"] == "absent"
    assert checks["Extra rag"]["fix"].endswith("-m pip install 'dsray[rag]'")
    assert all(check["fix"] for check in checks.values() if check["state"] != "ok")


def test_what_is_broken_is_named_with_its_fix(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "landlock_abi", lambda: 0)
    monkeypatch.setattr(doctor, "this_machine", lambda _: Machine("", "", 1, 10**9, 2))
    monkeypatch.setattr(doctor, "has_extra", lambda _: False)
    with ScriptedModel(lambda ask: Answer("Incorrect API key", 401)) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2222@{nowhere}")
        done = command_here(capsys, "doctor", "--model", "gpt-4o", "--api-base", server.url, "--address", nowhere)
    assert done.returncode == 1 and done.stdout.endswith("Failed: MLflow, Cluster, Model.\n")
    for fix in (
        "more cores",
        "--workers 1",
        "dsray[gpu]",
        "Linux 5.13",
        "MLFLOW_TRACKING_URI",
        "address",
        "Set API_KEY",
    ):
        assert fix in done.stdout
    assert "hunter2222" not in done.stdout


@pytest.mark.parametrize(("model", "fix"), [("gpt-4o", "Set OPENAI_API_KEY"), ("nonsense", "Put its provider first")])
def test_a_model_that_cannot_be_asked(tmp_path, monkeypatch, model, fix):
    monkeypatch.chdir(tmp_path)
    (check,) = doctor._model(resolve_options("auto", {"model": model}))
    assert check.state == "fail" and check.fix.startswith(fix)


@pytest.mark.parametrize(("second", "state"), [("It is 7351.", "ok"), ("No idea.", "warn")])
def test_a_model_is_tried_for_two_turns_with_a_tool_call(second, state):
    def script(ask):
        if not ask.turn:
            return Answer(calls=[("secret_number", {})], fields={"reasoning_content": "Hm."})
        return second if ask.messages[1]["reasoning_content"] == "Hm." else Answer("must be passed back", 400)

    with ScriptedModel(script) as server:
        checks = list(
            doctor._model(resolve_options("auto", {"model": "deepseek/deepseek-chat", "api_base": server.url}))
        )
    assert [check.state for check in checks] == ["warn", "ok", state] and "successor" in checks[0].fix
