"""Describes a table to a model. It gives summaries only: no row is ever shown with its label."""

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import some_of
from dsray.data.media.sizes import MediaSizes
from dsray.tasks.task import Task

_MOST_ROWS, _MOST_COLUMNS = 20_000, 150
_SMALLEST_SEGMENT = 20


def describe_columns(task: Task) -> str:
    train = task.dataset.train.head(_MOST_ROWS)
    lines = [f"{name!r}: {_files(train[name], kind, task.spec.media_sizes)}" for name, kind in task.spec.media.items()]
    lines += [
        f"{name!r}: {_summary(train[name])}" for name in train.columns[:_MOST_COLUMNS] if name not in task.spec.media
    ]
    return "\n".join(lines + ([f"and {train.shape[1] - len(lines)} more"] if train.shape[1] > len(lines) else []))


def _files(column: pd.Series, kind: str, sizes: MediaSizes) -> str:
    formats = ", ".join(column.str.rpartition(".")[2].value_counts().index[:4])
    if kind == "image":
        return f"str, the path of an image ({formats}), typically {sizes.width} by {sizes.height} pixels"
    return f"str, the path of a sound ({formats}), typically at {sizes.rate} Hz and up to {sizes.seconds:.1f} s long"


def _summary(column: pd.Series) -> str:
    present = column.dropna()
    gaps = f", {column.isna().mean():.0%} missing" if column.hasnans else ""
    if present.empty:
        return f"{column.dtype}, always missing"
    if types.is_numeric_dtype(column):
        return f"float, {present.min():.4g} to {present.max():.4g}, {present.nunique()} distinct{gaps}"
    if types.is_datetime64_any_dtype(column):
        return f"datetime, {present.min():%Y-%m-%d} to {present.max():%Y-%m-%d}{gaps}"
    if types.is_string_dtype(column.dtype):
        return f"str, about {present.str.len().median():.0f} characters, such as {min(present[:9], key=len)[:80]!r}"
    commonest = ", ".join(repr(value[:25]) for value in present.value_counts().index[: min(4, present.nunique())])
    return f"category, {present.nunique()} values ({commonest}){gaps}"


def describe_sides(task: Task) -> str:
    return "\n".join(
        f"{join.name!r}, by {some_of(key.own for key in join.keys)}: "
        + ", ".join(f"{column.name!r} ({column.kind})" for column in join.columns[:30])
        for join in task.spec.joins
    )


def describe_target(task: Task) -> str:
    return task.kind.describe(task.labels, task.spec.classes, task.spec.targets)


def diagnose(task: Task) -> str:
    """Report what an analyst would check before modelling."""
    train = task.features.iloc[-_MOST_ROWS:, :_MOST_COLUMNS]
    test = task.dataset.test[train.columns].tail(_MOST_ROWS)
    target = pd.Series(task.kind.as_one_number(task.labels[-len(train) :]), train.index)
    if not train.shape[1]:
        return ""
    numbers, categories = train.select_dtypes("number"), train.select_dtypes("category")
    signal = pd.Series({name: _explained(target, _segments(train[name])) for name in train}, dtype=float)
    unseen = pd.Series({name: 1 - test[name].isin(train[name]).mean() for name in categories if len(test)}, dtype=float)
    shift = (test[numbers.columns].mean() - numbers.mean()).abs() / numbers.std()
    checks = {
        "Most related to the target on their own": signal[signal > 0.005].nlargest(8).index,
        "Over 30% missing": train.columns[train.isna().mean() > 0.3],
        "Constant": train.columns[train.nunique() < 2],
        "Long-tailed": numbers.columns[numbers.skew().abs() > 3],
        "Over 100 categories": categories.columns[categories.nunique() > 100],
        "Over 10% of test rows have a value unseen in training": unseen.index[unseen > 0.1],
        "Shifted in the test rows": shift.index[shift > 0.5],
    }
    lines = [f"{check}: {', '.join(map(repr, names[:8]))}" for check, names in checks.items() if len(names)]
    if (repeats := train.duplicated().mean()) > 0.02:
        lines.append(f"{repeats:.0%} of rows repeat another row's features")
    return "\n".join(lines)


def analyse_errors(task: Task, rows: np.ndarray, predicted: np.ndarray) -> str:
    """Say where out-of-fold predictions go wrong, by segments too large to give a row's label away."""
    rows, predicted = rows[:_MOST_ROWS], task.kind.unpacked(predicted)[:_MOST_ROWS]
    truth, features = task.labels[rows], task.features.iloc[rows, :_MOST_COLUMNS].reset_index(drop=True)
    losses, residuals = task.kind.row_errors(task.metric.name, truth, predicted)
    misses = pd.DataFrame({"residual": residuals}, index=features.index)
    misses["loss"] = losses.reshape(len(rows), -1).mean(axis=1)
    found = []
    for name in features:
        parts = misses.groupby(_segments(features[name]), observed=True)
        sizes, means = parts.size(), parts.mean()
        excess = ((means.loss - misses.loss.mean()) * sizes)[sizes >= _SMALLEST_SEGMENT]
        if len(excess) and excess.max() > 0:
            worst = excess.idxmax()
            lean = means.residual[worst] * sizes[worst] ** 0.5 / (misses.residual.std() + 1e-12)
            bias = "" if abs(lean) < 3 else f", predicted too {'low' if lean > 0 else 'high'}"
            share, times = sizes[worst] / len(rows), means.loss[worst] / misses.loss.mean()
            found.append((excess.max(), f"{name!r} in {worst}: {share:.0%} of rows, {times:.1f}x the mean loss{bias}"))
    lines = [line for _, line in sorted(found, reverse=True)[:6]]
    if total := misses.loss.sum():
        lines.append(
            f"The worst 5% of rows carry {misses.loss.nlargest(len(rows) // 20).sum() / total:.0%} of the loss"
        )
    return "\n".join(lines + task.kind.error_notes(truth, predicted))


def _segments(column: pd.Series) -> pd.Series:
    """Divide the rows into a few named segments."""
    if types.is_string_dtype(column.dtype):
        return "a length of " + _segments(column.str.len().astype(float))
    if isinstance(column.dtype, pd.CategoricalDtype) or column.nunique() <= 8:
        parts = column.where(column.isin(column.value_counts().index[:30])).astype("str").str[:40]
        return parts.fillna("rare or missing values")
    return pd.qcut(column, 6, duplicates="drop", precision=2).astype("str").fillna("missing values")


def _explained(target: pd.Series, segments: pd.Series) -> float:
    """Return the share of the variance between segments, less what chance would give."""
    between = target.groupby(segments).transform("mean").var() / (target.var() + 1e-12)
    return float(between - segments.nunique() / len(target))
