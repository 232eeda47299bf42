"""Ratings: classes with an order. A prediction is the expected rating, which fitted cut points round."""

import numpy as np

from dsray.core.options import TaskOptions
from dsray.metrics.catalog import Metric, Reads
from dsray.problems.base import Given, ProblemKind
from dsray.problems.classification import Classification


class Ordinal(Classification):
    name = "ordinal"
    fitted_as = "values"
    own_options = ("class_order", "submit")

    # Until they are rounded, its predictions are values.
    predicted_table = ProblemKind.predicted_table
    row_errors = ProblemKind.row_errors

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "qwk"

    def expected(self, rows: int) -> str:
        return f"ratings of shape ({rows},) or probabilities of shape ({rows}, {self.classes})"

    def check(self, given: object, rows: int) -> np.ndarray:
        values = self._numbers(given, rows, (rows, self.classes))
        return values if values.ndim == 1 else np.asarray(self._summing_to_1(values) @ np.arange(self.classes))

    def trial_predictions(self, labels: np.ndarray, options: TaskOptions) -> dict[Reads, np.ndarray]:
        return {"labels": labels}

    def plain_rule(self) -> np.ndarray:
        return np.arange(self.classes - 1) + 0.5

    def other_rules(
        self, metric: Metric, labels: np.ndarray, weights: np.ndarray | None, predicted: np.ndarray
    ) -> list[np.ndarray]:
        # Expected ratings crowd around their mean, and kappa pays for spreading them out again.
        step, offsets = predicted.std() / labels.std(), self.plain_rule() - labels.mean()
        spreads, shifts = np.linspace(0.6, 1.3, 8), (0, -0.15, 0.15)
        return [predicted.mean() + (offsets + shift) * step * spread for spread in spreads for shift in shifts]

    def instructions(self) -> str:
        return (
            f"`y` is a rating from 0 to {self.classes - 1}. `predict` returns the expected rating, unrounded, "
            "with shape (n,). The framework chooses the cut points."
        )
