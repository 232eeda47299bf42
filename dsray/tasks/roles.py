"""Works out which column is the target and which is the id."""

import re

from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.core.options import TaskOptions
from dsray.tasks.data import Tables
from dsray.tasks.findings import FROM_OPTION, Findings
from dsray.tasks.labels import label_key
from dsray.tasks.tables import Table

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row_?names?|unnamed: 0)|.*[a-z](Id|ID)")


def find_target(tables: Tables, options: TaskOptions, findings: Findings) -> str:
    """Its name in the training table."""
    if options.target is not None:
        target, source = named_column(tables.train, options.target, "target"), FROM_OPTION
    else:
        target, source = _infer_target(tables)
    findings.add("target", target, source)
    return target


def _infer_target(tables: Tables) -> tuple[str, str]:
    train, test, sample = tables.train, tables.test, tables.sample
    only_in_train = [column for column in train.frame if test and not test.find(column)]
    if sample:
        asked = [column for name in sample.frame if (column := train.find(name))]
        asked = [column for column in asked if column in only_in_train] or [
            column for name in sample.frame.columns[1:] if (column := train.find(name))
        ]
        if len(asked) == 1:
            return asked[0], f"{sample.name} asks for it"
        if asked:
            raise DsrayError(
                f"{sample.name} asks for several targets ({some_of(asked)}), and dsray predicts one. "
                "Choose it with --target."
            )
        headers = set(map(label_key, sample.frame.columns))
        for column in only_in_train or train.frame:
            labels = set(map(label_key, train.text(column).unique()[:2000])) - {""}
            if len(labels) > 1 and labels <= headers:
                return column, f"its values are the columns of {sample.name}"
    if test and len(only_in_train) == 1:
        return only_in_train[0], f"the one column that {test.name} lacks"
    raise DsrayError(
        f"Can't tell which column of {train.name} to predict. "
        f"Name it with --target: {some_of(only_in_train or train.frame.columns, 8)}."
    )


def find_id(tables: Tables, target: str, options: TaskOptions, findings: Findings) -> str | None:
    """Its name in the table whose rows the submission lists."""
    listed, sample = tables.test or tables.train, tables.sample
    if options.id is not None:
        column, source = named_column(listed, options.id, "id"), FROM_OPTION
        if column == listed.find(target):
            raise DsrayError(f"{column!r} can't be both the id and the target. Check --id and --target.")
    else:
        shared = [listed.find(name) for name in sample.frame] if sample else []
        id_like = [name for name in listed.frame if _ID_NAME.fullmatch(name) and listed.text(name).is_unique]
        found = [name for name in shared + id_like if name and name != listed.find(target)]
        if not found:
            findings.add("id", "none", "rows go by their position")
            return None
        column = found[0]
        source = f"{sample.name} lists it" if sample and column in shared else "its name, and no value repeats"
    findings.add("id", column, source)
    return column


def named_column(table: Table, name: str, role: str) -> str:
    if column := table.find(name):
        return column
    raise DsrayError(f"{table.name} has no column {name!r} for --{role}. {did_you_mean(name, table.frame.columns)}")
