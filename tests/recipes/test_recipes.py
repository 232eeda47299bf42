"""Every table recipe, with each of its changes, runs and learns on an awkward table."""

import functools

import numpy as np
import pandas as pd
import pytest
from recipe_support import TABLE_RECIPES, TASKS, RecipeSteps, awkward_task, catalog_for, changed_code, loss_of
from support import Story, infer, make_rows

from dsray import DsrayError
from dsray.core.node import Idea, Request
from dsray.operators.recipes import RecipeOperator

QUICK_SETTINGS = {"TREES": 20, "ROUNDS": 50, "NETWORKS": 1, "RETRAIN": False}
QUICK_PARAMS = {"process": {"updates": 15}, "network": {"width": 32, "learning_rate": 0.02}, "periodic": {"width": 32}}


def quick_drafts(catalog):
    return {file: catalog.code(file, one.settings | QUICK_SETTINGS) for file, one in catalog.recipes.items()}


@functools.cache
def changes_for(name):
    recipes = catalog_for(awkward_task(name)).recipes
    return {(file, change.name) for file, one in recipes.items() for change in one.improvements + one.remedies}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TASKS)
def test_every_change_gives_new_code_that_learns(name, tmp_path):
    task = awkward_task(name)
    catalog = catalog_for(task)
    for file, recipe in catalog.recipes.items():
        assert loss_of(catalog.drafts[file], {}, task, tmp_path) < TASKS[name][3], file
        for change in recipe.improvements + recipe.remedies:
            # Each is trained on one of the tasks that it suits.
            suited = [other for other in TASKS if (file, change.name) in changes_for(other)]
            if name != suited[len(file + change.name) % len(suited)]:
                continue
            code = changed_code(catalog, file, change, **QUICK_SETTINGS)
            loss = loss_of(code, QUICK_PARAMS.get(file, {}) | change.params, task, tmp_path)
            assert loss < TASKS[name][3] or (change in recipe.remedies and np.isfinite(loss)), (file, change.name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("metric", "targets"), [("mcrmse", ["y", "z"]), ("auc", ["high", "red"]), ("mape", "y")])
def test_every_draft_learns_several_targets_or_relative_errors(metric, targets, tmp_path):
    rows = make_rows(rows=200).assign(note=lambda rows: "visit number " + rows.id.astype(str))
    rows = rows.assign(z=5 - rows.x, high=rows.y > 10, red=rows.colour == "red")
    unused = {"y", "z", "high", "red"} - set([targets] if metric == "mape" else targets)
    task = infer(rows, target=targets, metric=metric, drop=[*unused, *["note"] * (metric != "auc")])[0]
    catalog = catalog_for(task)
    for file in catalog.drafts:
        loss = loss_of(catalog.drafts[file], {}, task, tmp_path)
        assert loss < {"mcrmse": 0.7, "auc": 0.1, "mape": 0.08}[metric] or file == "text", file


@pytest.mark.filterwarnings("ignore")
def test_every_draft_follows_the_rows_that_weigh_most(tmp_path):
    rows = make_rows(rows=300)
    heavy = rows.id % 2 == 0
    task = infer(rows.assign(y=rows.y + 8 * ~heavy, w=np.where(heavy, 1000, 1)), target="y", weight_column="w")[0]
    catalog = catalog_for(task)
    assert "w" not in task.dataset.train and len(catalog.recipes) > 5
    for file in catalog.drafts:
        assert loss_of(catalog.drafts[file], {}, task, tmp_path) < 2, file  # unweighted: over 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["values", "classes"])
def test_a_large_table_is_predicted_in_parts_and_the_network_takes_a_sample(name, tmp_path):
    task = awkward_task(name)
    catalog = catalog_for(task, ["network"], rows=10**6, numbers=10**4)
    code = catalog.drafts["network"]
    assert "MOST_ROWS = 30000" in code and catalog.recipes["network"].improvements[-2].name == "all the rows"
    settings = catalog.recipes["network"].settings
    codes = (catalog.code("network", settings | {"PREDICT_ROWS": size}) for size in (1000, 7))
    whole, parts = (loss_of(code, {}, task, tmp_path) for code in codes)
    assert "PREDICT_ROWS = 100" in code and parts == pytest.approx(whole, rel=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("problem", ["regression", "multiclass"])
@pytest.mark.parametrize(
    ("options", "facts"), [({"time_column": "day"}, {}), ({"group_column": "shop"}, {}), ({}, {"rows": 40_000})]
)
def test_every_draft_learns_forward_in_time_by_group_and_as_for_a_large_table(problem, options, facts, tmp_path):
    rows = make_rows(problem, 600)
    rows = rows.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.id // 3, "D"), shop=rows.id % 40 * 7)
    task = infer(rows, target="y", **options)[0]
    drafts = quick_drafts(catalog_for(task, **facts))
    assert len(drafts) >= 6 and ("is_group_id" in drafts["lightgbm"]) == ("group_column" in options)
    most = 1.6 if problem == "regression" else 0.42  # guessing gives 2.1 and 0.55
    for name, code in drafts.items():
        assert loss_of(code, QUICK_PARAMS.get(name, {}), task, tmp_path) < most, name


def test_the_tasks_cover_every_recipe():
    used = {file for name in TASKS for file in catalog_for(awkward_task(name)).recipes}
    assert used == set(TABLE_RECIPES) - {"baseline"}


def test_drafts_go_by_gain_for_their_time_and_estimates_learn_the_pace(tmp_path):
    for name, gain, seconds in (("slow", 3, 19), ("quick", 1, 1), ("strong", 4, 3)):
        head = f"name: {name}\ngain: {gain}\nseconds: {seconds}"
        (tmp_path / f"{name}.py.j2").write_text(
            f"{{% block recipe %}}{head}{{% endblock %}}{{% block code %}}{{% endblock %}}"
        )
    catalog = catalog_for(awkward_task("values"), list(map(str, tmp_path.iterdir())))
    assert [recipe.name for recipe in catalog.recipes.values()] == ["strong", "quick", "slow"]
    story, operator = Story(), RecipeOperator(catalog)
    assert [idea.fold_seconds for idea in operator.ideas("draft", None, story.tree)] == [3, 1, 19]
    story.finish(story.request(Request(step="draft", idea=Idea(kind="recipe", name="strong.py.j2"))), 1.0, seconds=6)
    assert [idea.fold_seconds for idea in operator.ideas("draft", None, story.tree)] == [2, 38]


def test_extras_leave_a_short_run_on_a_table_as_it_was_and_join_a_long_one(monkeypatch):
    monkeypatch.setattr("dsray.recipes.catalog.has_extra", lambda extra: True)
    for name in TASKS:
        task = awkward_task(name, 600)
        assert set(catalog_for(task, ["all"], seconds=60).drafts) == set(catalog_for(task).drafts)
    long = catalog_for(task, ["all"], seconds=3600).drafts
    assert set(long) - set(catalog_for(task).drafts) == {"xgboost", "catboost", "tabular_network"}
    assert catalog_for(task, ["catboost"], seconds=60).drafts.keys() == {"catboost"}


def test_a_recipe_without_its_extra_is_skipped_unless_it_is_named(monkeypatch):
    monkeypatch.setattr("dsray.recipes.catalog.has_extra", lambda extra: False)
    task = awkward_task("values")
    assert set(catalog_for(task, ["all"]).drafts) == set(catalog_for(task).drafts)
    with pytest.raises(
        DsrayError, match=r"catboost needs the boosting extra. Run: .* -m pip install 'dsray\[boosting\]'"
    ):
        catalog_for(task, ["all", "catboost"])


@pytest.mark.parametrize(
    ("kind", "message", "remedies"),
    [
        ("timeout", "slow", ["fewer rounds", "half the rows", "a tenth of the rows"]),
        ("memory", "big", ["less memory", "half the rows", "a tenth of the rows"]),
        ("error", "ValueError: odd input", ["safer encoding"]),
        ("error", "ModuleNotFoundError: lightgbm", []),
    ],
)
def test_debugging_tries_each_fitting_remedy_once(kind, message, remedies):
    steps, tried = RecipeSteps(catalog_for(awkward_task("values"), ["lightgbm"])), []
    node = steps.step("draft", None, None, kind=kind, message=message)
    while node := steps.step("debug", node, None, kind=kind, message=message):
        tried.append(node.proposal.title)
    assert tried == remedies


def test_improvements_build_on_their_parent_and_run_out():
    steps = RecipeSteps(catalog_for(awkward_task("values"), ["lightgbm"]))
    draft = steps.step("draft", None, 2.0)
    better = steps.step("improve", draft, 1.0)
    children = list(iter(lambda: steps.step("improve", better, 3.0), None))
    titles = [node.proposal.title for node in (better, *children)]
    assert len(set(titles)) == len(titles) - 1 > 5 and titles[-2:] == ["another seed"] * 2
    losses = {node.proposal.title: node.proposal.state["settings"]["LOSS"] for node in (better, *children)}
    assert losses.pop("Huber loss") == "huber" and set(losses.values()) == {"l1"}
    assert steps.step("draft", None, 1.0) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{% block recipe %}name: a{% endblock %}", "needs a {% block code %}"),
        ("{% block recipe %}nam: a{% endblock %}", "mine.py.j2 is invalid: name: Field required"),
        ("{% block recipe %}name: a{% endblock %}{% block code %}{{ depth }}{% endblock %}", "'depth' is undefined"),
        ("{% block recipe %}{% endblock %}", "None of the chosen recipes suits"),
    ],
)
def test_a_mistake_in_a_template_shows_before_the_run(tmp_path, text, message):
    (tmp_path / "mine.py.j2").write_text(text)
    with pytest.raises(DsrayError, match=message):
        catalog_for(awkward_task("values"), [str(tmp_path / "mine.py.j2")])
