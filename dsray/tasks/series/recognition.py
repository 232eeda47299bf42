"""Tells whether the test rows continue the training rows' series, and describes those series."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.core.periods import as_times
from dsray.core.series import SeriesSpec, TimeStep, series_ids
from dsray.data.findings import FROM_OPTION, Findings
from dsray.tasks.series.keys import filled_share, find_keys, first_repeat, has_one_row_a_step, repeated, repeats_error
from dsray.tasks.series.steps import find_step, measured_season, usual_season
from dsray.tasks.times import NEARLY_ALL, time_columns

_FILLED, _FILLED_TEST = 0.7, 0.9  # a history with more gaps is taken for series only if the test has hardly any
_KNOWN_SERIES = 0.5  # of the test rows
_FEWEST_SEASONS = 1.2  # a shorter history can't show its season
_SHORTEST = 4  # rows, of a typical series


@dataclass(frozen=True)
class FoundSeries:
    """A task's series. `ids` count from 0, and `ages` are the training rows' steps after their origin: 0 or less."""

    spec: SeriesSpec
    ids: np.ndarray
    ages: np.ndarray
    test_ids: np.ndarray
    blank: list[str]  # the features that the test rows have no value for


@dataclass(frozen=True)
class SeriesFinder:
    """`time` and `keys` are the columns that the user named, if any."""

    train: pd.DataFrame
    test: pd.DataFrame
    labels: np.ndarray
    time: str | None
    keys: tuple[str, ...] | None
    options: TaskOptions
    findings: Findings

    def find(self, absent: Sequence[str], stated_season: int | None) -> FoundSeries | None:
        """Return the series, or None for a table of events. `absent` are the numbers that only training has."""
        both = pd.concat([self.train, self.test], ignore_index=True)
        usable = [(self.time,)] if self.time else list(time_columns(self.train))
        usable.sort(key=lambda columns: (not types.is_datetime64_any_dtype(both[columns[0]]), -len(columns)))
        for columns in usable:
            times = as_times(both, columns) if set(columns) <= set(both) else pd.Series(dtype="str")
            is_time = types.is_numeric_dtype(times) or types.is_datetime64_any_dtype(times)
            if is_time and (found := self._along(both, columns, times, absent, stated_season)):
                return found
        return self._decline("no column holds regular times") if self.options.forecast else None

    def _along(
        self, both: pd.DataFrame, columns: tuple[str, ...], times: pd.Series, absent: Sequence[str], season: int | None
    ) -> FoundSeries | None:
        count = len(self.train)
        if times.hasnans:
            return self._decline(f"{times.isna().sum():,} rows have no {columns[0]!r}")
        if not (step := find_step(times[:count]) and find_step(times)):
            return self._decline(f"the times in {columns[0]!r} keep to no regular step")
        steps = np.rint(step.places(times)).astype(np.int64)
        if steps[count:].min() <= steps[:count].min() or steps[count:].mean() <= steps[:count].mean():
            return self._decline("the test rows don't come later")
        keys = find_keys(both.drop(columns=list(columns)), steps) if self.keys is None else self.keys
        ids = pd.factorize(series_ids(both, keys or ()))[0]
        if keys is None or not has_one_row_a_step(ids, steps):
            if self._is_asked:
                raise repeats_error(both, keys or (), columns, repeated(ids, steps))
            return None
        ends = pd.Series(steps[:count]).groupby(ids[:count]).max().reindex(range(ids.max() + 1)).to_numpy()
        if fault := self._why_not_series(ids, steps, ends):
            return self._decline(fault)
        last = steps[:count].max()
        own_ends = bool((steps[count:] > last).mean() < NEARLY_ALL)
        origins = np.where(np.isnan(ends), last, ends).astype(np.int64) if own_ends else np.full(len(ends), last)
        ages = steps - origins[ids]
        ahead = ages[count:][(ages[count:] > 0) & ~(own_ends & np.isnan(ends[ids[count:]]))]
        others = [name for name in both if name not in (*keys, *columns)]
        past = [name for name in others if self.test[name].isna().all() and self.train[name].notna().any()]
        fixed = [name for name in others if name not in past and keys and _is_fixed(both[name], ids)]
        spec = SeriesSpec(
            keys=keys,
            time_columns=columns,
            step=step,
            season=self._season(step, season, ids[:count], steps[:count]),
            horizon=int(ahead.max() - ahead.min() + 1),
            gap=int(ahead.min() - 1),
            known=tuple(name for name in others if name not in (*past, *fixed)),
            past=(*absent, *(name for name in past if types.is_float_dtype(both[name]))),
            fixed=tuple(fixed),
            own_ends=own_ends,
        )
        self._note(spec, ids.max() + 1)
        self._warn(spec, both, ids, steps, ends - origins)
        return FoundSeries(spec, ids[:count].astype(np.int32), ages[:count].astype(np.int32), ids[count:].copy(), past)

    def _why_not_series(self, ids: np.ndarray, steps: np.ndarray, ends: np.ndarray) -> str | None:
        count = len(self.train)
        their_ends = ends[ids[count:]]
        if (is_known := ~np.isnan(their_ends)).mean() < _KNOWN_SERIES:
            return "most test rows belong to series that have no history"
        if (steps[count:] > their_ends)[is_known].mean() < NEARLY_ALL:
            return "the test rows don't come after their series' history"
        if np.median(np.bincount(ids[:count])) < _SHORTEST:
            return f"most series have fewer than {_SHORTEST} rows"
        if self._is_asked or filled_share(ids[:count], steps[:count]) >= _FILLED:
            return None
        is_grid = len(self.test) >= _FILLED_TEST * len(np.unique(ids[count:])) * len(np.unique(steps[count:]))
        return None if is_grid and len(np.unique(steps[count:])) > 1 else "the series have too many gaps"

    @property
    def _is_asked(self) -> bool:
        return bool(self.options.forecast or self.options.horizon)

    def _decline(self, cause: str) -> FoundSeries | None:
        """Find no series. If the user asked for a forecast, say why."""
        if self._is_asked:
            raise DsrayError(f"These rows can't be forecast, because {cause}. Check --time-column and --group-column.")
        return None

    def _season(self, step: TimeStep, stated: int | None, ids: np.ndarray, steps: np.ndarray) -> int:
        season = usual_season(step) or stated or measured_season(ids, steps, self.labels)
        length = np.median(1 + pd.Series(steps).groupby(ids).agg("max") - pd.Series(steps).groupby(ids).agg("min"))
        return self.options.season or (season if length > season * _FEWEST_SEASONS else 1)

    def _note(self, spec: SeriesSpec, count: int) -> None:
        add, options = self.findings.add, self.options
        self.findings.revise(
            "problem", "forecasting", FROM_OPTION if self._is_asked else "the test continues the series"
        )
        series = f"{count:,}, by {' and '.join(spec.keys)}" if spec.keys else "one"
        add("series", series, "each has one row for a time" if self.keys is None else FROM_OPTION)
        add("time", f"{' and '.join(spec.time_columns)}, in steps of {_a(str(spec.step))}", "its values")
        source = "the values" if spec.step.days is None else "the step, and the history's length"
        add("season", f"{spec.season} steps" if spec.season > 1 else "none", FROM_OPTION if options.season else source)
        horizon = f"{spec.horizon} step{'s' * (spec.horizon > 1)}" + (f", after a gap of {spec.gap}" * (spec.gap > 0))
        ends = ", from each series' own end" * spec.own_ends
        add("horizon", horizon + ends, FROM_OPTION if options.horizon else "the test rows")
        for what, names, why in (
            ("known ahead", spec.known, "the rows to forecast have them"),
            ("past only", spec.past, "the rows to forecast lack them"),
            ("fixed", spec.fixed, "they never change within a series"),
        ):
            if names:
                add(what, some_of(names, 8), why)

    def _warn(self, spec: SeriesSpec, both: pd.DataFrame, ids: np.ndarray, steps: np.ndarray, ends: np.ndarray) -> None:
        """Name the odd series. `ends` are the ages of their last rows."""
        count, warn = len(self.train), self.findings.warn

        def named(is_odd: np.ndarray) -> str:
            _, firsts = np.unique(ids[count:][is_odd], return_index=True)
            rows = self.test[is_odd].iloc[firsts[:4]]
            return f"{len(firsts):,} series, such as {some_of(spec.name_of(row) for _, row in rows.iterrows())}"

        if (is_repeat := repeated(ids[:count], steps[:count])).any():
            example = first_repeat(both, spec.keys, spec.time_columns, is_repeat)
            warn(f"{is_repeat.sum():,} rows repeat a time, and forecasters take their mean: {example}.")
        if (is_new := np.isnan(ends[ids[count:]])).any():
            warn(f"There is no history for {named(is_new)}. Each is forecast from the series most like it.")
        if (is_stopped := ends[ids[count:]] < -max(spec.season, spec.horizon)).any():
            warn(f"The history ends early for {named(is_stopped)}. Each is forecast as if it had gone on.")
        is_counts = self.labels.min() > 0 and not (self.labels % 1).any() and np.median(self.labels) < 10
        if is_counts and filled_share(ids[:count], steps[:count]) < _FILLED_TEST:
            warn("Many times have no row, and no value is 0. They count as unknown. If they mean 0, add those rows.")


def _is_fixed(column: pd.Series, ids: np.ndarray) -> bool:
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    (one := np.zeros(ids.max() + 1, codes.dtype))[ids] = codes
    return bool((one[ids] == codes).all())


def _a(step: str) -> str:
    return step if step[0].isdigit() else f"one {step}"
