from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference
from support import facts, infer, make_rows, submit, write_task

from dsray import DsrayError
from dsray.metrics.catalog import METRICS, find_metric
from dsray.metrics.tallies import tally
from dsray.scoring.blending import Mixer
from dsray.scoring.scores import score
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task


def smape(truth, guesses, sample_weight):
    return np.average(abs(truth - guesses) / ((truth + guesses) / 2), axis=0, weights=sample_weight).mean()


def by_column(function):
    def averaged(truth, guesses, sample_weight):
        pairs = zip(truth.reshape(len(truth), -1).T, guesses.reshape(len(truth), -1).T, strict=True)
        return np.mean([function(*pair, sample_weight) for pair in pairs])

    return averaged


def correlation(function):
    """A whole weight counts as that many copies of the row."""
    return by_column(lambda y, p, w: function(*(np.repeat(v, 1 if w is None else w) for v in (y, p))).statistic)


def f_scores(name, function):
    averages = {f"{way}_{name}": partial(function, average=way) for way in ("macro", "micro", "weighted")}
    return {name: partial(function, labels=[1], average="macro"), **averages}


REFERENCE = {
    "auc": partial(reference.roc_auc_score, multi_class="ovr"),
    "gini": lambda *given, **more: 2 * reference.roc_auc_score(*given, multi_class="ovr", **more) - 1,
    "average_precision": reference.average_precision_score,
    "logloss": reference.log_loss,
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
    "brier": reference.brier_score_loss,
    **f_scores("f1", reference.f1_score),
    **f_scores("f2", partial(reference.fbeta_score, beta=2)),
    **f_scores("f0.5", partial(reference.fbeta_score, beta=0.5)),
    **f_scores("precision", partial(reference.precision_score, zero_division=0)),
    **f_scores("recall", reference.recall_score),
    "kappa": reference.cohen_kappa_score,
    "linear_kappa": partial(reference.cohen_kappa_score, weights="linear"),
    "mcc": reference.matthews_corrcoef,
    "qwk": partial(reference.cohen_kappa_score, weights="quadratic"),
    "rmse": reference.root_mean_squared_error,
    "rmsle": reference.root_mean_squared_log_error,
    "mae": reference.mean_absolute_error,
    "mape": reference.mean_absolute_percentage_error,
    "smape": smape,
    "r2": reference.r2_score,
    "rmspe": by_column(lambda y, p, w: np.average(((y - p) / y) ** 2, weights=w) ** 0.5),
    "wape": by_column(lambda y, p, w: np.average(abs(y - p), weights=w) / np.average(y, weights=w)),
    "median_ae": reference.median_absolute_error,
    "pinball@0.9": partial(reference.mean_pinball_loss, alpha=0.9),
    "pearson": correlation(stats.pearsonr),
    "spearman": correlation(stats.spearmanr),
}


def value_of(metric, truth, predicted, weights, classes=2):
    evidence = [tally(truth, predicted, weights, classes)] if metric.tallied else (truth, predicted, weights)
    return metric.score(*evidence).value


@given(st.integers(0, 10_000), st.integers(2, 5), st.booleans())
def test_metrics_agree_with_scikit_learn(seed, classes, weighted):
    random = np.random.default_rng(seed)
    truth = np.r_[np.arange(classes), random.integers(0, classes, 40 - classes)]
    probabilities = random.integers(1, 5, (40, classes)).astype(float)  # few values, so that ranks tie
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    cases = {
        "probabilities": (truth, probabilities[:, 1] if classes == 2 else probabilities),
        "labels": (truth, random.integers(0, classes, 40)),
        "values": random.random((2, 40) if classes == 2 else (2, 40, classes)) * 100,
    }
    weights = np.r_[1, 2 * random.integers(1, 4, 39)] if weighted else None  # an odd sum has one median
    for name, metric in ((name, find_metric(name)) for name in REFERENCE):
        expected = REFERENCE[name](*cases[metric.reads], sample_weight=weights)
        assert value_of(metric, *cases[metric.reads], weights, classes) == pytest.approx(expected), name


@given(st.integers(0, 10_000))
def test_several_labels_are_scored_column_by_column(seed):
    random = np.random.default_rng(seed)
    truth, weights = np.r_[np.eye(3, dtype=int), random.integers(0, 2, (27, 3))], random.random(30)
    probabilities = random.random((30, 3))
    for name in ("auc", "average_precision", "logloss", "balanced_accuracy", "mcc", "f1", "macro_f1", "micro_f1"):
        given = (probabilities > 0.5).astype(int) if METRICS[name].tallied else probabilities
        columns = [REFERENCE[name](truth[:, k], given[:, k], sample_weight=weights) for k in range(3)]
        expected = REFERENCE[name](truth, given, sample_weight=weights) if "_f1" in name else np.mean(columns)
        assert value_of(METRICS[name], truth, given, weights) == pytest.approx(expected), name


def test_the_metrics_with_shapes_of_their_own():
    random = np.random.default_rng(0)
    truth, probabilities, weights = np.arange(40) % 5, random.dirichlet(np.full(5, 9), 40), random.random(40)
    top = reference.top_k_accuracy_score(truth, probabilities, k=3, sample_weight=weights)
    assert value_of(find_metric("top-3 accuracy"), truth, probabilities, weights) == pytest.approx(top)
    shares = np.r_[np.eye(5), random.dirichlet(np.ones(5), 35)]
    divergence = stats.entropy(shares, probabilities, axis=1).mean()
    assert value_of(METRICS["kl"], shares, probabilities * 2, None) == pytest.approx(divergence)
    tied = random.integers(0, 9, 40) + truth
    for name, function in (("kendall", stats.kendalltau), ("spearman", stats.spearmanr)):
        assert value_of(METRICS[name], truth, tied, None) == pytest.approx(function(truth, tied).statistic)
        assert value_of(METRICS[name], truth, np.ones(40), None) == 0
    assert value_of(METRICS["rmspe"], np.array([0.0, 10, 20]), np.array([5.0, 11, 18]), None) == pytest.approx(0.1)
    marks, decided = random.integers(0, 2, (2, 40, 4))
    for way in ("macro", "micro", "weighted", "samples"):
        expected = reference.fbeta_score(marks, decided, beta=2, average=way, sample_weight=weights, zero_division=0)
        assert value_of(find_metric(f"f2_{way}"), marks, decided, weights) == pytest.approx(expected), way


def test_map_at_k_and_the_gini_of_values():
    probabilities = np.array([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2], [0.5, 0.3, 0.2]])
    assert value_of(find_metric("MAP@2"), np.arange(3), probabilities, None) == pytest.approx((1 + 1 / 2 + 0) / 3)
    sets = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0]])
    assert value_of(find_metric("map@3"), sets, probabilities, None) == pytest.approx((5 / 6 + 7 / 12 + 0) / 3)
    claims = np.array([0.0, 1, 3, 6])
    assert [value_of(METRICS["gini"], claims, order, None) for order in (claims**2, -claims)] == [1, -1]
    assert value_of(METRICS["gini"], claims, np.array([0, 1, 3, 2]), None) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("problem", "function", "reads", "direction"),
    [
        ("binary", reference.brier_score_loss, "probabilities", "minimize"),
        ("binary", reference.f1_score, "labels", "maximize"),
        ("multiclass", lambda truth, guess: 100 * np.mean(truth == guess), "labels", "maximize"),
        ("regression", reference.median_absolute_error, "values", "minimize"),
    ],
)
def test_a_function_is_a_metric_and_survives_storing(tmp_path, problem, function, reads, direction):
    task, summary = infer(make_rows(problem), target="y", metric=function)
    assert (task.metric.reads, summary.direction) == (reads, direction)
    truth = task.labels[task.scored_rows]
    right = np.eye(3)[truth] if problem == "multiclass" else truth.astype(float)
    task.save(tmp_path)
    scores = [score(Task.load(tmp_path), task.scored_rows, guess) for guess in (right, right[::-1])]
    assert scores[0].value == pytest.approx(function(truth, truth)) and scores[0].loss < 1e-6 < scores[1].loss


def test_a_metric_in_a_file_and_its_mistakes(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def worst(y, p):\n    assert p.min() > 0, 'negative'\n    return abs(y - p).max()\n")
    task, summary = infer(make_rows(), target="y", metric=f"{file}:worst", direction="maximize")
    assert facts(summary)["metric"] == "worst, maximize" and "would minimize worst" in summary.warnings[0]
    with pytest.raises(MetricFailed, match="AssertionError: negative"):
        score(task, task.scored_rows, -task.labels)
    for options, message in [
        ({"metric": f"{file}:worts"}, "Did you mean 'worst'"),
        ({"metric": f"{file}:worst", "weight_column": "id"}, "sample_weight"),
        ({"metric": lambda truth, guess: 1}, "the same score"),
        ({"metric": lambda truth: 1}, "raised TypeError"),
        ({"metric": "rmse", "direction": "maximize"}, "metric of your own"),
    ]:
        with pytest.raises(DsrayError, match=message):
            infer(make_rows(), target="y", **options)


def test_direction_is_a_fact_of_the_metric():
    minimised = {name for name, metric in METRICS.items() if metric.direction == "minimize"}
    errors = {"rmse", "rmsle", "rmspe", "mae", "mape", "smape", "wape", "mase", "rmsse", "median_ae"}
    assert minimised == {"logloss", "brier", "kl", "edit_distance", *errors}
    assert all(find_metric(name) is metric for name, metric in METRICS.items())
    assert [find_metric(name).name for name in ("mean_auc", "MCRMSLE", "R²")] == ["auc", "rmsle", "r2"]
    assert [find_metric(name).name for name in ("ROC-AUC", "log_loss", "F1 macro")] == ["auc", "logloss", "macro_f1"]


@pytest.mark.parametrize(
    ("problem", "metric"), [("binary", "f1"), ("binary", "mcc"), ("binary", "balanced_accuracy"), ("ordinal", "qwk")]
)
def test_fitted_cut_points_rescue_timid_predictions(tmp_path, problem, metric):
    task, _ = infer(write_task(tmp_path, make_rows(problem, 1000)), metric=metric)
    truth = task.labels[task.scored_rows]
    noise = np.random.default_rng(0).normal(scale=0.01, size=len(truth))
    timid = 0.2 + truth * 0.05 + noise  # rounding would put every row in class 0
    assert score(task, task.scored_rows, timid).value > 0.85
    submitted = submit(task, timid[:40], timid)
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
    in_sample = score(task, task.scored_rows, task.spec.pooling.mix(members, mixer.weights())).loss
    assert in_sample < np.log(2) < score(task, task.scored_rows, mixer.cross_fitted()).loss
