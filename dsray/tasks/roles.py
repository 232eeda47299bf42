"""Works out which columns are the targets, the id and the weights."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.core.options import TaskOptions
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.labels import label_key
from dsray.data.sources import Tables
from dsray.data.tables import ID_NAME, Table
from dsray.metrics.catalog import METRICS
from dsray.metrics.description import stated_metrics

_TARGET_NAME = re.compile(r"(?i)targets?|labels?")
_WEIGHT_NAME = re.compile(r"(?i)(sample|row|case|instance)[ _]?weights?")


@dataclass(frozen=True)
class Roles:
    """The training table's columns that have a job other than being a feature."""

    targets: list[str]
    weight: str | None
    group: str | None
    time: str | None
    fold: str | None


def find_roles(tables: Tables, media: Collection[str], options: TaskOptions, findings: Findings) -> Roles:
    train, test = tables.train, tables.test
    given = {role: getattr(options, f"{role}_column") for role in ("weight", "group", "time", "fold")}
    named = {role: name and named_column(train, name, f"{role}-column") for role, name in given.items()}
    in_test = test.match(train.frame) if test else {}
    only_in_train = [name for name in train.frame if test and name not in in_test and name not in named.values()]
    if options.target is not None:
        targets, source = named_targets(train, options.target), FROM_OPTION
    elif tables.labelled_by:
        targets, source = [train.frame.columns[-1]], tables.labelled_by
    else:
        targets, source = _infer_targets(tables, media, only_in_train, options)
    findings.add("target", targets[0] if len(targets) == 1 else f"{len(targets)}: {some_of(targets)}", source)
    if clash := next((role for role, name in named.items() if name in targets), None):
        raise DsrayError(f"{named[clash]!r} can't be both the target and --{clash}-column. Check both.")
    weights = (name for name in only_in_train if name not in targets and _WEIGHT_NAME.fullmatch(name))
    if weight := named["weight"] or next(weights, None):
        findings.add("weights", weight, FROM_OPTION if named["weight"] else "its name, and the test table lacks it")
    return Roles(targets, weight, named["group"], named["time"], named["fold"])


def named_targets(table: Table, given: str | tuple[str, ...]) -> list[str]:
    """Find the target columns. A text that is no column's name may list several, cut by commas."""
    texts = [given] if isinstance(given, str) else given
    names = (name for text in texts for name in ([text] if table.find(text) else text.split(",")))
    return list(dict.fromkeys(named_column(table, name, "target") for name in names))


def _infer_targets(
    tables: Tables, media: Collection[str], only_in_train: list[str], options: TaskOptions
) -> tuple[list[str], str]:
    train, test, sample = tables.train, tables.test, tables.sample
    if sample:
        shared = train.match(sample.frame)
        asked = [column for column in shared.values() if column in only_in_train]
        # A test table may hold the target too. Then the sample's other columns identify its rows.
        later = [column for name, column in shared.items() if name != sample.frame.columns[0]]
        if (
            test
            and only_in_train
            and any(not train.find(name) and not test.find(name) for name in sample.frame.columns[1:])
        ):
            later = []  # it asks for the target under another name
        filler = [name for name in later if sample.text(str(sample.find(name))).nunique() < 2]
        if asked := asked or filler or later:
            return asked, f"{sample.name} asks for {'it' if len(asked) == 1 else 'them'}"
        headers = set(map(label_key, sample.frame.columns))
        for column in only_in_train or train.frame:
            labels = set(map(label_key, train.text(column).unique()[:20_000])) - {""}
            if len(labels) > 1 and labels <= headers:
                return [column], f"its values are the columns of {sample.name}"
    unweighted = [name for name in only_in_train if not _WEIGHT_NAME.fullmatch(name)]
    if test and len(lacked := unweighted or only_in_train) == 1:
        return lacked, f"the one column that {test.name} lacks"
    if sample and test and len(likely := _likely_targets(tables, lacked, options)) == 1:
        return likely, f"of the columns that {test.name} lacks, its name or the metric points to it"
    if (
        media
        and len(others := [name for name in train.frame if name not in media and not ID_NAME.fullmatch(name)]) == 1
    ):
        return others, "the one column beside the files' names"
    raise DsrayError(
        f"Can't tell which column of {train.name} to predict. "
        f"Name it with --target: {some_of(only_in_train or train.frame.columns, 8)}."
    )


def _likely_targets(tables: Tables, lacked: list[str], options: TaskOptions) -> list[str]:
    """Return the columns that are named as a target is, or else those of words, if the metric compares texts."""
    if named := [name for name in lacked if _TARGET_NAME.fullmatch(name)]:
        return named
    stated = [options.metric] if options.metric else [one.metric for one in stated_metrics(tables.description).mentions]
    if not any(isinstance(name, str) and name in METRICS and METRICS[name].reads == "texts" for name in stated):
        return []
    return [
        name for name in lacked if pd.to_numeric(tables.train.text(name)[:1000], errors="coerce").isna().mean() > 0.5
    ]


def find_id(
    tables: Tables, targets: list[str], media: Collection[str], options: TaskOptions, findings: Findings
) -> str | None:
    """Return the id's name, in the table whose rows the submission lists."""
    listed, sample = tables.test or tables.train, tables.sample
    in_listed = listed.match(tables.train.frame)
    answers = {in_listed.get(target) for target in targets}
    if options.id is not None:
        column, source = named_column(listed, options.id, "id"), FROM_OPTION
        if column in answers:
            raise DsrayError(f"{column!r} can't be both the id and the target. Check --id and --target.")
    else:
        shared = [own for name, own in listed.match(sample.frame).items() if name not in targets] if sample else []
        id_like = [name for name in listed.frame if ID_NAME.fullmatch(name) and listed.is_unique(name)]
        found = [name for name in [*shared, *id_like, *listed.match(media).values()] if name not in answers]
        if not found:
            findings.add("id", "none", "rows go by their position")
            return None
        column = found[0]
        source = f"{sample.name} lists it" if sample and column in shared else "its name, and no value repeats"
        source = source if column in shared + id_like else "it names the files"
    findings.add("id", column, source)
    return column


def named_column(table: Table, name: str, role: str) -> str:
    if column := table.find(name):
        return column
    raise DsrayError(f"{table.name} has no column {name!r} for --{role}. {did_you_mean(name, table.frame.columns)}")
