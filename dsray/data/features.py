"""Builds the typed feature tables that candidates get, and reads later rows in the same way."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from dsray.core.errors import some_of
from dsray.core.node import Record
from dsray.core.options import Kind, TaskOptions
from dsray.data.findings import Findings
from dsray.data.media.files import MediaKind
from dsray.data.tables import FLAGS, Table, as_text, fold_value, is_gap
from dsray.data.typed_reader import Reading, Spelling, TypedReader

_LONG = 100_000  # rows


class Column(Record):
    """A `key` is an id that only serves to join side tables."""

    name: str
    kind: Kind | MediaKind | Literal["key"]
    levels: tuple[str, ...] = ()
    spelling: Spelling = Spelling()
    fractional: bool = False
    notes_of: str | None = None  # the column of numbers or times whose odd cells this category tells apart


def input_names(columns: Iterable[Column]) -> list[str]:
    """Return the columns that new rows must have."""
    return [column.name for column in columns if column.notes_of is None]


def build_features(
    train: TypedReader,
    test: Table | None,
    names: Sequence[str],
    options: TaskOptions,
    findings: Findings,
    verbatim: bool = False,
) -> tuple[list[Column], pd.DataFrame, pd.DataFrame]:
    """Return the columns, and both tables with the same names and types. With `verbatim`, non-numbers are texts."""
    in_test = test.match(train.table.frame) if test else {}
    columns, seen = [], {}
    for name in names:
        kind = train.stated_kind(name) or ("text" if verbatim and not train.is_number(name) else train.kind(name))
        if kind in ("number", "time"):
            values, notes = _read_typed(train, name, kind)
            fractional = (
                kind == "number"
                and any((np.floor(part) < part).any() for part in (values[:1000], values))
                and (notes == "").all()
            )
            columns.append(Column(name=name, kind=kind, spelling=train.spelling(name), fractional=fractional))
            seen[name] = values
            if noted := _notes_column(train.table, name, Reading(values, notes)):
                columns.append(noted)
                seen[noted.name] = _as_category(pd.factorize(notes), noted.levels)
            _warn_of_lost_cells(train.table, name, kind, values, seen[noted.name] if noted else None, findings)
        elif kind == "category":
            levels = _levels(_counts(train.table, name), _counts(test, in_test[name]) if test else None)
            columns.append(Column(name=name, kind=kind, levels=levels))
            seen[name] = _as_category(train.table.distinct(name), levels)
        else:
            columns.append(Column(name=name, kind=kind))
            seen[name] = train.table.text(name)
    if noted_names := [column.notes_of for column in columns if column.notes_of]:
        findings.add(
            "odd cells", f"in {some_of(noted_names)}", "most cells are numbers or dates; the rest get a column"
        )
    features = _frame(seen, train.table)
    if test is None:
        return columns, features, features[:0]
    unseen = read_features(reader_for(test, columns, options), columns, findings)
    if new_gaps := [name for name in names if unseen[name].hasnans and not features[name].hasnans]:
        findings.warn(f"{test.name} has missing values in {some_of(new_gaps)}, where {train.table.name} has none.")
    return columns, features, unseen


def with_levels_of(column: Column, table: Table) -> Column:
    """Add a table's new values to the levels of a category. The known ones keep their places."""
    if column.kind != "category" or not (own := table.find(column.name)):
        return column
    counts = _counts(table, own)
    is_new = _as_category((np.arange(len(counts)), counts.index), column.levels).isna().to_numpy()
    return column.model_copy(update={"levels": column.levels + _levels(counts[is_new])})


def reader_for(table: Table, columns: Sequence[Column], options: TaskOptions) -> TypedReader:
    own = table.match(input_names(columns))
    typed = (column for column in columns if column.name in own and column.kind in ("number", "time"))
    return TypedReader(table, options, {own[column.name]: column.spelling for column in typed})


def read_features(reader: TypedReader, columns: Sequence[Column], findings: Findings) -> pd.DataFrame:
    table, own = reader.table, reader.table.match(input_names(columns))
    notes_columns = {column.notes_of: column for column in columns if column.notes_of}
    read = {}
    for column in columns:
        name = column.name
        if column.kind in ("number", "time"):
            read[name], notes = _read_typed(reader, own[name], column.kind)
            if noted := notes_columns.get(name):
                read[noted.name] = _as_category(pd.factorize(notes), noted.levels)
            _warn_of_lost_cells(
                table, own[name], column.kind, read[name], read[noted.name] if noted else None, findings
            )
        elif column.notes_of is None:
            is_category = column.kind == "category"
            read[name] = (
                _as_category(table.distinct(own[name]), column.levels) if is_category else table.text(own[name])
            )
    return _frame(read, table)


def _frame(columns: dict[str, pd.Series], table: Table) -> pd.DataFrame:
    # A copy joins the columns in one block. That is quicker to use, but doubles a long table's memory for a moment.
    return pd.DataFrame(columns, table.frame.index, copy=len(table.frame) < _LONG)


def _read_typed(reader: TypedReader, name: str, kind: str) -> Reading:
    return reader.read_numbers(name) if kind == "number" else reader.read_times(name)


def _notes_column(table: Table, name: str, reading: Reading) -> Column | None:
    """Return a category for what the odd cells say, if at least two rows differ from the rest in that."""
    if (reading.notes == "").all():
        return None
    counts = reading.notes[reading.values.notna() | (reading.notes != "")].value_counts()
    if counts.iloc[1:].sum() < 2:
        return None
    own_name = f"{name} (note)"
    while table.find(own_name):
        own_name += "'"
    return Column(name=own_name, kind="category", levels=_levels(reading.notes.value_counts(sort=False)), notes_of=name)


def _warn_of_lost_cells(
    table: Table, name: str, kind: str, values: pd.Series, notes: pd.Series | None, findings: Findings
) -> None:
    unread = values.isna() if notes is None else values.isna() & notes.isna()
    if unread.any() and len(stray := (text := as_text(table.frame[name][unread]))[~is_gap(text)]):
        findings.warn(
            f"{len(stray):,} of the cells in {name!r} of {table.name} are not usable as a {kind}, "
            f"such as {stray.iloc[0][:30]!r}. They count as missing."
        )


def _counts(table: Table, column: str) -> pd.Series:
    codes, texts = table.distinct(column)
    return pd.Series(np.bincount(codes, minlength=len(texts)), texts)


def _levels(train: pd.Series, test: pd.Series | None = None) -> tuple[str, ...]:
    """Return each category in its commonest spelling, from their counts. A test's `1` is no new one beside `True`."""
    if test is not None:
        if _flag_places(_levels(train)):
            test = test[[_as_flag(value) is None for value in test.index]]
        train = pd.concat([train, test]).groupby(level=0, sort=False).sum()
    commonest: dict[str, str] = {}
    for spelling in train[train.index != ""].sort_values(ascending=False, kind="stable").index.tolist():
        commonest.setdefault(fold_value(spelling), spelling)
    return tuple(sorted(commonest.values()))


def _as_flag(value: str) -> int | None:
    return FLAGS.get(fold_value(value).lower())


def _flag_places(levels: Sequence[str]) -> dict[int | None, int]:
    """Return the places of false and true among the levels, if those are all that they say."""
    if len(levels) > 4:
        return {}
    stated = [level for level, gap in zip(levels, is_gap(pd.Series(levels, dtype="str")), strict=True) if not gap]
    places = {_as_flag(level): levels.index(level) for level in stated}
    return places if len(places) == len(stated) == 2 and None not in places else {}


def _as_category(distinct: tuple[np.ndarray, pd.Index], levels: Sequence[str]) -> pd.Series:
    codes, spellings = distinct
    known = pd.Index(levels, dtype="str")
    places = known.get_indexer(spellings)
    if len(others := np.flatnonzero((places < 0) & (spellings != ""))):
        by_folded, flags = {fold_value(level): place for place, level in enumerate(levels)}, _flag_places(levels)
        places[others] = [
            by_folded.get(fold_value(spelling), flags.get(_as_flag(spelling), -1))
            for spelling in spellings[others].tolist()
        ]
    return pd.Series(pd.Categorical.from_codes(places.astype(np.min_scalar_type(-len(known) - 1))[codes], known))
