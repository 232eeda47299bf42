"""Turns a side table into features: one row for each key, as it is or summed up."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from dsray.core.node import Record
from dsray.data.features import Column
from dsray.data.typed_reader import TypedReader

_MOST_SHARES = 12  # a category with more levels gives only its commonest


class Key(Record):
    own: str  # its name in the training table
    side: str
    is_time: bool = False
    any_case: bool = False


class Join(Record):
    name: str
    keys: list[Key]
    columns: list[Column]  # the side table's, other than the keys
    aggregated: bool

    def own_keys(self, reader: TypedReader) -> pd.Series:
        return joined_keys(reader, [key.own for key in self.keys], self.keys)

    def side_keys(self, reader: TypedReader) -> pd.Series:
        return joined_keys(reader, [key.side for key in self.keys], self.keys)

    def lookup(self, keys: pd.Series, values: pd.DataFrame) -> pd.DataFrame:
        """Return the side table's features, indexed by the key."""
        keys, values = keys[keys != ""], values[keys != ""]
        if not self.aggregated:
            return values.set_axis(keys).add_prefix(f"{self.name}.")[~keys.duplicated(keep="last").to_numpy()]
        codes, distinct = pd.factorize(keys)
        summaries = {f"{self.name} rows": np.bincount(codes).astype(float)}
        for column in self.columns:
            for what, summary in _summaries(values[column.name], codes, column):
                summaries[f"{self.name}.{column.name} {what}"] = summary.reindex(range(len(distinct))).array
        return pd.DataFrame(summaries, pd.Index(distinct))

    def features(self, lookup: pd.DataFrame, keys: pd.Series) -> pd.DataFrame:
        found = lookup.reindex(keys).reset_index(drop=True)
        return found.fillna({f"{self.name} rows": 0.0}) if self.aggregated else found


def joined_keys(reader: TypedReader, names: Sequence[str], keys: Sequence[Key]) -> pd.Series:
    """Return each row's key as one text, however it is spelled. It is empty where a part is missing."""
    parts = [_key_text(reader, reader.table.find(name) or name, key) for name, key in zip(names, keys, strict=True)]
    whole = parts[0].str.cat(parts[1:], sep="\x1f") if parts[1:] else parts[0]
    return whole.where(np.all([part != "" for part in parts], axis=0), "")


def _key_text(reader: TypedReader, name: str, key: Key) -> pd.Series:
    if key.is_time:
        times = reader.times(name)
        return times.astype("int64").astype("str").where(times.notna(), "")
    text = reader.table.text(name).str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)
    return text.str.lower() if key.any_case else text


def _summaries(values: pd.Series, codes: np.ndarray, column: Column) -> Iterator[tuple[str, pd.Series]]:
    groups = values.groupby(codes)
    if column.kind == "number":
        yield from ((what, groups.agg(what)) for what in ("mean", "min", "max", "sum", "std"))
    elif column.kind == "time":
        yield from (("first", groups.min()), ("last", groups.max()))
    elif column.kind == "category":
        yield "distinct", groups.nunique().astype(float)
        if len(column.levels) <= _MOST_SHARES:
            yield from ((f"share of {level}", (values == level).groupby(codes).mean()) for level in column.levels)
        else:
            counts = values.groupby([codes, values], observed=True).size().sort_values(ascending=False, kind="stable")
            commonest = counts.index[~counts.index.get_level_values(0).duplicated()]
            yield "commonest", pd.Series(commonest.get_level_values(1), commonest.get_level_values(0))
    else:
        yield "length", values.str.len().astype(float).groupby(codes).mean()
