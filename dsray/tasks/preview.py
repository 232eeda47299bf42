"""Describes a table to a model. It gives summaries only: no row is ever shown with its label."""

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.errors import some_of
from dsray.data.media.sizes import MediaSizes
from dsray.tasks.task import Task

_MOST_ROWS, _MOST_COLUMNS = 20_000, 150
_LEVELS_IN_ALL = 500  # of categories that are named
_SIDE_KINDS = {"key": "id"}
_SMALLEST_SEGMENT, _MOST_SEGMENTS = 20, 6


def describe_columns(task: Task) -> str:
    wider = [name for names in task.dataset.feature_sets.values() for name in names]
    train = _spread(task.dataset.train).drop(columns=wider)
    levels = int(np.clip(_LEVELS_IN_ALL // max(1, train.select_dtypes("category").shape[1]), 4, 30))
    lines = [f"{name!r}: {_files(train[name], kind, task.spec.media_sizes)}" for name, kind in task.spec.media.items()]
    lines += [
        f"{name!r}: {_summary(train[name], levels)}"
        for name in train.columns[:_MOST_COLUMNS]
        if name not in task.spec.media
    ]
    return "\n".join(lines + ([f"and {train.shape[1] - len(lines)} more"] if train.shape[1] > len(lines) else []))


def describe_rows(task: Task) -> str:
    """State the sizes of the folds and of the test, their dates, and whether rows repeat."""
    train, test, splitter = task.dataset.train, task.dataset.test, task.dataset.splitter

    def span(sizes: list[int]) -> str:
        return f"{min(sizes):,}" if max(sizes) - min(sizes) < 3 else f"{min(sizes):,} to {max(sizes):,}"

    trained, held = (span([len(fold[part]) for fold in task.folds]) for part in (0, 1))
    lines = [f"Each fold trains on {trained} of the {len(train):,} rows, and is scored on {held} others."]
    lines.append(f"The test has {len(test):,} rows." if len(test) else "There are no test rows.")
    for name in task.features.select_dtypes("datetime").columns[:2]:
        parts = {"the test": test[name], "the first fold's scored rows": train[name].take(task.folds[0].held)}
        ranges = (
            f"{part.min():%Y-%m-%d} to {part.max():%Y-%m-%d} in {where}"
            for where, part in parts.items()
            if part.count()
        )
        lines.append(f"{name!r} runs from {', and from '.join(ranges)}.")
    features = task.features.tail(_MOST_ROWS)
    if features.shape[1] and (repeats := features.duplicated().mean()) > 0.01:
        kept = " Copies are kept in one fold." if splitter.repeats is not None else ""
        in_test = _row_hashes(test[features.columns].head(_MOST_ROWS)).isin(_row_hashes(features)).mean()
        also = f", and {in_test:.0%} of test rows repeat a training row's" if len(test) else ""
        lines.append(f"{repeats:.0%} of rows repeat another row's features{also}.{kept}")
    return " ".join(lines)


def describe_series(task: Task) -> str:
    series, ids = task.spec.series, task.dataset.splitter.groups
    if series is None or ids is None:
        return ""
    values = pd.Series(task.labels).groupby(ids)
    short, usual, long = np.quantile(values.size(), [0, 0.5, 1])
    small, large = np.quantile(values.mean(), [0.05, 0.95])
    lines = [
        f"{values.ngroups:,} series, by {some_of(series.keys)}." if series.keys else "One series.",
        f"The time is {some_of(series.time_columns)}. The step is {series.step}, and the season {series.season} steps.",
        f"The horizon is {series.horizon} steps, after a gap of {series.gap}.",
        f"Histories have {short:.0f} to {long:.0f} rows, typically {usual:.0f}, and a time may have no row.",
        f"Most series' means are from {small:.3g} to {large:.3g}, and {(task.labels == 0).mean():.0%} of values are 0.",
    ]
    kinds = {"Known ahead": series.known, "Fixed for a series": series.fixed, "Only in `context.past`": series.past}
    return " ".join(lines + [f"{kind}: {some_of(names, 30)}." for kind, names in kinds.items() if names])


def _row_hashes(rows: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(rows, index=False)


def _spread(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a sample from the first row to the last, since they may be in order of time."""
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS)).astype(int))


def _files(column: pd.Series, kind: str, sizes: MediaSizes) -> str:
    formats = ", ".join(column.str.rpartition(".")[2].value_counts().index[:4])
    if kind == "signal":
        return f"str, the path of a signal ({formats}): an array, or a table with a row for each step"
    if kind == "image":
        return f"str, the path of an image ({formats}), typically {sizes.width} by {sizes.height} pixels"
    return f"str, the path of a sound ({formats}), typically at {sizes.rate} Hz and up to {sizes.seconds:.1f} s long"


def _summary(column: pd.Series, levels: int) -> str:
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
    commonest = ", ".join(repr(value[:40]) for value in present.value_counts().index[: min(levels, present.nunique())])
    return f"category, {present.nunique()} values ({commonest}{', ...' * (present.nunique() > levels)}){gaps}"


def describe_sides(task: Task) -> str:
    lines = []
    for join in task.spec.joins:
        how = f"by {some_of(key.own for key in join.keys)}"
        if events := join.events:
            how = f"dated by {events.time or 'its dates'!r}, {how}"
        columns = ", ".join(f"{one.name!r} ({_SIDE_KINDS.get(one.kind, one.kind)})" for one in join.all_columns[:40])
        lines.append(f"{join.name!r}, {how}: {columns}")
    return "\n".join(lines)


def describe_feature_sets(task: Task) -> str:
    sets = task.dataset.feature_sets.items()
    return "; ".join(
        f"{name!r} has {len(names)}, such as {some_of(names[:: len(names) // 3 + 1])}" for name, names in sets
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
    return "\n".join(lines)


def analyse_errors(task: Task, rows: np.ndarray, predicted: np.ndarray) -> str:
    """Say where out-of-fold predictions go wrong, by segments too large to give a row's label away."""
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS)).astype(int)
    rows, predicted = rows[chosen], task.kind.unpacked(predicted)[chosen]
    truth, features = task.labels[rows], task.features.iloc[rows, :_MOST_COLUMNS].reset_index(drop=True)
    losses, residuals = task.kind.row_errors(task.metric.name, truth, predicted)
    misses = pd.DataFrame({"residual": residuals}, index=features.index)
    misses["loss"] = (losses.reshape(len(rows), -1) / (task.naive_errors(rows) if task.metric.lag else 1)).mean(axis=1)
    lines, is_explained = list[str](), np.zeros(len(rows), bool)
    excess, lean = (misses.loss - misses.loss.mean()).to_numpy(), misses.residual.to_numpy()
    for name, inside in _worst_segments(features, excess):
        # Correlated columns single out the same rows.
        fresh = inside & ~is_explained
        is_new = fresh.sum() > inside.sum() / 2 and excess[fresh].sum() > excess[inside].sum() / 3
        if is_new and len(lines) < _MOST_SEGMENTS:
            is_explained |= inside
            z = lean[inside].mean() * inside.sum() ** 0.5 / (lean.std() + 1e-12)
            bias = "" if not abs(z) >= 3 else f", predicted too {'low' if z > 0 else 'high'}"
            times = misses.loss[inside].mean() / misses.loss.mean()
            lines.append(f"{name}: {inside.mean():.0%} of rows, {times:.1f}x the mean loss{bias}")
    if total := misses.loss.sum():
        lines.append(
            f"The worst 5% of rows carry {misses.loss.nlargest(len(rows) // 20).sum() / total:.0%} of the loss"
        )
    return "\n".join(lines + task.kind.error_notes(truth, predicted))


def _worst_segments(features: pd.DataFrame, excess: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Return the name and rows of each cut's worst segment. Those that stand out the most come first."""
    cuts = {repr(name): _segments(features[name]) for name in features}
    for name in features.select_dtypes("datetime"):
        times = features[name].dt
        parts = {"weekday": times.day_name(), "month": times.month_name(), "hour": times.hour.astype("Int64")}
        cuts |= {f"the {part} of {name!r}": values.astype("str") for part, values in parts.items()}
    found = []
    for name, segments in cuts.items():
        groups = pd.Series(excess).groupby(segments).agg(["sum", "size"])
        strength = (groups["sum"] / groups["size"] ** 0.5)[groups["size"].between(_SMALLEST_SEGMENT, len(excess) - 1)]
        if len(strength) and strength.max() > 0:
            found.append((strength.max(), f"{name} in {strength.idxmax()}", (segments == strength.idxmax()).to_numpy()))
    return [(name, inside) for _, name, inside in sorted(found, key=lambda one: -one[0])]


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
