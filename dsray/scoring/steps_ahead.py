"""Scores a forecaster's backtests by step ahead, and by place in the season."""

import numpy as np

from dsray.core.periods import as_times
from dsray.core.utils.units import format_score
from dsray.scoring.scores import score
from dsray.tasks.task import Task

_MOST_PARTS = 12


def scores_by_step(task: Task, folds: list[int], predicted: np.ndarray, most: int) -> dict[tuple[int, int], float]:
    """Return the score of each step ahead, by its first and last. Steps are joined to give `most` scores at most."""
    ages = task.dataset.splitter.times
    assert ages is not None
    rows = np.concatenate([task.folds[fold].held for fold in folds])
    leads = np.concatenate([ages[held] - ages[train].max() for train, held in (task.folds[fold] for fold in folds)])
    parts = np.array_split(distinct := np.unique(leads), min(most, len(distinct)))
    chosen = {(int(part[0]), int(part[-1])): (leads >= part[0]) & (leads <= part[-1]) for part in parts}
    return {span: score(task, rows[inside], predicted[inside]).value for span, inside in chosen.items()}


def describe_backtests(task: Task, folds: list[int], predicted: np.ndarray) -> str:
    series = task.spec.series
    assert series is not None
    by_step = scores_by_step(task, folds, predicted, _MOST_PARTS // 2).items()
    spans = (f"{first}{f' to {last}' * (last > first)}: {format_score(value)}" for (first, last), value in by_step)
    lines = [f"By step ahead: {', '.join(spans)}"]
    rows = np.concatenate([task.folds[fold].held for fold in folds])
    if series.season > 1:
        held, days = task.dataset.train.take(rows), series.step.days
        if days is None:
            places = series.steps(held) % series.season * min(_MOST_PARTS, series.season) // series.season
        else:
            times = as_times(held, series.time_columns).dt
            places = (
                (times.hour // 3 * 3).astype("str") + " h" if days < 1 else times.strftime("%a" if days == 1 else "%b")
            ).to_numpy()
        parts = {place: places == place for place in dict.fromkeys(places.tolist())}
        scores = (
            f"{place}: {format_score(score(task, rows[one], predicted[one]).value)}" for place, one in parts.items()
        )
        lines.append(f"By place in the season: {', '.join(scores)}")
    return "\n".join(lines)
