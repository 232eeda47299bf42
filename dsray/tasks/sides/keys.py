"""Finds the columns that two tables share as keys, from their names and their values."""

import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsray.data.sides.keys import Key, are_unique, is_among, joined_keys, key_cells
from dsray.data.tables import ID_NAME, Table
from dsray.data.typed_reader import TypedReader
from dsray.tasks.groups import names_individuals

_LEAST_MATCHED = 0.1  # of the rows
_INSPECTED = 50_000  # rows
_FEWEST_VALUES = 10  # that must be shared, where only values show a key
_SPARSE = 5  # numbers in a range for each id. Ids that count up from 1 overlap by chance.
_CODE = re.compile(r"(.* )?(code|key|no|nr|ref|sku|upc|ean|isbn|zip|zipcode|postcode|uuid|guid)|.+ number")
_ID_ENDING = re.compile(r" ?(id|key|code|no|nr|ref|number)$")


def words_of(name: str) -> str:
    return " ".join(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().split())


def names_ids(column: str) -> bool:
    return bool(ID_NAME.fullmatch(column) or _CODE.fullmatch(words_of(column)) or names_individuals(column))


class Keyed:
    """A table, with each column read as a key at most once. `more` has further rows of it, as a test table does."""

    def __init__(self, reader: TypedReader, more: Table | None = None) -> None:
        self.reader = reader
        self.table = reader.table
        self._more = more
        self.kind = functools.cache(reader.kind)
        self.cells = functools.cache(functools.partial(key_cells, reader))
        self.may_be_key = functools.cache(self._may_be_key)
        self.distinct = functools.cache(self._distinct)
        self.is_unique = functools.cache(self._is_unique)

    def key_cells(self, column: str, key: Key) -> pd.Series:
        return self.reader.times(column) if key.is_time else self.cells(column)

    def _may_be_key(self, column: str) -> bool:
        if (kind := self.kind(column)) != "number":
            return kind != "text"
        cells = self.table.frame[column]
        return not ((cells if cells.dtype.kind in "if" else self.reader.numbers(column))[:_INSPECTED] % 1 > 0).any()

    def _distinct(self, column: str) -> pd.Index:
        values = self.cells(column).cat.categories
        if self._more and (own := self._more.find(column)):
            values = values.append(self._more.categories(own).cat.categories)
        return joined_keys([pd.Series(values)], [Key(own="", side="", any_case=True)]).cat.categories

    def _is_unique(self, column: str) -> bool:
        cells = self.table.frame[column]
        return bool(self.may_be_key(column) and cells[:_INSPECTED].is_unique and cells.is_unique)

    def subject(self, column: str) -> str:
        """Return what a column's ids are of: `customer` for `customer_id`, and for `id` in customers.csv."""
        stem = _ID_ENDING.sub("", words_of(column)) or words_of(self.table.name.partition(".")[0])
        return re.sub(r"(ies|y|s)$", "", stem)


@dataclass(frozen=True)
class Match:
    key: Key
    is_id: bool
    distinct: int  # values in the table that is joined to
    is_unique: bool  # in the side table
    share: float  # of the rows, that the side table has
    by_values: bool


@dataclass(frozen=True)
class KeyFinder:
    own: Keyed
    side: Keyed
    usable: Collection[str]  # own columns
    only_unique: bool = False  # of the side table's columns

    def key(self, own: str, theirs: str) -> Key:
        if self.own.kind(own) == "time":
            return Key(own=own, side=theirs, is_time=True)
        # Or else letter case tells its keys apart.
        return Key(own=own, side=theirs, any_case=self.side.cells(theirs).cat.categories.str.lower().is_unique)

    def keys_of(self, keys: list[Key]) -> tuple[pd.Series, pd.Series]:
        own = joined_keys([self.own.key_cells(key.own, key) for key in keys], keys)
        return own, joined_keys([self.side.key_cells(key.side, key) for key in keys], keys)

    @functools.cached_property
    def matches(self) -> list[Match]:
        """The columns that the tables share: ids first, and then the finest."""
        named = {own: theirs for own, theirs in self._by_name() if self.own.may_be_key(own) and self._is_open(theirs)}
        found = []
        for own, theirs in (named | self._by_values(named)).items():
            mine, others = self.keys_of([key := self.key(own, theirs)])
            if (share := float(is_among(mine, others).mean())) >= _LEAST_MATCHED:
                by_values = named.get(own) != theirs
                is_id = names_ids(own) or by_values
                found.append(Match(key, is_id, len(mine.cat.categories), are_unique(others), share, by_values))
        return sorted(found, key=lambda match: (match.is_id, match.distinct), reverse=True)

    def naming_rows(self) -> list[Key]:
        """Return the shared column that names the side table's rows, or all that do so together, or else the finest."""
        keys = [match.key for match in self.matches]
        if len(keys) < 2 or self.matches[0].is_unique:
            return keys[:1]
        own, side = self.keys_of(keys)
        return keys if are_unique(side) and is_among(own, side).mean() > 0.5 else keys[:1]

    def _is_open(self, theirs: str) -> bool:
        return not self.only_unique or self.side.is_unique(theirs)

    def _by_name(self) -> Iterator[tuple[str, str]]:
        shared = self.side.table.match(self.usable)
        if bare := self.side.table.find("id"):
            for own in self.usable:
                if own not in shared and ID_NAME.fullmatch(own) and self.own.subject(own) == self.side.subject(bare):
                    shared = {name: other for name, other in shared.items() if other != bare} | {own: bare}
        yield from shared.items()

    def _by_values(self, named: dict[str, str]) -> dict[str, str]:
        """Pair the columns that hold the same ids under other names. Two columns named `id` may each count rows."""
        found, taken = dict[str, str](), set(named.values())
        others = [name for name in self.side.table.frame if self._is_open(name) and self.side.may_be_key(name)]
        others = [name for name in others if self.side.kind(name) != "time"]
        for own in self.usable:
            free = [name for name in others if name not in taken]
            is_open = free and (own not in named or words_of(own) == "id")
            if not (is_open and (names_ids(own) or self.own.kind(own) == "category") and self.own.may_be_key(own)):
                continue
            if len(mine := self.own.distinct(own)) < _FEWEST_VALUES or (
                own in named and self._alike(mine, named[own]) > 0.9
            ):
                continue
            scores = {name: self._evidence(own, mine, name) for name in free}
            if scores and max(scores.values()) > 0:
                found[own] = max(scores, key=lambda name: scores[name])
                taken.add(found[own])
        return found

    def _alike(self, mine: pd.Index, theirs: str) -> float:
        others = self.side.distinct(theirs)
        return len(mine.intersection(others)) / len(mine.union(others))

    def _evidence(self, own: str, mine: pd.Index, theirs: str) -> float:
        """Return how much of their values two columns share, or 0 if that may be chance."""
        others = self.side.distinct(theirs)
        if (count := len(common := mine.intersection(others))) < max(_FEWEST_VALUES, min(len(mine), len(others)) / 2):
            return 0.0
        alike = count / len(mine.union(others))
        numbers = pd.to_numeric(common, errors="coerce").to_numpy(float)
        if np.isnan(numbers).any():  # words, such as towns, are shared by columns that mean other things
            is_list = self.side.is_unique(theirs) and count > 0.9 * len(mine)
            return alike if is_list or names_ids(own) or names_ids(theirs) or common.str.contains(r"\d").all() else 0.0
        if np.ptp(numbers) > _SPARSE * count:
            return alike if names_ids(own) else 0.0
        subjects = self.own.subject(own), self.side.subject(theirs)
        if _is_short_for(*subjects) or all(map(names_individuals, subjects)):
            return alike + 1
        is_open = words_of(own) == "id" or not ID_NAME.fullmatch(theirs)  # `product_id` is no `customer_id`
        return (
            alike
            if is_open and alike > 0.8 and count >= 5 * _FEWEST_VALUES and self.side.cells(theirs).duplicated().any()
            else 0.0
        )


def _is_short_for(one: str, other: str) -> bool:
    """Return whether one name abbreviates the other, as `cust` and `hh` do."""
    short, long = sorted((one, other), key=len)
    letters = iter(long)
    return bool(short) and short[0] == long[0] and all(letter in letters for letter in short)
