"""How a side table is read, and turned into features: as it is, summed up, or as it stood at each row's time."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from dsray.core.node import Record
from dsray.data.features import Column, read_features
from dsray.data.findings import Findings
from dsray.data.sides.event_features import event_features
from dsray.data.sides.events import Events, as_days, without_later_dates
from dsray.data.sides.history import History, latest_cutoffs
from dsray.data.sides.keys import Key, joined_keys, key_cells, places_in
from dsray.data.typed_reader import TypedReader

MOST_SHARES = 12  # a category with more levels gives only its commonest


class Link(Record):
    """A table with one row for each key, such as products, whose columns are added to a side table's rows."""

    name: str
    key: Key
    columns: list[Column]
    time: str | None = None  # a side row gets nothing from a row that is later than itself

    @property
    def lookup_name(self) -> str:
        return f"{self.name} (by {self.key.side})".replace("/", " ")

    def named(self, column: str) -> str:
        return f"{self.name}.{column}"

    def lookup(self, reader: TypedReader, values: pd.DataFrame) -> pd.DataFrame:
        """Return its columns, indexed by the key."""
        return _one_for_each(joined_keys([key_cells(reader, self.key.side)], [self.key]), values)

    def add_to(self, side: pd.DataFrame, lookup: pd.DataFrame, time: str | None) -> pd.DataFrame:
        """Add its columns to side rows, whose own time is in the column `time`."""
        places = places_in(joined_keys([side[self.key.own]], [self.key]), lookup.index)
        if self.time and time in side:
            places[np.append(as_days(lookup[self.time]), 0)[places] > as_days(side[time])] = -1
        added = {self.named(one.name): lookup[one.name].array.take(places, allow_fill=True) for one in self.columns}
        return pd.concat([side, pd.DataFrame(added, copy=False)], axis=1)


class Join(Record):
    name: str
    keys: list[Key]
    columns: list[Column]  # the side table's own, other than the keys
    aggregated: bool
    links: tuple[Link, ...] = ()
    events: Events | None = None
    unmatched: float | None = None  # the share of the run's rows that had no side row, which format 1 lacks

    @property
    def all_columns(self) -> list[Column]:
        """Its own columns and the linked ones, other than the keys."""
        linked = [one.model_copy(update={"name": link.named(one.name)}) for link in self.links for one in link.columns]
        return [one for one in self.columns + linked if one.name not in {key.side for key in self.keys}]

    @property
    def direct_keys(self) -> list[Key]:
        """The keys that the side table has itself, and not through a link."""
        linked = {link.named(column.name) for link in self.links for column in link.columns}
        return [key for key in self.keys if key.side not in linked]

    @property
    def dated(self) -> Events:
        assert self.events is not None
        return self.events

    @property
    def groupings(self) -> list[tuple[int, ...]]:
        """The sets of keys by which a dated table gives features."""
        return list(dict.fromkeys(feature.by for feature in self.dated.features))

    def without(self, names: Collection[str]) -> "Join":
        """Leave out some columns, with their notes and their features."""

        def kept(columns: list[Column], prefix: str = "") -> list[Column]:
            return [one for one in columns if not {prefix + one.name, f"{prefix}{one.notes_of}"} & set(names)]

        links = tuple(link.model_copy(update={"columns": kept(link.columns, link.named(""))}) for link in self.links)
        join = self.model_copy(update={"columns": kept(self.columns), "links": links})
        if not self.events:
            return join
        left = {None, *(column.name for column in join.all_columns)}
        features = tuple(feature for feature in self.events.features if feature.column in left)
        return join.model_copy(update={"events": self.events.model_copy(update={"features": features})})

    def with_keys(self, reader: TypedReader, values: pd.DataFrame, lookups: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """Return the side rows: their own typed `values`, their keys and their linked columns."""
        side = values.assign(**{key.side: key_cells(reader, key.side, key.is_time) for key in self.direct_keys})
        for link in self.links:
            side = link.add_to(side, lookups[link.lookup_name], self.events.time if self.events else None)
        return side

    def own_cells(self, reader: TypedReader) -> pd.DataFrame:
        return pd.DataFrame({key.own: key_cells(reader, key.own, key.is_time) for key in self.keys})

    def own_keys(self, rows: pd.DataFrame, by: Sequence[int] | None = None) -> pd.Series:
        keys = self._keys_at(by)
        return joined_keys([rows[key.own] for key in keys], keys)

    def side_keys(self, side: pd.DataFrame, by: Sequence[int] | None = None) -> pd.Series:
        keys = self._keys_at(by)
        return joined_keys([side[key.side] for key in keys], keys)

    def owners(
        self, side: pd.DataFrame, rows: pd.DataFrame, by: Sequence[int] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Number the keys of the side rows and of the rows alike. One that no row has is -1."""
        own = self.own_keys(rows, by)
        return places_in(self.side_keys(side, by), own.cat.categories), np.asarray(own.cat.codes, np.int64)

    def lookup(self, side: pd.DataFrame) -> pd.DataFrame:
        """Return what a model keeps of the side rows: their features by key or, if they are dated, the rows."""
        if self.events:
            return side
        keys, columns = self.side_keys(side), self.all_columns
        if not self.aggregated:
            names = [column.name for column in columns if column.kind != "key"]
            return _one_for_each(keys, side[names]).add_prefix(f"{self.name}.")
        codes, distinct = np.asarray(keys.cat.codes), keys.cat.categories
        side, codes = side[codes >= 0], codes[codes >= 0]
        summaries = {f"{self.name} rows": np.bincount(codes).astype(float)}
        for column in columns:
            for what, summary in _summaries(side[column.name], codes, column):
                summaries[f"{self.name}.{column.name} {what}"] = summary.reindex(range(len(distinct))).array
        return pd.DataFrame(summaries, distinct)

    def features(self, lookup: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the features of rows, which have the keys and any time."""
        if not (events := self.events):
            found = lookup.reindex(self.own_keys(rows).astype("str")).reset_index(drop=True)
            return found.fillna({f"{self.name} rows": 0.0}) if self.aggregated else found
        built, cutoffs = dict[str, pd.Series](), events.cutoffs(rows)
        for by in self.groupings:
            features = [feature for feature in events.features if feature.by == by]
            built |= event_features(events, features, lookup, *self.owners(lookup, rows, by), cutoffs)
        return pd.DataFrame({feature.name: built[feature.name] for feature in events.features})

    def has_match(self, lookup: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        """Return whether each row sees any side row."""
        if not (events := self.events):
            return places_in(self.own_keys(rows), lookup.index) >= 0
        owners, row_owners = self.owners(lookup, rows)
        return np.asarray(-latest_cutoffs(row_owners, owners, -events.times(lookup)) < events.cutoffs(rows))

    def before_each(
        self, side: pd.DataFrame, rows: pd.DataFrame, window: float | None, by: Sequence[int] | None
    ) -> pd.DataFrame:
        """Return the side rows that each row sees, the oldest first, with that row's place and their age."""
        times, cutoffs = self.dated.times(side), self.dated.cutoffs(rows)
        owners, row_owners = self.owners(side, rows, by)
        history = History(owners, times, row_owners, cutoffs, [] if window is None else [window])
        starts, ends = history.spans(window)
        row = np.repeat(np.arange(len(rows)), sizes := ends - starts)
        places = history.order[np.arange(len(row)) + (ends - sizes.cumsum())[row]]
        seen = without_later_dates(side.take(places).reset_index(drop=True), cutoffs[row])
        return seen.assign(_row=row, _age=cutoffs[row] - times[places])

    def before_all(self, side: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the side rows that come before every row with their key, which no row can take for its past."""
        if not (events := self.events):
            return side
        cutoffs, limits = events.cutoffs(rows), np.full(len(side), np.inf)
        is_timed = np.isfinite(cutoffs)
        for by in self.groupings:
            owners, row_owners = self.owners(side, rows, by)
            limits = np.minimum(limits, -latest_cutoffs(owners, row_owners[is_timed], -cutoffs[is_timed]))
        limits[np.isinf(limits)] = cutoffs[is_timed].min(initial=np.inf)
        seen = events.times(side) < limits
        return without_later_dates(side[seen].reset_index(drop=True), limits[seen])

    def for_candidates(self, side: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
        """Return one of `context.side_files`. Its keys have the names and types that they have in the rows."""
        side = self.before_all(side, rows)
        keys = {key.own: _typed_like(side[key.side], rows[key.own]) for key in self.keys}
        values = {column.name: side[column.name] for column in self.all_columns if column.name not in keys}
        ids = (column.name for column in self.all_columns if column.kind == "key" and column.name in values)
        return pd.DataFrame(keys | values | {name: _typed_like(side[name], None) for name in ids})

    def _keys_at(self, by: Sequence[int] | None) -> list[Key]:
        """Return some of the keys. Without `by`, a dated table goes by its first, and another by all."""
        return [self.keys[place] for place in by or (0,)] if by or self.events else self.keys


def read_side_values(reader: TypedReader, columns: Sequence[Column], findings: Findings) -> pd.DataFrame:
    """Read a side table's columns as they were read in training."""
    values = read_features(reader, [column for column in columns if column.kind != "key"], findings)
    return values.assign(**{one.name: key_cells(reader, one.name) for one in columns if one.kind == "key"})


def _typed_like(cells: pd.Series, own: pd.Series | None) -> pd.Series:
    """Return a key as numbers if the rows have it so, and else as text. Whole numbers are numbers in any other id."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    numbers = pd.to_numeric(cells.cat.categories, errors="coerce").to_numpy(float)
    if own.dtype.kind == "f" if own is not None else (np.abs(numbers) < 2**53).all():
        return pd.Series(np.append(numbers, np.nan)[cells.cat.codes], cells.index)
    return cells.astype("str").fillna("")


def _one_for_each(keys: pd.Series, values: pd.DataFrame) -> pd.DataFrame:
    is_kept = (keys.notna() & ~keys.duplicated(keep="last")).to_numpy()
    return values[is_kept].set_axis(pd.Index(keys[is_kept], dtype="str"))


def _summaries(values: pd.Series, codes: np.ndarray, column: Column) -> Iterator[tuple[str, pd.Series]]:
    groups = values.groupby(codes)
    if column.kind == "number":
        yield from ((what, groups.agg(what)) for what in ("mean", "min", "max", "sum", "std"))
    elif column.kind == "time":
        yield from (("first", groups.min()), ("last", groups.max()))
    elif column.kind == "key":
        yield "distinct", groups.nunique().astype(float)
    elif column.kind == "category":
        yield "distinct", groups.nunique().astype(float)
        if len(column.levels) <= MOST_SHARES:
            yield from ((f"share of {level}", (values == level).groupby(codes).mean()) for level in column.levels)
        else:
            counts = values.groupby([codes, values], observed=True).size().sort_values(ascending=False, kind="stable")
            commonest = counts.index[~counts.index.get_level_values(0).duplicated()]
            yield "commonest", pd.Series(commonest.get_level_values(1), commonest.get_level_values(0))
    else:
        yield "length", values.str.len().astype(float).groupby(codes).mean()
