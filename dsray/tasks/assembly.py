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
from dsray.data.sources import Tables
from dsray.data.typed_reader import TypedReader
from dsray.tasks.media_columns import MediaReader, note_media
from dsray.tasks.objective import Objective
from dsray.tasks.roles import Roles, named_column
from dsray.tasks.sides import Joined, Joiner


@dataclass(frozen=True)
class Features:
    columns: list[Column]  # those read from the rows themselves
    train: pd.DataFrame
    test: pd.DataFrame
    sides: list[Joined]
    bare_id: str | None  # the id, if it is no feature
    media: MediaReader
    absent: list[str]  # the columns that only the training table has

    @property
    def learnable(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        names = [name for name in self.train if name != self.bare_id]
        return self.train[names], self.test[names]

    def without(self, names: Collection[str]) -> "Features":
        columns = [column for column in self.columns if column.name not in names and column.notes_of not in names]
        gone = [column.name for column in self.columns if column not in columns]
        return replace(self, columns=columns, train=self.train.drop(columns=gone), test=self.test.drop(columns=gone))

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

    usable = input_names(columns) + [name for name in [bare_id] if name]
    joiner = Joiner(reader, usable, bare_id, roles.targets, rows, objective.labels, options, findings)
    sides = [joined for side in tables.sides if (joined := joiner.join(side))]
    if bare_id and any(key.own == bare_id for side in sides for key in side.join.keys):
        columns.append(Column(name=bare_id, kind="key"))
        train[bare_id] = table.text(bare_id)
        test[bare_id] = tables.test.text(str(id_column)) if tables.test else train[bare_id][:0]
    test_reader = reader_for(tables.test, columns, options) if tables.test else None
    for side in sides:
        added = side.join.features(side.lookup, side.join.own_keys(reader))
        if taken := set(added) & set(train):
            raise DsrayError(f"{table.name} already has {some_of(taken)}, which a side table would add. Rename one.")
        for_test = side.join.features(side.lookup, side.join.own_keys(test_reader)) if test_reader else added[:0]
        train, test = pd.concat([train, added], axis=1), pd.concat([test, for_test], axis=1)

    features = Features(columns, train.take(rows), test, sides, bare_id, media, absent)
    if not (count := features.learnable[0].shape[1]):
        raise DsrayError(
            f"{table.name} has no column to predict {some_of(roles.targets)} from. Add some, or check --id."
        )
    kinds = Counter[str](column.kind for column in columns if column.kind != "key")
    kinds += {"from side tables": count - kinds.total()}
    findings.add("features", ", ".join(f"{number} {kind}" for kind, number in kinds.most_common()), "their values")
    return features


def _only_identifies(train: TypedReader, column: str) -> bool:
    """Return whether an id is no feature. One that is a time or a text, or that repeats often, is one."""
    text = train.table.text(column)
    return train.kind(column) in ("number", "category") and text.nunique() > len(text) / 2
