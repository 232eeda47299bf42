"""The rows of one call, with all that came with them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions, parse_options
from dsray.data.findings import Findings
from dsray.data.media.files import MediaFile
from dsray.data.media.index import MediaIndex
from dsray.data.sources import Source, read_rows, side_name
from dsray.data.tables import Table
from dsray.data.totals import without_totals
from dsray.predictor.history import read_forecast_rows
from dsray.predictor.rows import find_files, prepare
from dsray.predictor.sides import Current, bring_up_to_date, nested_sides
from dsray.sandbox.refitting import History
from dsray.tasks.task import TaskSpec

Rows: TypeAlias = Source | Mapping[str, Any] | pd.Series | Sequence[Mapping[str, Any]]
SideTables: TypeAlias = Mapping[str, Source] | Sequence[str | os.PathLike[str]]
_READING_OPTIONS = ("decimal", "day_first", "encoding", "sheet", "media", "as_of")


@dataclass(frozen=True)
class Batch:
    table: Table  # the rows to predict, which a forecaster may have made itself
    spec: TaskSpec
    features: pd.DataFrame
    files: Mapping[str, MediaFile]
    sides: list[Current]
    has_fresh_sides: bool
    history: History | None


def reading_options(options: Mapping[str, Any]) -> TaskOptions:
    if unknown := [name for name in options if name not in _READING_OPTIONS]:
        raise DsrayError(f"Predicting has no option {unknown[0]!r}. Choose from {', '.join(_READING_OPTIONS)}.")
    return parse_options(options)


def as_source(rows: Rows) -> Source:
    if isinstance(rows, pd.Series | Mapping):
        return pd.DataFrame([dict(rows)])
    return pd.DataFrame(rows) if isinstance(rows, list | tuple) else rows


@dataclass(frozen=True)
class BatchReader:
    spec: TaskSpec
    lookups: Mapping[str, pd.DataFrame]
    stored_task: Path

    def read(
        self,
        table: Table,
        index: MediaIndex,
        side_tables: SideTables,
        history: Source | None,
        options: TaskOptions,
        findings: Findings,
    ) -> Batch:
        if not isinstance(side_tables, Mapping):
            side_tables = {side_name(Path(file)): file for file in side_tables}
        fresh = {name: without_totals(read_rows(source, options), options) for name, source in side_tables.items()}
        sides = bring_up_to_date(self.spec, self.lookups, nested_sides(table, self.spec) | fresh, options, findings)

        def features_of(table: Table, spec: TaskSpec) -> pd.DataFrame:
            return prepare(table, spec, sides, options, findings)

        spec, newer = self.spec, None
        if spec.series:
            table, spec, newer = read_forecast_rows(table, history, spec, self.stored_task, features_of, options)
        elif history is not None:
            raise DsrayError("The model is no forecaster, so it takes no history.")
        features, files = find_files(table, features_of(table, spec), spec, index, findings)
        is_fresh = bool(options.as_of) or any(side.fresh is not None for side in sides)
        return Batch(table, spec, features, files, sides, is_fresh, newer)
