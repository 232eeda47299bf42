"""Turns a table with a column for each time into one with a row for each."""

import contextlib
import re

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.tables import Table, is_gap
from dsray.data.typed_reader import TypedReader

_FEWEST_TIMES = 6
_NUMBERED = re.compile(r"([^\W\d]*[ _-]?)(\d+)")  # such as d_1, week 12 or 1998


def as_long(table: Table, options: TaskOptions) -> tuple[Table, TaskOptions]:
    """Return a wide table in long form, with options that name its columns. Any other is returned as it is."""
    is_named = any(isinstance(name, str) and table.find(name) for name in (options.target, options.time_column))
    if is_named or (times := _times_in_header(table, options)) is None:
        return table, options
    others = table.frame.drop(columns=list(times.index))
    if others.columns.empty and len(others) > 1:
        others = others.assign(series=table.row_number(np.arange(len(others))))
    target = options.target if isinstance(options.target, str) else "value"
    time = options.time_column or ("date" if pd.api.types.is_datetime64_any_dtype(times) else "step")
    if clash := next((name for name in (target, time) if name in others), None):
        raise DsrayError(f"{table.name} has a column {clash!r} already. Choose names with --target and --time-column.")
    values = pd.concat([table.text(name) for name in times.index], ignore_index=True)
    frame = others.take(np.tile(np.arange(len(others)), len(times))).reset_index(drop=True)
    frame = frame.assign(**{time: np.repeat(times.to_numpy(), len(others)), target: values})
    keys = next(([name] for name in others if others[name].is_unique), list(others)) if len(others) > 1 else []
    named = {"target": target, "time_column": time, "group_column": options.group_column or ",".join(keys) or None}
    return Table(table.name, frame[~is_gap(values)].reset_index(drop=True), table.separator), options.model_copy(
        update=named
    )


def _times_in_header(table: Table, options: TaskOptions) -> pd.Series | None:
    """Return the time of each column that is named for one, by its name."""
    names = pd.Series([name for name in table.frame if re.search(r"\d", name)], dtype="str")
    if len(names) < max(_FEWEST_TIMES, table.frame.shape[1] / 2):
        return None
    numbered = {name: found for name in names if (found := _NUMBERED.fullmatch(name))}
    reader = TypedReader(Table(f"the header of {table.name}", names.to_frame("time")), options)
    with contextlib.suppress(DsrayError) if numbered else contextlib.nullcontext():
        if reader.kind("time") == "time":
            return reader.times("time").set_axis(names).dropna()
    stems = pd.Series({name: found[1] for name, found in numbered.items()}, dtype="str")
    if len(stems) < _FEWEST_TIMES:
        return None
    return pd.Series({name: int(numbered[name][2]) for name in stems.index[stems == stems.mode()[0]]})
