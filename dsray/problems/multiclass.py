"""Three or more classes. A prediction is each class's probability."""

import numpy as np
import pandas as pd

from dsray.metrics.catalog import Metric
from dsray.problems.base import Given
from dsray.problems.classification import Classification, asks_for_many_columns


class Multiclass(Classification):
    name = "multiclass"
    own_options = ("class_order", "submit")

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "logloss" if asks_for_many_columns(given) else "accuracy"

    def shape(self, rows: int) -> tuple[int, ...]:
        return rows, self.classes

    def check(self, given: object, rows: int) -> np.ndarray:
        return self._summing_to_1(self._numbers(given, rows))

    def perfect_predictions(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels[:, None] == np.arange(self.classes), float)

    def plain_rule(self) -> np.ndarray:
        return np.ones(self.classes)

    def other_rules(
        self, metric: Metric, labels: np.ndarray, weights: np.ndarray | None, predicted: np.ndarray
    ) -> list[np.ndarray]:
        if metric.name in ("accuracy", "micro_f1"):
            return []
        shares = np.bincount(labels, weights, self.classes)
        return [(shares / shares.sum()) ** -power for power in np.linspace(0.1, 1, 10)]

    def decide(self, predicted: np.ndarray, rule: np.ndarray) -> np.ndarray:
        return np.asarray((predicted * rule).argmax(axis=1))

    def instructions(self) -> str:
        return (
            f"`y` is 0 to {self.classes - 1}. `predict` returns probabilities with shape (n, {self.classes}), "
            "even if a class is absent from `y`."
        )

    def as_one_number(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels == np.bincount(labels).argmax(), float)

    def error_notes(self, labels: np.ndarray, predicted: np.ndarray) -> list[str]:
        pairs = pd.DataFrame({"truth": labels, "guess": predicted.argmax(axis=1)}).query("truth != guess")
        commonest = pairs.value_counts()[:3]
        return [f"Class {true} is taken for {guess} in {count} rows" for (true, guess), count in commonest.items()]
