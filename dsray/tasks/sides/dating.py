"""Sets up a dated side table: up to when each row sees it, and which features it gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.data.features import Column
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.sides.events import Events, Feature, as_days, moved
from dsray.data.sides.history import History, latest_cutoffs
from dsray.data.sides.joins import Join
from dsray.tasks.sides.feature_sets import FeatureSets, choose_windows
from dsray.tasks.sides.overrun import telling_period
from dsray.tasks.sides.times import END, RowTime, UnclearTime, is_overwritten, unit_of

_LEAST_SEEN = 0.1  # of the rows, that must have an earlier side row
_MOSTLY = 0.9
_MOST_AMOUNTS = 4


@dataclass(frozen=True)
class Dating:
    """`train` has the labelled rows' keys and times, and `test` the test rows'."""

    train: pd.DataFrame
    test: pd.DataFrame
    labels: np.ndarray
    findings: Findings

    def of_events(self, join: Join, side: pd.DataFrame, row_time: RowTime) -> tuple[Join, pd.DataFrame]:
        """Complete a join of a table that has several rows for a key."""
        events = self._measured(join, side)
        if row_time.columns:
            events = self._with_gap(join.name, events)
        elif row_time.cutoff is None:
            events, side = self._up_to_the_end(join.model_copy(update={"events": events}), side, row_time)
        else:
            side = side[events.times(side) < events.cutoff].reset_index(drop=True)
            events = events.model_copy(update={"end": events.times(side).max(initial=0)})
        join = join.model_copy(update={"events": events})
        self._check_history(join, side, row_time)
        keys = range(len(join.keys))
        groupings = [*((place,) for place in keys), *([tuple(keys)] if len(keys) > 1 else [])]
        features = [feature for by in groupings for feature in self._features(join, side, by, len(groupings) > 1)]
        return _with_features(join, features), side

    def of_single_rows(self, join: Join, side: pd.DataFrame) -> Join:
        """Complete a join of a table that has one row for a key, and dates that may lie after a row's time."""
        events = join.dated
        owners, row_owners = join.owners(side, self.train)
        place = np.full(row_owners.max() + 2, -1)
        place[owners[owners >= 0]] = np.flatnonzero(owners >= 0)
        is_found = place[row_owners] >= 0
        own, cutoffs = side.take(place[row_owners][is_found]), events.cutoffs(self.train)[is_found]
        dates = [column.name for column in join.all_columns if column.kind == "time"]
        past = {name: float((as_days(own[name], -np.inf) < cutoffs).mean()) for name in dates}
        whole = [name for name in dates if own[name].count() > _MOSTLY * len(own)]
        # Where every key has a row, hiding one would tell that its date is yet to come.
        is_listing = is_found.mean() > _MOSTLY
        starts = [name for name in whole if not is_overwritten(name) and (past[name] > _MOSTLY or not is_listing)]
        time = events.time or max(starts, key=lambda name: past[name], default=None)
        later = [
            name
            for name in dates
            if name != time and past[name] < (1 if is_overwritten(name) else _MOSTLY * (name in whole))
        ]
        for name in later:
            self.findings.warn(f"{name!r} of {join.name} often lies after the row's time, so it is left out.")
        join, events = join.without(later), events.model_copy(update={"time": time})
        columns = [column for column in join.all_columns if column.name != time]
        features = FeatureSets(join.name, events, (0,), side, [], False).of_single_rows(columns)
        return _with_features(join.model_copy(update={"events": events}), list(features))

    def _measured(self, join: Join, side: pd.DataFrame) -> Events:
        """Add what the table's times show: their end, their longest pause, and whether they are whole days."""
        events = join.dated
        times = events.times(side)
        if lacking := int(np.isinf(times).sum()):
            self.findings.warn(f"{lacking:,} rows of {join.name} have no {events.time!r}, so no row sees them.")
        if not len(distinct := np.unique(pd.unique(times[np.isfinite(times)]))):
            raise DsrayError(f"{join.name} has no usable time.")
        resolution = None
        if events.are_dates and not (distinct % 1).any():
            is_monthly = len(distinct) > 2 and (pd.to_datetime(distinct, unit="D").day == 1).all()
            resolution = "M" if is_monthly else "D"
        end, pause = extent(distinct)
        return events.model_copy(update={"resolution": resolution, "end": end, "longest_pause": pause})

    def _with_gap(self, name: str, events: Events) -> Events:
        """If the table ends well before the test rows do, let the training rows see it as far out of date."""
        seen, unseen = (events.cutoffs(rows).max(initial=-np.inf) - events.end for rows in (self.train, self.test))
        assert events.longest_pause is not None
        if seen > events.longest_pause:  # the table has simply stopped
            return events.model_copy(update={"longest_pause": None})
        if unseen <= events.longest_pause:
            return events
        gap = float(np.ceil(unseen) - 1)
        self.findings.add(
            "side gap", f"rows see {name} up to {events.length(gap)} before their time", "so do the last test rows"
        )
        return events.model_copy(update={"gap": gap})

    def _up_to_the_end(self, join: Join, side: pd.DataFrame, row_time: RowTime) -> tuple[Events, pd.DataFrame]:
        """Let undated rows see all of their side rows, unless those run on into the labels' period."""
        events = join.dated
        times, (owners, row_owners) = events.times(side), join.owners(side, self.train)
        if not (is_known := (owners >= 0) & np.isfinite(times)).any():
            return events, side
        end, pause = extent(np.unique(times[is_known]))
        is_new = (join.owners(side, self.test)[0] >= 0) & (owners < 0) & np.isfinite(times)
        new_end, new_pause = extent(np.unique(times[is_new])) if is_new.sum() > 30 else (end, pause)
        advice = f"Give the labels' date with --set as_of=DATE, or use all its rows with --set as_of={END}"
        if row_time.source != FROM_OPTION:
            if end - new_end > max(pause, new_pause):
                raise UnclearTime(
                    f"{join.name} ends on {events.written(new_end)} for the test rows, and runs on to "
                    f"{events.written(end)} for the training rows, so it may hold their outcome. {advice}"
                )
            amounts = [side[column.name].to_numpy() for column in self._amounts(join, side)][:_MOST_AMOUNTS]
            if period := telling_period(owners, times, amounts, row_owners, self.labels):
                start, stop = map(events.written, np.floor(period))
                raise UnclearTime(
                    f"The rows of {join.name} from about {start} to {stop} give the target away, so the table seems to "
                    f"run on into the period that the labels are about. {advice}"
                )
        if abs(new_end - end) > max(pause, new_pause):
            side = moved(side, events, is_new * (events.cutoff_after(new_end) - events.cutoff_after(end)))
        else:
            end = max(end, new_end)
        return events.model_copy(update={"cutoff": events.cutoff_after(end), "end": end}), side

    def _check_history(self, join: Join, side: pd.DataFrame, row_time: RowTime) -> None:
        has_any = latest_cutoffs(*join.owners(side, self.train)[::-1], np.zeros(len(side))) == 0
        if has_any.any() and join.has_match(side, self.train)[has_any].mean() >= _LEAST_SEEN:
            return
        cause = f"Hardly any row of {join.name} comes before {' and '.join(map(repr, row_time.columns)) or 'as_of'}"
        if row_time.source in (FROM_OPTION, "its name", "both tables have it"):
            raise DsrayError(f"{cause}.")
        raise UnclearTime(
            f"{cause}, which may not be the time of the prediction. Give that with --set as_of=COLUMN or "
            f"--set as_of=DATE, or use all its rows with --set as_of={END}"
        )

    def _features(self, join: Join, side: pd.DataFrame, by: tuple[int, ...], is_one_of_several: bool) -> list[Feature]:
        events = join.dated
        owners, row_owners = join.owners(side, self.train, by)
        history = History(owners, events.times(side), row_owners, events.cutoffs(self.train))
        seen = side.take(history.sample)
        numbers = self._amounts(join, seen)
        columns = numbers + [one for one in join.all_columns if one.kind != "number" and one.name != events.time]
        columns = [column for column in columns if column.kind == "key" or seen[column.name].nunique(dropna=False) > 1]
        label = (
            f"{join.name} by {' and '.join(join.keys[place].own for place in by)}" if is_one_of_several else join.name
        )
        shares_times = history.within(history.counts).sum() > 1.3 * history.within(history.times).sum()
        sets = FeatureSets(label, events, by, seen, choose_windows(events, history), bool(shares_times))
        # Linked tables mostly describe one key, and only repeat themselves under a finer one.
        return list(sets.of_events(numbers if len(by) > 1 else columns))

    def _amounts(self, join: Join, side: pd.DataFrame) -> list[Column]:
        """Return the numbers to sum, the most varied first. A number of the week would make the model age."""
        events = join.dated
        sample = side.iloc[:: len(side) // 20_000 + 1]
        times, found = pd.Series(events.times(sample), sample.index).rank(), {}
        for column in join.all_columns:
            if column.kind == "number" and column.name != events.time:
                values = sample[column.name]
                is_time = values.nunique() > 2 and abs(values.rank().corr(times)) > (
                    0.5 if unit_of(column.name) else 0.995
                )
                if not is_time and values.nunique() > 1:
                    found[column] = 1 - values.value_counts(normalize=True, dropna=False).max()
        return sorted(found, key=lambda column: -round(found[column], 1))


def extent(distinct: np.ndarray) -> tuple[float, float]:
    """Return the end of some sorted times, without stray later ones, and a pause that would be unusual among them."""
    first, last = np.quantile(distinct, [0.02, 0.98], method="nearest")
    usual = distinct[(distinct >= first) & (distinct <= last + (last - first) / 4)]
    return float(usual[-1]), float(
        max(2.0, 2 * np.diff(usual[len(usual) // 2 :]).max(initial=0), 0.02 * (last - first))
    )


def _with_features(join: Join, features: Sequence[Feature]) -> Join:
    distinct = tuple({feature.name: feature for feature in features}.values())
    return join.model_copy(update={"events": join.dated.model_copy(update={"features": distinct})})
