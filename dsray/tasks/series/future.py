"""Makes the rows to forecast, for a table that comes with a horizon and no test file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.core.series import TimeStep, series_ids
from dsray.data.sources import Tables
from dsray.data.tables import ID_NAME, Table, is_gap
from dsray.data.typed_reader import TypedReader
from dsray.tasks.roles import named_column, named_targets
from dsray.tasks.series.keys import find_keys, has_one_row_a_step, repeated, repeats_error
from dsray.tasks.series.steps import find_step
from dsray.tasks.series.wide import as_long
from dsray.tasks.times import time_columns

FUTURE = "the steps ahead"  # the name of the table of rows to forecast
_MOST_ROWS = 50_000_000


def named_keys(table: Table, given: str | None) -> tuple[str, ...] | None:
    """Return the columns of --group-column, which may list several for a forecast."""
    if given is None:
        return None
    return tuple(
        named_column(table, name, "group-column") for name in ([given] if table.find(given) else given.split(","))
    )


def with_future(tables: Tables, options: TaskOptions) -> tuple[Tables, TaskOptions]:
    """Add a test table of the next `horizon` steps. The options that are returned name its columns."""
    horizon = options.horizon or 1
    if tables.test:
        raise DsrayError(f"{tables.test.name} already says what to forecast. Leave out --horizon.")
    table, options = as_long(tables.train, options)
    if options.target is None or len(targets := named_targets(table, options.target)) > 1:
        raise DsrayError(f"Name the one column to forecast with --target: {some_of(table.frame.columns, 8)}.")
    reader, target = TypedReader(table, options), targets[0]
    time = (
        named_column(table, options.time_column, "time-column") if options.time_column else _time_column(reader, target)
    )
    times = _times(reader, time)
    if not (step := find_step(times)):
        raise DsrayError(f"The times in {time!r} keep to no regular step. Add the rows up by day, week or month first.")
    steps = np.rint(step.places(times)).astype(np.int64)
    cells = pd.DataFrame({name: table.text(name) for name in table.frame if name not in (target, time)}, times.index)
    keys = named_keys(table, options.group_column)
    keys = find_keys(cells, steps) if keys is None else keys
    ids = pd.factorize(series_ids(cells, keys or ()))[0]
    if keys is None or not has_one_row_a_step(ids, steps):
        raise repeats_error(cells.assign(**{time: times}), keys or (), [time], repeated(ids, steps))
    if not (has_value := ~is_gap(table.text(target)).to_numpy()).any():
        raise DsrayError(f"{table.name} has no value of {target!r}. Check --target.")
    last = steps[has_value].max()
    if steps.max() > last:  # rows with no value yet bring what is known ahead
        if steps.max() < last + horizon:
            raise DsrayError(
                f"The rows that have no {target!r} yet cover {steps.max() - last} of the {horizon} steps. "
                "Add the rest, remove those rows, or lower --horizon."
            )
        future = table.frame[(steps > last) & (steps <= last + horizon)].drop(columns=target)
        table = Table(table.name, table.frame[steps <= last].reset_index(drop=True), table.separator)
    else:
        fixed = [name for name in cells if name in keys or _never_changes(cells[name], ids)]
        future = next_rows(table.frame[fixed], ids, steps, step, time, range(1, horizon + 1))
    named = {"time_column": time, "group_column": ",".join(keys) or None, "problem": options.problem or "regression"}
    test = Table(FUTURE, future.reset_index(drop=True), table.separator)
    return replace(tables, train=table, test=test), options.model_copy(update=named)


def next_rows(
    fixed: pd.DataFrame,
    ids: np.ndarray,
    steps: np.ndarray,
    step: TimeStep,
    time: str,
    leads: Sequence[int],
    own_ends: bool | None = None,
) -> pd.DataFrame:
    """Return a row for each series and each of the steps ahead, with its time and its `fixed` columns."""
    latest = pd.Series(steps).groupby(ids).idxmax().to_numpy()
    if len(latest) * len(leads) > _MOST_ROWS:
        raise DsrayError(
            f"{len(latest):,} series of {len(leads):,} steps are over {_MOST_ROWS:,} rows. Lower --horizon."
        )
    ends = steps[latest]
    if own_ends is None:
        own_ends = (ends > ends.max() - len(leads)).mean() < 0.5
    ahead = (ends if own_ends else np.full(len(ends), ends.max()))[:, None] + np.asarray(leads)
    try:
        times = step.times(ahead.ravel())
    except (OverflowError, ValueError):
        raise DsrayError(f"{len(leads):,} steps ahead lie past the calendar's end. Lower --horizon.") from None
    return fixed.take(np.repeat(latest, len(leads))).reset_index(drop=True).assign(**{time: times})


def _time_column(reader: TypedReader, target: str) -> str:
    names = [name for name in reader.table.frame if name != target and not ID_NAME.fullmatch(name)]
    dates = [name for name in names if reader.kind(name) == "time"]
    numbers = pd.DataFrame({name: [0.0] for name in names if not dates and reader.kind(name) == "number"})
    if len(found := dates or [columns[0] for columns in time_columns(numbers)]) != 1:
        raise DsrayError(f"Name the column of times with --time-column: {some_of(found or names, 8)}.")
    return str(found[0])


def _times(reader: TypedReader, name: str) -> pd.Series:
    if (kind := reader.kind(name)) not in ("time", "number"):
        example = reader.table.text(name).iloc[0][:40]
        raise DsrayError(f"--time-column needs dates or numbers, and {name!r} has {example!r}.")
    times = reader.times(name) if kind == "time" else reader.numbers(name)
    if times.hasnans:
        row = reader.table.row_number(int(times.isna().argmax()))
        raise DsrayError(f"Row {row:,} of {reader.table.name} has no usable {name!r}. Give it one, or remove the row.")
    return times


def _never_changes(column: pd.Series, ids: np.ndarray) -> bool:
    return bool(ids.max() > 0 and column.groupby(ids).nunique().max() == 1)
