"""Finds which test row each row of the sample submission asks about."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.node import Record
from dsray.data.labels import label_key
from dsray.data.tables import Table

_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_PROBES, _MOST_PARTS, _MOST_CANDIDATES, _LONGEST_ID = 20, 4, 7, 100


class DerivedId(Record):
    """A column of the sample that the test table has under another name, or in parts."""

    name: str
    parts: list[str]
    separator: str

    def values(self, table: Table) -> pd.Series | None:
        own = table.match(self.parts)
        return (
            _joined([table.text(own[part]) for part in self.parts], self.separator)
            if len(own) == len(self.parts)
            else None
        )


class Match(NamedTuple):
    rows: np.ndarray  # for each row of the sample, a row of the test table
    how: str
    derived: DerivedId | None = None


def match_rows(sample: Table, test: Table, id_column: str | None, asked: Sequence[str]) -> Match:
    """Match by the columns that the two share, or else by values, and by position only if nothing speaks against it."""
    identifying = [name for name in sample.frame if name not in asked]
    if shared := test.match(identifying):
        by_id = {name: own for name, own in shared.items() if own == id_column and test.text(own).is_unique}
        if by_id or len(shared) == len(identifying) or _joined([test.text(own) for own in shared.values()]).is_unique:
            return _by_shared(sample, test, by_id or shared)
    for name in identifying:
        if name not in shared and sample.text(name).is_unique and (match := _by_values(sample, name, test, id_column)):
            return match
    if shared:
        return _by_shared(sample, test, shared)
    if len(sample.frame) != len(test.frame):
        raise DsrayError(
            f"{sample.name} has {len(sample.frame):,} rows and {test.name} has {len(test.frame):,}, with no id "
            "column in common. Check --sample and --test."
        )
    return Match(np.arange(len(test.frame)), "by position")


def _by_shared(sample: Table, test: Table, shared: dict[str, str]) -> Match:
    parts = [sample.text(name) for name in shared], [test.text(own) for own in shared.values()]
    wanted, present = map(_joined, parts)
    # One file may have lost leading zeros or gained decimals.
    if not (wanted.equals(present) or (pd.Index(present.unique()).get_indexer(wanted) >= 0).all()):
        wanted, present = (_joined([part.map(label_key) for part in side]) for side in parts)
    how = f"by {some_of(shared.values())}"
    if wanted.equals(present):
        return Match(np.arange(len(present)), how)
    if not present.is_unique:
        repeated = present[present.duplicated()].iloc[0]
        raise DsrayError(f"The id {repeated!r} repeats in {test.name}, so {sample.name} can't be matched. Check --id.")
    rows = pd.Index(present).get_indexer(wanted)
    if (rows < 0).any():
        raise DsrayError(f"{test.name} lacks ids that {sample.name} asks for: {some_of(wanted[rows < 0])}. Check both.")
    return Match(np.asarray(rows), how)


def _by_values(sample: Table, name: str, test: Table, id_column: str | None) -> Match | None:
    ids = sample.text(name)
    counter = _as_counter(ids, len(test.frame))
    suspects: list[str] = []
    for spell, pieces in _spellings(ids):
        wanted = spell(ids)
        columns = _candidates(wanted, test, spell, pieces, only_unique=counter is not None)
        for count in range(1, _MOST_PARTS + 1):
            matches = {}
            for parts in itertools.permutations(columns, count):
                present = pd.Index(_joined([columns[part] for part in parts], " " if pieces is _token_runs else ""))
                if present.is_unique and wanted.is_unique and ((rows := present.get_indexer(wanted)) >= 0).all():
                    matches[parts] = rows
            if matches:
                parts = (id_column,) if (id_column,) in matches else next(iter(matches))  # type: ignore[assignment]
                if parts != (id_column,) and any((rows != matches[parts]).any() for rows in matches.values()):
                    choices = some_of("+".join(parts) for parts in matches)
                    raise DsrayError(f"{name!r} of {sample.name} could stand for any of {choices}. Name one with --id.")
                marks = re.search(r"[\W_]+", ids[0].replace(test.text(parts[0])[matches[parts][0]], "", 1))
                derived = DerivedId(name=name, parts=list(parts), separator=marks[0] if marks else "")
                return Match(matches[parts], f"by the values of {some_of(parts)}", derived)
        suspects += columns if pieces is _token_runs else []
    if counter is not None:
        return Match(counter, f"by position, as {name!r} counts it")
    suspects += [own for own in test.frame if _overlaps(ids, test.text(own))]
    if suspects:
        raise DsrayError(
            f"{name!r} of {sample.name} seems to come from {some_of(dict.fromkeys(suspects))} of {test.name}, but not "
            f"every row can be matched. Add a column {name!r} to {test.name}, or check --sample and --test."
        )
    return None


def _as_counter(ids: pd.Series, count: int) -> np.ndarray | None:
    """Return the positions, if the ids only number `count` rows."""
    digits = ids.str.replace(r"^\D*(\d{1,15})(?:\.0|\D*)$", r"\1", regex=True)
    if len(ids) != count or not digits.str.fullmatch(r"\d{1,15}").all():
        return None
    numbers = digits.astype("int64").to_numpy()
    return np.asarray(numbers - numbers.min()) if np.ptp(numbers) == count - 1 and digits.is_unique else None


def _overlaps(ids: pd.Series, cells: pd.Series) -> bool:
    return bool(cells.nunique() > 0.9 * len(cells) and (pd.Index(cells.unique()).get_indexer(ids) >= 0).mean() > 0.5)


_Spell = Callable[[pd.Series], pd.Series]


def _spellings(ids: pd.Series) -> Iterator[tuple[_Spell, Callable[[str], set[str]]]]:
    """Yield ways to write values so that `Store_007` meets `7`, each with a way to cut an id into parts."""
    fixed = set.intersection(
        *({word for word in _TOKEN.findall(cell.lower()) if word.isalpha()} for cell in ids[:1000])
    )

    def tokens(cell: str) -> list[str]:
        cell = re.sub(r"(?<=\d)\.0$| 00:00:00$", "", cell.lower())
        return [token for token in _TOKEN.findall(cell) if token not in fixed]

    def each(spell: Callable[[str], str]) -> _Spell:
        return lambda cells: cells.map({cell: spell(cell) for cell in cells.unique()})

    yield (lambda cells: cells), lambda cell: {cell}
    yield each(lambda cell: " ".join(token.lstrip("0") or "0" for token in tokens(cell))), _token_runs
    yield each(lambda cell: "".join(tokens(cell))), _substrings


def _token_runs(cell: str) -> set[str]:
    tokens = cell.split()
    return {" ".join(tokens[start:end]) for start, end in itertools.combinations(range(len(tokens) + 1), 2)}


def _substrings(cell: str) -> set[str]:
    return {cell[start:end] for start, end in itertools.combinations(range(len(cell) + 1), 2)}


def _candidates(
    wanted: pd.Series, test: Table, spell: _Spell, pieces: Callable[[str], set[str]], only_unique: bool
) -> dict[str, pd.Series]:
    """Return the test's columns, so spelled, that could be a part of each id. Those with most values come first."""
    probes = [pieces(cell[:_LONGEST_ID]) for cell in wanted.sample(min(_PROBES, len(wanted)), random_state=0)]
    found = {}
    for name in test.frame:
        cells = test.text(name)
        is_measurement = cells[:100].str.fullmatch(r"-?\d*\.\d*[1-9]\d*").mean() > 0.9
        if (
            is_measurement
            or cells.str.len().max() > _LONGEST_ID
            or cells.nunique() < (len(cells) if only_unique else 2)
        ):
            continue
        values = set((spelled := spell(cells)).unique())
        if all(probe & values for probe in probes):
            found[name] = spelled
    return dict(sorted(found.items(), key=lambda item: -item[1].nunique())[:_MOST_CANDIDATES])


def _joined(parts: list[pd.Series], separator: str = ", ") -> pd.Series:
    return parts[0].str.cat(parts[1:], sep=separator) if parts[1:] else parts[0]
