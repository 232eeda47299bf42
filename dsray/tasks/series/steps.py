"""Finds the step and the season of a column of times."""

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.series import DAY, TimeStep

_ON_GRID, _NEXT_TO_EACH_OTHER = 0.98, 0.5  # shares of the distinct times
_TOLERANCE = 0.1  # of a step, which allows for daylight saving
_LONGEST_SEASON, _CLEAR_SEASON = 400, 0.3


def find_step(times: pd.Series) -> TimeStep | None:
    """Return the step that these times keep to, if they are regular. Its anchor is the last of them."""
    distinct = pd.Series(times.dropna().unique()).sort_values(ignore_index=True)
    if len(distinct) < 3:
        return None
    for step in _candidates(distinct):
        places = step.places(distinct)
        is_on_grid = (np.abs(places - np.rint(places)) <= _TOLERANCE).mean() >= _ON_GRID
        if is_on_grid and (np.diff(np.rint(places)) == 1).mean() >= _NEXT_TO_EACH_OTHER:
            return step
    return None


def _candidates(distinct: pd.Series) -> list[TimeStep]:
    gaps, last = distinct.diff().dropna(), distinct.iloc[-1]
    if not types.is_datetime64_any_dtype(distinct):
        return [TimeStep(unit="number", size=float(gaps.round(9).mode()[0]), anchor=repr(float(last)))]
    seconds, anchor = float(gaps.dt.total_seconds().mode()[0]), last.isoformat()
    steps = [TimeStep(unit="second", size=seconds, anchor=anchor)]
    if (months := round(seconds / DAY / 30.44)) and distinct.dt.day.diff().abs().mod(27).le(4).mean() > 0.6:
        is_four_weeks = (gaps.dt.total_seconds() == seconds).all() and seconds % (7 * DAY) == 0
        steps[:0] = [] if is_four_weeks else [TimeStep(unit="month", size=months, anchor=anchor)]
    counts = np.bincount((distinct + pd.Timedelta(hours=6)).dt.day_of_week, minlength=7)
    if seconds == DAY and not counts.all() and counts.max() >= 3:
        weekdays = "".join(str(int(count > 0)) for count in counts)
        steps.insert(0, TimeStep(unit="weekday", size=1, anchor=anchor, weekdays=weekdays))
    return steps


def usual_season(step: TimeStep) -> int | None:
    """Return the steps in the calendar's shortest cycle: a day, a week or a year. Plain numbers have none."""
    if step.unit == "weekday":
        return step.weekdays.count("1")
    if step.days is None:
        return None
    cycle = 1 if step.days < 1 else 7 if step.days == 1 else 365.25
    return max(1, round(cycle / step.days))


def measured_season(ids: np.ndarray, steps: np.ndarray, values: np.ndarray) -> int:
    """Return the lag at which the series' changes repeat the most, if they clearly do."""
    rows = pd.DataFrame({"id": ids, "step": steps, "value": values})
    rows = rows[rows.id.isin(rows.id.unique()[:200]) & (rows.step > steps.max() - 8 * _LONGEST_SEASON)]
    wide = rows.pivot_table("value", "step", "id").reindex(range(rows.step.min(), steps.max() + 1)).diff()
    scaled = ((wide - wide.mean()) / wide.std()).fillna(0).to_numpy()
    lags = range(2, min(_LONGEST_SEASON, len(scaled) // 3) + 1)
    likeness = np.array([(scaled[lag:] * scaled[:-lag]).sum() for lag in lags]) / max((scaled**2).sum(), 1)
    if not len(likeness) or likeness.max() < _CLEAR_SEASON:
        return 1
    return lags[int(np.argmax(likeness > 0.9 * likeness.max()))]
