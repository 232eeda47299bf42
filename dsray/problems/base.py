"""What every kind of problem must answer. The defaults suit predictions that are plain numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import Problem, TaskOptions
from dsray.data.findings import Findings
from dsray.data.labels import Target
from dsray.metrics.catalog import ABSOLUTE_ERRORS, Metric, Reads
from dsray.problems.form import Form
from dsray.problems.pooling import Pooling, SurrogateLoss

FittedAs = Literal["values", "classes"] | None
ErrorChart = Literal["residuals", "confusion", "labels"] | None
_LARGEST = 1e100  # beyond this, squared errors overflow


class InvalidPredictions(ValueError):
    """The predictions don't have the form that the problem needs. The message says what was expected."""


@dataclass(frozen=True)
class Given:
    """What the user gave, as far as a kind of problem reads it."""

    targets: Sequence[Target]
    asked: pd.DataFrame | None  # the part of the sample submission that predictions replace
    description: str
    options: TaskOptions
    findings: Findings


@dataclass(frozen=True)
class EncodedTarget:
    labels: np.ndarray  # (rows,), or (rows, targets). For a text, the place of each row's in `texts`.
    classes: Sequence[str] = ()  # for a multilabel problem, the labels' names
    spellings: list[list[str]] | None = None  # where each label has a column: its words for absent and present
    separator: str | None = None  # where one column lists the labels
    texts: np.ndarray | None = None

    @property
    def truth(self) -> np.ndarray:
        """What candidates learn, and are scored against."""
        return self.labels if self.texts is None else np.asarray(self.texts[self.labels])


@dataclass(frozen=True)
class ProblemKind(ABC):
    classes: int = 0
    targets: int = 1  # above 1, labels and predictions have a column for each

    name: ClassVar[Problem]
    target_type: ClassVar[Literal["numbers", "classes", "texts"]] = "numbers"  # how the target's cells are read
    may_be_empty: ClassVar[bool] = False  # an empty cell is a target, and not a missing one
    fitted_as: ClassVar[FittedAs] = None  # by the table recipes. With None they skip it.
    own_options: ClassVar[tuple[str, ...]] = ()  # those of positive_label, class_order and submit that apply
    errors_shown_as: ClassVar[ErrorChart] = None  # in the report

    # The target

    @classmethod
    @abstractmethod
    def usual_metric(cls, given: Given) -> str:
        """Return the metric to use if none is stated."""

    @classmethod
    @abstractmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        """Return why this column can't be the target, or one of `several`, if it can't."""

    @classmethod
    @abstractmethod
    def encode(cls, given: Given, metric: Metric) -> EncodedTarget:
        """Turn the target columns into the `y` that candidates get."""

    @classmethod
    def sized_for(cls, classes: Sequence[str], targets: Sequence[str]) -> Self:
        return cls(len(classes))

    def packed(self, values: np.ndarray) -> np.ndarray:
        """Return labels as they are stored."""
        return values

    def unpacked(self, stored: np.ndarray) -> np.ndarray:
        """Return stored labels or predictions as a metric gets them."""
        return stored

    # Predictions

    @property
    def is_numeric(self) -> bool:
        return self.target_type != "texts"

    @property
    def has_probabilities(self) -> bool:
        return self.fitted_as == "classes"

    def shape(self, rows: int) -> tuple[int, ...]:
        """Return the shape in which predictions are stored."""
        return (rows, self.targets) if self.targets > 1 else (rows,)

    def expected(self, rows: int) -> str:
        """Say what `predict` must return, for an error message."""
        return f"{'probabilities' if self.has_probabilities else 'values'} of shape {self.shape(rows)}"

    def check(self, given: object, rows: int) -> np.ndarray:
        """Return what `predict` gave in the stored form, or raise InvalidPredictions."""
        return self._numbers(given, rows)

    def read(self, content: bytes, rows: int) -> np.ndarray:
        """Return the predictions in a job's output. They are checked again, as a candidate can tamper with that."""
        shape = self.shape(rows)
        if len(content) != 8 * math.prod(shape):
            raise InvalidPredictions(f"the job's output is damaged; expected an array of shape {shape}")
        return self.check(np.frombuffer(content).reshape(shape), rows)

    def most_bytes_per_row(self, labels: np.ndarray | None = None) -> int:
        """Return the most that a row's predictions may take, on average. `labels` are the training rows', if known."""
        return 8 * math.prod(self.shape(1))

    def perfect_predictions(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(float)

    def trial_predictions(self, labels: np.ndarray, options: TaskOptions) -> dict[Reads, np.ndarray]:
        """Return right predictions in each form that a user's metric might read."""
        return {"values": self.perfect_predictions(labels)}

    def _numbers(self, given: object, rows: int, *other_shapes: tuple[int, ...]) -> np.ndarray:
        """Return finite numbers of the stored shape or of one of the others, or raise InvalidPredictions."""
        expected = self.expected(rows)
        try:
            values = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError):
            values = None
        if values is None or given is None:
            kind = type(given).__name__
            raise InvalidPredictions(f"predict returned a {kind} that is not numeric; expected {expected}")
        if values.shape == (rows, 1):
            values = values[:, 0]
        if values.shape not in (self.shape(rows), *other_shapes):
            raise InvalidPredictions(f"predict returned shape {values.shape}; expected {expected}")
        if bad := np.count_nonzero(~(np.abs(values) < _LARGEST)):
            raise InvalidPredictions(f"{bad} of predict's values are NaN, infinite or huge; expected finite {expected}")
        return values

    # Labels. A decision rule is a threshold for each label, a weight for each class, or cut points between ratings.

    def plain_rule(self) -> np.ndarray | None:
        """Return the decision rule that needs no fitting, or None if predictions are not turned into labels."""
        return None

    def other_rules(
        self, metric: Metric, labels: np.ndarray, weights: np.ndarray | None, predicted: np.ndarray
    ) -> list[np.ndarray]:
        """Return more rules to choose among. A family with one parameter leaves little room to overfit."""
        return []

    def decide(self, predicted: np.ndarray, rule: np.ndarray) -> np.ndarray:
        """Turn predictions into class numbers."""
        return np.asarray(np.searchsorted(rule, predicted))

    # The blend

    def pooling(self, metric: str) -> Pooling:
        """Return how several models' predictions are combined."""
        return Pooling()

    def surrogate_loss(self, metric: str) -> SurrogateLoss:
        """Return the loss that the blend's weights are fitted to, where predictions are numbers."""
        return SurrogateLoss()

    # The submission

    def form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        """Return how to write predictions into `columns`, what they are, and how that was known."""
        if len(columns) != self.targets:
            raise DsrayError(f"The sample has {len(columns)} columns for one value. Check --target and --problem.")
        return Form(problem=self.name, columns=columns), "values" if self.is_numeric else "texts", "the problem"

    def cells(self, form: Form, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        """Return the submission's columns of predictions."""
        return pd.DataFrame(self.unpacked(predicted), columns=form.columns)

    def output_names(self, targets: list[str]) -> list[str]:
        """Name the values that are predicted."""
        return targets

    def predicted_table(self, predicted: np.ndarray, classes: list[str], targets: list[str]) -> pd.DataFrame:
        """Return predictions for a person to read."""
        cells = self.unpacked(predicted).reshape(len(predicted), -1)
        names = targets if cells.shape[1] == len(targets) else list(map(str, range(cells.shape[1])))
        return pd.DataFrame(cells, columns=column_names("predicted", names))

    def actual_table(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> pd.DataFrame:
        return pd.DataFrame(labels, columns=column_names("actual", targets))

    # What a language model is told

    @abstractmethod
    def instructions(self) -> str:
        """Say what `y` holds and what `predict` must return."""

    def describe(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> str:
        """Summarise the target, without giving any row's away."""
        spans = np.quantile(labels.reshape(len(labels), -1)[:, :20], [0.01, 0.99, 0.5], axis=0).T
        return "; ".join(
            f"{name!r}: mostly from {low:.3g} to {high:.3g}, with median {median:.3g}"
            for name, (low, high, median) in zip(targets, spans, strict=False)
        )

    def as_one_number(self, labels: np.ndarray) -> np.ndarray:
        """Return a number for each row, to which the features' relation can be measured."""
        return labels.reshape(len(labels), -1)[:, 0]

    def row_errors(
        self, metric: str, labels: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Return each row's loss, and its residual if it has one."""
        residuals = labels - predicted
        return np.abs(residuals) ** (
            1 if metric.partition("@")[0] in ABSOLUTE_ERRORS else 2
        ), residuals if residuals.ndim == 1 else 0.0

    def error_notes(self, labels: np.ndarray, predicted: np.ndarray) -> list[str]:
        return []


def column_names(what: str, targets: list[str]) -> list[str]:
    return [what] if len(targets) == 1 else [f"{what}({target})" for target in targets]
