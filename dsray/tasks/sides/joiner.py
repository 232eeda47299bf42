"""Chooses the side tables that can be joined, and how, and keeps the target out of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.core.options import TaskOptions
from dsray.core.periods import as_times
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.sides.events import Events
from dsray.data.sides.joins import Join
from dsray.data.sides.keys import Key, are_unique, is_among, joined_keys
from dsray.data.sources import SideTable
from dsray.data.tables import ID_NAME
from dsray.data.typed_reader import TypedReader
from dsray.tasks.checks import gives_away
from dsray.tasks.roles import named_column
from dsray.tasks.sides.dating import Dating
from dsray.tasks.sides.keys import Keyed, KeyFinder, words_of
from dsray.tasks.sides.links import Linked, Side, find_links
from dsray.tasks.sides.times import RowTime, RowTimes, UnclearTime, read_cutoff, unit_of

_MOST_KEYS = 2  # of a dated table, each of which gives features


@dataclass(frozen=True)
class Joined:
    join: Join
    side: pd.DataFrame  # typed, with its keys and linked columns
    lookups: dict[str, pd.DataFrame]  # its own, and those of its links
    train: pd.DataFrame  # the features of the labelled rows
    test: pd.DataFrame


class _Timing(NamedTuple):
    rows: RowTime
    column: str | None  # the side table's. A table with one row for each key may have no time of its own.
    source: str
    are_dates: bool = True


@dataclass(frozen=True)
class Joiner:
    train: TypedReader
    test: TypedReader | None
    typed: tuple[pd.DataFrame, pd.DataFrame]  # the training and test rows' own columns
    usable: Sequence[str]  # the columns that new rows have too
    targets: Sequence[str]
    rows: np.ndarray  # those that have labels
    labels: np.ndarray
    times: RowTimes
    options: TaskOptions
    findings: Findings

    def join_all(self, tables: Sequence[SideTable]) -> list[Joined]:
        """Join the side tables. One that the user named must work, and any other is left out with a warning."""
        known = [name for table in tables for name in (table.name, table.table.name)]
        if unknown := [name for name in self.options.side_times if words_of(name) not in map(words_of, known)]:
            hint = did_you_mean(unknown[0], known) if known else "The task has none."
            raise DsrayError(f"The option side_times names {unknown[0]!r}, which is no side table. {hint}")
        sides = [Side(table, self.options, self.findings) for table in tables]
        own = Keyed(self.train, self.test.table if self.test else None)
        finders = {side: KeyFinder(own, side, self.usable) for side in sides}
        joined, faults = [], {}
        for side in sides:
            try:
                joined.append(self._join(side, finders))
            except UnclearTime:
                raise
            except DsrayError as error:
                faults[side.name] = error
        linked = {link.name for one in joined for link in one.join.links}
        for fault in (fault for name, fault in faults.items() if name not in linked):
            if self.options.side_tables:
                raise fault
            self.findings.warn(f"A side table is left out. {fault}")
        if self.options.as_of and not any(one.join.events for one in joined):
            raise DsrayError(
                "The option as_of is for side tables that have times, and none has. Name one with side_times."
            )
        return joined

    def _join(self, side: Side, finders: dict[Side, KeyFinder]) -> Joined:
        finder = finders[side]
        keys = self._named_keys(finder, side) if side.named_keys else finder.naming_rows()
        others = [one for one in finders if not one.table.match(self.targets)]
        links = find_links(side, others, next((key.side for key in keys if not key.is_time), None))
        entities, is_single = self._entities(side, keys, links, finders)
        if not keys and not entities:
            raise DsrayError(
                f"{side.table.name} shares no key with {self.train.table.name}. "
                f"Name one, as in --set side_tables={side.table.name}:ITS_COLUMN=TRAIN_COLUMN"
            )
        timing = self._timing(side, finder, keys, entities, is_single, links) if entities else None
        if side.named_time and not timing:
            raise UnclearTime(
                f"side_times names a time of {side.table.name}, which needs a key beside it, and rows with a time."
            )
        if timing:
            keys = [key for key in entities if key.own not in timing.rows.columns][: 1 if is_single else _MOST_KEYS]
        elif not keys or (entities and entities[0].side not in side.table.frame):
            keys = entities[:1]
        join, frame, lookups = self._read(side, keys, links, timing, finder)
        train, test = self._rows_for(join, timing)
        if not is_among(join.own_keys(train), join.side_keys(frame)).any():
            raise DsrayError(
                f"No key of {side.table.name} is in {self.train.table.name}. Check the option side_tables."
            )
        self._check_no_target(side, join, frame, timing)
        dating = Dating(train, test, self.labels, self.findings)
        if timing and join.aggregated:
            join, frame = dating.of_events(join, frame, timing.rows)
        elif timing:
            join = dating.of_single_rows(join, frame)
        join, features = self._without_leaks(side, join, frame, pd.concat([train, test], ignore_index=True))
        frame = frame[[*(key.side for key in join.keys), *(column.name for column in join.all_columns)]]
        lookup = join.lookup(frame)
        join = self._with_matches_noted(side, join, lookup, (train, test), timing, finder)
        count = len(train)
        return Joined(join, frame, lookups | {join.name: lookup}, features[:count], features[count:])

    def _entities(
        self, side: Side, keys: list[Key], links: list[Linked], finders: dict[Side, KeyFinder]
    ) -> tuple[list[Key], bool]:
        """Return the keys that say whom side rows are about, and whether the first names one row at most."""
        finder = finders[side]
        if side.named_keys:
            named = [key for key in keys if not key.is_time]
            return named, bool(named) and are_unique(finder.keys_of(named[:1])[1])
        matches = [match for match in finder.matches if not match.key.is_time and not unit_of(match.key.own)]
        ids = [match for match in matches if match.is_id]
        found = [match.key for match in ids]
        for linked in links if not (ids and ids[0].is_unique) else ():
            for match in finders[linked.side].matches:
                if match.is_id and not match.is_unique and match.key.own not in {key.own for key in found}:
                    found.append(match.key.model_copy(update={"side": f"{linked.side.name}.{match.key.side}"}))
        if found:
            return found, bool(ids) and ids[0].is_unique
        return [match.key for match in matches[:1]], bool(matches) and matches[0].is_unique

    def _timing(
        self, side: Side, finder: KeyFinder, keys: list[Key], entities: list[Key], is_single: bool, links: list[Linked]
    ) -> _Timing | None:
        """Return the times that say which side rows a row sees, or None if it sees all of its key's."""
        named = side.named_time
        if named == "" or (side.named_keys and len(keys) > len(entities)):
            return None
        if not named and self._describes_rows(finder, keys):
            return None
        if is_single:
            rows = self.times.dates(None) if side.dates else None
            is_timed = rows and (rows.columns or rows.cutoff) and not self._has_same_time(side, finder, entities, rows)
            return _Timing(rows, named, FROM_OPTION) if rows and is_timed else None
        has_dates = side.kind(named) == "time" if named else bool(side.dates)
        if not (has_dates and self.times.has_dates) and (
            pair := self.times.numbers(side, None if has_dates else named)
        ):
            return _Timing(pair[0], pair[1], FROM_OPTION if named else "their names", are_dates=False)
        column, source = (named, FROM_OPTION) if named else self._own_or_linked_time(side, entities, links)
        if not column:
            if self.times.has_dates:
                self.times.check_no_coded_dates(side)
                self.findings.warn(f"{side.table.name} has no time, so each row sees all of it, whatever came later.")
            return None
        are_dates = column not in side.table.frame or side.kind(column) == "time"
        rows = self.times.dates(column.rpartition(".")[2]) if are_dates else None
        if rows is None:
            self.times.check_undated(side.table.name)
        return _Timing(rows or self.times.stated or RowTime((), "the rows have no date"), column, source, are_dates)

    def _own_or_linked_time(self, side: Side, entities: list[Key], links: list[Linked]) -> tuple[str | None, str]:
        if side.dates:
            return side.time_of_rows(self.typed[0].select_dtypes("datetime").columns)
        dated = [linked for linked in links if linked.side.dates and not linked.key_of]
        if dated:
            linked = max(
                dated, key=lambda one: (entities[0].side.startswith(f"{one.side.name}."), len(one.side.table.frame))
            )
            return f"{linked.side.name}.{linked.time(is_needed=True)}", f"through {linked.own}"
        counted = (name for name in side.table.frame if side.kind(name) == "number" and words_of(name) == unit_of(name))
        return next((name for name in counted if side.reader.numbers(name).max() > 53), None), "its name"

    def _describes_rows(self, finder: KeyFinder, keys: list[Key]) -> bool:
        """Return whether a table is more columns of the rows themselves, at their times, and the test has those too."""
        times = [key for key in keys if key.is_time or unit_of(key.own)]
        if not times or not are_unique(side := finder.keys_of(keys)[1]):
            return False
        if len(times) == len(keys) or not self.test:
            return len(times) == len(keys)
        probe = Join(name="", keys=keys, columns=[], aggregated=False)
        cells = probe.own_cells(self.test)
        at = [joined_keys([cells[key.own] for key in times], times), *finder.keys_of(times)]
        is_at_rows = is_among(at[2], at[0]) | is_among(at[2], at[1])
        return bool(is_among(probe.own_keys(cells), side).mean() > 0.5 and is_at_rows.mean() > 0.5)

    def _has_same_time(self, side: Side, finder: KeyFinder, entities: list[Key], rows: RowTime) -> bool:
        """Return whether its one row for a key has the row's own time, as an order's details do."""
        for name in side.dates if len(rows.columns) == 1 else ():
            own, theirs = finder.keys_of([entities[0], Key(own=rows.columns[0], side=name, is_time=True)])
            if (
                len(side.dates) == 1
                and is_among(theirs, own).sum() > 0.5 * is_among(*finder.keys_of(entities[:1])[::-1]).sum()
            ):
                return True
        return False

    def _read(
        self, side: Side, keys: list[Key], links: list[Linked], timing: _Timing | None, finder: KeyFinder
    ) -> tuple[Join, pd.DataFrame, dict[str, pd.DataFrame]]:
        """Return the join as far as its columns, the side rows with the linked columns, and the links' lookups."""
        is_own = all(key.side in side.table.frame for key in keys)
        summed = not (is_own and are_unique(finder.keys_of(keys[:1] if timing else keys)[1]))
        time = timing.column if timing else None
        links = [one for one in links if one.key_of or one.own not in {key.side for key in keys[:1]}]
        links.sort(key=lambda one: (one.key_of is not None, not (time or "").startswith(f"{one.side.name}.")))
        made, lookups = [], {}
        for linked in links:
            prefix = f"{linked.side.name}."
            ids = {one.own for one in links if one.key_of is linked}
            ids |= {key.side.removeprefix(prefix) for key in keys if key.side.startswith(prefix)}
            link, lookups[link.lookup_name] = linked.link(ids, linked.time(False) if time else None, summed)
            made.append(link)
        ids = {one.own for one in links if not one.key_of}
        names = [name for name in side.table.frame if name not in {key.side for key in keys}]
        if summed:  # a side row's own id says nothing once it is summed up
            names = [one for one in names if one in ids or not (ID_NAME.fullmatch(one) and side.is_unique(one))]
        columns, values = side.read(names, ids, summed)
        events = None
        if timing:
            cutoff = read_cutoff(timing.rows.cutoff, timing.are_dates, self.options) if timing.rows.cutoff else 0.0
            events = Events(time=time, as_of=timing.rows.columns, cutoff=cutoff, are_dates=timing.are_dates)
        join = Join(name=side.name, keys=keys, columns=columns, aggregated=summed, links=tuple(made), events=events)
        return join, join.with_keys(side.reader, values, lookups), lookups

    def _rows_for(self, join: Join, timing: _Timing | None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the keys and times of the labelled rows, and of the test rows."""
        times = list(timing.rows.columns) if timing else []
        train = join.own_cells(self.train).join(self.typed[0][times]).take(self.rows).reset_index(drop=True)
        return train, join.own_cells(self.test).join(self.typed[1][times]) if self.test else train[:0]

    def _check_no_target(self, side: Side, join: Join, frame: pd.DataFrame, timing: _Timing | None) -> None:
        """Refuse a table that has the target's name, unless it holds events at other times than the rows'."""
        if not (held := side.table.match(self.targets)):
            return
        is_history = timing and timing.rows.columns and timing.column and join.aggregated
        if (
            not (timing and is_history)
            or frame[timing.column].isin(as_times(self.typed[0], timing.rows.columns)).mean() > 0.5
        ):
            raise DsrayError(f"{side.table.name} holds the target {some_of(held)}. Remove that column to use it.")

    def _without_leaks(
        self, side: Side, join: Join, frame: pd.DataFrame, rows: pd.DataFrame
    ) -> tuple[Join, pd.DataFrame]:
        """Return the join without the columns that give the target away, and the rows' features."""
        features, count = join.features(join.lookup(frame), rows), len(self.labels)
        leaks = set()
        for column in (one for one in join.all_columns if one.kind != "key"):
            if join.events:  # a count or a sum that tells the target is history, now that the future is cut off
                own = (one for one in join.events.features if one.column == column.name and not one.window)
                names = [
                    one.name
                    for one in own
                    if one.statistic in ("last", "mean") and not (join.aggregated and join.events.as_of)
                ]
            else:
                prefix = f"{join.name}.{column.name}"
                names = [
                    name for name in features if name == prefix or (join.aggregated and name.startswith(f"{prefix} "))
                ]
            if gives_away(features[names][:count], self.labels):
                self.findings.warn(f"{column.name!r} of {side.table.name} gives the target away, so it is left out.")
                leaks.add(column.name)
        if not leaks:
            return join, features
        join = join.without(leaks)
        return join, join.features(join.lookup(frame), rows)

    def _with_matches_noted(
        self,
        side: Side,
        join: Join,
        lookup: pd.DataFrame,
        rows: tuple[pd.DataFrame, pd.DataFrame],
        timing: _Timing | None,
        finder: KeyFinder,
    ) -> Join:
        name, (seen, unseen) = side.table.name, (join.has_match(lookup, part) for part in rows)
        if len(unseen) and seen.mean() > 0.95 and unseen.mean() < (0.5 if seen.all() else 0.05):
            raise DsrayError(f"{name} has rows for the training rows, and none for most test rows. Add theirs.")
        how = f"{'summed up' if join.aggregated else 'joined'} by {', '.join(key.own for key in join.keys)}"
        how += "".join(f", with {link.name} by {link.key.own}" for link in join.links)
        by_values = [match.key.side for match in finder.matches if match.by_values and match.key in join.keys]
        why = FROM_OPTION if side.named_keys else f"the values of {by_values[0]}" if by_values else "a shared column"
        self.findings.add("side table", f"{name}, {how}", f"{why}; it matches {seen.mean():.0%} of the rows")
        if timing and (events := join.events):
            limit = " and ".join(events.as_of) or events.written(events.cutoff)
            options = "side_times and as_of" if join.aggregated else "as_of"
            source = "; ".join(dict.fromkeys([timing.source] * join.aggregated + [timing.rows.source]))
            what = f"{name}: {events.time or 'each date'} before {limit}"
            self.findings.add("side time", what, f"{source}. Change with --set {options}")
        return join.model_copy(update={"unmatched": float(1 - np.append(seen, unseen).mean())})

    def _named_keys(self, finder: KeyFinder, side: Side) -> list[Key]:
        keys = []
        for theirs, _, own in (text.partition("=") for text in side.named_keys):
            own = named_column(self.train.table, own or theirs, "set side_tables")
            if own not in self.usable:
                raise DsrayError(
                    f"New rows don't have {own!r}, so it can't join {side.table.name}. Choose another key."
                )
            keys.append(finder.key(own, named_column(side.table, theirs, "set side_tables")))
        return keys
