"""Scores a model on new rows that have their targets, and measures how far those rows have drifted."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.data.findings import Findings
from dsray.data.labels import Target, label_key, split_labels
from dsray.data.tables import FLAGS, Table, is_gap
from dsray.data.target_cells import read_target
from dsray.data.totals import without_totals
from dsray.data.typed_reader import TypedReader
from dsray.metrics.catalog import METRICS, Metric, find_metric
from dsray.metrics.tallies import tally
from dsray.predictor.card import ModelCard
from dsray.tasks.checks import drift_of
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task, TaskSpec

_USUAL = {
    "regression": ("rmse", "mae", "r2"),
    "binary": ("auc", "logloss", "accuracy", "precision", "recall", "f1"),
    "multiclass": ("logloss", "accuracy", "macro_f1"),
    "multilabel": ("logloss", "micro_f1", "macro_f1"),
    "ordinal": ("qwk", "accuracy"),
    "text": ("exact_match", "edit_distance"),
    "ranking": ("ndcg", "query_map"),
    "survival": ("concordance",),
    "masks": ("dice", "iou"),
    "boxes": ("box_map@0.5", "box_map"),
}


def labelled_rows(
    table: Table, spec: TaskSpec, options: TaskOptions, findings: Findings
) -> tuple[Table, tuple[np.ndarray, np.ndarray | None]]:
    """Return the rows that have their targets, without those columns, and then their labels and any weights."""
    table = without_totals(table, options)
    own = table.match(spec.targets)
    if absent := [name for name in spec.targets if name not in own]:
        raise DsrayError(f"{table.name} lacks {some_of(absent)}. Give rows with their true values.")
    reader = TypedReader(table, options)
    labels = _labels(reader, list(own.values()), spec)
    weights = None
    if spec.weight_column and (column := table.find(spec.weight_column)):
        labels = labels[(weights := reader.numbers(column)) > 0]
    elif spec.weight_column:
        findings.warn(f"{table.name} lacks {spec.weight_column!r}, so every row counts alike, unlike in the run.")
    if (labels := labels.dropna()).empty:
        raise DsrayError(f"No row of {table.name} has a value of {some_of(spec.targets)}.")
    if left_out := len(table.frame) - len(labels):
        findings.warn(f"Left out {left_out:,} of the rows, which have no true value or no weight.")
    frame = table.frame.drop(columns=list(own.values())).take(labels.index).reset_index(drop=True)
    values = labels.to_numpy(np.int64 if spec.classes else float if spec.kind.is_numeric else object)
    table = replace(table, frame=frame, row_numbers=table.row_number(np.asarray(labels.index)))
    values = values[:, 0] if values.shape[1] == 1 else values
    return table, (values, None if weights is None else weights[labels.index].to_numpy())


def evaluate(
    card: ModelCard,
    stored_task: Path,
    table: Table,
    features: pd.DataFrame,
    truth: tuple[np.ndarray, np.ndarray | None],
    predicted: np.ndarray,
    findings: Findings,
) -> dict[str, Any]:
    spec, task = card.task, Task.load(stored_task) if stored_task.exists() else None
    if spec.form.least is not None:
        predicted = predicted.clip(spec.form.least)
    queries = _queries(table, spec)
    scores = {name: _score(find_metric(name), card, *truth, predicted, queries) for name in _USUAL[spec.problem]}
    metric = task.metric if task else None if spec.own_metric else find_metric(spec.metric)
    needs = _needs(metric, task, features) if metric else None
    if queries and metric and metric.needs == ("groups",):
        needs = queries
    if metric is None or needs is None:
        findings.warn(
            f"The metric {spec.metric} needs {'the groups of these rows' if task else 'training/'}, so it is left out."
        )
    else:
        scores = {spec.metric: _score(metric, card, *truth, predicted, needs)} | scores
    if task is None:
        findings.warn("This copy of the model has no training rows, so drift can't be measured.")
    return {
        "rows": len(features),
        "metric": spec.metric,
        "score": scores.get(spec.metric),
        "validation_score": card.score,
        "metrics": {name: value for name, value in scores.items() if value is not None},
        "drift": _drift(task, features, truth[0]) if task else {},
    }


def _labels(reader: TypedReader, names: list[str], spec: TaskSpec) -> pd.DataFrame:
    """Return the labels as candidates have them, with NaN where a row has none."""
    table = reader.table
    if not spec.kind.is_numeric:
        texts = table.text(names[0])
        if not spec.kind.may_be_empty:
            return texts.replace("", None).to_frame()
        if fault := spec.kind.fault_in(Target(names[0], np.arange(len(texts)), texts, None), METRICS["iou"], False):
            raise DsrayError(f"{fault}. Correct it in {table.name}.")
        return texts.to_frame()
    if spec.form.event is not None:
        events = table.text(names[1])
        came = (events.map(label_key) == spec.form.event).astype(float).where(~is_gap(events))
        return pd.DataFrame({"time": reader.numbers(names[0]), "event": came})
    if not spec.classes:
        targets = [read_target(reader, name) for name in names]
        if words := next((target.name for target in targets if target.numbers is None and len(target.rows)), None):
            raise DsrayError(f"{words!r} in {table.name} must hold numbers.")
        return pd.DataFrame({one.name: pd.Series(one.numbers, one.rows, float) for one in targets}, table.frame.index)
    if spec.problem == "multilabel" and len(names) == 1:
        separator = (spec.form.separator or " ").strip() or " "
        lists = [set(map(label_key, split_labels(cell, separator))) for cell in table.text(names[0])]
        return pd.DataFrame({name: [label_key(name) in labels for labels in lists] for name in spec.classes})
    if spec.problem == "multilabel":
        pairs = spec.form.labels or [["0", "1"]] * len(names)
        return pd.DataFrame({name: _places(table, name, pair) for name, pair in zip(names, pairs, strict=True)})
    if len(names) > 1:  # a column for each class
        marks = pd.DataFrame({place: reader.numbers(str(table.find(name))) for place, name in enumerate(spec.classes)})
        return marks.fillna(0).idxmax(axis=1).where(marks.sum(axis=1) == 1).to_frame()
    return _places(table, names[0], spec.classes).to_frame()


def _places(table: Table, name: str, classes: list[str]) -> pd.Series:
    text, places = table.text(name), {label_key(label): place for place, label in enumerate(classes)}
    if set(places) == {"0", "1"}:
        places = {word: places[str(flag)] for word, flag in FLAGS.items()}
    found = text.map(
        {cell: classes.index(cell) if cell in classes else places.get(label_key(cell)) for cell in text.unique()}
    )
    if len(unknown := text[found.isna() & ~is_gap(text)]):
        raise DsrayError(
            f"Row {table.row_number(unknown.index[0])} of {table.name} has {unknown.iloc[0][:40]!r} in {name!r}, and "
            f"the model knows only {some_of(classes)}. Correct it, or leave that row out."
        )
    return found.astype(float)


def _queries(table: Table, spec: TaskSpec) -> dict[str, np.ndarray | None]:
    """Return the `groups` that a ranking's metrics need."""
    if spec.problem != "ranking":
        return {}
    if not (column := table.find(str(spec.group_column))):
        raise DsrayError(f"{table.name} lacks {spec.group_column!r}. A ranking is scored within each query, so add it.")
    return {"groups": pd.factorize(table.text(column))[0]}


def _needs(metric: Metric, task: Task | None, features: pd.DataFrame) -> dict[str, np.ndarray | None] | None:
    """Return what the metric needs beside the labels, or None if that can't be had."""
    if not metric.needs:
        return {}
    if task is None or "rows" in metric.needs or (task.dataset.splitter.groups is not None and not task.spec.series):
        return None
    alike = np.zeros(len(features), int)  # a training row of the same series
    if series := task.spec.series:
        ids, firsts = np.unique(series.ids(task.dataset.train), return_index=True)
        if ((places := pd.Index(ids).get_indexer(series.ids(features))) < 0).any():
            return None
        alike = firsts[places]
    return task.metric_arguments(alike)


def _score(
    metric: Metric,
    card: ModelCard,
    labels: np.ndarray,
    weights: np.ndarray | None,
    predicted: np.ndarray,
    needs: dict[str, np.ndarray | None],
) -> float | None:
    kind, rule = card.task.kind, card.decision_rule
    given = kind.decide(predicted, rule) if metric.reads == "labels" and rule is not None else kind.unpacked(predicted)
    if metric.name in ("auc", "r2") and len(np.unique(labels)) < 2:
        return None
    try:
        evidence = [tally(labels, given, weights, kind.classes)] if metric.tallied else [labels, given, weights]
        value = metric.score(*evidence, **needs).value
    except MetricFailed as error:
        raise DsrayError(f"These rows can't be scored: {error}.") from None
    return value if math.isfinite(value) else None


def _drift(task: Task, features: pd.DataFrame, labels: np.ndarray) -> dict[str, dict[str, Any]]:
    """Describe the columns, and the target, that differ from the training rows' by more than chance."""
    spec = task.spec
    seen = task.features.drop(columns=list(spec.time_columns), errors="ignore")
    unseen = features[seen.columns]
    if labels.ndim == 1 and task.kind.is_numeric:
        both = (pd.Categorical.from_codes(one, spec.classes) if spec.classes else one for one in (task.labels, labels))
        seen, unseen = (rows.assign(**{spec.targets[0]: own}) for rows, own in zip((seen, unseen), both, strict=True))
    distances = drift_of(seen, unseen, len(unseen), allowed=0.05)
    return {
        str(name): {"distance": float(gap), "change": _change(seen[name], unseen[name])}
        for name, gap in distances.items()
    }


def _change(seen: pd.Series, unseen: pd.Series) -> str:
    if abs(seen.isna().mean() - unseen.isna().mean()) > 0.05:
        return f"missing or unknown in {unseen.isna().mean():.0%} of rows, against {seen.isna().mean():.0%}"
    if isinstance(seen.dtype, pd.CategoricalDtype):
        before, now = (column.value_counts(normalize=True) for column in (seen, unseen))
        level = (now - before).abs().idxmax()
        return f"{level!r} in {now[level]:.0%} of rows, against {before[level]:.0%}"
    what = "length" if isinstance(seen.dtype, pd.StringDtype) else "half"
    parts = (column.str.len() if what == "length" else column for column in (unseen, seen))
    form = "{:%Y-%m-%d} to {:%Y-%m-%d}" if seen.dtype.kind == "M" else "{:.4g} to {:.4g}"
    now, before = (form.format(*column.quantile([0.25, 0.75])) for column in parts)
    return f"the middle {'half has lengths' if what == 'length' else 'half is'} {now}, against {before}"
