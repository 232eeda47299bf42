"""The time until an event, where some rows left before theirs came. The targets are the time, and then the event."""

import re

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.targets.survival import observed_risks
from dsray.data.labels import Target, label_key
from dsray.data.tables import FLAGS
from dsray.metrics.catalog import Metric
from dsray.problems.base import EncodedTarget, Given, ProblemKind
from dsray.problems.form import Form

_HAPPENED = re.compile(r"dead|death|died|deceased|event|fail(ed|ure)|churned|relapsed?")
_CENSORED = re.compile(r"censor\w*|alive|living")
_ASKS_FOR_TIME = re.compile(r"(?i)time|duration|days|months|years|survival")


class Survival(ProblemKind):
    name = "survival"
    fitted_as = "values"
    own_options = ("positive_label",)

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "concordance"

    @classmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        if not several:
            return "Survival needs two targets: a time in numbers, and whether the event came then"
        return None

    @classmethod
    def encode(cls, given: Given, metric: Metric) -> EncodedTarget:
        times, events = given.targets
        event = _event_value(events, given.options.positive_label)
        came = events.text.map(label_key).to_numpy() == event
        given.findings.add(
            "event",
            f"{events.name} is {events.text[came].iloc[0]}",
            f"in {came.mean():.0%} of the rows; the rest are censored",
        )
        return EncodedTarget(np.column_stack([np.asarray(times.numbers), came]).astype(float))

    def perfect_predictions(self, labels: np.ndarray) -> np.ndarray:
        return observed_risks(labels)

    def output_names(self, targets: list[str]) -> list[str]:
        return ["risk"]

    def form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        form = super().form(given, ["risk"] if given.asked is None else columns, target, metric)[0]
        name, event = form.columns[0], _event_value(given.targets[1], given.options.positive_label)
        as_survival = "risk" not in name.lower() and (
            name == given.targets[0].name or bool(_ASKS_FOR_TIME.search(name))
        )
        what = "scores that rise with the time" if as_survival else "risks, the highest for the earliest event,"
        return form.model_copy(update={"event": event, "as_survival": as_survival}), what, "the column's name"

    def cells(self, form: Form, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        return super().cells(form, 1 - predicted if form.as_survival else predicted, rule)

    def instructions(self) -> str:
        return (
            "`y` has shape (n, 2): each row's time, and 1 if its event came then or 0 if it was censored. `predict` "
            "returns a risk for each row, of shape (n,), higher for an earlier event. Only their order is scored, but "
            "keep them from 0 to 1, so that they can be blended."
        )

    def as_one_number(self, labels: np.ndarray) -> np.ndarray:
        return observed_risks(labels)

    def row_errors(
        self, metric: str, labels: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        return super().row_errors(metric, observed_risks(labels), predicted)


def _event_value(events: Target, named: str | None) -> str:
    """Return the value that says that the event came. In a column named `censored`, a 1 may mean either."""
    values = sorted(set(events.text.map(label_key)))
    if named:
        found = [value for value in values if value == label_key(named)]
    elif set(values) <= set(FLAGS):
        found = [value for value in values if FLAGS[value] and not re.search("(?i)cens|alive|surviv", events.name)]
    else:
        found = [value for value in values if _HAPPENED.fullmatch(value)]
        found = found or [value for value in values if not _CENSORED.fullmatch(value)]
    if len(found) != 1:
        raise DsrayError(
            f"Can't tell which value of {events.name!r} says that the event came: {some_of(values)}. "
            "Name it with --set positive_label=VALUE."
        )
    return str(found[0])
