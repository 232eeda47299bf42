"""Writes the portfolio from stored results: `python learn_portfolio.py TASKS STORE ../strategies/portfolio.npz`.

It keeps no row of any task: only each task's shape, and each configuration's loss, seconds and distances to the others.
"""

import functools
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from stored_results import StoredTask, over_tasks

from dsray.scoring.scores import score
from dsray.tuning.portfolio import StoredResults


class Summary(NamedTuple):
    names: list[str]
    values: dict[str, dict[str, Any]]
    shape: tuple[float, ...]
    seconds: list[float]
    losses: list[float]
    products: np.ndarray  # of each pair's errors


def summarise(store: Path, folder: Path) -> Summary:
    task = StoredTask(folder, store)
    configurations, judge = list(task.configurations()), task.judge
    results = [task.result(configuration) for configuration in configurations]
    predicted, truth = np.array([one.predicted for one in results]), judge.kind.perfect_predictions(judge.labels)
    errors = np.log1p(predicted.clip(0)) - np.log1p(truth) if task.profile.metric == "rmsle" else predicted - truth
    errors = errors.reshape(len(results), -1)
    if task.profile.absolute:  # so that squares weigh the rows as absolute errors do
        errors /= np.sqrt(np.median(np.abs(errors), axis=0) + np.median(np.abs(errors)) / 4)
    products = errors @ errors.T
    return Summary(
        [one.name for one in configurations],
        {one.name: one.params for one in configurations if ": values " in one.name},
        task.profile.shape,
        [one.seconds for one in results],
        [score(judge, np.arange(len(truth)), one.predicted).loss for one in results],
        products / products.diagonal().min(),
    )


def gather(summaries: list[Summary]) -> StoredResults:
    names = sorted({name for summary in summaries for name in summary.names})
    seconds, losses, squares = np.full((3, len(summaries), len(names)), np.nan, np.float32)
    distances = np.full((len(summaries), len(names), len(names)), np.nan, np.float16)
    for task, summary in enumerate(summaries):
        places, own = [names.index(name) for name in summary.names], summary.products.diagonal()
        seconds[task, places], losses[task, places], squares[task, places] = summary.seconds, summary.losses, own
        distances[task][np.ix_(places, places)] = (own[:, None] + own - 2 * summary.products).clip(0, 6e4)
    values = json.dumps({name: one for summary in summaries for name, one in summary.values.items()}, sort_keys=True)
    shapes = np.array([summary.shape for summary in summaries], np.float32)
    return StoredResults(np.array(names), values, shapes, seconds, losses, squares, distances)


if __name__ == "__main__":
    tasks, store, out = map(Path, sys.argv[1:])
    np.savez_compressed(out, **asdict(gather(over_tasks(functools.partial(summarise, store), tasks))))
