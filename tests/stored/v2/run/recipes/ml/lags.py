"""Features of a series at a forecast's origin, on a scale that all series share."""

import numpy as np
import pandas as pd

from dsray.ml import Array, Context
from dsray.ml.panel import LOGARITHMS, Panel
from dsray.ml.seasons import CYCLE
from dsray.ml.task import LENGTH, SEASON, STEP_DAYS, ZEROS

LEVEL_STEPS = max(CYCLE, 28) if ZEROS > 0.3 else CYCLE if CYCLE > 1 else 1  # whose mean is a series' level
SCALE_STEPS = max(3 * CYCLE, 56 if ZEROS > 0.3 else 12)
YEAR = round(364 / STEP_DAYS) if 0 < STEP_DAYS <= 1 and LENGTH * STEP_DAYS > 500 and SEASON != 5 else 0  # in steps
PADDING = max(8 * CYCLE, SCALE_STEPS, 30) + YEAR + CYCLE


class Lags:
    """Reads the panel's `filled` values. Nothing later than an origin goes into that origin's features."""

    def __init__(self, values: Array, start: Array) -> None:
        self.values, self.start = np.pad(values, ((0, 0), (PADDING, 0)), "edge"), start
        self.totals = self.values.cumsum(axis=1)
        self.changes = np.zeros_like(self.values)  # in place, since a large panel leaves no room for copies
        np.subtract(self.values[:, 1:], self.values[:, :-1], out=self.changes[:, 1:])
        np.abs(self.changes, out=self.changes).cumsum(axis=1, out=self.changes)

    def transform(self, owners: Array, origins: Array, leads: Array) -> tuple[list[Array], Array, Array]:
        """Return the features, and the level and the scale that they and the target are measured by."""
        ages, origins = origins - self.start[owners] + 1, origins + PADDING

        def mean(totals: Array, steps: int, back: Array | int = 0) -> Array:
            count = np.minimum(steps, ages - back)
            end = origins - back
            return np.where(
                count > 0, (totals[owners, end] - totals[owners, end - count.clip(1)]) / count.clip(1), np.nan
            )

        level, change = mean(self.totals, LEVEL_STEPS), mean(self.changes, SCALE_STEPS)
        if LOGARITHMS:
            scale = np.ones(len(level))
        elif ZEROS > 0.3:
            level, scale = (
                np.zeros(len(level)),
                np.abs(mean(self.totals, SCALE_STEPS)) + np.abs(level) + 0.05 * change.mean(),
            )
        else:
            scale = change + 0.02 * np.abs(level) + 1e-9

        def before(back: Array | int) -> Array:
            return np.where(back < ages, (self.values[owners, origins - back] - level) / scale, np.nan)

        columns = [leads, ages.clip(max=10 * CYCLE + 20), change / (np.abs(level) + scale)]
        columns += [before(back) for back in range(4 if CYCLE > 1 else 8)]
        windows = sorted({3, 6, SEASON, CYCLE, 2 * CYCLE, 4 * CYCLE, 8 * CYCLE, 28} - {1})
        columns += [(mean(self.totals, steps) - level) / scale for steps in windows]
        columns += [mean(self.changes, max(3, CYCLE)) / scale, level if LOGARITHMS else change / scale]
        if 0 < STEP_DAYS <= 7:  # a median sees through a spike
            recent = np.sort([before(np.minimum(back, ages - 1)) for back in range(21)], axis=0)
            columns += [
                recent[10],
                recent[2],
                np.median([before(np.minimum(back, ages - 1)) for back in range(7)], axis=0),
            ]
        for season in {SEASON, CYCLE} - {1}:
            # The target's place in earlier seasons, by itself and against the level around it.
            backs = [-leads % season + season * count for count in range(4 if season < 50 or STEP_DAYS < 1 else 2)]
            same = np.array([before(back) for back in backs])
            around = np.array(
                [(mean(self.totals, season, (back - season // 2).clip(0)) - level) / scale for back in backs]
            )
            seen = np.isfinite(same).sum(axis=0)
            pattern = np.nansum(same - around, axis=0) / np.where(seen, seen, np.nan)
            swing = [
                before(np.minimum(season * count, PADDING))
                - (mean(self.totals, season, season * count - season // 2) - level) / scale
                for count in (1, 2, 3)
            ]
            usual_now = np.nansum(swing, axis=0) / np.isfinite(swing).sum(axis=0).clip(1)
            growth = before(0) - before(season)
            columns += [
                *same[:2],
                np.nansum(same, axis=0) / seen.clip(1),
                pattern,
                same[0] - around[0],
                same[1] - around[1],
            ]
            columns += [growth, same[0] + growth, before(0) - usual_now, before(0) - usual_now + pattern]
            columns += [(mean(self.totals, 3) - mean(self.totals, 3, season)) / scale]
        if YEAR:
            back = (YEAR - leads) % YEAR
            then = mean(self.totals, 2 * CYCLE, YEAR)
            columns += [
                before(back) - (then - level) / scale,
                (mean(self.totals, CYCLE, (back - CYCLE // 2).clip(0)) - then) / scale,
            ]
        return columns, level, scale


class Covariates:
    """The other columns: those of the row to forecast, and those that only the history has, at the origin."""

    def __init__(self, panel: Panel, X: pd.DataFrame, context: Context) -> None:
        series, shape = context.series, panel.values.shape
        assert series is not None
        self.levels = {
            name: pd.Index(X[name].unique())
            for name in (*series.keys, *series.fixed, *series.known)
            if not is_number(X[name])
        }
        self.known = [name for name in series.known if len(self.levels.get(name, ())) < 200][:40]
        traits = [name for name in (*series.keys, *series.fixed) if X[name].nunique() > 1]
        # A key with a value for each of many series would only let the trees learn them by heart.
        self.traits = [
            self.numbers(panel.latest, name) for name in traits if X[name].nunique() <= 60 or name in series.fixed
        ]
        self.history = [panel.spread(self.numbers(X, name), shape).astype(np.float32) for name in self.known]
        past = [panel.spread(context.past[name].to_numpy(float), shape) for name in series.past[:10]]
        self.recent = [trailing_mean(values, max(7, 2 * CYCLE)) for values in self.history[:12]]
        self.past = [
            trailing_mean(values, max(1, SEASON // 4)) / (np.abs(trailing_mean(values, 4 * CYCLE + 8)) + 1e-9)
            for values in past
        ]

    def numbers(self, rows: pd.DataFrame, name: str) -> Array:
        if name in self.levels:
            return np.asarray(self.levels[name].get_indexer(rows[name]), float)
        if pd.api.types.is_datetime64_any_dtype(rows[name]):
            return np.asarray((rows[name] - pd.Timestamp(0)).dt.total_seconds())
        return np.asarray(rows[name], float)

    def transform(self, owners: Array, origins: Array, known: list[Array]) -> list[Array]:
        """`known` holds the values, at the times to forecast, of the columns that are known ahead."""
        changes = [now - recent[owners, origins] for now, recent in zip(known, self.recent, strict=False)]
        return [
            *known,
            *changes,
            *(trait[owners] for trait in self.traits),
            *(values[owners, origins] for values in self.past),
        ]

    def keep_only_last(self) -> None:
        """Drop what only training needs. Afterwards the last origin is -1."""
        self.history = []
        self.recent, self.past = ([values[:, -1:] for values in part] for part in (self.recent, self.past))


def is_number(column: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column))


def trailing_mean(values: Array, steps: int) -> Array:
    totals, counts = np.nancumsum(values, axis=1, dtype=float), np.isfinite(values).cumsum(axis=1)
    totals[:, steps:], counts[:, steps:] = (
        totals[:, steps:] - totals[:, :-steps],
        counts[:, steps:] - counts[:, :-steps],
    )
    return np.asarray(totals / np.where(counts > 0, counts, np.nan), np.float32)


def draw_targets(panel: Panel, count: int, memory: float, random: np.random.Generator) -> tuple[Array, Array]:
    """Draw observed cells to learn from, as their series and column. The recent ones are likelier."""
    width = panel.values.shape[1]
    owners, columns = np.nonzero(np.isfinite(panel.values) & (np.arange(width) > panel.start[:, None]))
    if not len(owners):
        return owners, columns
    # Long series would otherwise outweigh the short ones.
    lengths = (width - panel.start)[owners].astype(np.float32)
    chances = np.cumsum(
        np.exp(-(width - columns) / (memory * lengths), dtype=np.float32) / np.sqrt(lengths), dtype=float
    )
    count = min(count, 30 * len(owners))
    drawn = np.searchsorted(chances, (np.arange(count) + random.random(count)) / count * chances[-1]).clip(
        max=len(owners) - 1
    )
    return owners[drawn], columns[drawn]
