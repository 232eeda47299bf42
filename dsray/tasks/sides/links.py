"""Reads side tables' columns, and links a side table to those that describe its rows, as products do order lines."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from dsray.core.options import TaskOptions
from dsray.data.features import Column, build_features
from dsray.data.findings import Findings
from dsray.data.sides.joins import MOST_SHARES, Link
from dsray.data.sources import SideTable
from dsray.data.typed_reader import TypedReader
from dsray.tasks.sides.keys import Keyed, KeyFinder, names_ids, words_of
from dsray.tasks.sides.times import UnclearTime, event_time, is_overwritten, named_time

_MOST_LEVELS = 1000  # a category with more is taken for an id
_LEAST_LINKED = 0.5  # of a side table's rows
_MOST_HOPS = 2  # from a side table


class Side(Keyed):
    def __init__(self, given: SideTable, options: TaskOptions, findings: Findings) -> None:
        super().__init__(TypedReader(given.table, options))
        self.name = given.name
        self.named_keys = given.keys
        self.named_time = named_time(self, given.name, options)
        self._findings = findings
        self._read: dict[tuple[str, bool], tuple[list[Column], pd.DataFrame]] = {}

    @property
    def dates(self) -> list[str]:
        return [] if self.named_time == "" else [name for name in self.table.frame if self.kind(name) == "time"]

    def read(self, names: Sequence[str], ids: Collection[str], summed: bool) -> tuple[list[Column], pd.DataFrame]:
        """Type these columns, with `ids` as keys. If rows will be `summed` up, any other id is no number either."""
        columns, parts = list[Column](), [pd.DataFrame(index=self.table.frame.index)]
        for name in names:
            is_id = summed and self._holds_ids(name)
            if name in ids or (is_id and len(self.cells(name).cat.categories) > MOST_SHARES):
                own, values = [Column(name=name, kind="key")], self.cells(name).to_frame(name)
            else:
                own, values = self._typed(name, is_id)
            columns += own
            parts.append(values)
        return columns, pd.concat(parts, axis=1)

    def time_of_rows(self, row_columns: Collection[str]) -> tuple[str, str]:
        """Return the date of its rows, and why it was chosen."""
        return event_time(self.name, self.read(self.dates, (), False)[1][self.dates], row_columns)

    def _holds_ids(self, name: str) -> bool:
        if self.reader.stated_kind(name) or self.kind(name) not in ("number", "category") or not self.may_be_key(name):
            return False
        return names_ids(name) or (
            self.kind(name) == "category" and len(self.cells(name).cat.categories) > _MOST_LEVELS
        )

    def _typed(self, name: str, as_category: bool) -> tuple[list[Column], pd.DataFrame]:
        if (name, as_category) not in self._read:
            reader, options = self.reader, self.reader.options
            if as_category:
                reader = TypedReader(self.table, options.model_copy(update={"column_types": {name: "category"}}))
            self._read[name, as_category] = build_features(reader, None, [name], options, self._findings)[:2]
        return self._read[name, as_category]


@dataclass(frozen=True)
class Linked:
    """A table that describes the rows of another. That one's column `key.own` is in `child`, or in an earlier link."""

    side: Side
    finder: KeyFinder
    key_of: "Linked | None"  # the earlier link
    own: str
    theirs: str

    def link(self, ids: Collection[str], time: str | None, summed: bool) -> tuple[Link, pd.DataFrame]:
        """Return the link and its lookup. Of its dates it brings only `time`, as the others may lie in the future."""
        side = self.side
        names = [name for name in side.table.frame if name != self.theirs and (name not in side.dates or name == time)]
        columns, values = side.read([name for name in names if not summed or side.kind(name) != "text"], ids, summed)
        key = self.finder.key(self.own, self.theirs)
        if self.key_of:
            key = key.model_copy(update={"own": f"{self.key_of.side.name}.{self.own}"})
        link = Link(name=side.name, key=key, columns=columns, time=time)
        return link, link.lookup(side.reader, values)

    def time(self, is_needed: bool) -> str | None:
        """Return the date from which its rows are known. If that is unclear, the latest keeps the future out."""
        side = self.side
        if side.named_time or not side.dates:
            return side.named_time or None
        dates = side.read(side.dates, (), False)[1][side.dates]
        whole = [name for name in dates if not dates[name].hasnans and not is_overwritten(name)]
        if not (whole or is_needed):
            return None
        try:
            return side.time_of_rows(())[0]
        except UnclearTime:
            if is_needed:
                raise
            return str(dates[whole].mean().idxmax())


def find_links(side: Side, others: Sequence[Side], own_key: str | None) -> list[Linked]:
    """Return the tables that have one row for each value of a column of this one, and then those of theirs."""
    found: list[Linked] = []
    children: list[Linked | None] = [None]
    for _ in range(_MOST_HOPS):
        earlier = len(found)
        for child in children:
            taken = {side, *(linked.side for linked in found)}
            found += _parents(
                child.side if child else side, [one for one in others if one not in taken], child, own_key
            )
        children = [*found[earlier:]]
    return found


def _parents(side: Side, others: Sequence[Side], child: Linked | None, own_key: str | None) -> Iterator[Linked]:
    skipped = child.theirs if child else own_key
    usable = [
        name for name in side.table.frame if name != skipped and words_of(name) != "id" and name not in side.dates
    ]
    for other in others:
        finder = KeyFinder(side, other, usable, only_unique=True)
        for match in finder.matches:
            is_key = match.is_id or side.kind(match.key.own) == "category"
            if match.is_unique and is_key and match.share >= _LEAST_LINKED:
                yield Linked(other, finder, child, match.key.own, match.key.side)
                break
