"""Reads a target's cells: whether they are numbers, and which of them are missing."""

import re

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.data.labels import Target, label_key
from dsray.data.tables import FLAGS, Table, is_gap
from dsray.data.typed_reader import TypedReader

_FEW_CLASSES = 20
_CODE_OR_LIST = r"\d+([;|, ]+\d+)+|[A-Za-z]+-?\d+\w*|\d+[A-Za-z]\w*"
_COMMON = 0.1  # of the rows


def read_target(
    reader: TypedReader, name: str, holds: str | None = None, sample: Table | None = None, description: str = ""
) -> Target:
    """Read the rows that have a value. `holds` is `texts` or `classes`, if the user's options say so."""
    cells = reader.table.frame[name]
    if holds != "texts" and (numbers := _numbers(reader, name, holds == "classes")) is not None:
        rows = np.flatnonzero(numbers.notna())
        return Target(name, rows, cells.take(rows), numbers.to_numpy()[rows])
    text, is_category = reader.table.text(name), reader.table.is_category(name)
    is_stated = holds == "texts" or is_category or reader.stated_kind(name)
    rows = np.flatnonzero(~text.isin(["", *([] if is_stated else _gaps(reader, name, sample, description))]))
    order = tuple(map(str, cells.cat.categories)) if is_category and cells.cat.ordered else ()
    return Target(name, rows, text.take(rows), None, order)


def _numbers(reader: TypedReader, name: str, may_be_classes: bool) -> pd.Series | None:
    """Return the column's numbers, or None if it holds classes. An odd cell among numbers is an error."""
    if reader.kind(name) != "number" or reader.has_clock_times(name):
        return None
    numbers, notes = reader.read_numbers(name)
    if (notes == "").all():
        return numbers
    usual = notes[numbers.notna()].mode()  # `EUR #`, if that is how the column is written
    is_odd = (notes != (usual[0] if len(usual) else "")) & (notes != "")
    if not is_odd.any():
        return numbers
    text = reader.table.text(name)
    odd = text[is_odd]
    if not reader.stated_kind(name):
        is_usual = len(odd) >= max(2, 0.02 * len(text))
        is_few = text.nunique() <= _FEW_CLASSES and not (numbers % 1 > 0).any()
        if is_usual and (may_be_classes or is_few or odd.str.fullmatch(_CODE_OR_LIST).mean() > 0.9):
            return None
    raise DsrayError(
        f"The column {name!r} holds numbers, but row {reader.table.row_number(odd.index[0])} of {reader.table.name} "
        f"has {odd.iloc[0][:40]!r}. Correct it, or leave it empty. If these are classes, add "
        f"--set 'column_types={name}:category'."
    )


def _gaps(reader: TypedReader, name: str, sample: Table | None, description: str) -> list[str]:
    """Return the words, such as `NA`, that stand for a missing value in this column of classes."""
    counts = reader.table.text(name).value_counts().drop("", errors="ignore")
    doubtful = counts[is_gap(counts.index.to_series())]
    others = counts.index.difference(doubtful.index)
    if doubtful.empty or len(keys := set(map(label_key, others))) < 2:
        return []

    def is_class(word: str) -> bool:
        if _is_named(word, sample, description):
            return True
        if keys <= set(FLAGS):
            return False
        if word == "NA" and others.str.fullmatch("[A-Z]{2,5}").mean() >= 0.5:  # as beside EU and APAC
            return True
        if word == "-" and "+" in others:
            return True
        if word.lower() not in ("none", "na", "n/a") or _is_gap_among_numbers(reader, word):
            return False
        return word.lower() == "none" or (len(keys) > 2 and doubtful[word] >= _COMMON * counts.sum())

    return [word for word in doubtful.index if not is_class(word)]


def _is_named(word: str, sample: Table | None, description: str) -> bool:
    """Return whether the sample or the description has this word among the classes."""
    if sample:
        cells = sample.text(sample.frame.columns[-1])
        if any(column == word or column.endswith(f"_{word}") for column in sample.frame):
            return True
        if (cells == word).any() and cells.nunique() > 1:
            return True
    sentences = re.split(r"(?<=\.)\s|\n\n", description) if word[0].isalpha() else []
    return any(
        re.search(rf"(?<![\w/]){re.escape(word)}(?![\w/]| of\b)", sentence)
        and not re.search(r"(?i)missing|unknown|unlabel|not (known|recorded|available)|no (label|value)", sentence)
        for sentence in sentences
    )


def _is_gap_among_numbers(reader: TypedReader, word: str) -> bool:
    table = reader.table
    textual = (name for name, cells in table.frame.items() if cells.dtype == object or table.is_written(name))
    return word in table.gaps_among_numbers or any(
        (table.frame[name] == word).any() and reader.kind(name) in ("number", "time") for name in textual
    )
