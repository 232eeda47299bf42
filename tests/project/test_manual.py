"""The manual's examples. All are parsed, and those of the main pages are run, on small data and for a few nodes.

A block whose first line names a file is saved as that file. The model is scripted, so this shows no quality.
"""

import ast
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml
from scripted_model import ScriptedModel, Solver
from series_support import make_series
from support import command_here, make_rows, result_of, tree_of, write_task
from surface import commands_of

import dsray
from dsray.cli.app import assignment
from dsray.core.events import Limits
from dsray.core.options import parse_options
from dsray.runs import presets

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
COMMANDS = dict(commands_of())
TESTED_ELSEWHERE = ("ui", "doctor", "demo")
SMALL = {
    "workers": 1,
    "threads": 1,
    "gpus": 0,
    "mlflow": False,
    "folds": "holdout",
    "max_nodes": 3,
    "enable_rag": False,
}


def blocks_of(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", PAGES[page].read_text())


def commands_in(block):
    lines = (
        shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines() if line[:5] == "dsray"
    )
    return [words[1:] for words in lines]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_example_and_link_is_well_formed(page):
    for language, block in blocks_of(page):
        if language == "python":
            ast.parse(block)
        elif language == "yaml" and page != "bench":
            parse_options({key: value for key, value in yaml.safe_load(block).items() if key != "extends"})
        for words in commands_in(block) if language == "sh" else ():
            depth = 2 if words[0] == "qa" else 1
            context = COMMANDS[" ".join(["dsray", *words[:depth]])].make_context("dsray", words[depth:])
            parse_options(dict(map(assignment, context.params.get("set") or ())))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.+)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def user_folder(shared_ray, tmp_path_factory):
    """A folder with the files that the manual speaks of, and a model that answers as gpt-6.2-sol."""
    folder, solver = tmp_path_factory.mktemp("manual"), Solver()
    write_task(folder / "house-prices")
    names = {"count": "tenure", "colour": "contract", "x": "charges", "y": "churn"}
    customers = make_rows("binary").rename(columns=names).replace({"red": "monthly"})
    customers[:200].to_csv(folder / "customers.csv", index=False)
    customers[200:].drop(columns="churn").to_excel(folder / "new_customers.xlsx", index=False)
    for name in ("contracts", "policies"):
        (folder / name).mkdir()
        (folder / name / "terms.md").write_text("Customers may leave at any time.")

    def script(ask):
        return solver(ask) if ask.kind != "other" else "Final answer: Those on monthly contracts."

    def smaller(values):
        return parse_options(values if "playbook" in values else values | SMALL)

    with ScriptedModel(script) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("API_BASE", server.url)
        patch.setattr(presets, "parse_options", smaller)
        patch.setattr("dsray.runs.start.resumed_limits", lambda tree, _: Limits(nodes=tree.finished + 1))
        patch.setattr("dsray.runs.lifecycle.Follower", lambda _: None)
        yield folder


def follow(capsys, *pages):
    """Does what the pages say, and returns the variables of their Python."""
    variables = {"dsray": dsray}
    for language, block in (block for page in pages for block in blocks_of(page)):
        if named := re.match(r"\{?# ([\w.]+\.\w+)( #\})?\n", block):
            Path(named[1]).write_text(block)
        elif language == "python":
            exec(block, variables)
            assert "result" not in variables or variables["result"].success
        for words in commands_in(block) if language == "sh" else ():
            if words[0] not in TESTED_ELSEWHERE:
                done = command_here(capsys, *words)
                assert done.returncode == 0, f"{words}: {done.stderr}"
    return variables


def test_getting_started_and_the_pages_that_go_on_from_it(user_folder, capsys):
    variables = follow(capsys, "getting-started", "predicting", "reviewing", "candidates", "running")
    assert result_of(user_folder / "runs/prices")["nodes"] == 4 and variables["result"].score > 0.8
    assert list(pd.read_csv("predictions.csv").id) == list(range(201, 241)) and len(pd.read_csv("second.csv"))
    assert (user_folder / "agentic_output/answer.md").read_text() == "Those on monthly contracts.\n"
    (user_folder / "agentic_output").rename(user_folder / "first question")


def test_from_a_dataframe_to_a_served_and_explained_model(user_folder, capsys, monkeypatch):
    from dsray.tracking.winner import describe_model

    make_rows(rows=400).drop(columns="id").rename(columns={"y": "price"}).to_csv("homes.csv", index=False)
    if not Path("runs/prices").exists():
        assert command_here(capsys, "run", "house-prices", "--out", "runs/prices").returncode == 0
    # The process that writes to MLflow would do this.
    monkeypatch.setattr("dsray.runs.lifecycle._write_report", lambda folder, _: describe_model(folder.model))
    variables = follow(capsys, "explaining")
    assert variables["y"][-50:].between(variables["low"], variables["high"]).mean() > 0.7
    assert list(variables["ranges"].price_low) == pytest.approx(list(variables["low"]))
    assert list(variables["reasons"].prediction) == pytest.approx(list(variables["prices"]))
    assert "y_high" in pd.read_csv("ranges.csv") and Path("solution.ipynb").exists()


def test_the_forecasters_example_and_the_commands_beside_it(user_folder, capsys):
    rows = make_series(3, 160)[["date", "store", "units"]]
    rows[:-60].to_csv("sales.csv", index=False)
    rows[-60:].to_csv("newer_sales.csv", index=False)
    follow(capsys, "forecasting")
    assert pd.read_csv("forecast.csv").date.min() == "2022-06-12" and "units_q0.9" in pd.read_csv(
        "runs/bands/submission.csv"
    )


def test_a_metric_a_recipe_and_a_strategy_come_from_outside_the_package(user_folder, capsys):
    follow(capsys, "extending", "recipes")
    assert tree_of(user_folder / "runs/template").nodes[1].name == "001 improve: more trees"
    assert (result := result_of(user_folder / "runs/metric"))["metric"] == "shortfall" and result[
        "direction"
    ] == "minimize"
    assert tree_of(user_folder / "runs/recipe").nodes[0].name == "000 draft: upper quartile"
    run = dsray.open_run("runs/strategy")
    held = run.predictions(0)
    error = held.actual - held.predicted
    shortfall = (3 * error.clip(lower=0) - error.clip(upper=0)).mean()
    assert shortfall <= run.leaderboard().score[0] < shortfall * 1.05  # the score's adjustment is cross-fitted
    assert "quantile=0.75" in run.code(0) and "blend" not in set(run.leaderboard().step)


def test_the_agents_page(user_folder, capsys):
    assert follow(capsys, "agents")["result"].output == "Those on monthly contracts."
    assert tree_of(user_folder / "agentic_output").finished == 2
