"""What every kind of problem must do, from the user's table to the submission and the blend's code."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
from recipe_support import catalog_for, plurals, with_files
from region_support import box_table, mask_table
from support import Story, infer, make_rows, submit, train_here

from dsray import DsrayError
from dsray.core.code.space import complete_params, read_space
from dsray.core.node import Request
from dsray.core.options import Problem
from dsray.core.utils.files import write_durably
from dsray.engine.tables.solution import blend_source
from dsray.journal.folder import RunFolder
from dsray.problems import KINDS, InvalidPredictions
from dsray.scoring.scores import fit_rule, score, score_by_rule
from dsray.tasks.preview import analyse_errors, describe_target, diagnose
from dsray.tasks.task import Task

pytestmark = pytest.mark.filterwarnings("ignore")

# A new kind needs a line here: its rows, and the options that read them.
EXAMPLES = [
    ("binary", make_rows("binary"), {"metric": "logloss"}),
    ("binary", make_rows("binary"), {"metric": "f1"}),
    ("multiclass", make_rows("multiclass"), {}),
    ("multiclass", make_rows("multiclass"), {"metric": "logloss"}),
    ("multilabel", make_rows("binary").assign(z=lambda rows: rows.x < 1), {"target": ["y", "z"]}),
    ("ordinal", make_rows("ordinal"), {}),
    ("regression", make_rows(), {"metric": "rmsle"}),
    ("regression", make_rows().assign(z=lambda rows: rows.x**2), {"target": ["y", "z"]}),
    ("text", plurals(), {}),
    ("ranking", make_rows("ordinal").assign(query_id=lambda rows: rows.id % 30), {}),
    ("survival", make_rows().assign(died=lambda rows: rows.id % 3 > 0), {"target": ["died", "y"]}),
    ("masks", mask_table, {}),
    ("boxes", box_table, {"target": None}),
]


@pytest.fixture(scope="module", params=EXAMPLES, ids=lambda example: example[0])
def task(request, tmp_path_factory):
    name, rows, options = request.param
    task = infer(
        rows(tmp_path_factory.mktemp(name)) if callable(rows) else rows, **{"target": "y", "problem": name} | options
    )[0]
    return with_files(task, tmp_path_factory.mktemp("copies")) if task.media else task


def test_every_kind_is_an_option_and_has_an_example():
    assert set(KINDS) == set(get_args(Problem)) == {example[0] for example in EXAMPLES}


def test_right_predictions_score_perfectly_and_survive_storage(task, tmp_path):
    kind, rows = task.kind, task.scored_rows
    right = kind.perfect_predictions(task.labels[rows]) if kind.is_numeric else task.labels[rows]
    stored = kind.read(kind.check(right, len(rows)).tobytes(), len(rows))
    assert stored.shape == kind.shape(len(rows)) and stored.nbytes <= len(rows) * kind.most_bytes_per_row(task.labels)
    task.save(tmp_path)
    loaded = Task.load(tmp_path)
    assert score(loaded, rows, task.spec.pooling.mix([stored, stored], [0.5, 0.5])).loss < 1e-4
    assert len(loaded.layout.fill(stored, fit_rule(loaded, rows, stored))) == (len(task.dataset.test) or len(rows))
    names = task.spec.classes, task.spec.targets
    for table in (kind.predicted_table(stored, *names), kind.actual_table(task.labels[rows], *names)):
        assert len(table) == len(rows) and table.notna().all(axis=None)
    with pytest.raises(InvalidPredictions, match="expected"):
        kind.check(right[1:], len(rows))


def test_a_recipe_suits_it_and_a_blends_code_gives_what_was_scored(task, tmp_path):
    catalog = catalog_for(task, ["linear", "forest", "analogy", "mask_trees", "box_trees"])
    story, folder, fold, kind = Story(), RunFolder(tmp_path), task.folds[0], task.kind
    quicker = {"PIXELS": 3000} if kind.may_be_empty else {}
    codes = [catalog.code(name, recipe.settings | quicker) for name, recipe in catalog.recipes.items()]
    codes += [codes[0].replace("context.seed", "7")] * (len(codes) == 1)

    def predicted(code):
        return kind.check(train_here(code, task, fold, tmp_path)(task.dataset.train.take(fold.held)), len(fold.held))

    members = [predicted(code) for code in codes]
    assert "`predict`" in kind.instructions() and repr(task.spec.targets[0]) in describe_target(task) + diagnose(task)
    assert "of the loss" in analyse_errors(task, fold.held, members[0]) or not kind.is_numeric
    for code in codes:
        node = story.request(Request(step="draft"), params=complete_params(read_space(code), {}))
        write_durably(folder.code(node), code)
    code = blend_source(folder, story.tree, task, {0: 0.7, 1: 0.3})
    blended, scored = predicted(code), task.spec.pooling.mix(members, [0.7, 0.3])
    if kind.is_numeric:
        assert code.count("class Columns") == code.count("def fit_table") == 1
        np.testing.assert_allclose(blended, scored, atol=1e-6)
    else:
        assert score(task, fold.held, blended).loss == pytest.approx(score(task, fold.held, scored).loss, abs=1e-3)


def test_shares_are_submitted_as_they_are_scored():
    rows = make_rows().assign(y=lambda rows: rows.y / 20, z=lambda rows: 1 - rows.y)
    task = infer(rows, target=["y", "z"], metric="kl")[0]
    submitted = submit(task, np.tile([[-0.2, 0.6]], (len(rows), 1)))[["y", "z"]].astype(float)
    assert (submitted > 0).all(axis=None) and np.allclose(submitted.sum(axis=1), 1)


DAYS = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200), "y": np.arange(200) * 2.0 + 0.5, "x": 1.0})


@pytest.mark.parametrize(("metric", "scale"), [("mase", 2), ("mase@7", 14)])
@pytest.mark.parametrize("options", [{"time_column": "day"}, {"split": "random"}])
def test_mase_is_scaled_by_the_history(metric, scale, options):
    task = infer(DAYS if "split" in options else DAYS[::-1], target="y", metric=metric, **options)[0]
    rows = task.folds[0].held
    assert score(task, rows, task.labels[rows] + 7).value == pytest.approx(7 / scale)


def test_mase_scales_each_group_by_its_own_history_and_refuses_mixed_series():
    shops = pd.concat([DAYS[:20].assign(shop=f"s{k}", y=lambda rows, k=k: rows.y * k) for k in range(1, 11)])
    task = infer(shops, target="y", metric="mase", group_column="shop")[0]
    rows = task.scored_rows
    steps = task.dataset.train.shop.astype(str).str[1:].astype(int).to_numpy()[rows] * 2
    assert score(task, rows, task.labels[rows] + steps * 3).value == pytest.approx(3)
    with pytest.raises(DsrayError, match="one row for each time"):
        infer(shops, target="y", metric="mase", time_column="day")


def test_a_metric_of_your_own_can_see_the_groups_and_the_history():
    def worst_group(y_true, y_pred, groups, y_train):
        return pd.Series(abs(y_true - y_pred)).groupby(groups).mean().max() / len(y_train)

    rows = make_rows().assign(shop=lambda rows: rows.id % 12)
    task = infer(rows, target="y", metric=worst_group, group_column="shop")[0]
    held = task.scored_rows
    off = 5.0 * (task.dataset.splitter.groups[held] == 3)
    assert score_by_rule(task, held, task.labels[held] + off, None).value == pytest.approx(5 / 240)
    with pytest.raises(DsrayError, match="--group-column"):
        infer(make_rows(), target="y", metric=worst_group)
