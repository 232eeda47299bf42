"""`dsray ask`, as a user types it."""

import json
import time

import pytest
from analysis_support import LOAD, MASSES, MEAN, PENGUINS, Analysis, calls, code, echo, in_turn, kill_and_resume
from scripted_model import ScriptedModel
from support import candidate, mlflow_runs, result_of, write_recipes

import dsray
from dsray.analysis.inputs import find_files
from dsray.cli.execution import execute


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys, warm_kernels):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def run(*flags, script=lambda ask: "Hello \x1b[31m[bold]there", mode=("--mode", "simple", "--set", "mlflow=false")):
        with ScriptedModel(script) as server:
            status = execute(
                ["ask", "Why?", *mode, "--model", "openai/scripted", "--api-base", server.url, *map(str, flags)],
                time.monotonic(),
            )
        return status, "".join(capsys.readouterr())

    return run


def test_it_shows_its_steps_answer_and_files_and_logs_them(ask, tmp_path):
    script = in_turn(code(f"{LOAD}\nbirds.to_csv('results/copy.csv')\nprint('an early line')\n{MEAN}"), echo)
    status, printed = ask("-f", PENGUINS, "--log-file", "log.txt", script=script, mode=["--mode", "simple"])
    assert (
        status == 0
        and f"-> mean = {MASSES['Gentoo']}" in printed
        and f"\nThe mean is {MASSES['Gentoo']} g.\n" in printed
    )
    assert "agentic_output/results/copy.csv" in printed and "| an early line" not in printed
    assert (
        "| an early line" in (tmp_path / "log.txt").read_text() and (tmp_path / "agentic_output/report.html").exists()
    )
    _, (parent,), (child,) = mlflow_runs(tmp_path / "mlflow.db")
    assert (parent.info.status, child.info.run_name) == ("FINISHED", "000 converse: Why?")
    status, printed = ask(
        "--continue",
        "agentic_output",
        "--verbose",
        "--set",
        "mlflow=false",
        script=in_turn(code("print(len(birds))"), "Ok."),
        mode=[],
    )
    assert status == 0 and "| 256" in printed


def test_only_a_folder_that_dsray_made_is_removed(ask, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    for flags in (["--temp-dir"], ["--keep-files=false"], ["--working-dir", mine, "--keep-files=False"]):
        assert ask(*flags, "--quiet")[1].startswith("Hello ?[31m[bold]there\n")
        assert list(tmp_path.rglob("*")) == [mine]
    (mine / "answer.md").write_text("my own")
    folder = json.loads(ask("--working-dir", mine, "-f", mine, "--json")[1].splitlines()[0])["folder"]
    assert folder == str(mine / "run-2") and (mine / "answer.md").read_text() == "my own"
    ask("--temp-dir", "--keep-files")
    assert len(list(tmp_path.glob("dsray-ask-*/answer.md"))) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Choose a --mode"),
        (["--mode", "simpel"], "Did you mean 'simple'"),
        (["--mode", "simple", "-f", "gone.csv"], "gone.csv is not a file"),
        (["--mode", "simple", "--log-file", "no/log"], "Choose another --log-file"),
        (["--continue", "."], "holds no run"),
    ],
)
def test_a_mistake_gets_a_line_and_leaves_nothing(ask, tmp_path, flags, message):
    status, printed = ask(*flags, mode=[])
    assert status == 1 and message in printed and len(printed.splitlines()) == 1 and not list(tmp_path.iterdir())


def test_the_time_limit_ends_a_cell_and_keeps_the_notebook(ask, tmp_path):
    ask("--temp-dir", script=in_turn(code("1"), "The kernels are up."))
    status, printed = ask("--time", "6s", script=in_turn(code("import time; time.sleep(9)")))
    assert (
        status == 1
        and "The time ran out" in printed
        and "sleep(9)" in (tmp_path / "agentic_output/notebook.ipynb").read_text()
    )


def test_a_killed_conversation_repeats_no_call_and_no_outside_tool(tmp_path, warm_kernels):
    (tools := tmp_path / "tools.py").write_text(
        f"def ring() -> str:\n    open('{tmp_path}/bell', 'a').write('.')\n    return 'rang'"
    )

    def script(ask):
        made = [calls(("ring", {}), ("run_python", {"code": LOAD})), calls(("run_python", {"code": MEAN}))]
        return echo(ask) if ask.turn == 2 else made[ask.turn]

    command = [
        "ask",
        "Why?",
        "--mode",
        "simple",
        "-f",
        PENGUINS,
        "--working-dir",
        tmp_path / "out",
        "--set",
        f"tools={tools}:ring",
    ]
    result, _, after = kill_and_resume(script, tmp_path / "out", command, "rang")
    assert (
        str(MASSES["Gentoo"]) in result.output
        and [ask.turn for ask in after] == [1, 2]
        and (tmp_path / "bell").read_text() == "."
    )


def test_an_agent_that_is_asked_for_a_model_gets_a_verified_one(tmp_path, warm_kernels):
    search = calls(("search_models", {"table": "inputs/train.csv", "target": "body_mass_g", "metric": "rmse"}))
    run = Analysis(
        in_turn(search, lambda ask: ask.user),
        tmp_path,
        search_models_time="5m",
        recipes=write_recipes(tmp_path, mean=candidate("")),
        workers=1,
        threads=1,
        gpus=0,
    )
    (found,) = (tmp_path / "searches").iterdir()
    assert result_of(found)["verified"] and f"rmse {result_of(found)['score']:.5g}" in run.result.output
    assert len(dsray.predict(found, PENGUINS)) == 256


def test_folders_are_taken_whole_but_for_what_is_private(tmp_path):
    for name in (
        "a/data.csv",
        "a/deep/more.txt",
        "a/.env",
        "a/private/answers.csv",
        "a/old/journal.jsonl",
        "b/data.csv",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    (tmp_path / "a/sneaky").symlink_to(tmp_path / "a/private/answers.csv")
    (tmp_path / "a/linked.csv").symlink_to(tmp_path / "b/data.csv")
    assert list(find_files([tmp_path / "a"], [])) == ["data.csv", "linked.csv", "deep/more.txt"]
    assert list(find_files([tmp_path / "a/data.csv", tmp_path / "b/data.csv", tmp_path / "b"], [])) == [
        "data.csv",
        "data-2.csv",
        "b/data.csv",
    ]
