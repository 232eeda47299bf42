"""Trains recipes in this process, and makes tasks for them."""

import functools
import pickle
import wave
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
from PIL import Image
from support import Story, infer, make_rows, need, train_here
from threadpoolctl import threadpool_limits

from dsray import DsrayError
from dsray.core.code.needs import read_needs
from dsray.core.code.space import read_space
from dsray.core.node import Request
from dsray.data.media.store import place_media
from dsray.operators.recipes import RecipeOperator
from dsray.problems.dataset import with_paths
from dsray.problems.packed_texts import unpack_texts
from dsray.recipes.catalog import Catalog
from dsray.recipes.files import gather_sources
from dsray.recipes.profile import profile_of
from dsray.sandbox.downloads.weights import fetch
from dsray.scoring.scores import score

TABLE_RECIPES = ["text", "lightgbm", "linear", "stacked", "generated", "process", "network", "periodic"]
TABLE_RECIPES += ["lasso", "kernel", "forest", "baseline"]
# For each task: its problem and metric, whether it has text, and a loss that guessing doesn't reach.
TASKS = {
    "binary with text": ("binary", "auc", True, 0.3),
    "classes": ("multiclass", "accuracy", False, 0.5),
    "values": ("regression", "mae", False, 1.3),
}


@functools.cache
def awkward_task(name, count=250):
    problem, metric, with_text, _ = TASKS[name]
    rows = make_rows(problem, count)
    rows['day ["é"], {x}'] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.id * 37 % 90 * 7, "h")
    rows["empty"], rows["constant"], rows["gappy"] = np.nan, 1, rows.x.where(rows.id % 3 > 0)
    rows.loc[::9, ["colour", 'day ["é"], {x}']] = None
    if with_text:
        rows["note"] = "it was " + rows.y.map({"yes": "lovely", "no": "dire"}) + " on visit " + rows.id.astype(str)
        rows.loc[::11, "note"] = None
    if problem == "multiclass":
        rows.loc[0, "y"] = "seen once"
    return infer(rows, target="y", metric=metric)[0]


def write_file(path, level, seed=0):
    """An image that is brighter, or a sound that is higher, for a higher level from 0 to 2."""
    random = np.random.default_rng(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() != ".wav":
        Image.fromarray((random.integers(0, 40, (20 + seed % 3, 20, 3)) + level * 100).astype(np.uint8)).save(path)
        return
    rate = 11025 if seed % 5 == 0 else 8000
    tone = np.sin(np.arange(2000 + seed * 9) * 2 * np.pi * (300 + 900 * level + random.integers(40)) / rate)
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes((tone * 9000).astype("<i2").tobytes())


def with_files(task, folder):
    place_media(task.media, folder)
    return replace(
        task, dataset=replace(task.dataset, train=with_paths(task.dataset.train, task.dataset.media, folder))
    )


def media_task(folder, suffix, count=45, **options):
    """Each target follows from the file. The one named `both` also needs the column `x`."""
    level, x = np.arange(count) % 3, np.random.default_rng(0).normal(size=count).round(2)
    rows = pd.DataFrame({"file": [f"f{number}{suffix}" for number in range(count)], "x": x, "both": level + x})
    rows = rows.assign(kind=np.array(["low", "mid", "top"])[level], some=level > 0, top=level > 1)
    for number, name in enumerate(rows.file):
        write_file(folder / "files" / name, level[number], number)
    targets = [options["target"]] if isinstance(options["target"], str) else options["target"]
    rows[["file", *targets, *["x"] * ("both" in targets)]].to_csv(folder / "train.csv", index=False)
    return with_files(infer(folder, **options)[0], folder / "private")


def plurals(count=120):
    random = np.random.default_rng(0)
    stems = ["".join(random.choice(list("bdlmr"), 3) + random.choice(list("aeiou"), 3)) for _ in range(count)]
    endings = [("t", "ts"), ("ry", "ries"), ("x", "xes")] * count
    words = [(stem + one, stem + many) for stem, (one, many) in zip(stems, endings, strict=False)]
    return pd.DataFrame(words, columns=["word", "y"]).assign(id=np.arange(count))


def catalog_for(task, names=TABLE_RECIPES, **facts):
    return Catalog(names, gather_sources(names), replace(profile_of(task), **facts))


def loss_of(code, params, task, scratch):
    fold = max(task.folds, key=lambda fold: len(np.unique(task.labels[fold.held])))  # training lacks the rare class
    predict, data = train_here(code, task, fold, scratch, params), task.dataset
    with threadpool_limits(1):
        predicted = data.kind.check(predict(data.train.take(fold.held)), len(fold.held))
        again = pickle.loads(cloudpickle.dumps(predict))(data.train.take(fold.held[:1]))
    alone = data.kind.check(again, 1)
    if not data.kind.is_numeric:
        assert unpack_texts(alone)[0] == unpack_texts(predicted)[0]
    else:
        np.testing.assert_allclose(alone, predicted[:1], rtol=1e-3, atol=1e-3, err_msg="a saved model on one row")
    return score(task, fold.held, predicted).loss


def changed_code(catalog, file, change, **quicker):
    """`quicker` holds settings that shorten training, which the change may overrule."""
    recipe = catalog.recipes[file]
    code = catalog.code(file, recipe.settings | change.settings)
    assert change.params.keys() <= read_space(code).keys(), change.name
    assert code != catalog.drafts[file] or change.params or change.settings.items() <= recipe.settings.items()
    return catalog.code(file, recipe.settings | quicker | change.settings)


class RecipeSteps:
    """Takes a recipe through its steps, with made-up results."""

    def __init__(self, catalog):
        self.story, self.operator, self.code = Story(), RecipeOperator(catalog), None

    def step(self, step, parent, loss, **failure):
        tree = self.story.tree
        if (idea := next(self.operator.ideas(step, parent, tree), None)) is None:
            return None
        request = Request(step=step, parent=parent.id if parent else None, idea=idea)
        scratch = Story()
        scratch.tree.nodes = list(tree.nodes)
        candidate = self.operator.propose(scratch.tree.nodes[scratch.request(request)], tree)
        self.code = candidate.code
        return self.story.finish(self.story.request(request, **dict(candidate.proposal)), loss, **failure)


def need_weights(code):
    """Download the pretrained models that the code names, as a run does before its job."""
    try:
        if names := read_needs(code).pretrained:
            fetch(names, {"HF_HUB_OFFLINE": "0"})
    except DsrayError as error:
        need(False, str(error))
