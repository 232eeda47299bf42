"""Masks and boxes: their layouts, metrics, pooling, recipes and submissions."""

import json

import numpy as np
import pandas as pd
import pytest
from recipe_support import catalog_for, loss_of, with_files, write_file
from region_support import (
    COLUMN_ORDER,
    COUNT,
    HEIGHT,
    TEST,
    WIDTH,
    box_of,
    box_rows,
    box_table,
    class_of,
    mask_of,
    mask_table,
    save,
    write_images,
    write_sample,
)
from support import facts, infer, solve, tree_of

import dsray
from dsray.core.errors import DsrayError, NoTable
from dsray.core.targets.boxes import pool_boxes, read_boxes
from dsray.core.targets.masks import decode_mask, encode_mask, pool_masks
from dsray.metrics.catalog import find_metric
from dsray.problems import KINDS, InvalidPredictions
from dsray.scoring.voting import Voter

BOX_FORMAT = "Submissions are scored by mAP at IoU > 0.5.\n\n## Submission format\n"


def labels_by_image(task):
    files = (task.media[name].name for name in task.dataset.train[task.dataset.media[0]])
    return {int(file.rpartition("im")[2][:-4]): label for file, label in zip(files, task.labels, strict=True)}


def value(metric, truth, predicted):
    return find_metric(metric).score(np.array(truth, object), np.array(predicted, object), None).value


def test_metrics_and_votes_of_run_lengths_are_those_of_the_pixels():
    random = np.random.default_rng(0)
    true, own, third = random.random((3, 40, 5, 7)) < random.choice([0, 0.5, 0.95], (3, 40, 1, 1))
    texts = [[encode_mask(mask, True) for mask in masks] for masks in (true, own, third)]
    both, either = (true & own).sum((1, 2)), (true | own).sum((1, 2))
    overlaps = np.where(either, both / either.clip(1), 1)
    assert value("iou", *texts[:2]) == pytest.approx(overlaps.mean())
    assert value("dice", *texts[:2]) == pytest.approx((2 * overlaps / (1 + overlaps)).mean())
    assert value("global_dice", *texts[:2]) == pytest.approx(2 * both.sum() / (true.sum() + own.sum()))
    assert value("iou_precision", ["1 100", "", "1 2"], ["1 62", "", "1 1"]) == pytest.approx(1.3 / 3)
    voted = [decode_mask(pool_masks(row, [0.4, 0.3, 0.3]), 5, 7, True) for row in zip(*texts, strict=True)]
    np.testing.assert_array_equal(voted, true.astype(int) + own + third >= 2)
    assert encode_mask(np.array([[0, 1], [1, 1], [0, 0]], bool), True) == "2 1 4 2"


def test_average_precision_counts_a_box_once_and_each_class_alike():
    truth = ["a 1 0 0 10 10 a 1 20 0 30 10", "b 1 0 0 10 10"]
    predicted = ["a 0.9 0 0 10 10 a 0.8 0 0 10 9 a 0.7 20 0 30 7", "c 0.9 0 0 10 10"]
    assert value("voc_map", truth, predicted) == pytest.approx((1 + 2 / 3) / 2 / 2)
    assert value("map@0.5", truth, predicted) == pytest.approx((51 + 50 * 2 / 3) / 101 / 2)
    assert value("box_map@0.75", truth, predicted) == pytest.approx(51 / 101 / 2)
    assert value("box_map", truth, truth) == 1
    pooled = pool_boxes(["a 0.8 0 0 10 10", "a 0.8 2 0 12 10 b 0.6 0 0 5 5", ""], [0.25, 0.25, 0.5])
    assert pooled == "a 0.4 1 0 11 10 b 0.15 0 0 5 5"


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *(("masks", text) for text in ("1 3 2", "0 3", "5 2 1 2", "1 3 2 1", "1.5 2", "1 0")),
        *(("boxes", text) for text in ("a 1 0 0 5", "a 1 5 0 0 5", "a nan 0 0 5 5", "a b 0 0 5 5")),
    ],
)
def test_a_malformed_prediction_is_refused_here_and_in_a_jobs_output(kind, text):
    with pytest.raises(InvalidPredictions, match="expected"):
        KINDS[kind]().check(["", text], 2)
    with pytest.raises(InvalidPredictions, match="expected"):
        KINDS[kind]().read(KINDS["text"]().check([text], 1).tobytes(), 1)


@pytest.mark.parametrize(
    ("name", "shade"),
    [("train/masks/im{}.png", 255), ("train_labels/im{}.png", 1), ("train/images/im{}_mask.gif", 255)],
)
@pytest.mark.parametrize("listed", [False, True])
def test_masks_in_files_are_the_targets_and_no_job_gets_them(tmp_path, name, shade, listed):
    write_images(tmp_path, "train/images")
    for row in range(COUNT):
        save(mask_of(row) * shade, tmp_path / name.format(row))
    if listed:
        rows = [(f"train/images/im{row}.png", name.format(row)) for row in range(COUNT)]
        pd.DataFrame(rows, columns=["image_path", "mask_path"]).to_csv(tmp_path / "train.csv", index=False)
    task, summary = infer(tmp_path)
    assert (summary.metric, len(task.dataset.test), len(task.media)) == ("dice", TEST, COUNT + TEST)
    assert labels_by_image(task) == {row: encode_mask(mask_of(row), True) for row in range(COUNT)}


def test_masks_for_a_sample_follow_the_described_order_and_have_one_class(tmp_path):
    write_images(tmp_path, "train/images")
    for row in range(COUNT):
        save(mask_of(row) * 255, tmp_path / f"train/masks/im{row}.png")
    write_sample(tmp_path, "Submissions are scored by the mean IoU.", rle="1 1")
    with pytest.raises(DsrayError, match="how the submission numbers the pixels"):
        infer(tmp_path)
    write_sample(tmp_path, "Submissions are scored by the mean IoU. Pixels go left to right, then down.", rle="1 1")
    task, summary = infer(tmp_path)
    assert summary.metric == "iou" and labels_by_image(task)[1] == encode_mask(mask_of(1), False)
    for row in range(COUNT):
        save(mask_of(row) * (1 + row % 2), tmp_path / f"train/masks/im{row}.png")
    with pytest.raises(NoTable, match="several classes"):
        infer(tmp_path)


def test_photographs_in_a_folder_named_mask_stay_a_class(tmp_path):
    for row in range(12):
        for level, name in enumerate(["mask", "bare"]):
            write_file(tmp_path / f"{name}/{row}.png", level, row)
    assert infer(tmp_path)[0].spec.classes == ["bare", "mask"]


def test_images_with_both_masks_and_classes_need_an_answer(tmp_path):
    for row in range(12):
        write_file(tmp_path / f"{class_of(row)}/images/{row}.png", row % 2, row)
        save(mask_of(row) * 255, tmp_path / f"{class_of(row)}/masks/{row}.png")
    with pytest.raises(DsrayError, match="--problem masks"):
        infer(tmp_path)
    assert [len(infer(tmp_path, problem=problem)[0].labels) for problem in ("masks", "binary")] == [12, 12]


def test_a_table_with_several_masks_for_an_image_is_refused(tmp_path):
    rows = pd.read_csv(mask_table(tmp_path) / "train.csv")
    pd.concat([rows, rows[1:3]]).to_csv(tmp_path / "train.csv", index=False)
    with pytest.raises(NoTable, match="several masks"):
        infer(tmp_path, metric="dice")


def as_sizes(folder):
    rows = box_rows().rename(columns={"xmin": "x", "ymin": "y"}).assign(width=WIDTH, height=HEIGHT)
    rows.assign(w=rows.pop("xmax") - rows.x, h=rows.pop("ymax") - rows.y).to_csv(folder / "train.csv", index=False)


def sized(row):
    left, top, right, bottom = box_of(row)
    return [left, top, right - left, bottom - top]


def as_lists(folder):
    box_rows()[["id", "label"]].assign(bbox=[sized(row) if row % 6 else "" for row in range(COUNT)]).to_csv(
        folder / "train.csv", index=False
    )


def as_coco(folder):
    images = [{"id": row + 3, "file_name": f"im{row}.png", "width": WIDTH} for row in range(COUNT)]
    notes = [{"image_id": row + 3, "category_id": class_of(row), "bbox": sized(row)} for row in range(COUNT) if row % 6]
    (folder / "train.json").write_text(json.dumps({"images": images, "annotations": notes}))


def as_yolo(folder):
    (folder / "labels/train").mkdir(parents=True)
    for row in (row for row in range(COUNT) if row % 6):
        left, top, width, height = np.divide(sized(row), [WIDTH, HEIGHT] * 2)
        (folder / f"labels/train/im{row}.txt").write_text(
            f"{class_of(row)} {left + width / 2} {top + height / 2} {width} {height}\n"
        )


def as_voc(folder):
    for row in range(COUNT):
        edges = "".join(
            f"<{name}>{edge}</{name}>" for name, edge in zip(box_rows().columns[2:], box_of(row), strict=True)
        )
        box = f"<object><name>{class_of(row)}</name><bndbox>{edges}</bndbox></object>" if row % 6 else ""
        (folder / f"images/train/im{row}.xml").write_text(f"<annotation>{box}</annotation>")


@pytest.mark.parametrize("write", [as_sizes, as_lists, as_coco, as_yolo, as_voc])
def test_each_layout_of_boxes_gives_the_same_targets(tmp_path, write):
    write_images(tmp_path, "images/train", "images/test")
    write(tmp_path)
    task, summary = infer(tmp_path)
    assert (summary.metric, len(task.labels), len(task.dataset.test)) == ("box_map@0.5", COUNT, TEST)
    for row, text in labels_by_image(task).items():
        classes, _, corners = read_boxes(text)
        assert list(classes) == [class_of(row)] * (row % 6 > 0)
        np.testing.assert_allclose(corners.ravel(), box_of(row) if row % 6 else [], atol=1e-3)


@pytest.mark.parametrize(
    ("said", "filler", "found", "empty"),
    [
        ("Give the class, the confidence and `xmin ymin xmax ymax`.", "", "red 0.5 1 2 4 8", ""),
        ("Write `x y w h` after each.", "0.5 red 0 0 9 9", "0.5 red 1 2 3 6", ""),
        ("Boxes are x_min, y_min, x_max, y_max.", "green 1 0 0 1 1", "red 0.5 1 2 4 8", "green 1 0 0 1 1"),
    ],
)
def test_boxes_are_submitted_as_the_sample_and_the_description_show(tmp_path, said, filler, found, empty):
    write_sample(box_table(tmp_path), BOX_FORMAT + said, PredictionString=filler)
    task = infer(tmp_path)[0]
    cells = task.submission(task.kind.check(["red 0.5 1 2 4 8", *[""] * (TEST - 1)], TEST), None).PredictionString
    assert list(cells[:2]) == [found, empty]
    write_sample(tmp_path, BOX_FORMAT + "List the boxes.", PredictionString=filler)
    with pytest.raises(DsrayError, match="how the submission writes a box"):
        infer(tmp_path)


def test_a_class_in_another_case_is_the_same_and_half_a_box_is_refused(tmp_path):
    rows = box_rows()
    rows.loc[1, "label"] = "GREEN"
    rows.to_csv(box_table(tmp_path) / "train.csv", index=False)
    assert labels_by_image(infer(tmp_path)[0])[1].startswith("green ")
    for column, fault in (("label", "has no class"), ("xmin", "lacks a number")):
        rows.assign(**{column: rows[column].mask(rows.index == 2)}).to_csv(tmp_path / "train.csv", index=False)
        with pytest.raises(DsrayError, match=f"row 3 of train.csv {fault}"):
            infer(tmp_path)


def test_boxes_beside_a_class_to_predict_are_no_target(tmp_path):
    write_sample(box_table(tmp_path), "", label="red")
    assert facts(infer(tmp_path)[1])["problem"] == facts(infer(tmp_path, target="label")[1])["problem"] == "binary"


@pytest.mark.parametrize("write", [lambda folder: mask_table(folder, by_columns=False), box_table])
def test_the_recipes_find_the_rectangles(tmp_path, write):
    task = infer(write(tmp_path / "task"), metric="box_map@0.5" if write is box_table else "dice")[0]
    catalog = catalog_for(task := with_files(task, tmp_path / "copies"), ["all"])
    ((name, recipe),) = catalog.recipes.items()
    assert loss_of(catalog.code(name, recipe.settings | {"PIXELS": 8000}), {}, task, tmp_path) < 0.15


def test_members_whose_mistakes_differ_outvote_them(tmp_path):
    task = infer(mask_table(tmp_path), metric="dice")[0]
    rows, truth = task.scored_rows, task.labels[task.scored_rows]
    members = [task.kind.packed(np.where(rows % 4 == k, "1 1", truth)) for k in range(3)]
    voter = Voter(task, rows, [*members, task.kind.packed(np.full(len(rows), "2 9"))])
    assert np.count_nonzero(voter.weights()) == 3 and list(task.kind.unpacked(voter.cross_fitted())) == list(truth)


def test_a_run_on_masks_blends_submits_predicts_and_evaluates(shared_ray, tmp_path):
    write_sample(mask_table(tmp_path / "task"), f"Submissions are scored by Dice. {COLUMN_ORDER}", predicted="")
    result = solve(tmp_path / "task", tmp_path / "run", max_nodes=3, folds="holdout", refit=False)
    assert result.verified and result.score > 0.9 and tree_of(result.folder).nodes[-1].step == "blend"
    submitted = pd.read_csv(result.output, keep_default_na=False)
    truth = [encode_mask(mask_of(row), True) for row in range(COUNT, COUNT + TEST)]
    assert value("dice", truth, submitted.predicted) > 0.9
    submitted[["id"]].assign(y=truth).to_csv(tmp_path / "task/answers.csv", index=False)
    with dsray.load_model(result.folder) as model:
        pd.testing.assert_frame_equal(model.predict(tmp_path / "task/test"), submitted, check_dtype=False)
        assert model.evaluate(tmp_path / "task/answers.csv")["score"] == value("dice", truth, submitted.predicted)
