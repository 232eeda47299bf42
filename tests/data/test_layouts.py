"""Competitions' layouts: JSON, COCO, archives, labels apart, signals, DICOM, and samples with other names."""

import json
import tarfile

import numpy as np
import pandas as pd
import py7zr
import pytest
from recipe_support import catalog_for, changed_code, loss_of, with_files, write_file
from sklearn.metrics import label_ranking_average_precision_score
from support import facts, infer, make_rows, need, submit, write_task

from dsray.core.errors import DsrayError, NoTable
from dsray.core.utils.extras import has_extra
from dsray.metrics.catalog import find_metric

LEVELS = np.arange(48) % 3


def pack(archive, root, *names):
    with py7zr.SevenZipFile(archive, "w") if archive.suffix == ".7z" else tarfile.open(archive, "w:gz") as packed:
        for name in names:
            (packed.writeall if archive.suffix == ".7z" else packed.add)(root / name, name)


def as_json(**how):
    def rewrite(folder):
        for name in ("train", "test"):
            pd.read_csv(folder / f"{name}.csv").to_json(folder / f"{name}.json", **how)
            (folder / f"{name}.csv").unlink()

    return rewrite


def each_in_7z(folder):
    for file in list(folder.glob("*.csv")):
        pack(folder / f"{file.name}.7z", folder, file.name)
        file.unlink()


def all_in(name):
    def rewrite(folder):
        pack(folder.parent / name, folder.parent, folder.name)
        return folder.parent / name

    return rewrite


def labels_apart(train, test, labels, columns=("id", "y")):
    def rewrite(folder):
        rows = pd.read_csv(folder / "train.csv")
        (folder / "train.csv").unlink()
        rows[list(columns)][:: -1 if "id" in columns else 1].to_csv(folder / labels, index=False)
        rows.drop(columns="y").to_csv(folder / train, index=False)
        (folder / "test.csv").rename(folder / test)

    return rewrite


def beside_other_training_files(folder):
    (folder / "train.csv").rename(folder / "train_rows.csv")
    (folder / "train_notes.csv").write_text("note,page\na,1\nb,2\n")
    (folder / "train.json").write_text('{"epochs": 3}')


@pytest.mark.parametrize(
    "rewrite",
    [
        as_json(orient="records", indent=2),
        as_json(orient="records", lines=True),
        as_json(),
        each_in_7z,
        all_in("task.7z"),
        all_in("task.tar.gz"),
        labels_apart("train.csv", "test.csv", "train_labels.csv"),
        labels_apart("train_values.csv", "test_values.csv", "train_labels.csv"),
        labels_apart("X_train.csv", "X_test.csv", "y_train.csv", ["y"]),
        beside_other_training_files,
    ],
)
def test_another_layout_gives_the_same_task(tmp_path, rewrite):
    folder = write_task(tmp_path / "task")
    clean = infer(folder)[1]
    task, summary = infer(rewrite(folder) or folder)
    assert summary.fingerprint == clean.fingerprint
    assert all(path.resolve() in task.spec.secret_paths for path in folder.glob("train_labels.csv"))


def test_an_archive_writes_nothing_outside_its_folder_and_a_broken_one_is_named(tmp_path):
    folder, outside = write_task(tmp_path / "task"), tmp_path / "outside.csv"
    with tarfile.open(tmp_path / "task.tar", "w") as archive:
        archive.add(folder, ".")
        archive.add(folder / "test.csv", "../" * 9 + str(outside))
    assert infer(tmp_path / "task.tar")[0].has_test and not outside.exists()
    for name in ("broken.7z", "broken.tar.gz"):
        (tmp_path / name).write_text("nothing")
        with pytest.raises(DsrayError, match=f"{name} can't be unpacked"):
            infer(tmp_path / name)


@pytest.mark.parametrize("suffix", [".7z", ".tar.gz"])
def test_images_are_read_from_an_archive(tmp_path, suffix):
    for row, level in enumerate(LEVELS):
        write_file(tmp_path / f"train/level{level}/{row}.png", level, row)
    (tmp_path / "task").mkdir()
    pack(tmp_path / f"task/train{suffix}", tmp_path, "train")
    task = with_files(infer(tmp_path / "task")[0], tmp_path / "copies")
    assert loss_of(catalog_for(task, ["pixels"]).drafts["pixels"], {}, task, tmp_path) == 0


def write_coco(folder, **more):
    for part in ("train", "test"):
        names = [f"images/00{row % 2}/0{row // 24}/{row}.jpg" for row in range(48)]
        for row, name in enumerate(names):
            write_file(folder / "set" / part / name, LEVELS[row], row)
        content = {"images": [{"id": row, "file_name": name} for row, name in enumerate(names)]}
        notes = [
            {"image_id": row, "category_id": int(level) * 7, "genus": int(level), **more}
            for row, level in enumerate(LEVELS)
        ]
        content |= {"annotations": notes[::-1]} if part == "train" else {}
        (folder / "set" / part / "metadata.json").write_text(json.dumps(content, indent=1))
    pd.DataFrame({"Id": range(48), "Predicted": 0}).to_csv(folder / "sample_submission.csv", index=False)
    return folder


def test_coco_gives_the_labels_and_folders_that_only_spread_files_do_not(tmp_path):
    task = infer(write_coco(tmp_path))[0]
    assert (task.spec.classes, list(task.dataset.train)) == (["0", "7", "14"], ["file_name"])
    assert (task.labels == LEVELS[task.file_rows]).all()
    assert list(submit(task, np.eye(3)[LEVELS]).Predicted[:3]) == ["0", "7", "14"]
    with pytest.raises(NoTable, match="marks outlines"):
        infer(write_coco(tmp_path, segmentation=[[1, 1, 5, 5, 1, 5]]))
    assert infer(write_coco(tmp_path, bbox=[1, 1, 5, 5]))[0].spec.classes == ["0", "7", "14"]
    (tmp_path / "set/train/metadata.json").unlink()
    with pytest.raises(NoTable):
        infer(tmp_path)


def test_a_date_in_a_files_name_is_no_label(tmp_path):
    for row in range(24):
        write_file(tmp_path / f"train/2009032{row // 12}_clip{row}_{row % 2}.png", row % 2, row)
    assert infer(tmp_path)[0].spec.classes == ["0", "1"]


def test_class_names_are_not_submitted_where_the_sample_wants_a_number(tmp_path):
    write_task(tmp_path, make_rows("multiclass"), sample={"y": 0})
    with pytest.raises(DsrayError, match="asks for one number, but 'y' has 3 classes"):
        infer(tmp_path, metric="auc")


@pytest.mark.parametrize("lacked", [{}, {"later": 1}])
@pytest.mark.parametrize(("shared", "index"), [(["id"], True), (["id", "colour"], False)])
def test_a_sample_may_name_the_target_otherwise(tmp_path, shared, index, lacked):
    train = pd.read_csv(write_task(tmp_path) / "train.csv")
    train.assign(**lacked).rename(columns={"y": "target"}).to_csv(tmp_path / "train.csv", index=False)
    pd.read_csv(tmp_path / "test.csv")[shared].assign(guess=0).to_csv(tmp_path / "sample_submission.csv", index=index)
    task = infer(tmp_path)[0]
    assert (task.spec.targets, task.spec.form.written) == (["target"], ["guess"])
    assert list(submit(task, np.arange(40.0)).id[:2]) == ["201", "202"]


def test_the_samples_ids_are_the_test_rows_where_the_features_lie_in_a_side_table(tmp_path):
    rows = make_rows()
    write_task(tmp_path, rows[["id", "y"]])
    (tmp_path / "test.csv").unlink()
    rows.drop(columns="y").to_csv(tmp_path / "items.csv", index=False)
    assert list(infer(tmp_path)[0].dataset.test["items.x"]) == list(rows.x[-40:])


def wave(row):
    steps = np.arange(200)[:, None] * (0.2 + 0.5 * LEVELS[row]) + [row, 2 * row]
    return (np.sin(steps) + np.random.default_rng(row).normal(0, 0.3, steps.shape)).round(3)


SAVERS = {
    "a.npy": np.save,
    "b.csv": lambda path, values: pd.DataFrame(values, columns=["u", "v"]).to_csv(path, index=False),
    "c.csv": lambda path, values: pd.DataFrame(values, columns=["u", "v"]).to_csv(
        path, index=False, sep=";", decimal=","
    ),
    "d.parquet": lambda path, values: pd.DataFrame(values, columns=["u", "v"]).to_parquet(path),
}


@pytest.mark.parametrize("form", [*SAVERS, "cells"])
def test_signals_are_learned_from_files_and_from_cells(tmp_path, form):
    rows, folder = pd.DataFrame({"id": range(48), "y": LEVELS}), tmp_path / "task"
    (folder / "train").mkdir(parents=True)
    if form == "cells":
        rows.assign(trace=[wave(row)[:, 0] for row in rows.id]).to_parquet(folder / "train.parquet")
    else:
        rows.to_csv(folder / "train.csv", index=False)
        for row in rows.id:
            SAVERS[form](folder / f"train/{row}{form[1:]}", wave(row))
    task = with_files(infer(folder, target="y")[0], tmp_path / "copies")
    catalog = catalog_for(task, ["all"])
    assert list(catalog.drafts) == ["signals"]
    assert loss_of(catalog.drafts["signals"], {}, task, tmp_path) == 0
    assert (
        loss_of(changed_code(catalog, "signals", catalog.recipes["signals"].improvements[0]), {}, task, tmp_path) < 0.3
    )


def test_tables_beside_images_or_for_training_rows_only_are_no_signals(tmp_path):
    write_task(tmp_path, make_rows(rows=60), test_rows=12)
    (tmp_path / "train_notes").mkdir()
    for row in range(1, 49):
        (tmp_path / f"train_notes/{row}.csv").write_text("y\n1\n")
    assert infer(tmp_path)[0].spec.media == {}
    for row in range(1, 61):
        write_file(tmp_path / f"images/{row}.png", 1)
    assert infer(tmp_path)[0].spec.media == {"id": "image"}


def test_dicom_is_learned_whichever_way_its_grey_runs(tmp_path):
    need(has_extra("dicom"), "needs the dicom extra")
    import pydicom

    for row, level in enumerate(LEVELS):
        pixels = np.random.default_rng(row).integers(0, 400, (24, 24)).astype(np.uint16)
        pixels[: 6 + 6 * level] += 3000
        file = pydicom.Dataset()
        file.SOPClassUID, file.file_meta = pydicom.uid.SecondaryCaptureImageStorage, pydicom.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        file.set_pixel_data(*((4095 - pixels, "MONOCHROME1") if row % 2 else (pixels, "MONOCHROME2")), 12)
        (tmp_path / f"task/level{level}").mkdir(parents=True, exist_ok=True)
        file.save_as(tmp_path / f"task/level{level}/{row}.dcm", enforce_file_format=True)
    task = with_files(infer(tmp_path / "task")[0], tmp_path / "copies")
    assert task.spec.media_sizes.width == 24
    assert loss_of(catalog_for(task, ["pixels"]).drafts["pixels"], {}, task, tmp_path) == 0


def test_a_span_of_each_text_is_found_under_word_jaccard(tmp_path):
    random, fillers = np.random.default_rng(0), ["the", "we", "so", "then", "it", "was"]
    spans = [f"{random.choice(['lovely', 'awful'])} thing{row}" for row in range(120)]
    texts = [
        " ".join([*random.choice(fillers, row % 5), span, *random.choice(fillers, 3)]) for row, span in enumerate(spans)
    ]
    rows = pd.DataFrame({"id": range(120), "text": texts, "y": spans, "start": list(map(str.find, texts, spans))})
    write_task(tmp_path, rows, "Submissions are scored by the word-level Jaccard score.", {"answer": ""}, 20)
    pd.read_csv(tmp_path / "test.csv").drop(columns="start").to_csv(tmp_path / "test.csv", index=False)
    task, summary = infer(tmp_path)
    assert (facts(summary)["target"], summary.metric) == ("y", "word_jaccard")
    assert loss_of(catalog_for(task, ["spans"]).drafts["spans"], {}, task, tmp_path) < 0.1


def test_word_metrics_and_lwlrap_have_their_defined_values():
    true, own = np.array(["A b b", "", "c"], object), np.array(["b a d", "", ""], object)
    assert find_metric("word_jaccard").score(true, own, None).value == pytest.approx((2 / 3 + 1) / 3)
    assert find_metric("token-level F1").score(true, own, None).value == pytest.approx((4 / 6 + 1) / 3)
    random = np.random.default_rng(0)
    marks, scores = (random.random((50, 6)) < 0.3).astype(int), random.random((50, 6)).round(1)
    expected = label_ranking_average_precision_score(marks, scores, sample_weight=marks.sum(axis=1))
    assert find_metric("lwlrap").score(marks, scores, None).value == pytest.approx(expected)


def test_votes_become_shares_under_kl():
    rows = make_rows().assign(a=lambda rows: rows["count"] * 3, b=2)
    task = infer(rows.drop(columns="y"), target=["a", "b"], metric="kl")[0]
    np.testing.assert_allclose(task.labels[:, 1], (2 / (rows.a + 2))[task.file_rows])
    with pytest.raises(DsrayError, match="have 0 for every target"):
        infer(rows.assign(b=rows.a), target=["a", "b"], metric="kl")


def test_a_description_that_scores_only_some_rows_needs_an_answer(tmp_path):
    stated = "## Evaluation\n\nSubmissions are scored by mean absolute error. "
    with pytest.raises(DsrayError, match="scores only a part: 'Closed days are not scored"):
        infer(write_task(tmp_path, description=stated + "Closed days are not scored."))
    assert infer(tmp_path, metric="mae")[1].metric == "mae"
    assert infer(write_task(tmp_path, description=stated + "Some test rows are not scored."))[1].metric == "mae"


@pytest.mark.parametrize(("words", "metric"), [("Mean F1-Score", "micro_f1"), ("mean F1 over all rows", "samples_f1")])
def test_a_mean_f1_of_lists_is_pooled_unless_it_is_said_to_be_by_row(tmp_path, words, metric):
    rows = make_rows().assign(y=["a", "b", "c", "a;b", "b;c", "a;c"] * 40)
    assert infer(write_task(tmp_path, rows, f"The metric is the {words}."))[1].metric == metric
