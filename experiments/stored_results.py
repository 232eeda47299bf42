"""Trains every configuration on a pool of tasks, and stores what it predicts: `python stored_results.py TASKS STORE`.

A configuration is a recipe's draft, alone or with one change or one set of values for its SPACE. Each trains on a
task's first fold. Its predictions for that fold's held-out rows and for the test rows are stored with its CPU seconds,
so that an idea about order, blending or allocation can be judged with no training. Nothing is trained twice.
"""

import functools
import hashlib
import json
import multiprocessing
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from dsray.core.code.space import complete_params, read_space
from dsray.core.options import TaskOptions
from dsray.data.sources import read_tables
from dsray.engine.tables.jobs import fit_job
from dsray.recipes.catalog import Catalog
from dsray.recipes.files import gather_sources
from dsray.recipes.profile import profile_of
from dsray.sandbox.context import Context
from dsray.tasks.infer import infer_task
from dsray.tasks.task import Task

_FOLD_LIMIT = 16.0  # seconds
_SLOWEST_DRAFT, _SLOWEST_CHANGE = 20.0, 5.5  # by the recipes' own estimates
_TUNED, _DRAWS = ("lightgbm", "generated", "network", "periodic"), 3
# Most changes of these take long, or repeat those of a recipe that is stored.
_DRAFT_ONLY = ("catboost", "xgboost", "tabular_network")


class Configuration(NamedTuple):
    name: str
    code: str
    params: dict[str, Any]


class Stored(NamedTuple):
    predicted: np.ndarray  # for the held-out rows, and then the test rows
    seconds: float


class StoredTask:
    def __init__(self, folder: Path, store: Path) -> None:
        options = TaskOptions(folds=5)
        self.name, self._store = folder.name, store / folder.name
        self.task = task = infer_task(read_tables(folder / "public", options), options, None)[0]
        self.profile = profile_of(task)
        self.catalog = Catalog(["all"], gather_sources([]), self.profile)
        answers = pd.read_csv(folder / "private" / "answers.csv", index_col=0).iloc[:, 0]
        if task.kind.classes:
            answers = pd.Index(task.spec.classes).astype(str).get_indexer(answers.astype(str))
        # The same task, whose labels are those of the stored predictions' rows.
        self.judge: Task = replace(task, labels=np.concatenate([task.labels[task.folds[0].held], answers]))

    def configuration(self, name: str, recipe: str, settings: dict[str, Any], params: dict[str, Any]) -> Configuration:
        code = self.catalog.code(recipe, self.catalog.recipes[recipe].settings | settings)
        return Configuration(
            name, code, complete_params(read_space(code), self.catalog.recipes[recipe].params | params)
        )

    def configurations(self) -> Iterator[Configuration]:
        for key, recipe in self.catalog.recipes.items():
            if (seconds := recipe.seconds or 0) > _SLOWEST_DRAFT:
                continue
            yield (draft := self.configuration(key, key, {}, {}))
            for change in [] if key in _DRAFT_ONLY else recipe.improvements:
                changed = self.configuration(f"{key}: {change.name}", key, change.settings, change.params)
                if changed[1:] != draft[1:] and seconds * change.slowdown < _SLOWEST_CHANGE:
                    yield changed
            for number in range(_DRAWS if key in _TUNED and seconds * 2 < _SLOWEST_CHANGE else 0):
                yield self.configuration(f"{key}: values {number + 1}", key, {}, drawn(draft.code, f"{key} {number}"))

    def result(self, configuration: Configuration) -> Stored:
        digest = hashlib.sha256((configuration.code + json.dumps(configuration.params)).encode()).hexdigest()
        if not (file := self._store / f"{digest[:16]}.npz").exists():
            self._store.mkdir(parents=True, exist_ok=True)
            np.savez(file, **self._train(configuration)._asdict())
        with np.load(file) as stored:
            return Stored(stored["predicted"], float(stored["seconds"]))

    def _train(self, configuration: Configuration) -> Stored:
        task, fold, module = self.task, self.task.folds[0], {"__name__": "candidate"}
        job = fit_job(task, "stored", configuration.code, configuration.params, fold, 0, _FOLD_LIMIT, False)
        exec(configuration.code, module)
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            deadline, began = time.monotonic() + _FOLD_LIMIT, time.process_time()
            context = Context._of(job, task.dataset, 1, Path(scratch), Path(scratch), deadline)
            predict = module["fit"](task.dataset.train.take(fold.train).reset_index(drop=True), job.labels, context)
            predicted = np.asarray(predict(pd.concat([task.dataset.train.take(fold.held), task.dataset.test])))
        shaped = task.kind.check(predicted, len(self.judge.labels))
        return Stored(shaped, time.process_time() - began)


def drawn(code: str, seed: str) -> dict[str, Any]:
    """Draw values for a SPACE, the same on every task."""
    dice, values = random.Random(seed), {}
    for name, one in read_space(code).items():
        share = (dice.random() + dice.random()) / 2  # the ends of a range are seldom good
        value = one.low * (one.high / one.low) ** share if one.log else one.low + share * (one.high - one.low)
        values[name] = round(value) if one.whole else float(f"{value:.2g}")
    return values


def store_task(store: Path, folder: Path) -> None:
    task = StoredTask(folder, store)
    seconds = [task.result(configuration).seconds for configuration in task.configurations()]
    print(f"{task.name}: {len(seconds)} configurations, {sum(seconds):.0f} s", flush=True)


def over_tasks(work: Callable[[Path], Any], tasks: Path) -> list[Any]:
    """Do some work for each task, on all cores."""
    folders = sorted(tasks.iterdir(), key=lambda folder: -(folder / "public" / "train.csv").stat().st_size)
    with multiprocessing.Pool() as pool:
        return pool.map(work, folders, chunksize=1)


if __name__ == "__main__":
    over_tasks(functools.partial(store_task, Path(sys.argv[2])), Path(sys.argv[1]))
