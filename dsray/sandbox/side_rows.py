"""Gives a candidate the side rows that came before each of its rows, and no later ones."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dsray.core.errors import did_you_mean

if TYPE_CHECKING:
    from dsray.data.sides.joins import Join


class SideRows:
    """The dated side tables of this process. A saved context is older than they are, so it can't hold them."""

    def __init__(self) -> None:
        self.open((), {})

    def open(self, joins: Sequence["Join"], files: Mapping[str, Path | IO[bytes]]) -> None:
        self._joins = {join.name: join for join in joins}
        self._read = functools.cache(lambda name: pd.read_feather(files[name]))
        self._given: list[pd.DataFrame] = []

    @contextlib.contextmanager
    def up_to(self, rows: pd.DataFrame) -> Iterator[None]:
        """Let the candidate ask about these rows, which are being given to it."""
        self._given.append(rows.copy(deep=False))
        try:
            yield
        finally:
            self._given.pop()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that may ask about the rows that are its first argument."""

        def with_rows(rows: pd.DataFrame, *others: Any, **named: Any) -> Any:
            with self.up_to(rows):
                return function(rows, *others, **named)

        return with_rows

    def before(
        self, name: str, rows: pd.DataFrame, columns: Sequence[str] | None, days: float | None, by: str | None
    ) -> pd.DataFrame:
        from dsray.data.sides.history import latest_cutoffs

        if name not in self._joins:
            hint = did_you_mean(name, self._joins) if self._joins else "Read an undated one from context.side_files."
            raise ValueError(f"there is no dated side table {name!r}. {hint}")
        join = self._joins[name]
        keys, events = [key.own for key in join.keys], join.dated
        if by is not None and by not in keys:
            raise ValueError(f"{name} has no key {by!r}. {did_you_mean(by, keys)}")
        place, needed = (keys.index(by or keys[0]),), [*keys, *events.as_of]
        every = pd.concat([part[needed] for part in (rows, *self._given)], ignore_index=True)
        owners, cutoffs, count = np.asarray(join.own_keys(every, place).cat.codes), events.cutoffs(every), len(rows)
        limits = latest_cutoffs(owners[:count], owners[count:], cutoffs[count:])
        if ((cutoffs[:count] > limits) & (owners[:count] >= 0)).any():
            raise ValueError("side_rows takes rows of X within fit, and the rows being predicted within predict")
        side = self._read(name)
        own = [column.name for column in join.all_columns] if columns is None else list(columns)
        side = side[list(dict.fromkeys([join.keys[place[0]].side, *filter(None, [events.time]), *own]))]
        return join.before_each(side, every[:count], days, place)[["_row", "_age", *own]]


SIDE_ROWS = SideRows()
