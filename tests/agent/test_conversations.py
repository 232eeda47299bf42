"""The loop and its strategies, with real kernels. The model is scripted, so these show mechanics and not quality."""

import itertools
import json
import re

import pytest
from analysis_support import LOAD, MASSES, MEAN, PENGUINS, Analysis, calls, code, echo, in_turn, run_again, tool
from scripted_model import Answer, ScriptedModel
from support import result_of

import dsray
from dsray.agent.dialects import arguments_of, read_move
from dsray.llm.endpoint import count_tokens
from dsray.llm.messages import AssistantMessage

pytestmark = pytest.mark.usefixtures("warm_kernels")
RIGHT = f"The mean is {MASSES['Gentoo']} g."


def test_simple_answers_with_native_calls_and_survives_bad_ones(tmp_path):
    bad = calls(("run_pyton", {}), ("read_file", "{oops"), ("read_file", {"path": "../journal.jsonl"}))
    good = calls(
        ("run_python", {"code": f"{LOAD}\nprint('x' * 50_000)\nopen('result.json', 'w').write('fake')"}),
        ("run_python", {"code": MEAN}),
    )
    run = Analysis(in_turn(bad, good, echo), tmp_path, input_price=1, output_price=1)
    assert (run.result.success, run.result.output, run.result.score) == (True, RIGHT, None) and run.result.cost > 0
    errors = [message["content"] for message in run.asks[1].body["messages"] if message["role"] == "tool"]
    assert ["run_python" in errors[0], "not valid JSON" in errors[1], "refused" in errors[2]] == [True] * 3
    assert (
        "body_mass_g" in run.asks[0].system and "```tool" in run.asks[0].system and "```tool" not in run.asks[1].system
    )
    assert max(len(message.get("content") or "") for message in run.asks[2].body["messages"][1:]) <= 10_000
    (whole,) = (tmp_path / "results/outputs").iterdir()
    assert "x" * 50_000 in whole.read_text() and f"results/outputs/{whole.name}" in run.asks[2].text
    assert result_of(tmp_path)["files"] == ["notebook.ipynb", f"results/outputs/{whole.name}", "results/result.json"]
    assert (tmp_path / "inputs/train.csv").read_bytes() == PENGUINS.read_bytes()
    assert f"mean = {MASSES['Gentoo']}" in run_again(tmp_path / "notebook.ipynb")


def test_explorer_edits_cells_has_plots_read_and_leaves_a_notebook_that_runs(tmp_path):
    replies = in_turn(
        code("print(birds.shape)"),
        code(f"{LOAD}\nbirds.body_mass_g.plot.hist()"),
        lambda ask: "A histogram with two humps." if ask.body["model"] == "eyes" else None,
        tool("edit_cell", number=2, code=MEAN),
        echo,  # but cell 2 needs cell 3
        tool("edit_cell", number=2, code=f"{LOAD}\n{MEAN}") + "\n" + tool("edit_cell", number=3, code=""),
        echo,
    )
    run = Analysis(replies, tmp_path, "explorer", vision_model="openai/eyes")
    assert run.result.output == RIGHT and "tools" in run.asks[0].body and "tools" not in run.asks[1].body
    assert run.asks[2].body["messages"][0]["content"][1]["image_url"]["url"].startswith("data:image/png")
    assert "two humps" in run.asks[3].user and "must run from top to bottom" in run.asks[-2].user
    assert f"mean = {MASSES['Gentoo']}" in run_again(tmp_path / "notebook.ipynb")


def test_a_model_that_refuses_tools_and_images_goes_on_in_text(tmp_path):
    replies = in_turn(code(f"{LOAD}\nbirds.body_mass_g.plot()\n{MEAN}"), Answer("this model does not exist", 404), echo)
    run = Analysis(
        lambda ask: Answer("local does not support tools", 400) if "tools" in ask.body else replies(ask),
        tmp_path,
        "explorer",
    )
    assert run.result.output == RIGHT and "could not be read" in run.asks[-1].user


def test_deepanalyze_discards_invented_results(tmp_path):
    cell = code(f"{LOAD}\n{MEAN}")
    invented = f"<Analyze>Load.</Analyze><Code>{cell}</Code><Execute>mean = 1.0</Execute><Answer>1.0</Answer>"
    replies = in_turn(
        "<Code>...</Code><Execute>mean = 2.0</Execute><Answer>2.0</Answer>",
        invented,
        lambda ask: f"<Answer>{echo(ask)[14:]}</Answer>",
    )
    run = Analysis(replies, tmp_path, "deepanalyze")
    assert run.result.output == RIGHT and not re.search(r"mean = [12]\.0", run.asks[-1].text)
    assert run.asks[-1].user.startswith("<Execute>") and "tools" not in run.asks[0].body
    assert f"mean = {MASSES['Gentoo']}" in run_again(tmp_path / "notebook.ipynb")


def test_data_interpreter_plans_and_repairs(tmp_path):
    plan = json.dumps({"tasks": ["Load the table", "Take the mean"]})
    run = Analysis(
        in_turn(plan, code(f"{LOAD}\nbirds.oops"), code("len(birds)"), code(MEAN), echo),
        tmp_path / "a",
        "data_interpreter",
    )
    assert run.result.output == RIGHT and "AttributeError" in run.asks[2].user and "Do task 2" in run.asks[3].user
    assert f"mean = {MASSES['Gentoo']}" in run_again(tmp_path / "a/notebook.ipynb")
    run = Analysis(
        in_turn(plan, code("1/0"), code("2/0"), "It can't be done."), tmp_path / "b", "data_interpreter", max_retries=1
    )
    assert (
        not run.result.success
        and "Task 1 of 2 was not done" in run.result.error
        and run.result.output == "It can't be done."
    )


def test_a_conversation_at_its_limit_says_so_and_keeps_its_notebook(tmp_path):
    run = Analysis(lambda ask: code(f"print({ask.turn})"), tmp_path / "a", max_iterations=3)
    assert (run.result.success, run.result.output, len(run.asks)) == (
        False,
        None,
        3,
    ) and "limit of 3 turns" in run.result.error
    assert "last turn" in run.asks[2].user and "print(2)" in (tmp_path / "a/notebook.ipynb").read_text()
    run = Analysis(lambda ask: code(f"print({ask.turn % 2})"), tmp_path / "b", max_iterations=50)
    assert "repeated" in run.result.error and len(run.asks) == 7 and "taken this step before" in run.asks[3].user


@pytest.mark.parametrize(("turns", "size", "context"), [(60, 300, 8000), (8, 5000, 4000), (30, 1, 100_000)])
def test_a_long_conversation_stays_within_its_context(tmp_path, turns, size, context):
    count = itertools.count()

    def script(ask):
        if "# Summarise" in ask.user:
            return "So far, numbers were printed. " * 20
        turn = next(count)
        return "Done." if turn == turns - 1 else calls(("run_python", {"code": f"print({turn}, *range({size}))"}))

    run = Analysis(
        script,
        tmp_path,
        "explorer",
        max_tokens=context,
        max_iterations=turns,
        max_cost=100,
        input_price=1,
        output_price=1,
    )
    assert (
        run.result.output == "Done." and "numbers were printed" in run.asks[-1].text and "Gentoo?" in run.asks[-1].text
    )
    sizes = [count_tokens(ask.text + json.dumps(ask.body.get("tools", ""))) + ask.reply_tokens for ask in run.asks]
    assert max(sizes) <= context and max(len(ask.body["messages"]) for ask in run.asks) <= 43


def test_a_chat_keeps_its_kernel_and_a_window_of_rounds(tmp_path):
    with ScriptedModel(in_turn(code(LOAD), "Loaded.", "Hello.", code(MEAN), echo)) as server:
        options = {"model": "openai/scripted", "api_base": server.url, "quiet": True, "mlflow": False}
        chat = dsray.Agent("simple", out=tmp_path, message_window_size=1, **options).chat(PENGUINS)
        assert [chat.ask(question).output for question in ("Load it.", "Greet me.", "Mean?")] == [
            "Loaded.",
            "Hello.",
            RIGHT,
        ]
    assert (
        "Load it." in server.asks[2].text
        and "Load it." not in server.asks[3].text
        and "Greet me." in server.asks[3].text
    )
    assert (
        "read_csv" in (tmp_path / "notebook.ipynb").read_text() and (tmp_path / "answer.md").read_text() == RIGHT + "\n"
    )


@pytest.mark.parametrize(
    ("text", "made", "answer"),
    [
        (
            "Let me see.\n```python\nx = 1\n```\nOutput: 5\n```python\ny = 2\n```\nFinal answer: 5",
            [{"code": "x = 1"}],
            None,
        ),
        ("```py\nx = 1", [{"code": "x = 1"}], None),
        ("Final answer: use\n```python\nx = 1\n```", [], "use\n```python\nx = 1\n```"),
        ("**Final Answer:** 5", [], "5"),
        ('<tool_call>{"name": "look", "arguments": {"a": 1}}</tool_call>', [{"a": 1}], None),
        ("{'name': 'look', 'parameters': {'a': 1}}", [{"a": 1}], None),
        ('```json\n{"name": "Ada"}\n```', [], '```json\n{"name": "Ada"}\n```'),
    ],
)
def test_plain_text_is_read_as_the_model_meant_it(text, made, answer):
    move = read_move(AssistantMessage(text), "text", {"run_python", "look"})
    assert ([arguments_of(call) for call in move.calls], move.answer) == (made, answer)


def test_options_choose_the_tools_and_how_they_are_offered(tmp_path):
    (skill := tmp_path / "skills/waddle").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: waddle\ndescription: How to waddle.\n---\nSway.")

    with ScriptedModel(lambda ask: "") as own_server:
        replies = [tool("fetch_url", url=own_server.url), lambda ask: ask.user]
        chosen = {"builtin_tools": "fetch_url", "tool_calls": "text", "skills": skill.parent}
        refused = Analysis(in_turn(*replies), tmp_path / "a", **chosen)
        allowed = Analysis(in_turn(*replies), tmp_path / "b", **chosen, allow_private_addresses=True)
    assert "501" in allowed.result.output and "501" not in refused.result.output, "that server takes no GET"
    first = refused.asks[0]
    assert "tools" not in first.body and "How to waddle" in first.system and "```python" not in first.system
    native = Analysis(in_turn(code("1")), tmp_path / "c", tool_calls="native")
    assert native.result.output == code("1") and "```tool" not in native.asks[0].system


def test_options_bound_a_cell_and_the_history(tmp_path):
    replies = in_turn(code("import time; time.sleep(60)"), code("1"), code("2"), "Nothing yet.", "Done.")
    run = Analysis(replies, tmp_path, cell_time=1, summarise_after=4)
    assert "interrupted at the limit of 1 s" in run.asks[1].user and "# Summarise" in run.asks[3].user
    assert [cell["cell_type"] for cell in json.loads((tmp_path / "notebook.ipynb").read_text())["cells"]][1] == "raw"
