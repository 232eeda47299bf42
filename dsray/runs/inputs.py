"""Decides whether a user's data is a table to be scored by dsray, or a task for free scripts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.events import TaskSummary
from dsray.core.options import Options
from dsray.data.locate import NoTable
from dsray.data.sources import Source, Tables, read_tables
from dsray.data.tables import Table
from dsray.journal.folder import RunFolder
from dsray.runs.limits import first_limits
from dsray.runs.search_setup import SCRIPTS_NEED_A_MODEL
from dsray.tasks.infer import infer_task
from dsray.tasks.scripts import ScriptTask, materialise, read_script_task
from dsray.tasks.task import Task


@dataclass(frozen=True)
class Inputs:
    source: Source | None
    description: str | None
    tables: Tables | None = None  # if they were read already
    test: Table | None = None  # in place of theirs

    def read(self, options: Options, make_folder: Callable[[str], RunFolder]) -> tuple[Task | ScriptTask, TaskSummary]:
        if options.grader and options.script is False:
            raise DsrayError("A grader is for free scripts, and the option script is false. Drop one of the two.")
        if self.source is not None and not (options.script or options.grader):
            try:
                tables = self._tables(self.source, options)
                return infer_task(tables, options, first_limits(options).seconds, options.most_turns > 1)
            except NoTable as error:
                if options.script is False or options.model is None:
                    hint = (
                        " For a task with no table, name a --model to write free scripts."
                        if options.script is None
                        else ""
                    )
                    raise DsrayError(f"{error}{hint}") from None
        if options.model is None:
            raise DsrayError(SCRIPTS_NEED_A_MODEL)
        name = "dataframe" if isinstance(self.source, pd.DataFrame) else Path(self.source or "goal").resolve().stem
        source = materialise(self.source, lambda: make_folder(name).task / "input" / name)
        return read_script_task(source, self.description, options)

    def _tables(self, source: Source, options: Options) -> Tables:
        tables = self.tables or read_tables(source, options)
        tables = replace(tables, test=self.test) if self.test and not options.test else tables
        return tables if self.description is None else replace(tables, description=self.description)
