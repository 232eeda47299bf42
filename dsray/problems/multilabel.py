"""Each row has any number of labels. A prediction is each label's probability."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.labels import Target, class_keys, label_key, label_separator, split_labels
from dsray.data.limits import MOST_CLASSES
from dsray.metrics.catalog import Metric
from dsray.problems.base import EncodedTarget, Given, column_names
from dsray.problems.binary import positive_class
from dsray.problems.classification import Classification, asks_for_many_columns, fault_among_several, listed, shown
from dsray.problems.form import Form, column_per_class, spelled_like
from dsray.problems.pooling import Pooling


class Multilabel(Classification):
    """Treats each label as a target with two classes."""

    name = "multilabel"
    own_options = ("submit",)
    errors_shown_as = "labels"

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "auc" if len(given.targets) > 1 or asks_for_many_columns(given) else "micro_f1"

    @classmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        return fault_among_several(target) if several else None

    @classmethod
    def encode(cls, given: Given, metric: Metric) -> EncodedTarget:
        return _from_columns(given.targets, given.options) if len(given.targets) > 1 else _from_lists(given.targets[0])

    @classmethod
    def sized_for(cls, classes: Sequence[str], targets: Sequence[str]) -> Self:
        return cls(2, len(classes))

    def check(self, given: object, rows: int) -> np.ndarray:
        return self._within_0_and_1(self._numbers(given, rows))

    def plain_rule(self) -> np.ndarray:
        return np.full(self.targets, 0.5)

    def other_rules(
        self, metric: Metric, labels: np.ndarray, weights: np.ndarray | None, predicted: np.ndarray
    ) -> list[np.ndarray]:
        if metric.name == "accuracy":
            return []
        # From one threshold for all labels to each label's own share
        shares, levels = labels.mean(axis=0), (0.1, 0.2, 0.3, 0.4, 0.5)
        return [level * (2 * shares) ** power for power in (0, 0.25, 0.5, 1) for level in levels]

    def decide(self, predicted: np.ndarray, rule: np.ndarray) -> np.ndarray:
        return (predicted > rule).astype(np.int64)

    def pooling(self, metric: str) -> Pooling:
        return Pooling()

    def _form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        names, has_sample = list(target.classes), given.asked is not None
        what, source = self._labels_or_probabilities(given, metric)
        if len(columns) == 1 and (what == "labels" or has_sample):
            return Form(problem=self.name, columns=columns, labels=[names], separator=target.separator), what, source
        if target.spellings is None:
            columns = column_per_class(columns, names, "the labels") if has_sample else names
        pairs = target.spellings or [["0", "1"]] * len(names)
        labels = [spelled_like(shown(given), pair) for pair in pairs] if what == "labels" else None
        return Form(problem=self.name, columns=columns, labels=labels), what, source

    def _probability_cells(self, form: Form, predicted: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(predicted, columns=form.columns)

    def actual_table(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> pd.DataFrame:
        return pd.DataFrame(labels, columns=column_names("actual", classes))

    def instructions(self) -> str:
        return (
            f"`y` has shape (n, {self.targets}). `predict` returns each column's probability of 1, with the same shape."
        )

    def describe(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> str:
        return f"{len(classes)} labels, in the columns {listed(classes, labels.mean(axis=0))}"


def _from_columns(targets: Sequence[Target], options: TaskOptions) -> EncodedTarget:
    columns, spellings = [], []
    usual = max((target.classes()[1] for target in targets), key=len)
    for target in targets:
        codes, classes = target.classes()
        if len(classes) == 1:  # a label that no row has, or that all have
            pair = usual if label_key(classes[0]) in map(label_key, usual) else ["0", "1"]
            codes, classes = codes + (label_key(classes[0]) == label_key(pair[1])), pair
        positive = positive_class(classes, [], "", options)[0]
        columns.append(codes == positive)
        spellings.append([classes[1 - positive], classes[positive]])
    labels = np.column_stack(columns).astype(np.int64)
    return EncodedTarget(labels, [target.name for target in targets], spellings)


def _from_lists(target: Target) -> EncodedTarget:
    separator = str(label_separator(target, insist=True))
    codes, cells = pd.factorize(target.text)
    lists = [split_labels(cell, separator) for cell in cells]
    keys = class_keys(pd.Series([label for row_labels in lists for label in row_labels], dtype="str").value_counts())
    names = {keys[label]: label for row_labels in reversed(lists) for label in row_labels}
    if not 2 <= len(names) <= MOST_CLASSES:
        raise DsrayError(
            f"{target.name!r} lists {len(names):,} labels, and needs 2 to {MOST_CLASSES:,}. Check --problem."
        )
    places = {key: place for place, key in enumerate(sorted(names))}
    marks = np.zeros((len(cells), len(names)), np.int64)
    for row, row_labels in enumerate(lists):
        marks[row, [places[keys[label]] for label in row_labels]] = 1
    spaced = separator != " " and bool(cells.str.contains(f"{separator} ", regex=False).any())
    return EncodedTarget(marks[codes], [names[key] for key in places], None, f"{separator} " if spaced else separator)
