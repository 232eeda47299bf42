"""Recipes train for the task's metric, keep each target's checkpoint apart, and bound their size."""

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from recipe_support import TABLE_RECIPES, catalog_for
from support import infer, make_rows, train_here

pytestmark = pytest.mark.filterwarnings("ignore")


def test_under_a_pinball_loss_every_draft_predicts_the_quantile(tmp_path):
    rows = make_rows(rows=1500)
    rows["y"] += np.random.default_rng(1).exponential(3, len(rows))
    task = infer(rows, target="y", metric="pinball@0.9", folds=2)[0]
    fold, learners = task.folds[0], catalog_for(task)
    codes = list(learners.drafts.values())
    constant = catalog_for(task, TABLE_RECIPES, flat=True)
    assert len(codes) >= 3
    for code in (*codes, constant.drafts["baseline"]):
        predicted = train_here(code, task, fold, tmp_path)(task.dataset.train.take(fold.held))
        assert 0.84 < np.mean(task.labels[fold.held] <= predicted.ravel()) < 0.95, code[:60]


def test_each_target_has_a_scratch_folder_of_its_own(tmp_path):
    task = infer(make_rows().assign(z=lambda rows: 5 - rows.x), target=["y", "z"])[0]
    catalog = catalog_for(task, ["linear"])
    leaves_a_checkpoint = """
def train(X, y, context):
    with (context.scratch / "checkpoint").open("a") as checkpoint:
        checkpoint.write("x")
    return lambda rows: np.zeros(len(rows))
"""
    for _ in ("first try", "retry"):
        train_here(catalog.drafts["linear"] + leaves_a_checkpoint, task, task.folds[0], tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("checkpoint")] == ["xx", "xx"]


def test_a_forest_of_many_classes_stays_small(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.random(4000), "z": random.random(4000), "y": np.arange(4000) % 200})
    task = infer(rows, target="y", metric="logloss")[0]
    catalog = catalog_for(task, ["forest"])
    predict = train_here(catalog.drafts["forest"], task, task.folds[0], tmp_path)
    sizes = []
    cloudpickle.dumps(predict, protocol=5, buffer_callback=lambda array: sizes.append(array.raw().nbytes))
    assert 1e7 < sum(sizes) < 2e8  # unbounded: 700 MB
