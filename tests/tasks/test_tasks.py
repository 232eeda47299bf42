"""What is inferred from a task's files, and how options override it."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from support import facts, infer, make_rows, submit, write_task

from dsray import DsrayError
from dsray.tasks.task import Task


@pytest.mark.parametrize(
    ("kind", "description", "sample", "problem", "metric"),
    [
        ("binary", "Scored on the area under the ROC curve.", {"y": 0.5}, "binary", "auc"),
        ("binary", "", {"y": 0.5}, "binary", "auc"),
        ("binary", "", {"y": "no"}, "binary", "accuracy"),
        ("multiclass", "", {"top": 0.3, "low": 0.3, "mid": 0.3}, "multiclass", "logloss"),
        ("multiclass", "Evaluated on the F1 score.", None, "multiclass", "macro_f1"),
        ("ordinal", "Evaluated by quadratic weighted kappa.", None, "ordinal", "qwk"),
        ("ordinal", "Evaluated by RMSE.", None, "regression", "rmse"),
        ("ordinal", "", {"y": 2.7}, "regression", "rmse"),
        ("regression", "We care about accuracy.", None, "regression", "rmse"),
    ],
)
def test_problem_and_metric(tmp_path, kind, description, sample, problem, metric):
    task, summary = infer(write_task(tmp_path, make_rows(kind), description, sample))
    assert (*task.spec.targets, task.spec.problem, task.spec.metric) == ("y", problem, metric)
    assert list(task.dataset.train) == list(task.dataset.test) == ["x", "count", "colour"]
    assert facts(summary)["id"] == "id" and all(finding.source for finding in summary.findings)


def test_all_layouts_give_the_same_task(tmp_path):
    public = write_task(tmp_path / "bench/prepared/public")
    write_task(tmp_path / "bench/prepared/private", make_rows("binary"))
    renamed = shutil.copytree(public, tmp_path / "renamed")
    (renamed / "train.csv").rename(renamed / "Train.CSV")
    pd.read_csv(renamed / "sample_submission.csv").to_csv(renamed / "sampleSubmission.csv.zip", index=False)
    (renamed / "sample_submission.csv").unlink()
    test = pd.read_csv(renamed / "test.csv")
    test[test.columns[::-1]].rename(columns=str.upper).assign(y=0).to_csv(renamed / "test.csv", index=False, sep="\t")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "bench")
    sources = [public, public.parent, tmp_path / "bench", renamed, archive]
    assert len({infer(source)[1].fingerprint for source in sources}) == 1


def test_spellings_of_a_category_or_label_are_one():
    clean = make_rows("binary").assign(code=["aB", "Ab"] * 120)
    typed = clean.assign(colour=clean.colour.mask(clean.id % 7 == 0, clean.colour.str.upper()))
    typed["y"] = clean.y.mask(clean.id % 5 == 0, clean.y.str.title())
    task, summary = infer(typed, target="y")
    assert summary.fingerprint == infer(clean, target="y")[1].fingerprint
    assert task.spec.classes == ["no", "yes"] and task.dataset.train.code.nunique() == 2


def test_a_private_folder_is_never_read(tmp_path):
    write_task(tmp_path / "task/private")
    for source in (tmp_path / "task", shutil.make_archive(tmp_path / "task", "zip", tmp_path / "task")):
        with pytest.raises(DsrayError, match="no training table"):
            infer(source)


def test_a_zip_cannot_write_outside_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "task.zip", "w") as archive:
        archive.writestr("train.csv", make_rows().to_csv(index=False))
        archive.writestr(f"../../..{tmp_path}/escaped.csv", "a\n1\n")
    assert len(infer(tmp_path / "task.zip", target="y")[0].labels) == 240
    assert not (tmp_path / "escaped.csv").exists()


def test_options_override_what_is_inferred(tmp_path):
    write_task(tmp_path, make_rows("ordinal").assign(key=lambda rows: rows.id * 7), "Scored on RMSE.")
    for role, name in (("train", "a.csv"), ("test", "b.csv")):
        (tmp_path / f"{role}.csv").rename(tmp_path / name)
    pd.read_csv(tmp_path / "b.csv")[["key"]].assign(count=0).to_csv(tmp_path / "c.csv", index=False)
    files = {"train": "a.csv", "test": "b.csv", "sample": "c.csv"}
    task, _ = infer(tmp_path, **files, target="COUNT", id="key", problem="multiclass", metric="mcc", folds=3)
    assert (*task.spec.targets, task.spec.problem, len(task.folds)) == ("count", "multiclass", 3)
    assert list(task.dataset.train) == ["id", "x", "colour"]
    assert list(task.layout.template) == ["key", "count"]


def test_the_seed_changes_the_folds(tmp_path):
    held = [list(infer(write_task(tmp_path), seed=seed)[0].folds[0].held) for seed in (1, 1, 2)]
    assert held[0] == held[1] != held[2]


@pytest.mark.parametrize(
    ("labels", "description", "options", "positive"),
    [
        (("yes", "no"), "", {}, "yes"),
        (("fraud", "normal"), "", {}, "fraud"),
        (("TRUE", "FALSE"), "", {}, "TRUE"),
        (("cat", "dog"), "", {}, "dog"),
        (("cat", "dog"), "Scored by the F1 score of the class `cat`.", {}, "cat"),
        (("yes", "no"), "", {"positive_label": "No"}, "no"),
    ],
)
def test_the_positive_class(tmp_path, labels, description, options, positive):
    rows = make_rows().assign(y=lambda rows: np.where(rows.x > 0, *labels))
    task, _ = infer(write_task(tmp_path, rows, description), **options)
    assert task.spec.classes[1] == positive
    assert ((task.dataset.train.x > 0) == (task.labels == task.spec.classes.index(labels[0]))).all()


def test_later_test_rows_give_forward_folds(tmp_path):
    rows = make_rows().assign(day=pd.date_range("2020-01-01", periods=80).repeat(3))
    task, summary = infer(write_task(tmp_path, rows, test_rows=39))
    day = task.dataset.train.day
    assert facts(summary)["validation"] == "5 folds, forward in day"
    assert all(day[fold.train].max() < day[fold.held].min() for fold in task.folds)
    assert "stratified" in facts(infer(tmp_path, split="random")[1])["validation"]


def test_unseen_test_values_give_group_folds(tmp_path):
    task, summary = infer(write_task(tmp_path, make_rows().assign(patient=[f"p{n // 8}" for n in range(240)])))
    patient = task.dataset.train.patient
    assert facts(summary)["validation"] == "5 folds, grouped by patient"
    assert all(not set(patient[fold.train]) & set(patient[fold.held]) for fold in task.folds)


def test_a_large_table_gets_one_holdout():
    task, _ = infer(make_rows(rows=100_005), target="y", group_repeats=False)
    assert [len(fold.held) for fold in task.folds] == [20_001]


def test_the_order_of_rows_does_not_give_labels_away():
    task, _ = infer(make_rows(rows=2000).sort_values("y"), target="y")
    held = task.folds[0].held
    assert abs(np.corrcoef(held, task.labels[held])[0, 1]) < 0.15


def test_the_submission_follows_the_samples_ids_order_and_columns(tmp_path):
    rows = make_rows("multiclass").assign(id=lambda rows: "00" + rows.id.astype(str))
    write_task(tmp_path, rows, sample={"y_top": 0, "y_low": 0, "y_mid": 0})
    sample = pd.read_csv(tmp_path / "sample_submission.csv", dtype=str)[::-1]
    sample.to_csv(tmp_path / "sample_submission.csv", index=False)
    probabilities = np.tile([0.5, 0.25, 0.25], (40, 1))
    probabilities[0] = [0, 0, 1]
    submission = submit(infer(tmp_path)[0], probabilities)
    assert list(submission) == ["id", "y_top", "y_low", "y_mid"] and list(submission.id) == list(sample.id)
    assert list(submission.iloc[-1]) == ["00201", "1.0", "0.0", "0.0"]
    assert list(submission.iloc[0]) == ["00240", "0.25", "0.5", "0.25"]


@pytest.mark.parametrize(
    ("in_train", "in_sample", "submitted"),
    [
        (("None", "NA"), "NA", ["None", "NA"]),
        (("FALSE", "TRUE"), "FALSE", ["FALSE", "TRUE"]),
        (("no", "yes"), "No", ["No", "Yes"]),
        (("0.0", "1.0"), "0", ["0", "1"]),
        (("0", "1"), "False", ["False", "True"]),
    ],
)
def test_labels_are_spelled_as_in_the_sample(tmp_path, in_train, in_sample, submitted):
    rows = make_rows().assign(y=list(in_train) * 120)
    task, _ = infer(write_task(tmp_path, rows, "Scored on accuracy.", {"y": in_sample}))
    assert list(submit(task, [0.1, 0.9] * 20).y[:2]) == submitted


def test_the_submit_option_chooses_the_form(tmp_path):
    write_task(tmp_path, make_rows("binary"), "Scored on AUC.", {"y": 0.5})
    assert submit(infer(tmp_path)[0], [0.75] * 40).y[0] == "0.75"
    assert submit(infer(tmp_path, submit="labels")[0], [0.75] * 40).y[0] == "yes"


def test_one_table_submits_its_own_rows_in_their_order():
    rows = make_rows()
    rows.loc[3, "y"] = np.nan
    task, summary = infer(rows, target="y")
    submission = submit(task, task.labels[task.scored_rows]).astype(float)
    np.testing.assert_allclose(submission, rows.dropna()[["id", "y"]])
    assert "Left out 1 of the rows" in summary.warnings[0]


def test_a_stored_task_is_the_same_task(tmp_path):
    rows = make_rows("binary").assign(
        day=pd.date_range("2020-01-01", periods=240), note=[f"a b {n}" for n in range(240)]
    )
    rows.loc[239, "colour"] = "only in test"
    task, _ = infer(write_task(tmp_path, rows))
    task.save(tmp_path / "stored")
    stored = Task.load(tmp_path / "stored")
    assert stored.spec == task.spec
    pd.testing.assert_frame_equal(stored.dataset.train, task.dataset.train)
    pd.testing.assert_frame_equal(stored.dataset.test, task.dataset.test)
    np.testing.assert_equal(stored.folds, task.folds)
    np.testing.assert_equal(vars(stored.dataset.splitter), vars(task.dataset.splitter))
    assert submit(stored, [0.1, 0.9] * 20).equals(submit(task, [0.1, 0.9] * 20))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (make_rows(), {}, "Name it with --target"),
        (make_rows(), {"target": "color"}, "Did you mean 'colour'"),
        (make_rows().assign(y=1), {"target": "y"}, "only the value '1'"),
        (make_rows()[:4], {"target": "y"}, "at least 10"),
        (make_rows()[["id", "y"]], {"target": "y"}, "no column to predict"),
        (make_rows("binary"), {"target": "y", "metric": "rmse"}, "need numbers"),
        (make_rows(), {"target": "y", "metric": "auc"}, "too many to be classes"),
        (make_rows("multiclass"), {"target": "y", "metric": "f1"}, "macro_f1"),
        (make_rows(), {"target": "x", "metric": "rmsle"}, "negative"),
        (make_rows(), {"target": "y", "id": "y"}, "both the id and the target"),
    ],
)
def test_a_task_that_makes_no_sense_is_explained(rows, options, message):
    with pytest.raises(DsrayError, match=message):
        infer(rows, **options)


@pytest.mark.parametrize(
    ("problem", "seconds", "folds"), [("binary", 20, 5), ("multiclass", 20, 1), ("multiclass", 60, 5)]
)
def test_a_short_time_makes_a_middling_table_large(problem, seconds, folds):
    assert len(infer(make_rows(problem, 21_000), seconds, target="y")[0].folds) == folds
