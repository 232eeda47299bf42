"""Images in their usual layouts, and targets that are texts."""

import runpy
import shutil
import sys
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import accuracy, write_digits
from PIL import Image
from recipe_support import catalog_for, changed_code, loss_of, media_task, plurals, write_file
from support import facts, infer, solve, tree_of, write_task

import dsray
from dsray import DsrayError
from dsray.core.events import Limits
from dsray.data.media.store import stored_media
from dsray.problems.packed_texts import pack_texts, unpack_texts
from dsray.report.terminal import Terminal
from dsray.runs.start import resume_run
from dsray.scoring.scores import score
from dsray.tasks import media_columns

LABELS = ["cat", "dog", "owl"] * 8


def lay_out(folder, train, test, cell=None, sample=None):
    """Each is a pattern for a file's path or a cell, of its number `n` and `label`."""
    for n, label in enumerate(LABELS):
        write_file(folder / train.format(n=n, label=label), n % 3, n)
        write_file(folder / test.format(n=n), 2 - n % 3, n)
    for name, pattern in (("train", cell), ("sample_submission", sample)):
        if pattern:
            rows = pd.DataFrame({"id": [pattern.format(n=n) for n in range(len(LABELS))], "label": LABELS})
            rows.to_csv(folder / f"{name}.csv", index=False)
    return folder


def levels(task, rows, folder):
    task.save(folder)
    paths = stored_media(folder)
    return [int(np.asarray(Image.open(paths[name])).mean() // 80) for name in rows[task.dataset.media[0]]]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "patterns",
    [
        ("train/{label}/{n}.png", "test/{n}.png"),
        ("Train/{label}/images/a{n}.JPG", "Test/unknown/b{n}.JPG", None, "b{n}.JPG"),
        ("train/{label}.{n}.jpg", "test/{n}.jpg", None, "{n}"),
        ("train_images/{n:04d}.png", "test_images/{n:04d}.png", "{n}", "{n}"),
        ("images/a{n}.bmp", "images/b{n}.bmp", "a{n}.bmp", "b{n}.bmp"),
        ("data/train/{n}.png", "data/test/{n}.png", "data\\train\\{n}.png", "./data/test/{n}.png"),
    ],
)
def test_each_row_gets_its_file_under_a_name_that_tells_nothing(patterns, zipped, tmp_path):
    source = lay_out(tmp_path / "task", *patterns)
    task = infer(shutil.make_archive(source, "zip", source) if zipped else source)[0]
    train, (column,) = task.dataset.train, task.dataset.media
    assert task.spec.classes == LABELS[:3] and list(train) == [column]
    assert levels(task, train, tmp_path / "run") == list(task.labels)
    assert levels(task, task.dataset.test, tmp_path / "run") == [2, 1, 0] * 8
    assert [name[:8] for name in train[column]] == [f"{n:08d}" for n in range(24)]
    assert list(task.labels) != sorted(task.labels) and task.spec.media_sizes.width == 20


def test_a_few_bad_files_count_as_blank_and_many_are_an_error(tmp_path, tmp_path_factory):
    lay_out(tmp_path, "train/{n}.png", "test/{n}.png", "{n}.png", "{n}.png")
    (tmp_path / "train/0.png").unlink()
    (tmp_path / "train/1.png").write_text("<html>")
    task, summary = infer(tmp_path)
    assert "1 missing ('0.png') and 1 unreadable" in summary.warnings[0].replace('"', "'")
    assert (task.dataset.train.id == "blank.png").sum() == 2
    moved = (tmp_path / "train").rename(tmp_path_factory.mktemp("elsewhere") / "train")
    with pytest.raises(DsrayError, match="--set media=PATH"):
        infer(tmp_path)
    assert "image files" in facts(infer(tmp_path, media=f"{moved},test")[1])


def test_private_files_are_never_found(tmp_path):
    lay_out(tmp_path, "private/{n}.png", "private/t{n}.png", "private/{n}.png")
    with pytest.raises(DsrayError, match="not found"):
        infer(tmp_path)


def test_a_damaged_zip_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    lay_out(tmp_path / "sounds", "train/{label}/{n}.wav", "test/{n}.wav")
    lay_out(tmp_path / "images", "train/{label}/{n}.png", "test/{n}.png")
    for name in ("has_extra", "has_module"):
        monkeypatch.setattr(media_columns, name, lambda name: False)
    assert "pip install 'dsray[vision]'" in infer(tmp_path / "images")[1].warnings[0]
    with pytest.raises(DsrayError, match=r"pip install 'dsray\[audio\]'"):
        infer(tmp_path / "sounds")
    with zipfile.ZipFile(more := tmp_path / "images/more.zip", "w") as archive:
        archive.writestr("a.png", "x")
    more.write_bytes(more.read_bytes()[:-9])
    with pytest.raises(DsrayError, match=r"more.zip can't be unpacked"):
        infer(tmp_path / "images")


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"target": "kind", "metric": "logloss"}, 0.2),
        ({"target": "both"}, 0.4),
        ({"target": ["some", "top"], "metric": "logloss"}, 0.2),
        ({"target": "kind", "problem": "text"}, 0.1),
    ],
)
def test_pixels_learn_each_kind_of_target(options, most, tmp_path):
    task = media_task(tmp_path, ".png", **options)
    catalog = catalog_for(task, ["pixels"])
    recipe = catalog.recipes[file := "pixels"]
    assert loss_of(catalog.drafts[file], {}, task, tmp_path) < most
    for change in recipe.improvements + recipe.remedies:
        assert loss_of(changed_code(catalog, file, change), change.params, task, tmp_path) < 2 * most, change.name


@pytest.mark.parametrize("mode", ["L", "I;16", "RGBA", "P", "CMYK", "cut short"])
def test_any_kind_of_image_is_read(mode, tmp_path):
    exec(catalog_for(media_task(tmp_path, ".png", 12, target="kind"), ["pixels"]).drafts["pixels"], module := {})
    ramp = np.tile(np.arange(0, 256, 8), (32, 1))
    image = Image.fromarray((ramp * 257).astype(np.uint16) if mode == "I;16" else ramp.astype(np.uint8))
    (image if mode in ("I;16", "cut short") else image.convert(mode)).save(path := tmp_path / "one.tif")
    path.write_bytes(path.read_bytes()[: 200 if mode == "cut short" else None])
    np.testing.assert_allclose(module["read_image"](path, 32)[:, :, 1], 128 if mode == "cut short" else ramp, atol=8)


def resume(folder, nodes):
    return resume_run(folder, Limits(nodes=nodes), {}, Terminal(quiet=True), time.monotonic())


def run_script(folder, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["best_solution.py", *map(str, arguments)])
    runpy.run_path(str(folder / "best_solution.py"), run_name="__main__")


def test_digits_are_solved_resumed_and_predicted(shared_ray, tmp_path, monkeypatch):
    answers, out = write_digits(task := tmp_path / "digits", by_class=True, count=600), tmp_path / "run"
    solve(task, out, recipes="pixels", folds=2, max_nodes=1)
    resume(out, 3)
    tree = tree_of(out)
    assert tree.best.score.value > 0.9 and tree.nodes[-1].step == "blend"
    assert tree.nodes[0].embed_seconds > 0
    assert accuracy(out / "submission.csv", answers) >= 0.97
    with dsray.load_model(shutil.copytree(out / "model", tmp_path / "model")) as model:
        pd.testing.assert_frame_equal(model.predict(task / "test"), pd.read_csv(out / "submission.csv", dtype="str"))
        assert model.predict(task / "test" / answers.index[0]).label[0] == str(answers.iloc[0])
    shutil.copyfile(out / f"nodes/{tree.nodes[-1].id:03d}/solution.py", out / "best_solution.py")
    with (out / "best_solution.py").open("a") as file:
        file.write("import dsray\ndsray.run_solution(__file__, fit)")
    for rows in ([], [task / "test"]):
        run_script(out, monkeypatch, *rows, "--out", tmp_path / "again.csv")
        assert accuracy(tmp_path / "again.csv", answers) >= 0.97
    (task / "test" / answers.index[0]).unlink()
    with pytest.raises(DsrayError, match="1 of the run's media files are gone"):
        resume(out, 1)


HUNGRY = """
from dsray.ml.changes import batch_remedies
from dsray.recipes import Recipe, recipe

GPU = True
BATCH = 64


@recipe
def hungry(data):
    return Recipe("hungry", remedies=batch_remedies(BATCH))


def fit(X, y, context):
    assert context.device == "cuda"
    if BATCH > 32:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 7.79 GiB")
    return lambda rows: [y.mean()] * len(rows)
"""


def test_a_full_gpu_leads_to_a_debug_step_with_a_smaller_batch(shared_ray, tmp_path):
    (recipe := tmp_path / "hungry.py").write_text(HUNGRY)
    solve(write_task(tmp_path / "task"), tmp_path / "run", recipes=[recipe], gpus=1, folds="holdout", refit=False)
    failed, repaired = tree_of(tmp_path / "run").nodes
    assert failed.failure.kind == "memory" and "smaller batch" in failed.failure.summary
    assert (repaired.name, repaired.status) == ("001 debug: half the batch", "complete")


@given(st.lists(st.text("a ,\nÿ字🙂"), min_size=1), st.integers(0, 3))
def test_packed_texts_come_back_even_when_joined(texts, cut):
    parts = [pack_texts(part) for part in (texts[:cut], texts[cut:]) if part]
    assert list(unpack_texts(np.concatenate(parts))) == texts


@pytest.mark.parametrize(
    ("description", "metric", "value"),
    [
        ("", "exact_match", 0.5),
        ("Submissions are scored on accuracy.", "exact_match", 0.5),
        ("# Evaluation\nThe mean Levenshtein distance.", "edit_distance", 1.0),
    ],
)
def test_a_text_target_is_recognised_and_scored(description, metric, value, tmp_path):
    task = infer(write_task(tmp_path, plurals(), description))[0]
    assert (task.spec.problem, task.spec.metric) == ("text", metric)
    assert score(task, np.arange(2), pack_texts([task.labels[0], task.labels[1] + "é!"])).value == value


def test_texts_keep_their_spelling(tmp_path):
    rows = plurals().assign(y=[f"{n:03d}" if n % 9 else "NA" for n in range(120)])
    assert set(infer(write_task(tmp_path, rows), metric="exact_match")[0].labels) == set(rows.y[:-40])


def test_a_text_task_is_solved_resumed_and_predicted(shared_ray, tmp_path, monkeypatch):
    rows, out = plurals(), tmp_path / "run"
    solve(write_task(tmp_path / "task", rows), out, recipes="analogy", folds=2, max_nodes=1)
    assert resume(out, 2).score == 1
    assert [node.failure for node in tree_of(out).nodes] == [None] * 3
    run_script(out, monkeypatch, "--out", tmp_path / "again.csv")
    for file in (out / "submission.csv", tmp_path / "again.csv"):
        assert list(pd.read_csv(file).y) == list(rows.y[-40:])
    assert list(dsray.predict(out, [{"word": "berry"}, {"word": "fox"}]).y) == ["berries", "foxes"]
