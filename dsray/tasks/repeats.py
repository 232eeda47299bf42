"""Finds rows that are copies of one another, exactly or but for their spelling or a counter."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import some_of
from dsray.core.options import TaskOptions
from dsray.data.findings import FROM_OPTION, Findings
from dsray.tasks.groups import FEWEST_ROWS, agreement

_BY_CHANCE = 0.2  # the share of distinct rows that collide once each column is shuffled
_FEWEST_NEAR_COPIES = 0.02  # of the rows
_TELLING_COLUMNS = 4
_MOST_CELLS = 5 * 10**7  # for which each column is tried as a counter


def find_repeats(
    train: pd.DataFrame, test: pd.DataFrame, labels: np.ndarray | None, options: TaskOptions, findings: Findings
) -> np.ndarray | None:
    """Return a number for each row, shared by copies, if those should stay on one side of a split.

    With `labels`, rows that differ only in a counter are copies too, if their labels agree.
    """
    if options.group_repeats is False:
        return None
    if train.size > _MOST_CELLS and not _may_have_copies(train):
        return None
    codes = pd.DataFrame({name: _codes(pd.concat([train[name], test[name]])) for name in train}, copy=False)
    seen, unseen = codes[: len(train)], codes[len(train) :]
    counters = [] if labels is None else _counters(seen, unseen, labels)
    seen, unseen = seen.drop(columns=counters), unseen.drop(columns=counters)
    hashes = _hashes(seen)
    if not (count := _count_copies(hashes)):
        return None
    source = FROM_OPTION
    if not options.group_repeats:
        distinct = seen[~hashes.duplicated().to_numpy()]
        if _repeated_by_chance(distinct) > _BY_CHANCE or len(distinct) < FEWEST_ROWS:
            return None  # a few columns with few values can't help repeating
        if (in_test := _share_in(unseen, hashes)) > count / len(train) / 2:
            why = f"{in_test:.1%} of the test rows repeat one too"
            findings.add("repeated rows", f"{count:,}, split like any others", why)
            return None
        source = "they have another row's features" + (f", but for {some_of(counters)}" if counters else "")
    findings.add("repeated rows", f"{count:,}, kept on one side of each split", source)
    return np.asarray(pd.factorize(hashes)[0])


def _may_have_copies(train: pd.DataFrame) -> bool:
    """Return whether any rows are alike in the numbers that vary most. That is quick, and usually settles it."""
    numbers = train.select_dtypes("number")
    varied = numbers[:10_000].nunique().nlargest(_TELLING_COLUMNS).index
    return varied.empty or _count_copies(pd.util.hash_pandas_object(numbers[varied] + 0.0, index=False)) > 0


def _codes(column: pd.Series) -> np.ndarray:
    """Return a number for each value. Texts that differ only in letter case, spaces or punctuation share one."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if not (types.is_string_dtype(column.dtype) or isinstance(column.dtype, pd.CategoricalDtype)):
        return np.asarray(codes, np.min_scalar_type(len(values)))
    texts = pd.Series(values).astype("str").fillna("")
    plain = texts.str.lower().str.replace(r"[\s.,;:!?'\"()]+", " ", regex=True).str.strip()
    return np.asarray(
        pd.factorize(plain.where(plain.str.contains(" "), texts))[0][codes], np.min_scalar_type(len(values))
    )


def _terms(place: int, codes: pd.Series | np.ndarray) -> np.ndarray:
    """Return a random number for each of a column's values. A row's hash is their sum over its cells."""
    return np.random.default_rng(place).integers(2**63, size=int(np.asarray(codes).max(initial=0)) + 1).take(codes)


def _hashes(codes: pd.DataFrame) -> pd.Series:
    return pd.Series(sum(_terms(place, codes[name]) for place, name in enumerate(codes)), codes.index, "int64")


def _count_copies(hashes: pd.Series | np.ndarray) -> int:
    ordered = np.sort(hashes)  # which is many times quicker than a hash table
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _share_in(rows: pd.DataFrame, hashes: pd.Series) -> float:
    return float(_hashes(rows).isin(hashes).mean()) if len(rows) else 0.0


def _repeated_by_chance(codes: pd.DataFrame) -> float:
    random = np.random.default_rng(0)
    shuffled = pd.DataFrame({name: random.permutation(cells) for name, cells in codes.items()}, copy=False)
    return _count_copies(_hashes(shuffled)) / len(codes)


def _counters(seen: pd.DataFrame, unseen: pd.DataFrame, labels: np.ndarray) -> list[str]:
    """Return the columns without which many more rows repeat than chance explains, with labels that agree."""
    if seen.size > _MOST_CELLS:
        return []
    exact = hashes.duplicated().to_numpy() if _count_copies(hashes := _hashes(seen)) else np.zeros(len(seen), bool)
    for ignored in _likely_counters(distinct := seen[~exact]):
        rest = distinct.drop(columns=ignored)
        share = _count_copies(hashes := _hashes(rest)) / len(rest)
        if (
            share > 3 * _repeated_by_chance(rest)
            and _repeated_by_chance(rest[~hashes.duplicated()]) <= _BY_CHANCE
            and _share_in(unseen.drop(columns=ignored), hashes) <= share / 2
            and agreement(pd.factorize(hashes)[0], labels[~exact]) > 0.5
        ):
            return ignored
    return []


def _likely_counters(codes: pd.DataFrame) -> Iterator[list[str]]:
    """Yield the columns in which no value repeats, then those with one more, if leaving them out makes rows repeat."""
    unique = [name for name, cells in codes.items() if np.count_nonzero(np.bincount(cells)) > 0.99 * len(codes)]
    if (rest := codes.drop(columns=unique)).columns.empty:
        return
    total = _hashes(rest).to_numpy()
    repeated = _count_copies(total) / len(rest)
    without = {
        name: _count_copies(total - _terms(place, rest[name])) / len(rest)
        for place, name in enumerate(rest if rest.shape[1] > 1 else ())
    }
    if without and without[best := max(without, key=without.__getitem__)] - repeated > _FEWEST_NEAR_COPIES:
        yield [*unique, best]
    if unique and repeated > _FEWEST_NEAR_COPIES:
        yield unique
