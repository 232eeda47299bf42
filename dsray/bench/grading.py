"""Scores a submission against a task's answers. It uses scikit-learn's metrics, as a check on the search's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, ValidationError
from sklearn import metrics

from dsray.core.errors import DsrayError
from dsray.metrics.catalog import Metric, find_metric


def _share_equal(truth: pd.Series, given: pd.Series) -> float:
    return float(np.mean(truth.to_numpy() == given.to_numpy()))


def _edit_distance(truth: pd.Series, given: pd.Series) -> float:
    from rapidfuzz.distance import Levenshtein

    return float(np.mean(list(map(Levenshtein.distance, truth, given))))


_OF_VALUES_OR_LABELS: dict[str, Callable[..., Any]] = {
    "accuracy": _share_equal,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "macro_f1": partial(metrics.f1_score, average="macro"),
    "micro_f1": partial(metrics.f1_score, average="micro"),
    "mcc": metrics.matthews_corrcoef,
    "qwk": partial(metrics.cohen_kappa_score, weights="quadratic"),
    "rmse": metrics.root_mean_squared_error,
    "rmsle": metrics.root_mean_squared_log_error,
    "mae": metrics.mean_absolute_error,
    "mape": metrics.mean_absolute_percentage_error,
    "r2": metrics.r2_score,
    "exact_match": _share_equal,
    "edit_distance": _edit_distance,
}
_OF_THE_POSITIVE_CLASS: dict[str, Callable[..., Any]] = {
    "auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "gini": lambda truth, given: 2 * metrics.roc_auc_score(truth, given) - 1,
    "logloss": metrics.log_loss,
    "f1": metrics.f1_score,
}


class _Spec(BaseModel):
    targets: list[str] = Field(min_length=1)
    metric: str
    positive_label: str | int | None = None


@dataclass(frozen=True)
class Answers:
    path: Path
    targets: list[str]
    metric_name: str  # as the task spells it
    metric: Metric
    positive_label: str | int | None

    def grade(self, submission: Path) -> float:
        """Score a submission. Raise ValueError if it is not valid."""
        as_text = self.targets if self.metric.reads == "texts" else []
        truth, given = _read(self.path, as_text)[self.targets], _read(submission, as_text)
        if len(given) != len(truth) or not truth.index.isin(given.index).all():
            raise ValueError("its ids are not those of the answers")
        given, name = given.loc[truth.index], self.metric.name
        if name in ("auc", "logloss") and given.shape[1] > 1 == len(self.targets):
            shares = given.div(given.sum(axis=1), axis=0).sort_index(axis=1)
            measure = metrics.log_loss if name == "logloss" else partial(metrics.roc_auc_score, multi_class="ovr")
            return float(measure(truth.iloc[:, 0].astype(str), shares, labels=shares.columns))
        if set(given.columns) != set(self.targets):
            raise ValueError(f"it needs one column of predictions, named {' and one named '.join(self.targets)}")
        if len(self.targets) > 1 and name in ("macro_f1", "micro_f1"):
            return float(_OF_VALUES_OR_LABELS[name](truth, given[self.targets]))
        return float(np.mean([self._grade_column(truth[target], given[target]) for target in self.targets]))

    def _grade_column(self, truth: pd.Series, given: pd.Series) -> float:
        if (name := self.metric.name) in _OF_VALUES_OR_LABELS:
            return float(_OF_VALUES_OR_LABELS[name](truth, given))
        positive = str(truth.max() if self.positive_label is None else self.positive_label)
        guesses = given.astype(str) == positive if name == "f1" else given
        return float(_OF_THE_POSITIVE_CLASS[name](truth.astype(str) == positive, guesses))


def find_answers(task: Path) -> Answers | None:
    """Return a task's answers, or None if only its own grader can score it, as in MLE-bench."""
    path = task / "private" / "task.json"
    if not path.exists():
        return None
    answers = path.with_name("answers.csv")
    try:
        spec = _Spec.model_validate_json(path.read_text(encoding="utf-8-sig"))
        if absent := [target for target in spec.targets if target not in _read(answers)]:
            raise DsrayError(f"{answers} needs a column of ids and then one named {absent[0]!r}, cut by commas.")
    except ValidationError:
        raise DsrayError(f'{path} must be JSON such as {{"targets": ["price"], "metric": "rmse"}}.') from None
    except (OSError, ValueError) as error:
        raise DsrayError(f"The answers of {task.name} can't be read: {error}") from None
    if (metric := find_metric(spec.metric)).name not in _OF_VALUES_OR_LABELS | _OF_THE_POSITIVE_CLASS:
        raise DsrayError(f"scikit-learn has no {metric.name} to grade {task.name} with. Choose another in {path}.")
    return Answers(answers, spec.targets, spec.metric, metric, spec.positive_label)


def _read(path: Path, as_text: Sequence[str] = ()) -> pd.DataFrame:
    return pd.read_csv(path, index_col=0, keep_default_na=False, dtype=dict.fromkeys(as_text, str))
