"""Decides whether a user's data is a table to be scored by dsray, or a task for free scripts."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from dsray.core.errors import DsrayError, NoTable
from dsray.core.events import TaskSummary
from dsray.core.options import Options, TaskOptions
from dsray.data.sources import Source, Tables, read_tables
from dsray.data.tables import Table
from dsray.journal.folder import RunFolder
from dsray.runs.limits import first_limits
from dsray.runs.search_setup import SCRIPTS_NEED_A_MODEL
from dsray.runs.task_writing import TaskWriter
from dsray.tasks.infer import infer_task
from dsray.tasks.scripts import Folder, ScriptTask, is_competition, materialise, read_script_task
from dsray.tasks.task import Task

_ANY_TASK = {"seed", "folds", "max_model_size", "max_predict_time"}  # these say nothing of how to read one


@dataclass(frozen=True)
class Inputs:
    source: Source | None
    description: str | None
    tables: Tables | None = None  # if they were read already
    test: Table | None = None  # in place of theirs

    def read(self, options: Options, make_folder: Callable[[str], RunFolder]) -> tuple[Task | ScriptTask, TaskSummary]:
        if options.grader and options.script is False:
            raise DsrayError("A grader is for free scripts, and the option script is false. Drop one of the two.")
        cause = None
        if self.source is not None and not (options.script or options.grader):
            try:
                seconds = first_limits(options).seconds
                read = infer_task(self._tables(self.source, options), options, seconds, options.most_turns > 1)
                pa.default_memory_pool().release_unused()  # Arrow would keep what the raw tables took
                return read
            except DsrayError as error:
                cause = self._left_to_a_model(error, options)
        if options.model is None:
            raise DsrayError(SCRIPTS_NEED_A_MODEL)
        name = "dataframe" if isinstance(self.source, pd.DataFrame) else Path(self.source or "goal").resolve().stem
        source = materialise(self.source, lambda: make_folder(name).task / "input" / name)
        if not (cause and isinstance(source, str | os.PathLike)):
            return read_script_task(source, self.description, options)
        writer = TaskWriter(make_folder(name), options)
        task: Task | ScriptTask
        if written := writer.write(Folder.of(Path(source).expanduser(), self.description), cause):
            task, summary = written
        else:
            task, summary = read_script_task(source, self.description, options, writer.direction)
        return task, writer.noted(summary, cause)

    def _left_to_a_model(self, error: DsrayError, options: Options) -> str | None:
        """Return the error if a model is to write the reader, or None for free scripts. Raise it if neither can help.

        Where the user has said how to read the task, the mistake may be theirs.
        """
        path = Path(self.source).expanduser() if isinstance(self.source, str | os.PathLike) else None
        is_open = not (self.test or options.kind.has_agents or _has_task_options(options))
        if options.model and is_open and path and is_competition(path, self.description):
            return str(error)
        if options.model and options.script is None and isinstance(error, NoTable):
            return None
        if isinstance(error, NoTable) and options.script is None:
            raise DsrayError(f"{error} Or name a --model, which can write a reader or free scripts.") from None
        raise error

    def _tables(self, source: Source, options: Options) -> Tables:
        tables = self.tables or read_tables(source, options)
        tables = replace(tables, test=self.test) if self.test and not options.test else tables
        return tables if self.description is None else replace(tables, description=self.description)


def _has_task_options(options: Options) -> bool:
    defaults = TaskOptions()
    return any(
        getattr(options, name) != getattr(defaults, name) for name in TaskOptions.model_fields.keys() - _ANY_TASK
    )
