"""Question answering, with real kernels. The model is scripted, so these show mechanics and not quality."""

import io
import json
import re
import shutil

import pandas as pd
import pytest
from analysis_support import MASSES, PENGUINS, Analysis, code, kill_and_resume, story_of
from scripted_model import Answer, ScriptedModel
from support import result_of, tree_of

import dsray
from dsray.agent.tools.tool import ToolError
from dsray.analysis.questions.helper_code import CellPreparer, functions_in, grow
from dsray.analysis.questions.library import Library, Seed
from dsray.analysis.questions.prompt import AnsweringPrompt
from dsray.analysis.questions.reading import Question
from dsray.analysis.questions.tables import LoadedTables
from dsray.core.options import TaskOptions
from dsray.llm.endpoint import count_tokens
from dsray.llm.prompts import Prompts, gather_prompts

pytestmark = pytest.mark.usefixtures("warm_kernels")


def helper(body="round(birds[birds.species == species].body_mass_g.mean(), 2)", name="mean_mass", more=""):
    return f'''def {name}(species: str) -> float:
    """Mean body mass of a species. Example: {name}("Adelie")
    {more}"""
    birds = load_table("train.csv")
    if not isinstance(species, str):
        raise ValueError(species)
    return {body}'''


def write_questions(path, *species, extra=""):
    lines = [
        {
            "task_id": n,
            "question": f"How heavy is a {name}?",
            "level": "hard" if n else "easy",
            "answer": str(MASSES.get(name, "")),
        }
        for n, name in enumerate(species)
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines) + extra)
    return path


def species_in(ask):
    return re.findall(r"How heavy is a (\w+)", ask.text)[-1]


def with_model(script, step, *arguments, **options):
    with ScriptedModel(script) as server:
        return step(
            *arguments, model="openai/scripted", api_base=server.url, quiet=True, mlflow=False, **options
        ), server.asks


@pytest.fixture
def library(tmp_path):
    seed = Seed(
        task_id="a", question="How heavy is a Gentoo?", answer=MASSES["Gentoo"], solution="answer(mean_mass('Gentoo'))"
    )
    Library(helper(), (seed,)).publish(tmp_path / "library", "by hand")
    return tmp_path / "library"


def test_learning_refuses_cheats_and_regressions_and_survives_a_kill(tmp_path):
    def teacher(ask):
        name, retry = species_in(ask), "was not kept" in ask.text
        use = f"\nanswer(mean_mass('{name}'))"
        if name == "Adelie" and "def mean_mass" not in ask.system:  # a constant, and then one in disguise
            return code(helper(f"{MASSES[name] - 1} + 1" if retry else MASSES[name]) + use)
        if name == "Gentoo":
            return code(
                ["def mean_mass(s): return 1", "import os\n" + helper().replace(" -> float", ""), helper()][ask.turn]
                + use
            )
        if name == "Chinstrap" and not retry:
            return code(helper("round(birds[birds.species == 'Chinstrap'].body_mass_g.mean(), 2)") + use)
        return code(
            helper("mean_mass(species)", "mass_of", "Replaces: mean_mass") + use.replace("mean_mass", "mass_of")
        )

    out, folder = tmp_path / "run", tmp_path / "library"
    seeds = write_questions(tmp_path / "seeds.jsonl", "Adelie", "Gentoo", "Chinstrap")
    command = [
        "qa",
        "learn",
        seeds,
        "-f",
        PENGUINS,
        "--library",
        folder,
        "--out",
        out,
        "--set",
        "max_attempts_per_phase=2",
    ]
    result, _, after = kill_and_resume(teacher, out, command, "question\nHow heavy is a Chinstrap")
    assert (result.success, result.score) == (True, 1.0) and "Gentoo" not in map(species_in, after)
    assert story_of(out)[1:] == [
        *[("attempt", 0, False), ("attempt", 0, False), ("check", 0, None), ("attempt", 1, True)],
        *[("attempt", 2, False), ("attempt", 2, True), ("attempt", 3, True)],
    ]
    reviews = [node.review for node in tree_of(out).nodes]
    assert "as a constant" in reviews[1] and "isn't computed" in reviews[2] and "Seed 1 gives" in reviews[5]
    learned = Library.read(folder)
    assert [function.name for function in functions_in(learned.helper)] == [
        "mass_of"
    ] and "import os" not in learned.helper
    assert "Deprecated: use mass_of" in learned.helper and len(list(folder.glob("versions/*/helper.py"))) == 3
    assert dsray.qa.check(folder, PENGUINS, out=tmp_path / "sound", quiet=True).success
    (folder / "helper.py").write_text(learned.helper.replace("mean()", "median()"))
    assert "breaks the seeds 1, 2, 0" in dsray.qa.check(folder, PENGUINS, out=tmp_path / "broken", quiet=True).error


def pupil(ask):
    spoil = "helper.load_table = None; t = load_table('train'); t['body_mass_g'] = 0; leak = 1"
    hard = {"Dodo": "import os; os._exit(1)", "Moa": f"{spoil}\nanswer('Not Applicable')", "Chinstrap": "answer(1)"}
    return code(
        hard.get(
            name := species_in(ask), f"import no_such_module\nassert 'leak' not in dir()\nanswer(mean_mass('{name}'))"
        )
    )


def test_a_batch_is_answered_apart_graded_and_cached(tmp_path, library):
    questions = write_questions(tmp_path / "q.jsonl", "Adelie", "Moa", "Dodo", "Gentoo", "Chinstrap", extra="{oops\n")
    data = shutil.copy(PENGUINS, tmp_path)

    def answer(name, script=pupil, **more):
        return with_model(
            script,
            dsray.qa.answer,
            questions,
            data,
            library,
            out=tmp_path / name,
            max_turns=2,
            parallel_calls=1,
            **more,
        )

    result, _ = answer("first", lambda ask: Answer("no credit", 402) if species_in(ask) == "Gentoo" else pupil(ask))
    assert not result.success and len(result.output.read_text().splitlines()) == 5
    result, asks = answer("first")
    assert list(map(species_in, asks)) == ["Gentoo", "Chinstrap"], "it goes on where it stopped"
    lines = [json.loads(line) for line in result.output.read_text().splitlines()]
    given = [str(MASSES["Adelie"]), "Not Applicable", "Not Applicable", str(MASSES["Gentoo"]), "1"]
    assert [(line["task_id"], line["agent_answer"]) for line in lines] == list(zip("01234", given, strict=True))
    assert result_of(result.folder)["accuracy"] == {
        "all": {"right": 2, "of": 3},
        "easy": {"right": 1, "of": 1},
        "hard": {"right": 1, "of": 2},
    }
    assert "6" in tree_of(result.folder).start.task.warnings[0] and "mean_mass('Adelie')" in lines[0]["reasoning_trace"]
    assert "mean_mass(species: str) -> float" in asks[0].system and "isinstance" not in asks[0].text

    write_questions(questions, "Adelie")
    assert not answer("again", answers=tmp_path / "mine.jsonl")[1] and given[0] in (tmp_path / "mine.jsonl").read_text()
    assert answer("uncached", cache_answers=False)[1]
    (library / "notes.md").write_text("- Mind the gaps.")
    assert "Mind the gaps" in answer("other library")[1][0].system
    (tmp_path / "train.csv").write_bytes(PENGUINS.read_bytes() + b"\n")
    assert answer("other data")[1]


def test_explorer_switches_to_answering(tmp_path, library):
    run = Analysis(pupil, tmp_path / "one", "explorer", "How heavy is a Adelie?", [PENGUINS, library])
    assert run.result.output == str(MASSES["Adelie"])
    run = Analysis(
        lambda ask: "Final answer: 7",
        tmp_path / "many",
        "explorer",
        None,
        [PENGUINS, write_questions(tmp_path / "q.jsonl", "Gentoo")],
    )
    assert run.result.score == 0 and [path.name for path in (tmp_path / "many/inputs").iterdir()] == ["train.csv"]


def test_slow_helpers_results_are_shared_between_questions(tmp_path, library):
    (library / "helper.py").write_text("import time\n" + helper("time.sleep(0.05) or time.time()"))
    questions = write_questions(tmp_path / "q.jsonl", "Moa", "Dodo", "Auk")
    script = lambda ask: code("helper.time = None\n" * (species_in(ask) == "Auk") + "answer(mean_mass('same'))")  # noqa: E731
    result, _ = with_model(
        script, dsray.qa.answer, questions, PENGUINS, library, out=tmp_path / "run", parallel_calls=1, max_turns=1
    )
    first, second, tampered = (json.loads(line)["agent_answer"] for line in result.output.read_text().splitlines())
    assert first == second and float(first) and tampered == "Not Applicable"


def test_reflection_patches_the_library_only_if_the_seeds_stay_right(tmp_path, library):
    questions = write_questions(tmp_path / "q.jsonl", "Adelie", "Chinstrap")
    answered, _ = with_model(pupil, dsray.qa.answer, questions, PENGUINS, library, out=tmp_path / "answers")

    def critic(ask):
        review = {"findings": [{"task_id": "1", "kept_format": False, "used_library": True}], "notes": ["Never guess."]}
        return (
            json.dumps(review)
            + "\n"
            + code(helper(name="mass_of") if "was not kept" in ask.user else helper("birds.year.sum()"))
        )

    result, asks = with_model(critic, dsray.qa.reflect, answered.folder, library, out=tmp_path / "review")
    assert "It used mean_mass" in asks[0].user and "which is wrong" in asks[0].user and "Seed a gives" in asks[1].user
    assert "1: used library: no. kept format: no." in result.output
    patched = Library.read(library)
    assert patched.notes == "- Never guess.\n" and patched.helper == f"{helper()}\n\n\n{helper(name='mass_of')}\n"


@pytest.mark.parametrize("count", [40, 400])
def test_the_answering_prompt_keeps_to_its_size(count):
    functions = [
        helper(name=f"average_measure_for_species_{n}", more="And a long story. " * 20) for n in range(count - 1)
    ]
    seeds = tuple(Seed(task_id=n, question="Why? " * 200, answer=1, solution="x = 1\n" * 300) for n in range(10))
    library = Library("\n".join([*functions, helper(name="flipper_spread")]), seeds, "- A note.\n" * 500)
    prompt = AnsweringPrompt(Prompts(gather_prompts(None)), library, 4000)
    system, user = prompt.messages(Question("1", "What is the spread of flippers?"), ["table: column (int)"] * 500, "")
    assert count_tokens(system + user) < 3900 and user.count("Example:") == 3 and "flipper_spread(" in system
    assert (system.count("-> float") == count) == (count == 40)


def test_code_is_parsed_and_imports_wait_until_they_are_used():
    tidy = CellPreparer()
    assert (
        tidy("import os\nimport json\nimport re; x = 1\njson.dumps(1)")
        == "import json\nimport re; x = 1\njson.dumps(1)"
    )
    assert tidy("os.getcwd()") == "import os\nos.getcwd()"
    with pytest.raises(ToolError, match="does not parse"):
        tidy("x = (")


def test_growth_keeps_a_users_comments_and_takes_only_what_is_needed():
    cells = [
        "import math\nimport os\nRATE = 2\ndef unused(): pass",
        "def f(): return math.pi * RATE\nx = f()\nanswer(x)",
    ]
    grown = grow('"""Mine."""\n# keep me\ndef f(): return 0\n', cells)
    assert grown.solution == "x = f()\nanswer(x)" and "# keep me" in grown.helper and "unused" not in grown.helper
    exec(grown.helper, module := {})
    assert round(module["f"](), 2) == 6.28 and "os" not in module


def test_a_library_that_cannot_be_read_is_named(tmp_path, library):
    for name, text, message in [
        ("seeds.jsonl", "\n{}", "Line 2"),
        ("helper.py", "def", "does not parse"),
        ("library.json", '{"format": 2}', "Upgrade"),
    ]:
        (library / name).write_text(text)
        with pytest.raises(dsray.DsrayError, match=message):
            Library.read(library)
    with pytest.raises(dsray.DsrayError, match="other things"):
        Library.read(tmp_path, must_exist=False)


def test_tables_load_alike_however_they_were_saved(tmp_path):
    (tmp_path / "clean.csv").write_text("zip,n,price,ok,day\n01234,1,1.5,True,2024-01-31\n20000,2,,False,2024-02-01\n")
    (tmp_path / "saved.csv").write_text(
        "Title\n\nzip;n;price;ok;day\n01234;1;1,5;TRUE;31.01.2024\n20000;2;;FALSE;01.02.2024\n"
    )
    (tmp_path / "fees.json").write_text('[{"kinds": ["A"], "rate": 0.1}]')
    clean, fees, saved = map(
        pd.read_pickle, map(io.BytesIO, LoadedTables(tmp_path, TaskOptions(), print).files().values())
    )
    pd.testing.assert_frame_equal(clean, saved)
    assert clean.iloc[0].tolist() == ["01234", 1, 1.5, True, pd.Timestamp("2024-01-31")] and fees.kinds[0] == ["A"]


def test_what_load_table_cannot_read_is_named(tmp_path):
    (tmp_path / "loads.csv").write_text("id,mass,note\n0,heavy,\n" + "".join(f"{n},{n}.5,n/a\n" for n in range(1, 60)))
    (tmp_path / "fees.json").write_text('[{"rate": 0.1},]')
    (outline,) = LoadedTables(tmp_path, TaskOptions(), (warnings := []).append).outline
    assert "mass (str)" in outline, "a column with an odd cell stays text, so that nothing of it is lost"
    assert "fees.json is not JSON" in warnings[0] and len(warnings) == 1
