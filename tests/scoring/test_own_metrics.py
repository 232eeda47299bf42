"""A user's own metric shapes the predictions: through the recipes' loss, the blend and a last adjustment."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import RepeatedKFold
from support import infer, make_rows

from dsray.recipes.profile import profile_of
from dsray.scoring.blending import Mixer
from dsray.scoring.scores import cross_fit_parts, fit_adjustment, score

RANDOM = np.random.default_rng(0)
SIZES = RANDOM.uniform(1, 10, 1500)
ROWS = pd.DataFrame({"x": SIZES, "y": SIZES * RANDOM.lognormal(0, 0.2, 1500)})


def shortfall(y_true, y_pred):
    return np.mean(np.where(y_true > y_pred, 9, 1) * (y_true - y_pred) ** 2)


@pytest.mark.parametrize(
    ("metric", "like"),
    [
        (lambda a, b: metrics.mean_pinball_loss(a, b, alpha=0.9), "pinball@0.9"),
        (lambda a, b: -np.sum(3 * np.maximum(a - b, 0) + np.maximum(b - a, 0)), "pinball@0.75"),
        (metrics.r2_score, "rmse"),
        (metrics.mean_absolute_error, "mae"),
        (metrics.mean_squared_log_error, "rmsle"),
        (metrics.mean_absolute_percentage_error, "mape"),
        (shortfall, None),
        (metrics.median_absolute_error, None),
    ],
)
def test_recipes_get_the_loss_that_ranks_alike(metric, like):
    task, _ = infer(ROWS, target="y", metric=metric)
    assert task.spec.own_metric.like == like and profile_of(task).metric == (like or task.spec.metric)


def test_log_loss_is_recognised_and_other_probability_metrics_are_adjusted():
    rows = make_rows("binary", 1000)
    assert infer(rows, target="y", metric=metrics.log_loss)[0].spec.pooling.name == "odds"
    task, _ = infer(rows, target="y", metric=lambda a, p: -np.mean(5 * a * np.log(p) + (1 - a) * np.log(1 - p)))
    rate = np.full(1000, task.labels.mean())
    assert fit_adjustment(task, np.arange(1000), rate).shift == pytest.approx(np.log(5), abs=0.1)


@pytest.mark.parametrize("metric", ["pinball@0.9", lambda a, b: metrics.mean_pinball_loss(a, b, alpha=0.9)])
def test_a_median_is_scaled_up_to_the_quantile(metric):
    task, _ = infer(ROWS, target="y", metric=metric)
    rows, median = task.scored_rows, task.dataset.train.x.to_numpy()[task.scored_rows]
    adjusted = fit_adjustment(task, rows, median).apply(median)
    assert (task.labels[rows] < adjusted).mean() == pytest.approx(0.9, abs=0.02)
    fitted = metrics.mean_pinball_loss(task.labels[rows], adjusted, alpha=0.9)
    assert fitted < score(task, rows, median).value < 1.02 * fitted, "it is scored on rows that it was not fitted to"


def test_the_blend_follows_the_metric():
    def large_rows_only(y_true, y_pred):
        return np.mean((y_true > 7) * (y_true - y_pred) ** 2)

    task, _ = infer(ROWS, target="y", metric=large_rows_only)
    truth, noise = task.labels[task.scored_rows], RANDOM.normal(size=1500)
    members = [truth + noise * (truth > 7), truth + 3 * noise[::-1] * (truth <= 7)]
    assert Mixer(task, task.scored_rows, members).weights()[1] > 0.9


def test_a_repeated_splitter_counts_every_repeat():
    task, _ = infer(ROWS, target="y", splitter=RepeatedKFold(n_splits=3, n_repeats=2, random_state=0))
    assert len(task.folds) == 6 and set(np.bincount(task.scored_rows)) == {2}
    assert list(task.layout.fill(task.labels[task.scored_rows], None).y) == list(ROWS.y)
    parts = [set(task.scored_rows[part]) for part in cross_fit_parts(task.scored_rows)]
    assert sum(map(len, parts)) == 1500
