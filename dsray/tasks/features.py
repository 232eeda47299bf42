"""Builds the typed feature tables that candidates get."""

from collections import Counter

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.tasks.findings import Findings
from dsray.tasks.tables import Kind, TypedReader, fold_value, is_gap


def build_features(
    train: TypedReader, test: TypedReader | None, target: str, id_column: str | None, findings: Findings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both have the training table's names, order and types."""
    kinds = {column: train.kind(column) for column in train.table.frame if column != target}
    if (id_in_train := train.table.find(id_column or "")) and _only_identifies(train, id_in_train):
        del kinds[id_in_train]
    if test and (absent := [column for column in kinds if not test.table.find(column)]):
        findings.warn(f"{test.table.name} lacks {some_of(absent)}, so training leaves that out.")
        kinds = {column: kind for column, kind in kinds.items() if column not in absent}
    if not kinds:
        raise DsrayError(f"{train.table.name} has no column to predict {target!r} from. Add features, or check --id.")
    train_columns, test_columns = {}, {}
    for name, kind in kinds.items():
        seen = _read(train, name, kind, findings)
        unseen = _read(test, test.table.find(name) or name, kind, findings) if test else seen[:0]
        if kind == "category":
            seen, unseen = _as_categories(seen, unseen)
        train_columns[name], test_columns[name] = seen, unseen
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(kinds.values()).most_common())
    findings.add("features", counts, "their values")
    return pd.DataFrame(train_columns), pd.DataFrame(test_columns)


def _as_categories(seen: pd.Series, unseen: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Both get the same categories, each in its commonest spelling."""
    codes, spellings = pd.factorize(pd.concat([seen, unseen]))
    commonest: dict[str, str] = {}
    for spelling in spellings[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")]:
        commonest.setdefault(fold_value(spelling), spelling)
    levels = pd.Index(sorted(commonest.values()), dtype="str")
    merged = np.append(levels.get_indexer([commonest[fold_value(spelling)] for spelling in spellings]), -1)
    both = pd.Categorical.from_codes(merged[codes], levels)
    return pd.Series(both[: len(seen)]), pd.Series(both[len(seen) :])


def _only_identifies(train: TypedReader, column: str) -> bool:
    """An id that is a time or a text, or that names a thing with many rows, is a feature too."""
    text = train.table.text(column)
    return train.kind(column) in ("number", "category") and text.nunique() > len(text) / 2


def _read(reader: TypedReader, column: str, kind: Kind, findings: Findings) -> pd.Series:
    if kind in ("text", "category"):
        text = reader.table.text(column)
        return text if kind == "text" else text.where(text != "")
    values = reader.numbers(column) if kind == "number" else reader.times(column)
    if values.hasnans and len(stray := (text := reader.table.text(column)[values.isna()])[~is_gap(text)]):
        findings.warn(
            f"{len(stray):,} of the cells in {column!r} of {reader.table.name} are not usable as a {kind}, "
            f"such as {stray.iloc[0][:30]!r}. They count as missing."
        )
    return values
