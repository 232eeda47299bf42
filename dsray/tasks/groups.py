"""Finds a column, such as a patient's id, whose rows must stay on one side of each split."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.data.samples import ENOUGH_ROWS, sample_of
from dsray.data.tables import ID_NAME, Table, fold_value
from dsray.tasks.times import NEARLY_ALL

FEWEST_ROWS = 10
_INDIVIDUAL = re.compile(
    r"(patient|subject|participant|respondent|person|individual|customer|client|user|member|student|pupil|employee|child"
    r"|household|family|speaker|author|writer|player|driver|donor|animal|mouse|rat|account|session|case|specimen|lesion)"
    r"( ?(id|no|nr|num|number|code|key|name))?|mrn|pid|uid|subj"
)
# New rows usually come from the same few of these, so their folds need not be apart.
_RECURRING = re.compile(
    r"store|shop|branch|product|item|sku|categor|type|class|region|country|state|city|zip|dep|brand"
)
_FEWEST_GROUPS = 20
_CONSTANT = 0.95
_MOST_TEST_ROWS = 20_000


def group_codes(values: pd.Series) -> np.ndarray:
    """Return a number for each row's group. A row without a value is a group of its own."""
    if types.is_string_dtype(values.dtype):
        values = values.map({value: fold_value(value) if value else None for value in values.dropna().unique()})
    codes = pd.factorize(values)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def names_individuals(column: str) -> bool:
    words = " ".join(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column).lower().split())
    return bool(_INDIVIDUAL.fullmatch(words) or (ID_NAME.fullmatch(column) and not _RECURRING.search(words)))


def unseen_in_test(train: pd.DataFrame, test: pd.DataFrame) -> str | None:
    """Return the coarsest of the columns whose values repeat in train and hardly occur in test."""
    grouping = []
    for name, column in train.items():
        unseen = test[name].iloc[sample_of(len(test), _MOST_TEST_ROWS)].dropna()
        if len(unseen) < FEWEST_ROWS or _occur_in(unseen, column[:ENOUGH_ROWS]) or not _may_repeat(column, 0.5):
            continue
        if _occur_in(unseen, column[: 8 * ENOUGH_ROWS]) or _occur_in(unseen, column):
            continue
        if len(seen := column.dropna()) < len(column) / 2:
            continue
        if seen.duplicated(keep=False).mean() > 0.5 and seen.nunique() >= 3:
            grouping.append((seen.nunique(), types.is_numeric_dtype(column), name))
    return min(grouping)[2] if grouping else None


def _occur_in(unseen: pd.Series, seen: pd.Series) -> bool:
    return bool(unseen.isin(seen[seen.isin(unseen)]).mean() > 1 - NEARLY_ALL)  # a hash table of the few is quicker


def _may_repeat(column: pd.Series, share: float) -> bool:
    """Return whether this share of a column's values could each be in another row too, as far as a sample shows."""
    sample = column.iloc[sample_of(len(column))].dropna()
    return bool(sample.duplicated().sum() >= 0.4 * share * len(sample) ** 2 / len(column))  # pairs would give 0.5


def sharing_targets(
    train: Table, test: Table | None, typed: pd.DataFrame, names: Iterable[str], rows: np.ndarray, labels: np.ndarray
) -> str | None:
    """Return the coarsest column that names individuals whose rows agree on the target.

    Under random folds, a model would recognise the individual in place of learning the task. That is right only if the
    test rows have the same individuals. `typed` holds the features of `rows`, as they were read.
    """
    found = []
    for name in names:
        is_individual = names_individuals(name)
        if types.is_numeric_dtype(cells := train.frame[name]) and not _may_repeat(cells, 0.1):
            continue
        codes, texts = train.distinct(name)
        sizes = pd.Series(np.bincount(codes := codes[rows], minlength=len(texts)), texts).drop("", errors="ignore")
        sizes = sizes[sizes > 0]
        is_repeated = sizes[sizes > 1].sum() > 0.1 * len(rows)
        if not is_repeated or (sizes > 1).sum() < (FEWEST_ROWS if is_individual else _FEWEST_GROUPS):
            continue
        if test and (own := test.find(name)):
            test_codes, test_texts = test.distinct(own)
            new = (sizes.index.get_indexer(test_texts) < 0)[test_codes].mean()
            if new < max(0.5, (sizes == 1).sum() / len(rows) + 0.2):
                continue
        some = sample_of(len(rows))
        alike = agreement(group_codes(text := pd.Series(texts.take(codes[some]))), labels[some])
        if (
            alike > 0.1
            if is_individual
            else alike > _CONSTANT and _holds_ids(text, typed[name].iloc[some], labels[some])
        ):
            found.append((not is_individual, len(sizes), name))
    return min(found)[2] if found else None


def agreement(groups: np.ndarray, labels: np.ndarray) -> float:
    """Return how alike the labels of a group's rows are: 0 by chance and 1 always. It is 0 if luck could explain it."""
    groups, labels = groups[some := sample_of(len(groups))], labels[some]
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
    is_pair = np.diff(groups[order]) == 0
    best = 0.0
    for column in labels.reshape(len(labels), -1)[order, :20].T:
        if column.dtype.kind == "f":
            ranks = pd.Series(column).rank().to_numpy()
            apart, by_chance = np.diff(ranks) ** 2, 2 * ranks.var()
        else:
            apart, by_chance = np.diff(column) != 0, 1 - ((np.bincount(column) / len(column)) ** 2).sum()
        if is_pair.any() and by_chance:
            alike = 1 - apart[is_pair].mean() / by_chance
            best = max(best, alike if alike > 3 / is_pair.sum() ** 0.5 else 0.0)
    return best


def _holds_ids(text: pd.Series, values: pd.Series, labels: np.ndarray) -> bool:
    """Return whether a column holds ids, and not a measurement or a category that explains the target."""
    if _RECURRING.search(str(values.name).lower()) or text.str.contains(r"\d").mean() < 0.9:
        return False
    if values.dtype.kind not in "fiuM":
        return True
    # Neighbouring ages or dates agree on the target too, and neighbouring ids don't.
    firsts = np.unique(pd.factorize(values, sort=True)[0], return_index=True)[1]
    pairs = np.arange(len(firsts)) // 2
    return agreement(pairs, labels[firsts]) <= 0.5
