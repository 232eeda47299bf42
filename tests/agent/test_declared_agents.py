"""Agents that users declare. The model is scripted, so these show mechanics and not quality."""

import re
import threading

import pytest
import yaml
from analysis_support import LOAD, MASSES, MEAN, Analysis, calls, echo, in_turn, run_again
from mcp_server import OVER_STDIO
from scripted_model import Answer, ScriptedModel

import dsray

pytestmark = pytest.mark.usefixtures("warm_kernels")


def declare(folder, **keys):
    (path := folder / "team.yaml").write_text(yaml.safe_dump(keys))
    return path


def test_sub_agents_run_side_by_side_and_outputs_chain(tmp_path):
    both = threading.Barrier(2, timeout=60)

    def script(ask):
        if "# Analyse the task" in ask.user or "MY REFLECTION" in ask.user:
            return "Verdict: incomplete" if "no figure" in ask.user else "Verdict: complete"
        if ask.system.startswith("Weigh"):
            if ask.turn == 0:
                both.wait()
                return calls(("run_python", {"code": f"{LOAD}\n{MEAN}\nopen('results/{ask.user[:3]}', 'w')"}))
            return echo(ask)
        if ask.system.startswith("Lead"):
            delegate = calls(("weigher", {"task": "one"}), ("weigher", {"task": "two"}))
            return [
                "I have no figure.",
                delegate,
                calls(("run_python", {"code": "import os; sorted(os.listdir('results'))"})),
                ask.text,
            ][ask.turn]
        return f"{ask.system} | {re.findall('The mean is [^g]+g', ask.user)[0]}"

    weigher = {
        "name": "weigher",
        "system_prompt": "Weigh.",
        "tools": ["python"],
        "creativity": "improvise",
        "top_p": 0.5,
    }
    lead = {"name": "lead", "system_prompt": "Lead.", "sub_agents": ["weigher"], "tools": "python", "output": "facts"}
    writer = {
        "name": "writer",
        "model": "openai/poet",
        "system_prompt": "For {who}: \\{as_is}",
        "user_prompt": "{{ facts }}",
    }
    team = declare(
        tmp_path, agents=[lead, weigher, writer], variables={"who": "{Ada}"}, reflection="MY REFLECTION on {goal}"
    )
    run = Analysis(script, tmp_path / "out", team)
    assert (
        run.result.output == f"For {{Ada}}: {{as_is}} | The mean is {MASSES['Gentoo']} g" and len(run.tree.nodes) == 1
    )
    assert "['one', 'two']" in run.asks[-1].user, "the parent's kernel sees its sub-agents' files"
    keys = ("model", "temperature", "top_p", "presence_penalty", "frequency_penalty")
    voices = {ask.system[:4]: tuple(ask.body[key] for key in keys) for ask in run.asks}
    assert (voices["Lead"], voices["Weig"]) == (("scripted", 0.1, 0.3, 0.4, 0.7), ("scripted", 0.8, 0.5, 0.1, 0.1))
    assert voices["For "][0] == "poet" and len(list((tmp_path / "out/code").glob("*.ipynb"))) == 2
    assert f"mean = {MASSES['Gentoo']}" in run_again(next((tmp_path / "out/code").glob("*.ipynb")))


def test_own_functions_servers_and_documents(tmp_path):
    def convert(grams: float) -> float:
        """Grams to pounds."""
        return round(grams / 453.6, 1)

    (tmp_path / "guide.md").write_text("# Gentoo\nA Gentoo weighs 5000 grams.")
    replies = in_turn(
        "Notes.", calls(("convert", {"grams": 5000})), lambda ask: f"{ask.user} lb [ID:1], says nobody [ID:9]."
    )
    blocks = {
        "task_analysis": "ANALYSE {task} with {tool_desc}",
        "plan_generation": "PLAN {today}: {task_analysis}",
        "citation_guidelines": "CITE",
    }
    server = OVER_STDIO.model_copy(update={"env": {"TOKEN": "very-secret"}})
    keys = {"tools": [convert], "documents": tmp_path / "guide.md", "mcp": {"mine": server}, "max_reflection_rounds": 0}
    run = Analysis(
        replies,
        tmp_path / "out",
        "agent",
        data=None,
        agent=keys | blocks | {"system_prompt": "Use: {formalized_content}"},
    )
    assert run.result.output == "11.0 lb [ID:1], says nobody.\n\nSources:\n- [ID:1] guide.md, Gentoo"
    assert re.search("ANALYSE How heavy.*mine_.*convert", run.asks[0].user, re.S)
    assert (
        re.search(r"PLAN \d{4}-.*Notes", run.asks[1].user)
        and "5000 grams" in run.asks[1].system
        and "CITE" in run.asks[1].system
    )
    assert "very-secret" not in (tmp_path / "out/journal.jsonl").read_text()


def test_an_agent_without_tools_makes_one_call_and_retries_as_told(tmp_path):
    run = Analysis(
        in_turn("Yes."), tmp_path / "a", "agent", data=None, temperature=0.7, presence_penalty=0, frequency_penalty=1
    )
    assert run.result.output == "Yes." and [
        run.asks[0].body[key] for key in ("temperature", "presence_penalty", "frequency_penalty")
    ] == [0.7, 0, 1]
    run = Analysis(
        lambda ask: Answer("down", 503), tmp_path / "b", "agent", data=None, max_retries=2, delay_after_error=0.4
    )
    assert (len(run.asks), run.result.stop_reason) == (3, "model_error") and run.asks[1].time - run.asks[0].time >= 0.4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"user_prompt": "{sys.qeury}"}, "unknown variable {sys.qeury}. Did you mean 'sys.query'"),
        ({"agents": [{"name": "a", "user_prompt": "{x}"}, {"name": "b", "output": "x"}]}, "Only an earlier agent's"),
        ({"agents": [{"name": "a", "sub_agents": ["b"]}, {"name": "b", "sub_agents": ["a"]}]}, "cycle: a -> b -> a"),
        ({"sub_agents": ["nobody"]}, "unknown sub-agent 'nobody'"),
        (
            {"sub_agents": [{"name": "a", "system_promt": ""}]},
            "no key 'system_promt' in sub_agents.0. Did you mean 'system_prompt'",
        ),
        ({"agents": [{"name": "a", "creativity": "wild"}]}, "agents.0.creativity is wrong"),
        ({"agents": [{"name": "a"}, {"name": "a"}]}, "Two agents"),
        ({"tools": ["pyton"]}, "Did you mean 'python'"),
        ({"system_prompt": "{formalized_content}"}, "needs files in the option documents"),
        ({"system_prompt": "", "reflection": "{task}"}, "The reflection of agent has an unknown variable"),
        ({"system_prompt": "", "mcp": {"gone": {"command": "no-such-program"}}}, "gone"),
        ({"system_prompt": "", "max_tokens": 500}, "whole context"),
    ],
)
def test_a_mistake_is_reported_before_any_call(tmp_path, keys, message):
    with ScriptedModel(lambda ask: "") as server, pytest.raises(dsray.DsrayError, match=re.escape(message)):
        dsray.Agent(declare(tmp_path, **keys), model="openai/scripted", api_base=server.url, out=tmp_path / "out").run(
            None, "Hi"
        )
    assert not server.asks and not (tmp_path / "out").exists()
