"""A model's side tables: those that it stores, with any fresh rows that come with the rows to predict."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.core.options import TaskOptions
from dsray.data.features import Column, input_names, reader_for
from dsray.data.findings import Findings
from dsray.data.sides.events import moved
from dsray.data.sides.joins import Join, Link, read_side_values
from dsray.data.sides.keys import is_among, places_in
from dsray.data.tables import Table, from_frame
from dsray.data.typed_reader import TypedReader
from dsray.tasks.sides.dating import extent
from dsray.tasks.sides.times import read_cutoff
from dsray.tasks.task import TaskSpec

_REPEATED = 0.9  # of a fresh table's rows that overlap the stored ones in time


def read_lookups(folder: Path, spec: TaskSpec) -> dict[str, pd.DataFrame]:
    names = {name for join in spec.joins for name in (join.name, *(link.lookup_name for link in join.links))}
    return {name: pd.read_feather(folder / f"{name}.arrow") for name in names}


def side_names(spec: TaskSpec) -> list[str]:
    return list(dict.fromkeys(name for join in spec.joins for name in (join.name, *(link.name for link in join.links))))


def nested_sides(table: Table, spec: TaskSpec) -> dict[str, Table | None]:
    """Return the side tables that come as a column of the rows, whose cells are lists of records, or their JSON."""
    found: dict[str, Table | None] = {}
    for name, own in table.match(set(side_names(spec)) - set(input_names(spec.columns))).items():
        keys = next((join.direct_keys for join in spec.joins if join.name == name), [])
        cells = [_records(cell, own, table) for cell in table.frame[own]]
        if all(cell is None for cell in cells):
            continue
        rows = [{**record, "": place} for place, cell in enumerate(cells) for record in cell or ()]
        if not rows:
            found[name] = None
            continue
        frame = pd.DataFrame(rows)
        places, side = frame.pop(""), from_frame(name, frame)
        lacking = {key.side: table.find(key.own) for key in keys if not side.find(key.side)}
        frame = side.frame.assign(**{one: table.frame[its].take(places).array for one, its in lacking.items() if its})
        # A key's rows at several times may each bring its history.
        hashes = pd.util.hash_pandas_object(frame.astype("str"), index=False)
        is_repeated = pd.DataFrame({"row": hashes, "copy": hashes.groupby([places, hashes]).cumcount()}).duplicated()
        found[name] = from_frame(name, frame[~is_repeated])
    return found


def _records(cell: object, column: str, table: Table) -> list[Mapping[str, object]] | None:
    try:
        cell = json.loads(cell) if isinstance(cell, str) and cell.strip() else cell
    except ValueError:
        cell = [cell]
    if not isinstance(cell, Mapping | list | tuple | np.ndarray):
        return None
    records = [cell] if isinstance(cell, Mapping) else list(cell)
    if not all(isinstance(record, Mapping) for record in records):
        raise DsrayError(f"{column!r} in {table.name} is the name of a side table, so give a list of records in it.")
    return records


@dataclass(frozen=True)
class Current:
    """A side table as it stands for some rows."""

    join: Join
    lookup: pd.DataFrame
    fresh: pd.DataFrame | None  # the rows that came with them, typed
    is_given: bool

    def features(self, rows: pd.DataFrame, table: Table, any_given: bool, findings: Findings) -> pd.DataFrame:
        """Return the features of rows, which have the keys and any time. Refuse those that the table can't serve."""
        self._check_matches(rows, table, findings)
        events = self.join.events
        is_checked = events and events.as_of and not self.is_given
        if (
            events
            and is_checked
            and (late := np.sum(events.cutoffs(rows) > events.end + (events.longest_pause or np.inf)))
        ):
            message = (
                f"The side table {self.join.name} ends on {events.written(events.end)}, long before {late:,} of the "
                "rows, which would look idle since. Give its newer rows with --side."
            )
            if not any_given:
                raise DsrayError(message)
            findings.warn(message)
        return self.join.features(self.lookup, rows)

    def _check_matches(self, rows: pd.DataFrame, table: Table, findings: Findings) -> None:
        join = self.join
        lacking = np.flatnonzero(~join.has_match(self.lookup, rows) & join.own_keys(rows).notna().to_numpy())
        if join.unmatched == 0 and len(lacking):
            key = some_of(table.text(str(table.find(key.own)))[lacking[0]] for key in join.keys)
            raise DsrayError(
                f"The side table {join.name} has no {'earlier ' * bool(join.events)}rows for {len(lacking):,} of the "
                f"rows, such as the one with {key}, and in training every row had some. Give them with --side."
            )
        if not self.is_given and len(lacking) > len(rows) / 2 > len(rows) * (join.unmatched or 0):
            findings.warn(
                f"{len(lacking):,} of the rows have no match in the side table {join.name}. Give it with --side."
            )


def bring_up_to_date(
    spec: TaskSpec,
    stored: Mapping[str, pd.DataFrame],
    given: Mapping[str, Table | None],
    options: TaskOptions,
    findings: Findings,
) -> list[Current]:
    """Add fresh rows to each side table. In `given`, None says that a table has no new rows."""
    if unknown := [name for name in given if name not in side_names(spec)]:
        hint = did_you_mean(unknown[0], side_names(spec)) if spec.joins else "It was trained without any."
        raise DsrayError(f"The model has no side table {unknown[0]!r}. {hint}")
    if options.as_of and not any(join.events and not join.events.as_of for join in spec.joins):
        raise DsrayError("The option as_of is for a model of undated rows and dated side tables. Leave it out.")
    lookups = dict(stored)
    for link in (link for join in spec.joins for link in join.links):
        if table := given.get(link.name):
            lookups[link.lookup_name] = _newer_first(
                _fresh_link(link, table, options, findings), stored[link.lookup_name]
            )
    return [_current(join, lookups, given, options, findings) for join in spec.joins]


def _current(
    join: Join,
    lookups: Mapping[str, pd.DataFrame],
    given: Mapping[str, Table | None],
    options: TaskOptions,
    findings: Findings,
) -> Current:
    lookup, fresh, table = lookups[join.name], None, given.get(join.name)
    if table:
        reader = _reader(table, [key.side for key in join.direct_keys], join.columns, options)
        fresh = join.with_keys(reader, read_side_values(reader, join.columns, findings), lookups)
        _check_links(join, fresh, table)
    if not (events := join.events):
        return Current(
            join, lookup if fresh is None else _newer_first(join.lookup(fresh), lookup), fresh, join.name in given
        )
    is_renewed = np.zeros(len(lookup), bool)
    if fresh is not None:
        fresh = fresh[lookup.columns]
        is_kept, continues = _kept_beside(join, lookup, fresh)
        lookup = _concat(lookup[is_kept], fresh)
        is_renewed = (np.arange(len(lookup)) >= is_kept.sum()) | continues
    if not events.as_of:  # moving the side rows back to the model's own date keeps their ages
        times = events.times(lookup)
        if options.as_of:
            date, is_renewed = read_cutoff(options.as_of, events.are_dates, options), np.ones(len(lookup), bool)
        elif join.aggregated and (is_dated := is_renewed & np.isfinite(times)).any():
            date = max(events.cutoff, events.cutoff_after(extent(np.unique(times[is_dated]))[0]))
        else:
            date = events.cutoff
        if date != events.cutoff:
            lookup = moved(lookup, events, is_renewed * (date - events.cutoff))
        if date != events.cutoff and not options.as_of:
            findings.warn(
                f"The rows have no date, so they are predicted as of {events.written(date)}, where {join.name} ends. "
                "For another date, add --set as_of=DATE."
            )
    return Current(join, lookup, fresh, join.name in given)


def _kept_beside(join: Join, stored: pd.DataFrame, fresh: pd.DataFrame) -> tuple[np.ndarray, bool]:
    """Return the stored rows to keep, and whether the fresh ones continue them.

    They do if they come later, or repeat the stored ones where the two overlap. Otherwise they replace their keys'.
    """
    events, keys = join.dated, join.side_keys(fresh)
    owners, old, new = places_in(join.side_keys(stored), keys.cat.categories), events.times(stored), events.times(fresh)
    if not join.aggregated:
        return owners < 0, False
    codes, is_known = np.asarray(keys.cat.codes), np.isin(keys.cat.codes, owners[owners >= 0])
    overlaps = is_known & (new < events.end)
    pairs = pd.MultiIndex.from_arrays([codes[overlaps], new[overlaps]])
    if overlaps.any():
        continues = pairs.isin(pd.MultiIndex.from_arrays([owners[owners >= 0], old[owners >= 0]])).mean() >= _REPEATED
    else:
        continues = new.min() >= events.end
    starts = np.full(len(keys.cat.categories) + 1, np.inf)
    np.minimum.at(starts, codes[codes >= 0], new[codes >= 0])
    return (old < starts[owners] if continues else owners < 0), bool(continues)


def _check_links(join: Join, fresh: pd.DataFrame, table: Table) -> None:
    """Refuse side rows that have lost their key or their time, because the table that holds it lacks them."""
    needed = {key.side for key in join.keys} | {join.events.time if join.events else None}
    for link in join.links:
        for name in needed & {link.named(column.name) for column in link.columns}:
            if (lost := fresh[name].isna() & fresh[link.key.own].notna()).mean() > 1 - _REPEATED:
                raise DsrayError(
                    f"{lost.sum():,} rows of {table.name} have a {link.key.own!r} that the side table {link.name} "
                    "lacks. Give its new rows too, with --side."
                )


def _fresh_link(link: Link, table: Table, options: TaskOptions, findings: Findings) -> pd.DataFrame:
    reader = _reader(table, [link.key.side], link.columns, options)
    return link.lookup(reader, read_side_values(reader, link.columns, findings))


def _reader(table: Table, keys: list[str], columns: list[Column], options: TaskOptions) -> TypedReader:
    require_columns(table, [*keys, *input_names(columns)])
    return reader_for(table, columns, options)


def require_columns(table: Table, names: list[str]) -> None:
    present = table.match(names)
    if absent := [name for name in names if name not in present]:
        raise DsrayError(f"{table.name} lacks {some_of(absent)}, which the model needs. A column may be left empty.")


def _newer_first(fresh: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    return _concat(fresh[stored.columns], stored[~stored.index.isin(fresh.index)], ignore_index=False)


def _concat(first: pd.DataFrame, second: pd.DataFrame, ignore_index: bool = True) -> pd.DataFrame:
    """Put two tables' rows together. Ids stay categories, with the values of both."""
    for name in first.select_dtypes("category"):
        levels = first[name].cat.categories.astype("str").union(second[name].cat.categories.astype("str"), sort=False)
        first, second = (part.assign(**{name: part[name].cat.set_categories(levels)}) for part in (first, second))
    return pd.concat([first, second], ignore_index=ignore_index)


def write_for_candidates(folder: Path, sides: list[Current], rows: pd.DataFrame, stored: Path | None) -> None:
    """Write the side rows that these rows see. With the run's own side files in `stored`, write `side_files` too."""
    for side in sides:
        join, path = side.join, folder / f"{side.join.name}.parquet"
        if join.events:
            is_seen = np.any([join.owners(side.lookup, rows, by)[0] >= 0 for by in join.groupings], axis=0)
            side.lookup[is_seen].reset_index(drop=True).to_feather(folder / f"{join.name}.arrow")
        if stored and join.events:
            join.for_candidates(side.lookup, rows).to_parquet(path)
        elif stored:
            old = pd.read_parquet(stored / path.name)
            if side.fresh is not None:
                old = old[~is_among(join.own_keys(old), join.side_keys(side.fresh))]
                new = join.for_candidates(side.fresh, rows)
                old = pd.concat([old, new.astype(old.dtypes[new.columns], errors="ignore")], ignore_index=True)
            old.to_parquet(path)
