"""What the kinds of problem with classes have in common."""

import re
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.data.findings import FROM_OPTION
from dsray.data.labels import Target, label_key
from dsray.data.limits import MOST_CLASSES
from dsray.metrics.catalog import ORDINAL_METRICS, Metric, Reads
from dsray.metrics.functions import ranked, true_class_probability
from dsray.problems.base import EncodedTarget, ErrorChart, FittedAs, Given, InvalidPredictions, ProblemKind
from dsray.problems.class_order import order_classes
from dsray.problems.form import Form, column_per_class, spelled_like
from dsray.problems.pooling import LogLoss, OddsPooling, Pooling, SurrogateLoss

FEW_VALUES = 15  # with nothing else to go by, whole numbers with at most this many values are classes
_ROUNDING = 1e-3  # probabilities may be off by this much


class Classification(ProblemKind):
    """The defaults are for one target, where each row has one class."""

    target_type = "classes"
    fitted_as: ClassVar[FittedAs] = "classes"
    errors_shown_as: ClassVar[ErrorChart] = "confusion"

    @classmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        name, count = repr(target.name), target.count
        hint = " (free text needs --problem text)" if target.numbers is None else ""
        if several:
            return fault_among_several(target) or f"Several targets can be regression or multilabel, but not {cls.name}"
        if count > MOST_CLASSES:
            return f"{name} has {count:,} distinct values, and the limit is {MOST_CLASSES:,} classes{hint}"
        if has_too_many_values(target):
            return f"{name} has {count:,} distinct values in {len(target.rows):,} rows, too many to be classes{hint}"
        if not cls.takes_classes(count):
            return f"{name} has {count} classes, so the problem can't be {cls.name}"
        if is_about_one_class(metric.name) and count > 2:
            return f"{metric.name} is for two classes and {name} has {count}, which needs macro_{metric.name}"
        return None

    @classmethod
    def takes_classes(cls, count: int) -> bool:
        return count != 2

    @classmethod
    def encode(cls, given: Given, metric: Metric) -> EncodedTarget:
        labels, classes = given.targets[0].classes()
        ordered = cls.in_order(labels, classes, given, metric)
        return EncodedTarget(pd.Index(ordered).get_indexer(classes)[labels].astype(np.int64), ordered)

    @classmethod
    def in_order(cls, labels: np.ndarray, classes: list[str], given: Given, metric: Metric) -> list[str]:
        """Return the classes in the order of their numbers."""
        target, stated = given.targets[0], given.options.class_order
        needs_order = cls.fitted_as == "values" or metric.name in ORDINAL_METRICS
        if not (stated or target.order or (needs_order and target.numbers is None)):
            return classes
        ordered, why = order_classes(target.name, classes, stated, target.order, given.description)
        given.findings.add("class order", " < ".join(ordered)[:200], why)
        return ordered

    def trial_predictions(self, labels: np.ndarray, options: TaskOptions) -> dict[Reads, np.ndarray]:
        sure = self.perfect_predictions(labels)
        # A little doubt, so that no value passes for a label
        probabilities = self.check(np.abs(sure - np.random.default_rng(0).uniform(1e-6, 2e-6, sure.shape)), len(sure))
        forms: dict[Reads, np.ndarray] = {"probabilities": probabilities, "labels": labels}
        return {reads: predicted for reads, predicted in forms.items() if options.submit in (None, reads)}

    def _within_0_and_1(self, values: np.ndarray) -> np.ndarray:
        if values.size and (values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING):
            span, expected = f"{values.min():.3g} to {values.max():.3g}", self.expected(len(values))
            raise InvalidPredictions(f"predict returned values from {span}; expected {expected}, between 0 and 1")
        return values.clip(0, 1)

    def _summing_to_1(self, values: np.ndarray) -> np.ndarray:
        values = self._within_0_and_1(values)
        totals = values.sum(axis=1, keepdims=True)
        if (totals == 0).any():
            expected = self.expected(len(values))
            raise InvalidPredictions(f"predict returned a row of zeros; expected {expected} that sum to 1")
        return np.asarray(values / totals)

    def pooling(self, metric: str) -> Pooling:
        return OddsPooling() if metric == "logloss" else Pooling()

    def surrogate_loss(self, metric: str) -> SurrogateLoss:
        return LogLoss() if isinstance(self.pooling(metric), OddsPooling) else SurrogateLoss()

    def form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        if metric.top and len(columns) == 1 and given.options.submit != "probabilities":
            form = Form(
                problem=self.name, columns=columns, labels=[list(target.classes)], separator=" ", top=metric.top
            )
            return form, f"the {metric.top} likeliest labels", "the metric"
        return self._form(given, columns, target, metric)

    def _form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        classes = list(target.classes)
        if len(columns) > 1:
            if given.options.submit == "labels" or not self.has_probabilities:
                raise DsrayError("The sample asks for each class's probability. Check --metric, --problem and submit.")
            form = Form(problem=self.name, columns=column_per_class(columns, classes, given.targets[0].name))
            return form, "each class's probability", "the sample's columns"
        what, source = self._labels_or_probabilities(given, metric)
        if what == "labels":
            return Form(problem=self.name, columns=columns, labels=[spelled_like(shown(given), classes)]), what, source
        if self.classes == 2:
            return Form(problem=self.name, columns=columns), f"the probability of {classes[1]!r}", source
        if self.has_probabilities and given.asked is None:
            return Form(problem=self.name, columns=classes), "each class's probability", source
        raise DsrayError(f"One column can't hold the probabilities of {len(classes)} classes. Set submit=labels.")

    def _labels_or_probabilities(self, given: Given, metric: Metric) -> tuple[str, str]:
        if given.options.submit:
            return given.options.submit, FROM_OPTION
        cells = pd.Series(shown(given), dtype="str")
        shows_words = len(cells) and pd.to_numeric(cells.str.replace(",", "."), errors="coerce").isna().all()
        if (
            metric.reads == "probabilities"
            and self.classes > 2
            and len(cells)
            and not shows_words
            and not shows_labels(given)
        ):
            raise DsrayError(
                f"The sample asks for one number, but {given.targets[0].name!r} has {self.classes} classes, such as "
                f"{given.targets[0].text.iloc[0][:40]!r}. Give training rows with the target that the number is about."
            )
        needs_labels = self.classes > 2 or (shows_words and given.options.metric)
        if metric.reads == "probabilities" and given.asked is not None and needs_labels:
            return "labels", "the sample"
        return metric.reads, "the metric"

    def cells(self, form: Form, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        if form.labels is None or rule is None:
            return self._probability_cells(form, predicted).assign(**dict.fromkeys(form.unseen, form.unseen_share))
        names = [np.array(labels, dtype=object) for labels in form.labels]
        if form.separator is not None:
            chosen = ranked(predicted, form.top) if form.top else self.decide(predicted, rule) == 1
            return pd.DataFrame({form.columns[0]: [form.separator.join(names[0][row]) for row in chosen]})
        decided = self.decide(predicted, rule).reshape(len(predicted), -1)
        cells = {name: names[place][decided[:, place]] for place, name in enumerate(form.columns)}
        return pd.DataFrame(cells | dict.fromkeys(form.unseen, names[0][0]))

    def _probability_cells(self, form: Form, predicted: np.ndarray) -> pd.DataFrame:
        if predicted.ndim == 1 and len(form.columns) == 2:
            predicted = np.column_stack([1 - predicted, predicted])
        return pd.DataFrame(predicted * (1 - form.unseen_share * len(form.unseen)), columns=form.columns)

    def predicted_table(self, predicted: np.ndarray, classes: list[str], targets: list[str]) -> pd.DataFrame:
        return self._probability_cells(Form(problem=self.name, columns=[f"p({name})" for name in classes]), predicted)

    def actual_table(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> pd.DataFrame:
        return pd.DataFrame({"actual": np.array(classes, dtype=object)[labels]})

    def describe(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> str:
        return f"{some_of(targets)}: {len(classes)} classes, coded {listed(classes, np.bincount(labels) / len(labels))}"

    def row_errors(
        self, metric: str, labels: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        losses = -np.log(true_class_probability(labels, predicted).clip(1e-6))
        return losses, labels - predicted if predicted.ndim == 1 else 0.0


def has_too_many_values(target: Target) -> bool:
    return target.count > min(MOST_CLASSES, max(FEW_VALUES, len(target.rows) * 0.6))


def is_about_one_class(metric: str) -> bool:
    return bool(re.fullmatch(r"f[\d.]+|precision|recall", metric))


def fault_among_several(target: Target) -> str | None:
    rule = "Several targets must all be numbers, or each have two classes"
    return f"{rule}, and {target.name!r} has {target.count:,} values" if target.count > 2 else None


def shown(given: Given) -> list[str]:
    """Return the values that the sample submission shows in place of predictions."""
    return [] if given.asked is None else [label for label in given.asked.iloc[:, 0].unique()[:2000] if label]


def shows_labels(given: Given) -> bool:
    keys = set(map(label_key, shown(given)))
    return bool(keys) and keys <= set(map(label_key, given.targets[0].text.unique()))


def asks_for_many_columns(given: Given) -> bool:
    return given.asked is not None and given.asked.shape[1] > 1


def listed(classes: Sequence[str], shares: np.ndarray) -> str:
    return ", ".join(f"{code} = {name[:30]!r} ({shares[code]:.1%})" for code, name in enumerate(classes[:20]))
