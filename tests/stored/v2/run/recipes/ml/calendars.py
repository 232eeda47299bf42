"""Features of a forecast's dates: their place in the week and the year, and the holidays that the series follow."""

import holidays
import numpy as np
import pandas as pd

from dsray.ml import Array, Context
from dsray.ml.panel import Panel
from dsray.ml.task import LENGTH, SEASON, STEP_DAYS

COUNTRIES = ("US", "GB", "DE", "FR", "ES", "IT", "NL", "SE", "PL", "RU", "CA", "AU", "BR", "MX", "EC", "IN", "JP", "TR")
HAS_HOLIDAYS = 0 < STEP_DAYS <= 1 and LENGTH * STEP_DAYS > 300


class Calendar:
    """Gives the features of any step, counted as `context.series.steps` does."""

    def __init__(self, panel: Panel, context: Context) -> None:
        assert context.series is not None
        self.step = context.series.step
        self.holidays = self.choose_holidays(panel) if HAS_HOLIDAYS else pd.Series(dtype=float)

    def transform(self, steps: Array) -> Array:
        first = steps.min()
        distinct = np.arange(first, steps.max() + 1)
        columns = [distinct % SEASON]
        if STEP_DAYS:
            times = self.step.times(distinct).dt
            columns = [times.month] if STEP_DAYS > 20 else [times.day]
            if STEP_DAYS <= 20 and LENGTH * STEP_DAYS > 500:  # or it would only tell the training days apart
                columns.append(times.day_of_year)
            if STEP_DAYS < 7:
                columns.append(times.day_of_week)
            if STEP_DAYS < 1:
                columns.append(times.hour + times.minute / 60)
            if len(self.holidays):
                days = times.normalize().to_numpy("datetime64[D]").astype(int)
                known = self.holidays.index.to_numpy()
                nearest = pd.Index(known).get_indexer(days, "nearest")
                distance = (days - known[nearest]).clip(-8, 8)
                effect = self.holidays.to_numpy()[nearest]
                columns += [distance, np.where(abs(distance) < 8, effect, np.nan), np.where(distance == 0, effect, 0)]
        return np.asarray(np.column_stack(columns).astype(np.float32)[steps - first])

    def choose_holidays(self, panel: Panel) -> pd.Series:
        """Return the usual effect of each holiday, by its day, for the country whose holidays stand out the most."""
        values = panel.values[panel.last == panel.last.max()][:500]
        totals = np.nansum(values / (np.nanmean(np.abs(values), axis=1, keepdims=True) + 1e-300), axis=0)
        means = totals / np.where(np.isfinite(values).any(axis=0), np.isfinite(values).sum(axis=0), np.nan)
        times = self.step.times(panel.last.max() + 1 + np.arange(-len(means), 0))
        # The mornings' share shows a holiday where a day's total doesn't.
        shown = (times.dt.hour < 10) if STEP_DAYS < 0.5 else np.ones(len(times), bool)
        daily = pd.Series(means)[shown].groupby(times[shown].to_numpy("datetime64[D]").astype(int)).mean().dropna()
        usual = daily.groupby(daily.index % 7).transform(lambda days: days.rolling(7, 1, center=True).median())
        surprise = (daily - usual) / (np.abs(daily - usual).mean() + 1e-12)
        years, best, strongest = range(times.dt.year.min(), times.dt.year.max() + 3), pd.Series(dtype=float), 4.0
        for country in COUNTRIES:
            listed = holidays.country_holidays(country, years=years)
            names = pd.Series(list(listed.values()), np.array(list(listed), "datetime64[D]").astype(int)).sort_index()
            names = names.str.removesuffix(" (observed)")
            seen = surprise.reindex(names.index).dropna()
            if len(seen) > 3 and (strength := (seen.abs().clip(upper=5) - 0.9).sum() / len(seen) ** 0.5) > strongest:
                best, strongest = names.map(seen.groupby(names).mean()).fillna(seen.mean()), strength
        return best
