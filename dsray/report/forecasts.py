"""The data of the report's charts of a forecast."""

from typing import Any

import numpy as np
import pandas as pd

from dsray.core.node import Node
from dsray.core.periods import as_times
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.predictor.mixtures import final_predictions
from dsray.scoring.adjustments import Adjustment
from dsray.scoring.bands import fit_bands, task_facts
from dsray.scoring.steps_ahead import scores_by_step
from dsray.tasks.task import Task

_MOST_SERIES, _MOST_POINTS, _MOST_LEADS = 6, 1500, 60
_BAND = (0.1, 0.9)


def forecast_charts(
    folder: RunFolder, tree: Tree, task: Task, winner: Node, adjustment: Adjustment
) -> list[dict[str, Any]]:
    """Return the history, backtests, forecast and band of a few series, from the largest to the smallest."""
    series, train, test = task.spec.series, task.dataset.train, task.dataset.test
    assert series is not None
    held, final = folder.held_predictions(winner), final_predictions(folder, tree, task, winner)
    held, final = adjustment.apply(held), adjustment.apply(final)
    levels = task.spec.quantiles if len(task.spec.quantiles) > 1 else _BAND
    bands = fit_bands(task, sorted(winner.folds), held)[0]
    low, high = bands.quantiles((levels[0], levels[-1]), final, task_facts(task, slice(None), test)).T
    ids, test_ids = series.ids(train), series.ids(test)
    sizes = pd.Series(np.abs(final)).groupby(test_ids).mean().sort_values(ascending=False)
    backtested = pd.Series(held, task.scored_rows)

    def times(rows: pd.DataFrame) -> list[Any]:
        values = as_times(rows, series.time_columns)
        return list(values.tolist() if series.step.unit == "number" else values.astype("str"))

    charts = []
    for one in sizes.index[np.unique(np.linspace(0, len(sizes) - 1, _MOST_SERIES).astype(int))]:
        shown = min(_MOST_POINTS, series.horizon * (len(task.folds) + 3) + series.gap + 2 * series.season)
        past, ahead = np.flatnonzero(ids == one)[-shown:], np.flatnonzero(test_ids == one)[:_MOST_POINTS]
        backtests = [rows for fold in task.folds if len(rows := np.intersect1d(fold.held, past))]
        charts.append(
            {
                "name": series.name_of(test.iloc[ahead[0]]) if series.keys else task.spec.targets[0],
                "history": {"x": times(train.take(past)), "y": task.labels[past].tolist()},
                "backtests": [{"x": times(train.take(rows)), "y": backtested[rows].tolist()} for rows in backtests],
                "forecast": {"x": times(test.take(ahead)), "y": final[ahead].tolist()},
                "band": {"low": low[ahead].tolist(), "high": high[ahead].tolist()},
                "axes": [", ".join(series.time_columns), task.spec.targets[0]],
                "label": f"{levels[0]:.0%} to {levels[-1]:.0%}",
            }
        )
    return charts


def errors_by_step(task: Task, folds: list[int], predicted: np.ndarray) -> dict[str, Any]:
    """Return the backtests' score for each step ahead, or for each run of steps if there are many."""
    scores = scores_by_step(task, folds, predicted, _MOST_LEADS)
    return {"x": [first for first, _ in scores], "y": list(scores.values()), "metric": task.metric.name}
