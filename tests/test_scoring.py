import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from support import infer, make_rows, write_task

from dsray.tasks.metrics import METRICS, find_metric
from dsray.tasks.mixing import Mixer, mix
from dsray.tasks.scoring import render_submission, score


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_metrics_agree_with_scikit_learn(seed, classes):
    random = np.random.default_rng(seed)
    truth, decided = (
        np.r_[np.arange(classes), random.integers(0, classes, 40)],
        random.integers(0, classes, 40 + classes),
    )
    chances = random.integers(1, 5, (len(truth), classes)).astype(float)  # few values, so that ranks tie
    chances /= chances.sum(axis=1, keepdims=True)
    chances = chances[:, 1] if classes == 2 else chances
    values, guesses = random.random((2, 30)) * 100
    confusion = [reference.confusion_matrix(truth, decided)]
    cases = {
        "auc": ((truth, chances), reference.roc_auc_score(truth, chances, multi_class="ovr")),
        "logloss": ((truth, chances), reference.log_loss(truth, chances)),
        "accuracy": (confusion, reference.accuracy_score(truth, decided)),
        "f1": (confusion, reference.f1_score(truth, decided, labels=[1], average="macro")),
        "macro_f1": (confusion, reference.f1_score(truth, decided, average="macro")),
        "qwk": (confusion, reference.cohen_kappa_score(truth, decided, weights="quadratic")),
        "rmse": ((values, guesses), reference.root_mean_squared_error(values, guesses)),
        "rmsle": ((values, guesses), reference.root_mean_squared_log_error(values, guesses)),
        "mae": ((values, guesses), reference.mean_absolute_error(values, guesses)),
    }
    assert cases.keys() == METRICS.keys()
    for name, (evidence, expected) in cases.items():
        assert METRICS[name].score(*evidence).value == pytest.approx(expected), name


def test_direction_is_a_fact_of_the_metric():
    maximised = {name for name, metric in METRICS.items() if metric.direction == "maximize"}
    assert maximised == {"auc", "accuracy", "f1", "macro_f1", "qwk"}
    assert [find_metric(name).name for name in ("ROC-AUC", "log_loss", "F1 macro")] == ["auc", "logloss", "macro_f1"]


@pytest.mark.parametrize(("problem", "metric"), [("binary", "f1"), ("ordinal", "qwk")])
def test_fitted_cut_points_rescue_timid_predictions(tmp_path, problem, metric):
    task, _ = infer(write_task(tmp_path, make_rows(problem, 1000)), metric=metric)
    truth = task.labels[task.scored_rows]
    noise = np.random.default_rng(0).normal(scale=0.01, size=len(truth))
    timid = 0.2 + truth * 0.05 + noise  # rounding would put every row in class 0
    assert score(task, task.scored_rows, timid).value > 0.85
    submitted = pd.read_csv(io.StringIO(render_submission(task, task.scored_rows, timid, timid[:40])), dtype=str)
    assert (submitted.y == np.array(task.spec.classes)[truth[:40]]).mean() > 0.7


def test_a_fitted_threshold_earns_nothing_on_noise(tmp_path):
    task, _ = infer(write_task(tmp_path, make_rows("ordinal", 140)), metric="qwk")
    noise = np.random.default_rng(0).normal(2, 0.1, (200, 100))
    assert np.mean([score(task, task.scored_rows, guess).value for guess in noise]) < 0.015


@pytest.mark.parametrize("metric", ["rmse", "rmsle", "mae"])
def test_mixing_averages_independent_errors_and_ignores_junk(tmp_path, metric):
    task, _ = infer(write_task(tmp_path, make_rows(rows=2000)), metric=metric)
    truth = task.labels[task.scored_rows]
    errors = np.random.default_rng(0).normal(size=(2, len(truth)))
    members = [truth + errors[0], truth + errors[1], truth * 1e9]
    mixer = Mixer(task, task.scored_rows, members)
    np.testing.assert_allclose(mixer.weights(), [0.5, 0.5, 0], atol=0.06)
    alone = score(task, task.scored_rows, members[0]).loss
    assert score(task, task.scored_rows, mixer.cross_fitted()).loss < 0.8 * alone


@pytest.mark.parametrize(("metric", "total"), [("logloss", 2), ("auc", 1)])
def test_for_log_loss_independent_evidence_adds_up(tmp_path, metric, total):
    task, _ = infer(write_task(tmp_path, make_rows("binary", 3000)), metric=metric)
    truth = task.labels[task.scored_rows]
    clues = truth - 0.5 + np.random.default_rng(0).normal(size=(2, len(truth)))  # each is its own log odds
    weights = Mixer(task, task.scored_rows, list(1 / (1 + np.exp(-clues)))).weights()
    np.testing.assert_allclose(weights, total / 2, atol=0.15)


def test_a_blend_is_scored_with_weights_from_other_rows(tmp_path):
    task, _ = infer(write_task(tmp_path, make_rows("binary", 140)), metric="logloss")
    members = list(np.random.default_rng(0).random((20, 100)))
    mixer = Mixer(task, task.scored_rows, members)
    in_sample = score(task, task.scored_rows, mix(task, members, mixer.weights())).loss
    assert in_sample < np.log(2) < score(task, task.scored_rows, mixer.cross_fitted()).loss
