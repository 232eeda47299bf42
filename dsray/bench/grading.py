"""Scores a submission against a task's answers. It uses scikit-learn's metrics, as a check on the search's own."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, Field, ValidationError
from sklearn import metrics

from dsray.core.errors import DsrayError
from dsray.tasks.metrics import Metric, find_metric

_OF_ONE_COLUMN = {
    "accuracy": metrics.accuracy_score,
    "macro_f1": partial(metrics.f1_score, average="macro"),
    "qwk": partial(metrics.cohen_kappa_score, weights="quadratic"),
    "rmse": metrics.root_mean_squared_error,
    "rmsle": metrics.root_mean_squared_log_error,
    "mae": metrics.mean_absolute_error,
}


class _Spec(BaseModel):
    targets: list[str] = Field(min_length=1, max_length=1)
    metric: str
    positive_label: str | int | None = None


@dataclass(frozen=True)
class Answers:
    path: Path
    target: str
    metric_name: str  # as the task spells it
    metric: Metric
    positive_label: str | int | None

    def grade(self, submission: Path) -> float:
        """Raises ValueError if the submission is not valid."""
        truth, given = _read(self.path)[self.target], _read(submission)
        if len(given) != len(truth) or not truth.index.isin(given.index).all():
            raise ValueError("its ids are not those of the answers")
        given, name = given.loc[truth.index], self.metric.name
        if self.metric.reads == "probabilities" and given.shape[1] > 1:
            shares = given.div(given.sum(axis=1), axis=0).sort_index(axis=1)
            measure = metrics.log_loss if name == "logloss" else partial(metrics.roc_auc_score, multi_class="ovr")
            return float(measure(truth.astype(str), shares, labels=shares.columns))
        if list(given.columns) != [self.target]:
            raise ValueError(f"it needs one column of predictions, named {self.target}")
        if name in _OF_ONE_COLUMN:
            return float(_OF_ONE_COLUMN[name](truth, given[self.target]))
        positive = str(truth.max() if self.positive_label is None else self.positive_label)
        guesses = given[self.target].astype(str) == positive if name == "f1" else given[self.target]
        measure = {"auc": metrics.roc_auc_score, "logloss": metrics.log_loss, "f1": metrics.f1_score}[name]
        return float(measure(truth.astype(str) == positive, guesses))


def find_answers(task: Path) -> Answers | None:
    """None for a task that only its own grader can score, as in MLE-bench."""
    path = task / "private" / "task.json"
    if not path.exists():
        return None
    answers = path.with_name("answers.csv")
    try:
        spec = _Spec.model_validate_json(path.read_text(encoding="utf-8-sig"))
        if spec.targets[0] not in _read(answers):
            raise DsrayError(f"{answers} needs a column of ids and then one named {spec.targets[0]!r}, cut by commas.")
    except ValidationError:
        raise DsrayError(f'{path} must be JSON such as {{"targets": ["price"], "metric": "rmse"}}.') from None
    except (OSError, ValueError) as error:
        raise DsrayError(f"The answers of {task.name} can't be read: {error}") from None
    return Answers(answers, spec.targets[0], spec.metric, find_metric(spec.metric), spec.positive_label)


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col=0, keep_default_na=False)
