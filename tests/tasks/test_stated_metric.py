"""The metric is the one that the description states, or the run doesn't start."""

import numpy as np
import pytest
from support import infer, make_rows, write_task

from dsray import DsrayError
from dsray.core.options import TaskOptions
from dsray.metrics.description import stated_metrics
from dsray.tasks.scripts import read_script_task

SECTION = (
    "# Task\n\nWe want high accuracy.\n\n## Evaluation\n\n{}\n\n## Data\n\nThe RMSE of our old model is in a file."
)


@pytest.mark.parametrize(
    ("text", "metric"),
    [
        ("We use [log loss](http://a.example/accuracy).", "logloss"),
        ("Scored on Root-Mean-Squared-Error (RMSE) between the logarithm of the prediction and of the price.", "rmsle"),
        ("The metric is the Root Mean Squared Logarithmic Error.", "rmsle"),
        ("Scored on RMSE. The server logs are attached.", "rmse"),
        ("Last year's model had a poor AUC. Entries are ranked by **mean absolute error**.", "mae"),
        ("Evaluated using the macro-averaged F1 score.", "macro_f1"),
        ("Scored by F1, weighted-averaged over the classes.", "weighted_f1"),
        ("Scored by the weighted F1 score.", "weighted_f1"),
        ("Your score is the percentage of passengers you correctly predict.", "accuracy"),
        ("Evaluated on balanced accuracy.", "balanced_accuracy"),
        ("Evaluated according to the Mean Average Precision @ 3 (MAP@3).", "map@3"),
        ("Scored on the mean column-wise ROC AUC.", "auc"),
        ("Scored on MCRMSE.", "rmse"),
        ("Scored on symmetric mean absolute percentage error.", "smape"),
        ("Scored on the Normalized Gini Coefficient.", "gini"),
        ("Scored on Spearman's rank correlation.", "spearman"),
        ("Submissions are evaluated on the F2 score, which weighs recall above precision.", "f2"),
        ("Scored by the F-beta score with beta = 0.5.", "f0.5"),
        ("Scored by the F1 score, the harmonic mean of precision and recall.", "f1"),
        ("Scored by pinball loss at the 0.9 quantile.", "pinball@0.9"),
        ("The metric is the quantile loss for the 75th percentile.", "pinball@0.75"),
        ("Forecasts are scored by MASE with a seasonal period of 12.", "mase@12"),
        ("As in the M5 competition, forecasts are scored by RMSSE.", "rmsse"),
        ("Scored by Root Mean Square Percentage Error (RMSPE).", "rmspe"),
        ("Scored by the Brier score.", "brier"),
        ("Scored by the Brier score, which is the mean squared error of the probabilities.", "brier"),
        ("Scored by recall.", "recall"),
        ("Scored by the median absolute error.", "median_ae"),
        ("Scored by top-3 accuracy.", "top_3_accuracy"),
        ("Scored by top five accuracy.", "top_5_accuracy"),
        ("Scored by weighted mean absolute error (WMAE).", "weighted_mae"),
        ("Scored by Cohen's kappa.", "kappa"),
        ("Scored by Cohen's kappa with quadratic weights.", "qwk"),
        ("Accuracy would mislead, so we score by AUC.", "auc"),
        ("Accuracy is misleading here. Submissions are scored by log loss.", "logloss"),
        ("We don't use RMSE. The metric is MAE.", "mae"),
        ("Submissions are scored by MAE, not RMSE.", "mae"),
        ("Rather than accuracy, we use balanced accuracy.", "balanced_accuracy"),
        ("Submissions are not scored by AUC but by log loss.", "logloss"),
        ("Because RMSE punishes outliers too much, submissions are scored by MAE.", "mae"),
        ("RMSE punishes outliers, so we use MAE.", "mae"),
        ("Scored by AUC. Ties are broken by log loss.", "auc"),
        ("Scored by AUC. We also report accuracy and F1 for reference.", "auc"),
        ("Submissions are scored on the hidden test set. We use the Matthews correlation.", "mcc"),
        ("Scored by MAE, and don't round your predictions.", "mae"),
    ],
)
def test_the_stated_metric(text, metric):
    for description in (text, SECTION.format(text)):
        assert [mention.metric for mention in stated_metrics(description).mentions] == [metric]


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("regression", "Scored on MRR.", "'MRR', which dsray lacks"),
        ("regression", "Submissions are scored by the mean angular error.", "no metric that dsray knows"),
        ("regression", "Scored by pinball loss.", "without a number"),
        ("regression", "Scored by RMSE and MAE.", "several metrics: 'RMSE', 'MAE'"),
        ("regression", "Scored by weighted MAE.", "--weight-column"),
        ("regression", "Submissions are scored by accuracy.", "can't score the target"),
        ("binary", "Scored by the weighted AUC.", "'weighted AUC'"),
        ("binary", "Scored by accuracy and AUC.", "several metrics"),
        ("binary", "Scored by AUC and accuracy.", "several metrics"),
        ("binary", "Entries are ranked by the money that they save. Accuracy helps.", "no metric that dsray knows"),
    ],
)
def test_a_metric_in_doubt_stops_the_run(tmp_path, kind, text, message):
    for description in (text, SECTION.format(text)):
        with pytest.raises(DsrayError, match=message) as raised:
            infer(write_task(tmp_path, make_rows(kind), description))
        assert "--metric" in str(raised.value)
    assert infer(tmp_path, metric="gini")[0].spec.metric == "gini"


@pytest.mark.parametrize(
    "text",
    ["The sensor's accuracy is poor.", "Applicants are ranked by income.", "Recall that a product recall is costly."],
)
def test_prose_states_no_metric(tmp_path, text):
    assert infer(write_task(tmp_path, make_rows("binary"), text, {"y": 0.5}))[0].spec.metric == "auc"


def test_a_weighted_metric_takes_the_rows_weights(tmp_path):
    task, _ = infer(write_task(tmp_path, description="Scored by WMAE."), weight_column="count")
    assert task.spec.metric == "mae" and task.weights is not None


@pytest.mark.parametrize(("metric", "positive"), [("f1", "fraud"), ("recall", "fraud"), ("auc", "legit")])
def test_the_class_to_find_is_the_rarer_one(metric, positive):
    rows = make_rows().assign(y=lambda rows: np.where(rows.x > 1, "fraud", "legit"))
    assert infer(rows, target="y", metric=metric)[0].spec.classes[1] == positive


@pytest.mark.parametrize(
    ("goal", "direction"),
    [
        ("Locate each phone with high accuracy. Submissions are scored by the mean distance to the truth.", "minimize"),
        ("Accuracy of the map varies. Find a short tour: lower is better.", "minimize"),
        ("## Evaluation\n\nThe Dice coefficient.", "maximize"),
        ("Scored by top-5 error.", "minimize"),
        ("Scored by RMSE.", "minimize"),
        ("Submissions are scored by our formula.", None),
    ],
)
def test_the_direction_of_a_free_scripts_score(goal, direction):
    if direction:
        assert read_script_task(None, goal, TaskOptions())[0].direction == direction
    else:
        with pytest.raises(DsrayError, match="--direction"):
            read_script_task(None, goal, TaskOptions())
