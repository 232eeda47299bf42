"""Chooses the side tables that can be joined, and their keys, and keeps the target out of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.data.features import build_features
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.joins import Join, Key, joined_keys
from dsray.data.sources import SideTable
from dsray.data.typed_reader import TypedReader
from dsray.tasks.checks import gives_away
from dsray.tasks.roles import ID_NAME, named_column

_LEAST_MATCHED = 0.1  # of the training rows


@dataclass(frozen=True)
class Joined:
    join: Join
    table: pd.DataFrame  # typed, as candidates may read it
    lookup: pd.DataFrame


@dataclass(frozen=True)
class Joiner:
    train: TypedReader
    usable: Sequence[str]  # the columns that new rows have too
    bare_id: str | None  # the id, if it is no feature
    targets: Sequence[str]
    rows: np.ndarray  # those that have labels
    labels: np.ndarray
    options: TaskOptions
    findings: Findings

    def join(self, side: SideTable) -> Joined | None:
        """Join a side table. One that the user named must work, and any other is left out with a warning."""
        try:
            return self._join(side)
        except DsrayError as error:
            if self.options.side_tables:
                raise
            self.findings.warn(f"A side table is left out. {error}")
            return None

    def _join(self, side: SideTable) -> Joined:
        reader, name = TypedReader(side.table, self.options), side.table.name
        if held := side.table.match(self.targets):
            raise DsrayError(f"{name} holds the target {some_of(held)}. Remove that column to use it.")
        keys = self._named_keys(reader, side.keys) if side.keys else self._find_keys(reader)
        others = [column for column in side.table.frame if column not in {key.side for key in keys}]
        columns, values, _ = build_features(reader, None, others, self.options, self.findings)
        side_keys = joined_keys(reader, [key.side for key in keys], keys)
        own_keys = joined_keys(self.train, [key.own for key in keys], keys)
        if not (matched := (own_keys.isin(side_keys) & (own_keys != "")).mean()):
            raise DsrayError(f"No key of {name} is in {self.train.table.name}. Check the option side_tables.")
        join = Join(name=side.name, keys=keys, columns=columns, aggregated=not side_keys[side_keys != ""].is_unique)
        if join.aggregated:  # a side row's own id says nothing once it is summed up
            columns = [
                column
                for column in columns
                if not (
                    ID_NAME.fullmatch(source := column.notes_of or column.name) and side.table.text(source).is_unique
                )
            ]
        for column in reversed(list(columns)):  # notes follow their column, and leave with it
            alone = join.model_copy(update={"columns": [column]})
            features = alone.features(alone.lookup(side_keys, values[[column.name]]), own_keys).take(self.rows)
            if gives_away(features.iloc[:, int(join.aggregated) :], self.labels):
                self.findings.warn(f"{column.name!r} of {name} gives the target away, so it is left out.")
                for gone in [other for other in columns if column.name in (other.name, other.notes_of)]:
                    columns.remove(gone)
                    del values[gone.name]
        join = join.model_copy(update={"columns": columns})
        how = f"{'summed up' if join.aggregated else 'joined'} by {', '.join(key.own for key in keys)}"
        why = FROM_OPTION if side.keys else "a shared column"
        self.findings.add("side table", f"{name}, {how}", f"{why}; it matches {matched:.0%} of the rows")
        typed_keys = {key.own: self._typed_key(reader, key) for key in keys}
        table = pd.concat([pd.DataFrame(typed_keys), values.drop(columns=list(typed_keys), errors="ignore")], axis=1)
        return Joined(join, table, join.lookup(side_keys, values))

    def _typed_key(self, side: TypedReader, key: Key) -> pd.Series:
        """Return a key with the type that candidates get for the same column of the training table."""
        if key.is_time:
            return side.times(key.side)
        is_number = self.train.kind(key.own) == "number" and key.own != self.bare_id
        return side.numbers(key.side) if is_number else side.table.text(key.side)

    def _key(self, side: TypedReader, own: str, theirs: str) -> Key:
        distinct = pd.Series(side.table.text(theirs).unique())
        any_case = distinct.str.lower().is_unique  # or else letter case tells its keys apart
        return Key(own=own, side=theirs, is_time=self.train.kind(own) == "time", any_case=any_case)

    def _named_keys(self, side: TypedReader, named: Sequence[str]) -> list[Key]:
        keys = []
        for theirs, _, own in (text.partition("=") for text in named):
            own = named_column(self.train.table, own or theirs, "set side_tables")
            if own not in self.usable:
                raise DsrayError(
                    f"New rows don't have {own!r}, so it can't join {side.table.name}. Choose another key."
                )
            keys.append(self._key(side, own, named_column(side.table, theirs, "set side_tables")))
        return keys

    def _find_keys(self, side: TypedReader) -> list[Key]:
        """Find the shared column that names the side table's rows, or all that do so together, or else the finest."""
        shared = side.table.match(self.usable)
        stem = side.table.name.partition(".")[0].lower().removesuffix("s")
        for own in self.usable:  # `id` in customers.csv is the training table's `customer_id`
            if own.lower().replace("_", "") == f"{stem}id" and own not in shared and (theirs := side.table.find("id")):
                shared = {name: other for name, other in shared.items() if other != theirs} | {own: theirs}
        found = []
        for own, theirs in shared.items():
            if self.train.kind(own) == "text" or (
                self.train.kind(own) == "number" and (self.train.numbers(own) % 1 > 0).any()
            ):
                continue
            key = self._key(side, own, theirs)
            mine, others = joined_keys(self.train, [own], [key]), joined_keys(side, [theirs], [key])
            if mine.isin(others[others != ""]).mean() >= _LEAST_MATCHED:
                found.append(((bool(ID_NAME.fullmatch(own)), mine.nunique()), others.is_unique, key))
        if not found:
            raise DsrayError(
                f"{side.table.name} shares no key with {self.train.table.name}. "
                f"Name one, as in --set side_tables={side.table.name}:ITS_COLUMN=TRAIN_COLUMN"
            )
        found.sort(key=lambda entry: entry[0], reverse=True)
        keys = [key for _, _, key in found]
        if found[0][1] or len(keys) == 1:
            return keys[:1]
        together = joined_keys(side, [key.side for key in keys], keys)
        matched = joined_keys(self.train, [key.own for key in keys], keys).isin(together).mean()
        return keys if together.is_unique and matched > 0.5 else keys[:1]
