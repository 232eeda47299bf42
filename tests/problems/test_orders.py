"""Ranking within queries, and survival: how they are recognised, scored, learned and submitted."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from recipe_support import catalog_for, changed_code, loss_of
from sklearn.metrics import average_precision_score, ndcg_score
from support import facts, infer, make_rows, submit, write_task

from dsray import DsrayError
from dsray.core.options import TaskOptions
from dsray.core.targets.survival import cox_terms, observed_risks
from dsray.data.findings import Findings
from dsray.data.tables import from_frame
from dsray.metrics.catalog import find_metric
from dsray.predictor.evaluation import evaluate, labelled_rows

pytestmark = pytest.mark.filterwarnings("ignore")


def searches():
    return make_rows("ordinal").assign(y=lambda rows: rows.y - 1, srch_id=lambda rows: (rows.id - 1) // 8)


def patients(folder, name="status", values=(0, 1), sample="prediction"):
    rows, random = make_rows(), np.random.default_rng(0)
    times, last_seen = random.exponential(np.exp(-2 * rows.x)), random.exponential(4, len(rows))
    rows = rows.assign(y=np.minimum(times, last_seen).round(4), **{name: np.array(values)[(times < last_seen) * 1]})
    write_task(folder, rows, "Submissions are scored by the concordance index.", {sample: 0.5})
    pd.read_csv(folder / "test.csv").drop(columns=name).to_csv(folder / "test.csv", index=False)
    return rows[:-40].assign(came=(times < last_seen)[:-40])


def test_ranking_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    grades, scores = random.integers(0, 4, (20, 9)).astype(float), random.random((20, 9))
    order, queries = random.permutation(180), np.arange(20).repeat(9) * 3

    def value(name):
        return find_metric(name).score(grades.ravel()[order], scores.ravel()[order], None, groups=queries[order]).value

    assert value("NDCG@3") == pytest.approx(ndcg_score(2**grades - 1, scores, k=3))
    assert value("linear_ndcg") == pytest.approx(ndcg_score(grades, scores))
    assert value("query_map") == pytest.approx(average_precision_score(grades > 0, scores, average="samples"))


def test_concordance_counts_the_pairs_that_can_be_compared():
    random = np.random.default_rng(0)
    for rows in (2, 9, 120):
        times, came, risks = random.integers(0, 12, rows), np.arange(rows) % 3 < 2, random.integers(0, 9, rows)
        weights = random.random(rows)
        is_first = (times[:, None] < times) | ((times[:, None] == times) & ~came)
        pairs = came[:, None] * is_first * np.outer(weights, weights)
        expected = (pairs * (np.sign(risks[:, None] - risks) + 1) / 2).sum() / pairs.sum()
        assert find_metric("C-index").score(np.column_stack([times, came]), risks, weights).value == pytest.approx(
            expected
        )


def test_risks_follow_kaplan_and_meier_and_coxs_slope_follows_its_loss():
    outcomes, scores, weights = (
        np.array([[1, 1], [2, 0], [3, 1], [3, 0.0]]),
        np.array([0.3, -1, 2, 0]),
        np.arange(1.0, 5),
    )
    np.testing.assert_allclose(observed_risks(outcomes), [0.875, 0.375, 0.5625, 0.1875])
    loss, expected = cox_terms(scores, outcomes, weights)
    slopes = [(cox_terms(scores + step, outcomes, weights)[0] - loss) / 1e-6 for step in np.eye(4) * 1e-6]
    np.testing.assert_allclose(slopes, weights * (expected - outcomes[:, 1]), atol=1e-4)


@pytest.mark.parametrize(
    ("said", "metric", "relevant"),
    [
        ("Normalized Discounted Cumulative Gain (NDCG) at 5", "ndcg@5", None),
        ("NDCG@k, where k = 3", "ndcg@3", None),
        ("the mean average precision of the searches", "query_map", 2),
        ("MAP@4", "query_map@4", 2),
    ],
)
def test_a_ranking_metric_finds_the_queries_and_keeps_each_in_one_fold(tmp_path, said, metric, relevant):
    rows = searches().assign(**{"y": (searches().y > relevant) * 1} if relevant else {})
    task, summary = infer(write_task(tmp_path, rows, f"Submissions are scored by {said}.", {"score": 0}))
    assert (summary.metric, facts(summary)["validation"]) == (metric, "5 folds, grouped by srch_id")
    assert "your option" not in str(summary.findings)
    assert submit(task, np.linspace(0, 1, 40)).score.nunique() == 40
    with pytest.raises(DsrayError, match="each row's query"):
        infer(rows.drop(columns="srch_id"), target="y", metric="ndcg")


@pytest.mark.parametrize(
    ("name", "values", "event"),
    [
        ("status", (0, 1), None),
        ("efs", ("Censoring", "Event"), None),
        ("status", (1, 2), "2"),
        ("censored", (1, 0), "0"),
    ],
)
def test_the_event_is_read_where_it_is_clear_and_asked_for_where_not(tmp_path, name, values, event):
    rows = patients(tmp_path, name, values)
    if event:
        with pytest.raises(DsrayError, match="says that the event came"):
            infer(tmp_path)
    task = infer(tmp_path, positive_label=event)[0]
    np.testing.assert_array_equal(task.labels, rows[["y", "came"]].to_numpy(float)[task.file_rows])


@pytest.mark.parametrize(("column", "first"), [("prediction", "0.9"), ("survival_time", "0.09")])
def test_a_column_for_times_gets_scores_that_fall_with_the_risk(tmp_path, column, first):
    patients(tmp_path, sample=column)
    assert submit(infer(tmp_path)[0], np.full(40, 0.9))[column][0].startswith(first)


@pytest.mark.parametrize("problem", ["ranking", "survival"])
def test_their_own_recipes_learn_and_so_do_those_of_regression(tmp_path, problem):
    if problem == "survival":
        patients(tmp_path)
    task = infer(tmp_path)[0] if problem == "survival" else infer(searches(), target="y", metric="ndcg")[0]
    own = ["cox", "boosted_cox"] if problem == "survival" else ["lambdarank"]
    catalog = catalog_for(task, [*own, "stacked", "process", "lasso", "kernel", "network"])
    assert next(iter(catalog.drafts)) in own
    codes = [changed_code(catalog, name, change) for name in own for change in catalog.recipes[name].improvements[:2]]
    for code in (*catalog.drafts.values(), *codes):
        assert loss_of(code, {}, task, tmp_path) < (0.27 if problem == "survival" else 0.08)


def test_new_rows_are_scored_within_their_queries(tmp_path):
    rows = searches()
    card = SimpleNamespace(task=infer(rows, target="y", metric="ndcg@3")[0].spec, decision_rule=None, score=None)

    def score(rows, predicted):
        table, truth = labelled_rows(from_frame("new", rows), card.task, TaskOptions(), Findings())
        return evaluate(card, tmp_path / "none", table, rows, truth, predicted.to_numpy(float), Findings())["score"]

    assert score(rows, rows.y - 10 * rows.srch_id) == 1 > score(rows, -rows.y)
    with pytest.raises(DsrayError, match="lacks 'srch_id'"):
        score(rows.drop(columns="srch_id"), rows.y)
