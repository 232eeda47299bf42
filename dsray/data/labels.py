"""Turns a target column into the numbers that candidates train on."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from dsray.data.tables import as_text, fold_value, is_genotype


def label_key(label: str) -> str:
    """Return a key that all spellings of a label share: `Yes` and `yes`; `1`, `1.0` and `TRUE`."""
    if re.fullmatch(r"[-+]?[0-9]{1,20}([.,][0-9]{1,8})?", label):
        return f"{Decimal(label.replace(',', '.')).normalize():f}"
    folded = fold_value(label).casefold()
    return {"true": "1", "false": "0"}.get(folded, folded)


def class_keys(counts: pd.Series) -> dict[str, str]:
    """Return the class of each spelling in the index of `counts`. Letter case tells only short codes apart."""
    spellings: dict[str, list[str]] = {}
    for label in counts.index:
        spellings.setdefault(label_key(label), []).append(label)
    all_vary = all(len(labels) > 1 for labels in spellings.values())

    def is_code(key: str, labels: list[str]) -> bool:
        if len(labels) == 1 or not key.isalpha():
            return False
        if len(key) == 1:
            return set(spellings) not in ({"y", "n"}, {"t", "f"}, {"m", "f"})
        both_common = counts[labels].min() >= counts[labels].sum() / 5
        return is_genotype(key) or (len(key) == 2 and key not in ("no", "ok") and both_common and not all_vary)

    codes = {key for key, labels in spellings.items() if is_code(key, labels)}
    return {label: f"{key} {label}" if key in codes else key for key, labels in spellings.items() for label in labels}


@dataclass(frozen=True)
class Target:
    """The rows that have a target, with their cells, and as numbers too if they all are."""

    name: str
    rows: np.ndarray
    cells: pd.Series
    numbers: np.ndarray | None
    order: tuple[str, ...] = ()  # of an ordered Categorical

    def only(self, rows: np.ndarray) -> "Target":
        kept = np.isin(self.rows, rows)
        numbers = None if self.numbers is None else self.numbers[kept]
        return Target(self.name, self.rows[kept], self.cells[kept], numbers, self.order)

    @cached_property
    def text(self) -> pd.Series:
        return as_text(self.cells)

    @cached_property
    def count(self) -> int:
        """The number of distinct values."""
        return len(self.classes()[1]) if self.numbers is None else len(np.unique(self.numbers))

    def classes(self) -> tuple[np.ndarray, list[str]]:
        """Return each row's class number, and each class's commonest spelling, in sorted order."""
        places, spellings = pd.factorize(self.text)
        counts = pd.Series(np.bincount(places), spellings)
        if self.numbers is None:
            keys = spellings.map(class_keys(counts.sort_values(ascending=False, kind="stable")))
        elif np.abs(self.numbers).max() >= 2**53:  # floats would merge long codes
            keys = spellings
        else:
            keys = np.empty(len(spellings))
            keys[places] = self.numbers
        codes = pd.factorize(keys, sort=True)[0].astype(np.int64)
        by_count = np.argsort(-counts.to_numpy(), kind="stable")
        commonest = by_count[np.unique(codes[by_count], return_index=True)[1]]
        return codes[places], list(spellings[commonest])


def label_separator(target: Target, insist: bool) -> str | None:
    """Return the separator, if each cell lists several labels. With `insist`, no evidence is needed."""
    if target.numbers is not None and not insist:
        return None
    cells = pd.Series(target.text.unique()[:5000])
    for separator in ";|, ":
        lists = [split_labels(cell, separator) for cell in cells]
        labels = {label for listed in lists for label in listed}
        if any(len(listed) > 1 for listed in lists):
            alone = sum(len(listed) == 1 for listed in lists)  # as `Paris, France` and `very good` are not lists
            evident = len(cells) > len(labels) * (2 if separator == " " else 1) and alone > 1
            return separator if insist or evident else None
    return " " if insist else None


def split_labels(cell: str, separator: str) -> list[str]:
    """Split a cell into labels. It may be a list as Python prints it."""
    return [label for part in cell.split(separator) if (label := part.strip(" []'\""))]
