"""The recipes that need an extra, trained briefly on real pretrained weights."""

import pickle
from http.server import BaseHTTPRequestHandler

import pytest
from recipe_support import (
    TASKS,
    RecipeSteps,
    awkward_task,
    catalog_for,
    changed_code,
    loss_of,
    media_task,
    need_weights,
    plurals,
)
from support import dsray_command, infer, make_rows, need, need_landlock, result_of, serving, train_here

from dsray import DsrayError
from dsray.core.code.needs import read_needs
from dsray.core.utils.extras import EXTRAS, has_extra
from dsray.sandbox.context import Context
from dsray.sandbox.downloads.weights import fetch, offline_environment
from dsray.sandbox.portable import Device, save_for_cpu

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def extras(monkeypatch):
    need(all(map(has_extra, EXTRAS)), "the gpu extra is not installed")
    for name, value in offline_environment().items():
        monkeypatch.setenv(name, value)


def code_of(task, name, facts={}, **settings):  # noqa: B006
    catalog = catalog_for(task, [name], **facts)
    code = catalog.code(name, catalog.recipes[name].settings | settings)
    need_weights(code)
    return code


@pytest.mark.parametrize(
    ("name", "suffix", "options", "settings", "most"),
    [
        ("image_frozen", ".png", {"target": "kind"}, {"MIRROR": True}, 0.1),
        ("image_tuned", ".jpg", {"target": "both"}, {"MIRROR": True, "ERASE": True}, 1.0),
        ("sound_frozen", ".wav", {"target": "kind", "problem": "text"}, {}, 0.1),
        ("sound_tuned", ".wav", {"target": ["some", "top"]}, {}, 0.25),
        ("spectrum", ".wav", {"target": "kind", "metric": "logloss"}, {}, 0.2),
    ],
)
def test_media_recipes_learn(name, suffix, options, settings, most, tmp_path):
    task = media_task(tmp_path, suffix, **options)
    code = code_of(task, name, SIZE=32, BATCH=12, EPOCHS=14, **settings)  # with fewer, passing depends on the seed
    assert loss_of(code, {}, task, tmp_path) < most


def test_the_small_network_learns(tmp_path):
    task = media_task(tmp_path, ".png", target="kind")
    assert loss_of(code_of(task, "small_network", {"rows": 3000}, BATCH=12), {}, task, tmp_path) < 0.1


def test_a_vision_transformer_gives_features(tmp_path):
    """DINOv2's architecture, untrained: not every mirror of the hub has its weights."""
    task, file = media_task(tmp_path, ".png", target="kind"), "image_frozen"
    catalog = catalog_for(task, ["image_frozen"], gpus=1)
    code = catalog.code(file, catalog.recipes[file].settings | {"SIZE": 32})
    untrained = code.replace('f"hf-hub:{PRETRAINED[0]}", pretrained=True', 'PRETRAINED[0].removeprefix("timm/")')
    assert "dinov2" in code and untrained != code
    untrained = untrained.replace(
        "import torch\n", "import torch; torch.manual_seed(0)\n"
    )  # the same network each time
    assert loss_of(untrained, {}, task, tmp_path) < 0.1


def test_weights_that_a_hub_refuses_are_named_with_its_answer(tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with serving(Hub) as hub:
        address = f"http://ann:hunter2@127.0.0.1:{hub.server_port}"
        with pytest.raises(DsrayError, match=r"our/net can't be fetched: .*404") as refusal:
            fetch(["our/net"], {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": address})
    assert "hunter2" not in str(refusal.value)


def test_a_confined_job_reads_its_weights_offline(tmp_path):
    need_landlock()
    code_of(media_task(tmp_path / "task", ".png", 18, target="kind"), "image_frozen")
    options = ["recipes=image_frozen", "refit=false", "mlflow=false", "require_confinement=true", "gpus=0"]
    flags = ["--out", tmp_path / "run", "--folds", "holdout", "--max-nodes", 1, "--workers", 1]
    done = dsray_command("run", tmp_path / "task", *flags, *(f"--set={option}" for option in options))
    assert done.returncode == 0, done.stdout + done.stderr
    assert result_of(tmp_path / "run")["score"] == 1


@pytest.mark.parametrize("name", ["text_frozen", "text_tuned"])
def test_text_recipes_learn(name, tmp_path):
    rows = make_rows("binary", 60)
    rows["note"] = "it was " + rows.y.map({"yes": "lovely", "no": "dire"}) + " on visit " + rows.id.astype(str)
    rows.loc[0, "note"] = None
    task = infer(rows.drop(columns="x"), target="y", metric="auc")[0]
    assert loss_of(code_of(task, name, EPOCHS=3), {}, task, tmp_path) < 0.1


def test_the_writer_learns_to_write(tmp_path):
    rows = plurals(20)[["word"]].assign(y=["żyto"] * 19 + ["owies"])  # T5's vocabulary has no ż
    task = infer(rows, target="y", problem="text")[0]
    assert loss_of(code_of(task, "writer", EPOCHS=4, BATCH=8), {"learning_rate": 3e-3}, task, tmp_path) < 0.3


@pytest.mark.parametrize("task_name", TASKS)
@pytest.mark.parametrize("name", ["xgboost", "catboost", "tabular_network"])
def test_table_recipes_learn(name, task_name, tmp_path):
    task = awkward_task(task_name)
    code = code_of(task, name, {"rows": 500, "texts": 0}, ROUNDS=40, EPOCHS=12, HEADS=4)
    assert loss_of(code, {}, task, tmp_path) < TASKS[task_name][3]


def test_training_resumes_from_its_checkpoint_and_ends_in_time(tmp_path, capsys, monkeypatch):
    task, steps = awkward_task("values"), []
    code = code_of(task, "tabular_network", {"rows": 500}, EPOCHS=5, BATCH=34, HEADS=2)

    def seconds_left(context):
        steps.append(None)
        return 1 / (len(steps) != 16) * 1000

    monkeypatch.setattr(Context, "seconds_left", property(seconds_left))
    with pytest.raises(ZeroDivisionError):
        train_here(code + "SAVE_EVERY = -1", task, task.folds[0], tmp_path)
    train_here(code, task, task.folds[0], tmp_path)
    assert len(steps) == 5 * 5 + 1 and "Trained for 5.0 of 5" in capsys.readouterr().out
    monkeypatch.setattr(Context, "seconds_left", 0.0)
    train_here(code, task, task.folds[0], tmp_path)
    assert "Trained for 0.2 of 5" in capsys.readouterr().out


@pytest.mark.parametrize("gpus", [0, 1])
def test_every_change_compiles_and_a_full_gpu_gets_a_smaller_batch(gpus, tmp_path):
    task, batched = awkward_task("binary with text"), set()
    media = {"images": ("photo",), "sounds": ("clip",), "gpus": gpus, "rows": 5000, "text_length": 5000}
    for facts in (media, {"gpus": gpus, "rows": 5000, "texts": 0}, {"gpus": gpus, "problem": "text"}):
        catalog = catalog_for(task, ["all"], **facts)
        for file in set(catalog.recipes) - batched:
            recipe = catalog.recipes[file]
            if not recipe.extra:
                continue
            for change in recipe.improvements + recipe.remedies:
                compile(changed_code(catalog, file, change), file, "exec")
            if "BATCH" in recipe.settings:
                steps, node, sizes = RecipeSteps(catalog_for(task, [file], **facts)), None, []
                for step in ("draft", "debug", "debug"):
                    node = steps.step(step, node, None, kind="memory", message="The GPU ran out of memory.")
                    assert read_needs(steps.code).gpu
                    sizes.append(node.proposal.state["settings"]["BATCH"])
                assert sizes[0] == 2 * sizes[1] == 8 * sizes[2]
                batched.add(file)
    assert len(batched) == 8


def test_a_saved_model_names_no_gpu(tmp_path):
    import torch

    with (tmp_path / "model").open("wb") as file:
        save_for_cpu([Device("cuda"), torch.device("cuda:1"), torch.ones(2)], file)
    name, device, tensor = pickle.loads((tmp_path / "model").read_bytes())
    assert (name, device.type, tensor.tolist()) == ("cpu", "cpu", [1, 1])
