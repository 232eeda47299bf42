"""Decides whether a task is a forecast, from its options and its features."""

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.findings import Findings
from dsray.data.typed_reader import TypedReader
from dsray.tasks.assembly import Features
from dsray.tasks.objective import Objective
from dsray.tasks.roles import Roles
from dsray.tasks.series.recognition import FoundSeries, SeriesFinder


def find_series(
    reader: TypedReader,
    features: Features,
    roles: Roles,
    keys: tuple[str, ...] | None,
    objective: Objective,
    options: TaskOptions,
    findings: Findings,
) -> FoundSeries | None:
    """Return the task's series, or None for an ordinary table. `keys` are the columns of --group-column."""
    train, test = features.own
    has_own_folds = options.splitter is not None or roles.fold or options.split in ("random", "group")
    obstacles = {
        "the option forecast is false": options.forecast is False,
        "there is no test file. Give --horizon": not len(test),
        "a forecast needs one numeric target": objective.kind.name != "regression" or objective.kind.targets > 1,
        "a forecast's folds are backtests. Leave out the other way to cut them": has_own_folds,
        "it has images or sounds": bool(features.media.files),
        "each row sees side rows up to its own time": not (options.forecast or options.horizon)
        and any(not events.gap and events.longest_pause for events in features.dated),
        "--group-column is not among the features": not set(keys or ()) <= set(train),
    }
    found, obstacle = None, next((cause for cause, holds in obstacles.items() if holds), None)
    if obstacle and (options.forecast or options.horizon):
        raise DsrayError(f"This task can't be forecast, because {obstacle}.")
    if not obstacle:
        absent = [name for name in features.absent if reader.kind(name) == "number"]
        finder = SeriesFinder(train, test, objective.labels, roles.time, keys, options, findings)
        found = finder.find(absent, objective.metric.lag)
    if not found and (options.season or len(keys or ()) > 1):
        what = "The option season is" if options.season else "Several group columns are"
        raise DsrayError(f"{what} for a forecast, and this task is none. --set forecast=true says why.")
    return found


def past_columns(reader: TypedReader, found: FoundSeries, rows: np.ndarray) -> pd.DataFrame | None:
    """Return the numbers that only the history has, for these rows of the file."""
    if not found.spec.past:
        return None
    return pd.DataFrame({name: reader.numbers(name).take(rows).to_numpy() for name in found.spec.past})
