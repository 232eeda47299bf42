"""Runs a model's reader, and checks its tables, its metric and its submission before any search relies on them."""

import ast
import contextlib
import io
import re
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from dsray.core.code.source import parse_quietly
from dsray.core.errors import DsrayError, some_of
from dsray.core.events import Finding, TaskSummary
from dsray.core.options import TaskOptions
from dsray.data.findings import FROM_OPTION
from dsray.data.formats import read_table
from dsray.data.locate import sample_in
from dsray.data.media.index import MediaIndex
from dsray.data.sources import Tables
from dsray.data.tables import from_frame
from dsray.sandbox.confinement.landlock import all_but
from dsray.sandbox.task_code import TaskCode, TaskCodeFailed
from dsray.tasks.infer import infer_task
from dsray.tasks.scripts import Folder
from dsray.tasks.task import Task
from dsray.tasks.written.functions import CODE_FILE, WrittenFunctions

_FROM_MODEL = "the model's code"
_LEAST_SECONDS, _SHARE_OF_TIME, _USUAL_SECONDS = 60.0, 0.3, 3600.0  # to read the files


class Declared(BaseModel):
    """The constants of the model's code."""

    PROBLEM: Literal["regression", "binary", "multiclass", "multilabel", "text"]
    TARGETS: tuple[str, ...] = Field(min_length=1)
    METRIC: Annotated[str, AfterValidator(lambda name: re.sub(r"\W+", "_", name, flags=re.ASCII)[:40] or "score")]
    DIRECTION: Literal["maximize", "minimize"]
    NOT_FEATURES: tuple[str, ...] = ()
    GROUP: str | None = None
    TIME: str | None = None


def _declared_by(reader: TaskCode) -> Declared:
    try:
        return Declared.model_validate_json(reader.constants(list(Declared.model_fields)))
    except ValidationError as error:
        raise TaskCodeFailed(f"{some_of(error.errors()[0]['loc'][:1])}: {error.errors()[0]['msg']}") from None


def read_written_task(
    code: str, folder: Folder, scratch: Path, options: TaskOptions, seconds: float | None, spare_rows: bool
) -> tuple[Task, TaskSummary]:
    """Return the task, or raise TaskCodeFailed. The files that the reader makes stay in `scratch`."""
    readable = list(all_but(folder.path, folder.secret_paths))
    view = _linked(folder, readable, scratch / "input")
    with contextlib.closing(TaskCode(code, readable, scratch)) as reader:
        train, test = reader.read(view, max(_LEAST_SECONDS, _SHARE_OF_TIME * (seconds or _USUAL_SECONDS)))
        declared = _declared_by(reader)
    sample = _sample(folder.path, options)
    functions = WrittenFunctions.of(declared.METRIC, code, train, test, b"" if sample is None else sample.to_parquet())
    try:
        tables = _tables(train, test, declared, folder, ast.get_docstring(parse_quietly(code)) or "")
        found: dict[str, object] = {
            "target": declared.TARGETS,
            "problem": declared.PROBLEM,
            "metric": functions,
            "forecast": False,
        }
        found |= {"drop": tuple(tables.train.match(declared.NOT_FEATURES).values())}
        found |= {"group_column": declared.GROUP, "time_column": declared.TIME}
        found |= {} if declared.PROBLEM in ("regression", "text") else {"submit": "probabilities"}
        task, summary = infer_task(tables, options.model_copy(update=found), seconds, spare_rows)
        _check_files(task, folder, scratch)
        _check_submission(task, sample)
    except DsrayError as error:
        raise TaskCodeFailed(str(error)) from None
    if summary.direction != declared.DIRECTION:
        raise TaskCodeFailed(f"DIRECTION is {declared.DIRECTION}, but right predictions {summary.direction} `score`.")
    findings = [
        one.model_copy(update={"source": one.source.replace(FROM_OPTION, _FROM_MODEL)}) for one in summary.findings
    ]
    written = Finding(
        what="reader", value=f"written by the model, in {CODE_FILE}", source="dsray can't read this task itself"
    )
    return task, summary.model_copy(update={"findings": (written, *findings), "written_by_model": True})


def _linked(folder: Folder, readable: list[Path], view: Path) -> Path:
    """Return the folder for the reader. It could not list one that holds something hidden, so it then gets links."""
    if not folder.secret_paths:
        return folder.path
    for path in readable:
        (link := view / path.relative_to(folder.path)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return view


def _sample(folder: Path, options: TaskOptions) -> pd.DataFrame | None:
    with contextlib.suppress(DsrayError):
        if path := sample_in(folder):
            return read_table(path, options).as_text()
    return None


def _tables(train: bytes, test: bytes, declared: Declared, folder: Folder, about: str) -> Tables:
    seen, unseen = (pd.read_parquet(io.BytesIO(content)) for content in (train, test))
    if absent := [name for name in declared.TARGETS if name not in seen]:
        raise TaskCodeFailed(f"The training rows lack {some_of(absent)}.")
    targets = seen[list(declared.TARGETS)]
    if unseen.empty or targets.isna().any(axis=None):
        raise TaskCodeFailed("There must be test rows, and every training row needs its targets.")
    codes = set() if declared.PROBLEM in ("regression", "text") else set(targets.to_numpy().ravel())
    if codes != set(range(len(codes))):
        raise TaskCodeFailed("Classes must be the whole numbers from 0, and each must have a training row.")
    training = from_frame("the reader's training table", seen)
    testing = from_frame("the reader's test table", unseen).with_blank_rows(len(unseen))
    goal = f"The rows were made from the competition's files, as follows. {about}\n\n{folder.description}"
    secrets = (folder.path, *folder.secret_paths)
    return Tables(folder.name, training, testing, None, (), (), goal, secrets, MediaIndex(folder.path, ()))


def _check_files(task: Task, folder: Folder, scratch: Path) -> None:
    """Jobs get copies of the files that cells name, so the reader may name only those that it could read."""
    for path in (Path(file.path) for file in task.media.values()):
        is_public = path.is_relative_to(folder.path) and not any(map(path.is_relative_to, folder.secret_paths))
        if not (is_public or path.is_relative_to(scratch.resolve())):
            raise TaskCodeFailed(f"A cell names {path.name}, which is outside the task's public files.")


def _check_submission(task: Task, sample: pd.DataFrame | None) -> None:
    kind, rows = task.kind, len(task.dataset.test)
    some = task.labels[np.arange(rows) % len(task.labels)]
    predicted = kind.check(kind.perfect_predictions(some) if kind.is_numeric else some, rows)
    submission = task.submission(predicted, None)
    if sample is None:
        return
    if list(submission) != list(sample) or len(submission) != len(sample):
        raise TaskCodeFailed(
            f"`submit` gave {len(submission):,} rows of {some_of(submission)}, and the sample has {len(sample):,} "
            f"rows of {some_of(sample)}."
        )
    ids = sample.iloc[:, 0]
    if sample.shape[1] > 1 and ids.is_unique and (lacking := set(ids) - set(submission.iloc[:, 0].astype(str))):
        raise TaskCodeFailed(f"`submit` left out {some_of(sorted(lacking))} of the sample's {ids.name!r}.")
