"""Finds the two targets of a survival problem."""

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.data.sources import Tables
from dsray.data.typed_reader import TypedReader
from dsray.tasks.roles import named_targets

_MOST_OUTCOMES = 5  # as in alive, dead and transplanted


def survival_targets(tables: Tables, options: TaskOptions) -> tuple[str, str]:
    """Return the column of times, and the one that says whether the event came."""
    train, reader = tables.train, TypedReader(tables.train, options)
    roles = (options.weight_column, options.group_column, options.time_column, options.fold_column, *options.drop)
    lacked = [name for name in train.frame if tables.test and not tables.test.find(name) and name not in roles]
    names = named_targets(train, options.target) if options.target else lacked
    by_values = sorted(names, key=lambda name: train.text(name).nunique())
    if len(names) != 2 or train.text(by_values[0]).nunique() > _MOST_OUTCOMES or reader.kind(by_values[1]) != "number":
        raise DsrayError(
            "Survival needs two targets: a time in numbers, and whether the event came then. "
            f"Name them with --target TIME --target EVENT: {some_of(lacked or train.frame.columns, 8)}."
        )
    return by_values[1], by_values[0]
