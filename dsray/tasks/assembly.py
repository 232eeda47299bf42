"""Chooses the feature columns, and adds those that come from side tables."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.data.features import Column, build_features, input_names, reader_for
from dsray.data.findings import Findings
from dsray.data.media.files import MediaKind
from dsray.data.sides.events import Events, own_ages
from dsray.data.sources import Tables
from dsray.data.typed_reader import TypedReader
from dsray.tasks.groups import names_individuals
from dsray.tasks.media_columns import MediaReader, note_media
from dsray.tasks.objective import Objective
from dsray.tasks.roles import Roles, named_column
from dsray.tasks.sides.joiner import Joined, Joiner
from dsray.tasks.sides.keys import names_ids
from dsray.tasks.sides.times import RowTimes

_MOST_SNAPSHOTS = 60


@dataclass(frozen=True)
class Features:
    columns: list[Column]  # those read from the rows themselves
    train: pd.DataFrame
    test: pd.DataFrame
    sides: list[Joined]
    bare_id: str | None  # the id, if it is no feature
    media: MediaReader
    absent: list[str]  # the columns that only the training table has
    only_to_join: tuple[str, ...] = ()  # keys and dates that side tables' features stand in for
    aged: tuple[str, ...] = ()  # dates that are also given as days before the row's time

    @property
    def dated(self) -> list[Events]:
        """The side tables that each row sees up to its own time."""
        return [side.join.events for side in self.sides if side.join.events and side.join.events.as_of]

    @property
    def learnable(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        names = [name for name in self.train if name not in (self.bare_id, *self.only_to_join)]
        return self.train[names], self.test[names]

    def without(self, names: Collection[str]) -> "Features":
        columns = [column for column in self.columns if column.name not in names and column.notes_of not in names]
        gone = [column.name for column in self.columns if column not in columns]
        return replace(self, columns=columns, train=self.train.drop(columns=gone), test=self.test.drop(columns=gone))

    def with_keys_as_text(self, train: pd.DataFrame, test: pd.DataFrame) -> "Features":
        """Give candidates these keys as they are written. As a category, a new customer's would be missing."""
        columns = [Column(name=one.name, kind="key") if one.name in train else one for one in self.columns]
        return replace(self, columns=columns, train=self.train.assign(**train), test=self.test.assign(**test))

    @property
    def own(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        names = [column.name for column in self.columns if column.kind != "key"]
        return self.train[names], self.test[names]


def assemble(
    tables: Tables,
    reader: TypedReader,
    roles: Roles,
    id_column: str | None,
    rows: np.ndarray,
    objective: Objective,
    media_kinds: Mapping[str, MediaKind],
    options: TaskOptions,
    findings: Findings,
) -> Features:
    """Build the feature tables. `rows` are those that have labels."""
    table = tables.train
    dropped = [named_column(table, name, "set drop") for name in options.drop]
    for name in options.column_types:
        if not any(side.table.find(name) for side in tables.sides):
            named_column(table, name, "set column_types")
    in_test = tables.test.match(table.frame) if tables.test else dict.fromkeys(table.frame)
    absent_by_design = {roles.group, roles.time} - set(in_test)
    others = {*roles.targets, roles.weight, roles.fold, *dropped, *absent_by_design}
    own_id = table.find(id_column or "")
    own_id = None if options.horizon and own_id == roles.time else own_id
    media_kinds = {name: kind for name, kind in media_kinds.items() if name not in roles.targets}
    bare_id = own_id if own_id and own_id not in media_kinds and _only_identifies(reader, own_id) else None
    names = [name for name in table.frame if name not in others and name != bare_id and name not in media_kinds]
    absent, names = [name for name in names if name not in in_test], [name for name in names if name in in_test]
    columns, train, test = build_features(reader, tables.test, names, options, findings, not objective.kind.is_numeric)
    media = MediaReader(tables.media, findings)
    for name, kind in media_kinds.items():
        if name not in in_test:
            raise DsrayError(f"The test rows lack {name!r}, which names the {kind} files. Add it, or check --test.")
        columns.append(Column(name=name, kind=kind))
        train[name] = media.read(table, name, kind, "train")
        test[name] = media.read(tables.test, str(in_test[name]), kind, "test") if tables.test else train[name][:0]
    note_media(media_kinds, media)

    features = Features(columns, train, test, [], bare_id, media, absent)
    if tables.sides or options.as_of or options.side_times:
        features = _with_sides(features, tables, reader, roles, rows, objective, dropped, options, findings)
    else:
        features = replace(features, train=train.take(rows))
    if not (count := features.learnable[0].shape[1]):
        raise DsrayError(
            f"{table.name} has no column to predict {some_of(roles.targets)} from. Add some, or check --id."
        )
    kinds = Counter[str](column.kind for column in features.columns if column.name in features.learnable[0])
    kinds += {"from side tables": count - kinds.total()}
    findings.add("features", ", ".join(f"{number} {kind}" for kind, number in kinds.most_common()), "their values")
    return features


def _with_sides(
    own: Features,
    tables: Tables,
    reader: TypedReader,
    roles: Roles,
    rows: np.ndarray,
    objective: Objective,
    dropped: list[str],
    options: TaskOptions,
    findings: Findings,
) -> Features:
    """Add the side tables' features, and keep only the rows that have labels."""
    table, bare_id, in_test = tables.train, own.bare_id, tables.test.match(tables.train.frame) if tables.test else None
    # A column that is no feature can still say whose side rows a row sees, and up to when.
    spare = [
        name
        for name in dropped
        if (in_test is None or name in in_test) and (reader.kind(name) == "time" or names_ids(name))
    ]
    columns, train, test = build_features(reader, tables.test, spare, options, Findings())
    columns, train, test = own.columns + columns, own.train.join(train), own.test.join(test) if spare else own.test
    usable = input_names(columns) + [name for name in [bare_id] if name]
    absent = [name for name in own.absent if reader.kind(name) == "time" and not reader.times(name).hasnans]
    test_reader = reader_for(tables.test, columns, options) if tables.test else None
    times = RowTimes(table, train, absent, options)
    joiner = Joiner(
        reader, test_reader, (train, test), usable, roles.targets, rows, objective.labels, times, options, findings
    )
    sides = joiner.join_all(tables.sides)
    keys = {key.own for side in sides for key in side.join.keys}
    if bare_id and bare_id in keys:
        columns.append(Column(name=bare_id, kind="key"))
        train[bare_id] = table.text(bare_id)
        test[bare_id] = tables.test.text(str(tables.test.find(bare_id))) if tables.test else train[bare_id][:0]
    features = replace(own, columns=columns, train=train.take(rows), test=test, sides=sides)
    as_of = next((events.as_of for events in features.dated), ())
    features = features.without([name for name in spare if name not in (*keys, *as_of)])
    dated_keys = (key.own for side in sides if side.join.events and side.join.aggregated for key in side.join.keys)
    individuals = [name for name in dated_keys if names_individuals(name) and name != bare_id]
    # A few dates of snapshots say only how old the data is, and new rows will have other ones.
    are_snapshots = bool(as_of) and len(train[list(as_of)].drop_duplicates()) <= min(_MOST_SNAPSHOTS, len(train) / 10)
    dates = [name for name in features.train.select_dtypes("datetime") if name not in (*as_of, *spare)]
    aged = tuple(dates) if as_of and features.dated[0].are_dates else ()
    only_to_join = [*individuals, *(name for name in spare if name in features.train), *(as_of + aged) * are_snapshots]
    parts = []
    for part, added in (
        (features.train, [side.train for side in sides]),
        (features.test, [side.test for side in sides]),
    ):
        added = [frame.set_axis(part.index) for frame in (*added, own_ages(part, as_of, aged))]
        parts.append(pd.concat([part, *added], axis=1))
    if len(taken := parts[0].columns[parts[0].columns.duplicated()]):
        raise DsrayError(f"{table.name} already has {some_of(taken)}, which a side table would add. Rename one.")
    return replace(features, train=parts[0], test=parts[1], only_to_join=tuple(dict.fromkeys(only_to_join)), aged=aged)


def _only_identifies(train: TypedReader, column: str) -> bool:
    """Return whether an id is no feature. One that is a time or a text, or that repeats often, is one."""
    table = train.table
    return train.kind(column) in ("number", "category") and (
        table.is_unique(column) or len(table.distinct(column)[1]) > len(table.frame) / 2
    )
