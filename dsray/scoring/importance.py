"""Permutation importance under the run's metric, and how the prediction moves with each main feature."""

import numpy as np
import pandas as pd

from dsray.core.node import Record
from dsray.scoring.scores import fit_adjustment, fit_rule, score_by_rule
from dsray.tasks.task import Task

_CURVES, _BINS, _LEVELS, _OUTPUTS = 6, 8, 8, 5
_SMALLEST_BIN = 10


class Curve(Record):
    """A partial dependence: the mean prediction if every row had each of a column's values."""

    column: str
    values: list[float] | list[str]
    is_ordered: bool
    predictions: dict[str, list[float]]  # by class or target


class Importance(Record):
    rows: int
    losses: dict[str, float]  # how much worse the score gets with each feature shuffled, the most first
    curves: list[Curve]


def measure_importance(
    task: Task, groups: dict[str, list[str]], rows: np.ndarray, donors: np.ndarray, predicted: np.ndarray
) -> Importance:
    """`predicted` has the rows' own predictions, and then those with each group's columns taken from `donors`."""
    predicted = fit_adjustment(task, rows, predicted[0]).apply(predicted)
    rule = fit_rule(task, rows, predicted[0])
    own, *others = (score_by_rule(task, rows, one, rule).loss for one in predicted)
    losses = dict(sorted(zip(groups, np.array(others) - own, strict=True), key=lambda pair: -pair[1]))
    given, shuffled = (
        task.dataset.train.take(donors).reset_index(drop=True),
        dict(zip(groups, predicted[1:], strict=True)),
    )
    main = [name for name in losses if losses[name] > 0][:_CURVES]
    curves = (_curve(task, given[groups[name]], predicted[0], shuffled[name]) for name in main)
    return Importance(rows=len(np.unique(rows)), losses=losses, curves=[curve for curve in curves if curve])


def _curve(task: Task, given: pd.DataFrame, own: np.ndarray, shuffled: np.ndarray) -> Curve | None:
    """Average the shuffled predictions by the value that each row was given. A group goes by its main column."""
    own, shuffled = (pd.DataFrame(values.reshape(len(values), -1)) for values in (own, shuffled))
    shown = shuffled.mean().nlargest(_OUTPUTS).index.sort_values()
    # A row's own prediction is independent of its donor, so taking it out removes noise and adds no bias.
    centred = own[shown] - own[shown].mean()
    moved = shuffled[shown] - centred * ((centred * shuffled[shown]).sum() / (centred**2).sum()).fillna(0)
    bins = {name: _bins(column) for name, column in given.select_dtypes(exclude="str").items()}
    if not bins:
        return None
    name = max(bins, key=lambda name: moved.groupby(bins[name]).transform("mean").var().fillna(0).sum())
    grouped, column = moved.groupby(bins[name]), given[name]
    means = grouped.mean()[grouped.size() >= _SMALLEST_BIN]
    if len(means) < 2:
        return None
    is_ordered = column.dtype.kind in "fM"
    values = column.groupby(bins[name]).agg("median" if is_ordered else "first")[means.index]
    outputs = _output_names(task)
    return Curve(
        column=str(name),
        values=values.tolist() if column.dtype.kind == "f" else values.astype("str").tolist(),
        is_ordered=is_ordered,
        predictions={outputs[place]: means[place].tolist() for place in shown},
    )


def _bins(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.where(column.isin(column.value_counts().index[:_LEVELS]))
    return column.rank(method="dense") if column.nunique() <= _BINS else (column.rank(pct=True) * _BINS * 0.9999) // 1


def _output_names(task: Task) -> list[str]:
    spec = task.spec
    if not task.kind.has_probabilities:
        return task.kind.output_names(spec.targets)
    return [f"probability of {name}" for name in (spec.classes[1:] if spec.problem == "binary" else spec.classes)]
