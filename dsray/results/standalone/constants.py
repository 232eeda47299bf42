"""Describes a task to a standalone script, and checks the script's plain reading against dsray's own."""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from dsray.core.code.source import literal
from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.core.tree import Tree
from dsray.data.features import Column, read_features, reader_for
from dsray.data.findings import Findings
from dsray.data.formats import read_table
from dsray.data.sides.joins import Join, Link
from dsray.data.sources import side_name
from dsray.data.tables import Table
from dsray.data.typed_reader import TypedReader
from dsray.predictor.card import ModelCard
from dsray.predictor.sides import side_names
from dsray.results.standalone import script
from dsray.tasks.task import Task

_MOST_ODD_CELLS, _MOST_TITLE_ROWS = 2000, 12
_READING_OPTIONS = ("encoding", "sheet", "decimal", "day_first")


class Constants:
    """The values of the script's constants. It compares both readings of each of the task's files that still exists."""

    def __init__(self, tree: Tree, task: Task, card: ModelCard) -> None:
        self._tree, self._task, self._card, spec = tree, task, card, task.spec
        self._options = TaskOptions.model_validate({name: tree.options.get(name) for name in _READING_OPTIONS})
        if spec.problem in ("survival", "masks", "boxes") or tree.start.task.written_by_model:
            what = "a task that a model read" if tree.start.task.written_by_model else spec.problem
            raise DsrayError(f"There is no standalone script for {what}. Use best_solution.py, or `dsray predict`.")
        facts = {finding.what: finding.value.rpartition(", ")[0] for finding in tree.start.task.findings}
        if "train" not in facts or facts["train"].startswith("the ") or tree.options.get("horizon"):
            raise DsrayError("A standalone script needs a task whose training and test rows are listed in files.")
        if "labels" in facts:
            raise DsrayError("A standalone script needs the targets in the training table. Join them, and run on that.")
        self.files: dict[str, list[str]] = {
            role: [facts[role]] for role in ("train", "test", "sample") if role in facts
        }
        self.files.setdefault("test", ["test.csv"])
        for name in side_names(spec):
            self.files[name] = [path.name for path in spec.secret_paths if side_name(path) == name]
        self.reading: dict[str, dict[str, Any]] = {}
        self._tables: dict[str, list[tuple[Table, pd.DataFrame]]] = {}
        for role, names in self.files.items():
            self._tables[role] = [pair for name in names if (pair := self._read(name))]
        if not self._tables["train"]:
            warnings.warn("The task's files have moved, so the script's reading of them is unchecked.", stacklevel=2)

    def values(self, params: dict[str, Any], code: str, gpu: bool) -> dict[str, Any]:
        spec, form = self._task.spec, self._task.spec.form
        as_of = next((join.events.as_of for join in spec.joins if join.events and join.events.as_of), ())
        lists_labels = spec.problem == "multilabel" and len(spec.targets) == 1
        return {
            "FILES": self.files,
            "READING": self.reading,
            "COLUMNS": [self._column(column, "train", "test") for column in spec.columns],
            "TARGETS": [self._target(place) for place in range(len(spec.targets))],
            "ROLES": self._roles(),
            "JOINS": [self._with_own_columns(join) for join in spec.joins],
            "SERIES": spec.series,
            "TASK": {
                **spec.model_dump(include={"problem", "classes", "metric", "time_columns", "aged", "monotone"}),
                "targets": spec.kind.targets,
                "separator": (form.separator or " ") if lists_labels else None,
                "as_of": as_of,
                "feature_sets": self._task.dataset.feature_sets,
                "reads_side_files": "side_files" in code,
                "gpu": gpu,
            },
            "SUBMISSION": {
                **form.model_dump(exclude={"problem"}),
                "header": spec.header,
                "ids": self._ids(),
                "by_position": not spec.time_columns and bool((np.diff(self._task.layout.rows) == 1).all()),
                "rule": self._card.rule,
                "adjustment": (self._card.adjustment.scale, self._card.adjustment.shift),
            },
            "PARAMS": params,
        }

    def _read(self, name: str) -> tuple[Table, pd.DataFrame] | None:
        """Read a file in both ways, and note the arguments with which pandas gets the same rows."""
        paths = (folder / name for path in self._task.spec.secret_paths for folder in (path.parent, path / "public"))
        if (path := next(filter(Path.is_file, paths), None)) is None:
            return None
        table, options = read_table(path, self._options), self._options
        how = (
            {"sep": table.separator, "encoding": options.encoding} if table.separator else {"sheet_name": options.sheet}
        )
        for skipped in range(_MOST_TITLE_ROWS):
            own = {key: value for key, value in (how | {"skiprows": skipped}).items() if value and value != ","}
            with contextlib.suppress(ValueError):
                plain = script.read_file(path, own)
                if len(plain) == len(table.frame) and set(table.frame) <= set(plain):
                    self.reading |= {name: own} if own else {}
                    return table, plain
        raise DsrayError(f"pandas alone can't read {name} as dsray does. Save it as a plain CSV, and run on that.")

    def _column(self, column: Column, *roles: str) -> script.Column:
        fields: dict[str, Any] = {"name": column.name, "kind": column.kind}
        extras = {"levels": column.levels, "notes_of": column.notes_of, "day_first": column.spelling.day_first}
        fields |= {name: value for name, value in extras.items() if value}
        fields |= {"decimal": ","} if column.spelling.decimal == "," else {}
        own, odd = script.Column(**fields), dict[str, Any]()
        source = next((one for one in self._all_columns if one.name == column.notes_of), None)
        for table, plain in (pair for role in roles for pair in self._tables[role]):
            if column.kind in ("number", "time", "category"):
                both = [*filter(None, [source]), column]
                right = read_features(reader_for(table, both, self._options), both, Findings())[column.name]
                odd |= _odd_cells(
                    script.cells_of(plain, column.notes_of or column.name), script.read_column(plain, own), right
                )
        return _with_odd(own, odd)

    @property
    def _all_columns(self) -> list[Column]:
        joins = self._task.spec.joins
        sides: list[Join | Link] = [*joins, *(link for join in joins for link in join.links)]
        return [*self._task.spec.columns, *(column for side in sides for column in side.columns)]

    def _target(self, place: int) -> script.Column:
        """Return a target as a column of numbers, in which a class's name is an odd cell."""
        task, spec, name = self._task, self._task.spec, self._task.spec.targets[place]
        if not spec.kind.is_numeric or (spec.problem == "multilabel" and len(spec.targets) == 1):
            return script.Column(name=name, kind="text")
        own = script.Column(name=name, kind="number")
        if spec.form.as_shares or (spec.problem == "multiclass" and len(spec.targets) > 1):
            return own
        if not self._tables["train"] or task.file_rows is None:
            return _with_odd(own, {label: code for code, label in enumerate(spec.classes) if len(spec.targets) == 1})
        table, plain = self._tables["train"][0]
        if not spec.classes and (reader := TypedReader(table, self._options)).numbers(name).count():
            own = own.model_copy({"decimal": ","} if reader.spelling(name).decimal == "," else {})
        cells, right = (
            script.cells_of(plain, name),
            pd.Series(task.labels.reshape(len(task.labels), -1)[:, place], task.file_rows),
        )
        return _with_odd(own, _odd_cells(cells[task.file_rows], script.read_column(plain, own)[task.file_rows], right))

    def _roles(self) -> dict[str, script.Column]:
        spec, roles = self._task.spec, {}
        time = None if spec.time_columns else self._tree.options.get("time_column")
        for role, name in {"weight": spec.weight_column, "group": spec.group_column, "time": time}.items():
            if name:
                is_date = role == "time" and np.asarray(self._task.dataset.splitter.times).dtype.kind == "M"
                kind = "text" if role == "group" else "time" if is_date else "number"
                roles[role] = self._column(Column.model_validate({"name": name, "kind": kind}), "train")
        return roles

    def _ids(self) -> dict[str, tuple[list[str], str]]:
        """Return the test's columns that make each id of the submission, and what joins them."""
        spec, ids = self._task.spec, dict[str, tuple[list[str], str]]()
        test = next(iter(self._tables["test"] or self._tables["train"]), None)
        for name in (name for name in spec.header if name not in spec.form.written):
            if spec.derived_id and name == spec.derived_id.name:
                ids[name] = list(spec.derived_id.parts), spec.derived_id.separator
            elif name == spec.row_column:
                ids[name] = [], ""
            elif test is None or test[0].find(name):
                ids[name] = [name], ""
        return ids

    def _with_own_columns(self, side: Any) -> Any:
        columns = [self._column(column, side.name) for column in side.columns]
        links = {"links": tuple(map(self._with_own_columns, side.links))} if hasattr(side, "links") else {}
        return side.model_copy(update={"columns": columns, **links})


def as_code(value: Any, indent: str = "") -> str:
    """Write a value as Python, on one line if it fits. A record shows only what differs from its defaults."""
    if isinstance(value, BaseModel):
        usual = type(value).model_fields
        start, items = f"{type(value).__name__}(", [(f"{k}=", v) for k, v in value if v != usual[k].default]
    elif isinstance(value, script.Record):
        start, items = f"{type(value).__name__}(", [(f"{k}=", v) for k, v in vars(value).items()]
    elif isinstance(value, dict):
        start, items = "{", [(f"{literal(key)}: ", item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        start, items = "[" if isinstance(value, list) else "(", [("", item) for item in value]
    else:
        return literal(value.item() if isinstance(value, np.generic) else value)
    end = {"{": "}", "[": "]"}.get(start, ")")
    parts = [name + as_code(item, f"{indent}    ") for name, item in items]
    line = start + ", ".join(parts) + "," * (start == "(" and len(parts) == 1) + end
    if len(line) + len(indent) <= 100:
        return line
    if not any(isinstance(item, BaseModel | script.Record | dict | list | tuple) for _, item in items):
        parts = [", ".join(parts[first : first + 4]) for first in range(0, len(parts), 4)]
    return "".join([f"{start}\n", *(f"{indent}    {part},\n" for part in parts), f"{indent}{end}"])


def _odd_cells(cells: pd.Series, plain: pd.Series, right: pd.Series) -> dict[str, Any]:
    """Return the right value of each cell that the plain reading gets wrong."""
    if right.dtype.kind in "fi":
        is_wrong = ~np.isclose(plain, right, rtol=1e-9, atol=0, equal_nan=True)
        values = right[is_wrong].astype(object)
    else:
        values = right[
            is_wrong := (plain.astype("str").fillna("") != right.astype("str").fillna("")).to_numpy()
        ].astype("str")
    return {cell: None if pd.isna(value) else value for cell, value in zip(cells[is_wrong], values, strict=True)}


def _with_odd(column: script.Column, odd: dict[str, Any]) -> script.Column:
    if len(odd) > _MOST_ODD_CELLS:
        raise DsrayError(
            f"pandas alone can't read {column.notes_of or column.name!r} as dsray does, as in {some_of(odd, 2)}. "
            "Write it as plain numbers or dates, and run on that."
        )
    found: script.Column = column.model_copy({"odd": odd} if odd else {})
    return found
