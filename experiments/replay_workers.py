"""Replays searches with 2, 16 and 128 workers: `python replay_workers.py TASKS [SEEDS]`.

TASKS is the tuning part of the pool. Nothing trains, and no store is needed: each configuration's errors are drawn at
random, with the sizes and the correlations that the bundled portfolio holds for it. So every loss is a root mean
squared error. The rest is as in replay.py.
"""

import functools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from replay import RULES, Replay, StoredIdeas, policy_for
from stored_results import Configuration, Stored, StoredTask, over_tasks

from dsray.core.options import TaskOptions
from dsray.data.sources import read_tables
from dsray.tasks.infer import infer_task
from dsray.tuning.portfolio import Portfolio, StoredResults, bundled_results

WORKERS, TIMES = (2, 16, 128), (2, 4, 8, 16, 32, 64)
_BY_TASK = ("shapes", "seconds", "losses", "squares", "distances")
_ROWS = 4000


class DrawnTask(StoredTask):
    """A stored task whose predictions are drawn."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, Path())
        results, random = bundled_results(), np.random.default_rng(0)
        own = int(np.abs(results.shapes - self.profile.shape).sum(axis=1).argmin())
        self.others: StoredResults = replace(results, **{n: np.delete(getattr(results, n), own, 0) for n in _BY_TASK})
        run = np.flatnonzero(~np.isnan(results.squares[own]))
        squares = results.squares[own, run].astype(float)
        variances, directions = np.linalg.eigh(
            (squares[:, None] + squares - results.distances[own][np.ix_(run, run)]) / 2
        )
        errors = directions * np.sqrt(variances.clip(0)) @ random.normal(size=(len(run), _ROWS))
        self._drawn = dict(
            zip(results.names[run], map(Stored, errors, results.seconds[own, run].tolist()), strict=True)
        )
        options, rows = TaskOptions(target="y"), pd.DataFrame(random.normal(size=(100, 2)), columns=["x", "y"])
        self.judge = replace(infer_task(read_tables(rows, options), options)[0], labels=np.zeros(_ROWS))

    def configurations(self) -> list[Configuration]:
        return [one for one in super().configurations() if one.name in self._drawn]

    def result(self, configuration: Configuration) -> Stored:
        return self._drawn[configuration.name]


def replay_task(seeds: int, folder: Path) -> list[dict[str, object]]:
    task, rows = DrawnTask(folder), []
    stored = StoredIdeas(task)
    for seed in range(seeds):
        for workers in WORKERS:
            replay = Replay(task, stored, seed, workers)
            portfolio = Portfolio(task.others, task.profile.shape, len(replay.scored))
            replay.run(policy_for(RULES["optuna, with patience"], seed, stored, portfolio), TIMES[-1])
            facts = {"task": task.name, "workers": workers, "nodes": len(replay.tree.nodes), "end": replay.tree.elapsed}
            rows += [facts | {"at": at, "loss": replay.loss_at(at)} for at in TIMES]
    return rows


if __name__ == "__main__":
    found = over_tasks(functools.partial(replay_task, int(sys.argv[2]) if sys.argv[2:] else 1), Path(sys.argv[1]))
    table = pd.DataFrame([row for rows in found for row in rows])
    logs = table.assign(loss=np.log(table.loss)).pivot_table("loss", "workers", "at")
    print(np.exp(logs - logs.iloc[0, -1]).round(4).join(table.groupby("workers")[["nodes", "end"]].median().round(1)))
