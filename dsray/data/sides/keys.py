"""The keys that join tables, however each table spells them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.node import Record
from dsray.data.typed_reader import TypedReader


class Key(Record):
    own: str  # its name in the table that is joined to
    side: str
    is_time: bool = False
    any_case: bool = False


def key_cells(reader: TypedReader, name: str, is_time: bool = False) -> pd.Series:
    """Read a column that serves as a key. Each of its values is written out only once."""
    name = reader.table.find(name) or name
    return reader.times(name) if is_time else reader.table.categories(name)


def joined_keys(parts: Sequence[pd.Series], keys: Sequence[Key]) -> pd.Series:
    """Return each row's key as one category, however it is spelled. It is missing where a part is."""
    codes, texts = _spelled_alike(parts[0], keys[0])
    for part, key in zip(parts[1:], keys[1:], strict=True):
        more, others = _spelled_alike(part, key)
        is_whole = (codes >= 0) & (more >= 0)
        found, pairs = pd.factorize(codes[is_whole] * len(others) + more[is_whole])
        codes = np.full(len(codes), -1)
        codes[is_whole], texts = found, texts[pairs // len(others)] + "\x1f" + others[pairs % len(others)]
    return pd.Series(pd.Categorical.from_codes(codes, texts))


def places_in(keys: pd.Series, distinct: pd.Index) -> np.ndarray:
    """Return the place of each of `joined_keys` among some distinct keys, or -1."""
    return np.asarray(np.append(distinct.get_indexer(keys.cat.categories), -1)[keys.cat.codes])


def is_among(keys: pd.Series, others: pd.Series) -> np.ndarray:
    return places_in(keys, others.cat.categories) >= 0


def are_unique(keys: pd.Series) -> bool:
    return bool(keys.count() == len(keys.cat.categories))


def _spelled_alike(values: pd.Series, key: Key) -> tuple[np.ndarray, pd.Index]:
    codes, distinct = pd.factorize(values)
    if types.is_datetime64_any_dtype(distinct):
        text = distinct.as_unit("us").astype("int64").astype("str")
    else:
        text = distinct.astype("str").str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)
    text = text.str.lower() if key.any_case else text
    merged, spellings = pd.factorize(text.where(text != ""))
    return np.append(merged, -1)[codes], pd.Index(spellings, dtype="str")
