"""Two classes. A prediction is the probability of the positive one."""

import re
from collections.abc import Sequence

import numpy as np

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options import TaskOptions
from dsray.data.findings import FROM_OPTION
from dsray.data.labels import label_key
from dsray.metrics.catalog import Metric
from dsray.problems.base import Given
from dsray.problems.classification import Classification, asks_for_many_columns, shows_labels

_AFFIRMATIVE = {"1", "yes", "y", "positive", "pos"}
_NEGATIVE = {"0", "no", "n", "f", "negative", "neg", "none", "other", "normal"}


class Binary(Classification):
    name = "binary"
    own_options = ("positive_label", "submit")

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        if asks_for_many_columns(given):
            return "logloss"
        return "accuracy" if shows_labels(given) else "auc"

    @classmethod
    def takes_classes(cls, count: int) -> bool:
        return count == 2

    @classmethod
    def in_order(cls, labels: np.ndarray, classes: list[str], given: Given, metric: Metric) -> list[str]:
        finds_one_class = metric.beta is not None or metric.name == "average_precision"
        rarer = int(labels.mean() <= 0.5) if finds_one_class else None
        hints = [] if given.asked is None else list(given.asked)
        positive, why = positive_class(classes, hints, given.description, given.options, rarer)
        given.findings.add("positive class", classes[positive], why)
        return classes if positive else classes[::-1]

    def expected(self, rows: int) -> str:
        return f"probabilities of shape ({rows},) or ({rows}, 2)"

    def check(self, given: object, rows: int) -> np.ndarray:
        values = self._numbers(given, rows, (rows, 2))
        return self._within_0_and_1(values) if values.ndim == 1 else self._summing_to_1(values)[:, 1].copy()

    def plain_rule(self) -> np.ndarray:
        return np.array([0.5])

    def other_rules(
        self, metric: Metric, labels: np.ndarray, weights: np.ndarray | None, predicted: np.ndarray
    ) -> list[np.ndarray]:
        if metric.name in ("accuracy", "micro_f1"):
            return []
        # Close together around the positive class's share, however rare that is
        flagged = np.unique((labels.mean() * np.geomspace(0.25, 8, 41)).clip(0, 1))
        at_prior = np.array([np.average(labels, weights=weights)])  # where balanced accuracy peaks
        return [at_prior, *np.quantile(predicted, 1 - flagged)[:, None]]

    def instructions(self) -> str:
        return (
            "`y` is 0 or 1. `predict` returns the probability of class 1, with shape (n,). "
            "The framework chooses any threshold."
        )


def positive_class(
    classes: list[str], hints: list[str], description: str, options: TaskOptions, rarer: int | None = None
) -> tuple[int, str]:
    """Return which of two classes a probability or an F-score is about, and why.

    `hints` are the sample's column names. `rarer` is given if the metric is about finding one class.
    """
    keys = [label_key(label) for label in classes]
    if (given := options.positive_label) is not None:
        if label_key(given) not in keys:
            raise DsrayError(f"The target has no label {given!r} for positive_label. {did_you_mean(given, classes)}")
        return classes.index(given) if given in classes else keys.index(label_key(given)), FROM_OPTION
    if len(as_columns := set(keys) & set(map(label_key, hints))) == 1:
        return keys.index(as_columns.pop()), "the sample's column"
    if named := _mentioned_class(description, classes):
        return classes.index(named), "the description"
    for place, key in enumerate(keys):
        if key in _AFFIRMATIVE and keys[1 - place] != "2":
            return place, "its meaning"
    for place, key in enumerate(keys):
        if key in _NEGATIVE or key.startswith(("not ", "not_", "no_", "no ", "non")):
            return 1 - place, "its meaning"
    advice = "change it with --set positive_label=LABEL"
    return (1, f"it sorts last; {advice}") if rarer is None else (rarer, f"it is the rarer one; {advice}")


def _mentioned_class(description: str, classes: Sequence[str]) -> str | None:
    """Return the one class that the description singles out, as in "the F1 score of the class `yes`"."""
    lead = (
        r"(positive (class|label)( is)?:?|(f.?\d|score|probability|recall|precision) (of|for|on)( the)?( class| label)?"
        r"|probability.* is)"
    )
    quoted = [rf"[`'\"*]*{re.escape(label)}[`'\"*]*" for label in classes]
    named = [
        label
        for label, written in zip(classes, quoted, strict=True)
        if re.search(rf"{lead} {written}(?![\w-])|(?<![\w-]){written} (is|as) (the )?positive", description, re.I)
    ]
    return named[0] if len(named) == 1 else None
