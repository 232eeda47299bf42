"""Puts a task together from its tables."""

import hashlib

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.events import TaskSummary
from dsray.core.jobs import Dataset
from dsray.core.options import Problem, TaskOptions
from dsray.tasks.data import Tables
from dsray.tasks.features import build_features
from dsray.tasks.findings import FROM_OPTION, Findings
from dsray.tasks.labels import Target, positive_class
from dsray.tasks.problem import find_problem
from dsray.tasks.roles import find_id, find_target
from dsray.tasks.submission import Layout, asked_columns, prediction_columns, sample_rows
from dsray.tasks.tables import Table, TypedReader
from dsray.tasks.task import Task, TaskSpec
from dsray.tasks.validation import FEWEST_ROWS, find_scheme, make_folds


def infer_task(tables: Tables, options: TaskOptions, seconds: float | None = None) -> tuple[Task, TaskSummary]:
    """`seconds` is the run's time limit."""
    findings = Findings()
    _note_files(tables, options, findings)
    reader = TypedReader(tables.train, options)
    target = _read_target(reader, find_target(tables, options, findings), findings)
    id_column = find_id(tables, target.name, options, findings)
    listed, sample = tables.test or tables.train, tables.sample
    asked = _as_text(sample)[asked_columns(sample, listed, target.name, id_column, findings)] if sample else None
    problem, metric = find_problem(target, asked, tables.description, options, findings)
    labels, classes = _encode(target, problem, asked, tables.description, options, findings)
    test_reader = TypedReader(tables.test, options) if tables.test else None
    train, test = build_features(reader, test_reader, target.name, id_column, findings)
    train = train.take(target.rows)

    fingerprint = _fingerprint(train, test, labels)
    scheme = find_scheme(train, test, options)
    # Files are often sorted by their target. A shuffle that depends on the labels leaves a job nothing to undo.
    order = np.random.default_rng(int(fingerprint, 16)).permutation(len(train))
    if (times := scheme.splitter(train).times) is not None:
        order = order[np.argsort(times[order], kind="stable")]
    train, labels = train.take(order).reset_index(drop=True), labels[order]
    folds = make_folds(train, len(test), labels, problem, scheme, options, findings, seconds)

    columns, spelled = prediction_columns(asked, target.name, problem, classes, metric, options, findings)
    if sample:
        template, rows = _as_text(sample), sample_rows(sample, listed, id_column)
    elif tables.test:
        template, rows = _ids(listed, id_column, np.arange(len(test)), columns), np.arange(len(test))
    else:
        in_file = target.rows[order[np.concatenate([fold.held for fold in folds])]]
        template, rows = _ids(listed, id_column, np.sort(in_file), columns), np.argsort(in_file)
        findings.warn("There is no test file, so submission.csv holds out-of-fold predictions of the table's own rows.")

    spec = TaskSpec(
        goal=tables.description,
        target=target.name,
        problem=problem,
        classes=classes,
        metric=metric.name,
        submitted_columns=columns,
        submitted_labels=spelled,
        secret_paths=tables.secret_paths,
    )
    dataset = Dataset(train, test, problem, len(classes), metric.name, scheme.splitter(train))
    summary = TaskSummary(
        name=tables.name,
        metric=metric.name,
        direction=metric.direction,
        folds=len(folds),
        fingerprint=fingerprint[:16],
        findings=tuple(findings.facts),
        warnings=tuple(findings.warnings),
    )
    return Task(spec, dataset, labels, folds, Layout(template, rows, columns, spelled)), summary


def _note_files(tables: Tables, options: TaskOptions, findings: Findings) -> None:
    if tables.sample and not tables.test:
        raise DsrayError(f"There is a sample, {tables.sample.name}, but no test file. Name it with --test.")
    for role, table in (("train", tables.train), ("test", tables.test), ("sample", tables.sample)):
        if table:
            source = FROM_OPTION if getattr(options, role) else "its name" if tables.test else "the only table"
            findings.add(role, f"{table.name}, {len(table.frame):,} rows", source)


def _read_target(reader: TypedReader, name: str, findings: Findings) -> Target:
    target, table = Target.read(reader, name), reader.table
    if len(target.rows) < FEWEST_ROWS:
        raise DsrayError(f"{table.name} has {len(target.rows)} rows with a {name!r}. Give at least {FEWEST_ROWS}.")
    if dropped := len(table.frame) - len(target.rows):
        findings.warn(f"Left out {dropped:,} of the rows of {table.name}, which have no {name!r}.")
    return target


def _encode(
    target: Target,
    problem: Problem,
    asked: pd.DataFrame | None,
    description: str,
    options: TaskOptions,
    findings: Findings,
) -> tuple[np.ndarray, list[str]]:
    if options.positive_label is not None and problem != "binary":
        raise DsrayError(f"The option positive_label is for two classes, and this problem is {problem}. Leave it out.")
    if problem == "regression" and target.numbers is not None:
        return target.numbers, []
    labels, classes = target.classes()
    if problem == "binary":
        positive, source = positive_class(classes, [] if asked is None else list(asked), description, options)
        findings.add("positive class", classes[positive], source)
        if positive == 0:
            return 1 - labels, classes[::-1]
    return labels, classes


def _as_text(table: Table) -> pd.DataFrame:
    return pd.DataFrame({column: table.text(column) for column in table.frame})


def _ids(table: Table, id_column: str | None, rows: np.ndarray, taken: list[str]) -> pd.DataFrame:
    """The template where there is no sample: the ids, or else row numbers from 1."""
    if id_column:
        return pd.DataFrame({id_column: table.text(id_column).take(rows).reset_index(drop=True)})
    return pd.DataFrame({"row_number" if "row" in taken else "row": (rows + 1).astype(str)})


def _fingerprint(train: pd.DataFrame, test: pd.DataFrame, labels: np.ndarray) -> str:
    digest = hashlib.sha256(labels.tobytes())
    for frame in (train, test):
        digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
    return digest.hexdigest()
