"""Sums up where each series ends, which a saved forecaster needs even without its training data."""

import numpy as np
import pandas as pd

from dsray.core.series import SeriesSpec

SERIES_ENDS = "series ends"  # its name among a task's lookups
_RECENT = 60  # steps, at least, from which a series' usual change is taken


def series_ends(series: SeriesSpec, history: pd.DataFrame, labels: np.ndarray, metric: str) -> pd.DataFrame:
    """Return each series' `last` step, and its usual `change` lately, by its id."""
    rows = pd.DataFrame({"id": series.ids(history), "step": series.steps(history)})
    rows["value"] = np.log1p(labels.clip(0)) if metric == "rmsle" else labels
    rows = rows[rows.step > rows.groupby("id").step.transform("max") - max(_RECENT, 4 * series.season)]
    values = (rows := rows.sort_values("step", kind="stable")).groupby("id").value
    changes = [values.diff(lag).abs().groupby(rows.id).mean() for lag in {1, series.season}]
    return pd.DataFrame({"last": rows.groupby("id").step.max(), "change": pd.concat(changes, axis=1).min(axis=1)})
