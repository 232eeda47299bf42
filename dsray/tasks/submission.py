"""The submission's layout: which rows and columns it has, and how it spells labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import Problem, TaskOptions
from dsray.tasks.findings import FROM_OPTION, Findings
from dsray.tasks.labels import label_key
from dsray.tasks.metrics import Metric
from dsray.tasks.tables import Table


@dataclass(frozen=True)
class Layout:
    template: pd.DataFrame  # text, as the sample spells it
    rows: np.ndarray  # for each of its rows, the place of that row's prediction
    columns: list[str]  # those that predictions replace: one, or one for each class in class order
    labels: list[str] | None  # each class's spelling, if labels are submitted

    def fill(self, predictions: np.ndarray) -> str:
        """`predictions` are class numbers if labels are submitted."""
        values = predictions[self.rows]
        if self.labels is not None:
            values = np.array(self.labels, dtype=object)[values]
        elif values.ndim == 1 and len(self.columns) == 2:
            values = np.column_stack([1 - values, values])
        filled = self.template.copy()
        filled[self.columns] = pd.DataFrame(values.reshape(len(filled), -1), columns=self.columns)
        return str(filled.to_csv(index=False, lineterminator="\n"))


def asked_columns(sample: Table, listed: Table, target: str, id_column: str | None, findings: Findings) -> list[str]:
    """The sample's columns that predictions replace. The others identify its rows."""
    names = list(sample.frame.columns)
    if own := sample.find(target):
        if others := [name for name in names[1:] if name != own and not listed.find(name)]:
            findings.warn(f"The submission keeps the values that {sample.name} has for {some_of(others)}.")
        return [own]
    asked = [name for name in names if not listed.find(name)]
    if len(asked) > 1 and asked[0] == names[0] and not sample.find(id_column or ""):
        asked = asked[1:] if sample.text(names[0]).is_unique else asked  # an id that only the sample has
    if not asked:
        raise DsrayError(f"{sample.name} has no column for the predictions of {target!r}. Check --sample and --target.")
    return asked


def sample_rows(sample: Table, test: Table, id_column: str | None) -> np.ndarray:
    """For each row of the sample, the test row that it asks about."""
    own = sample.find(id_column or "")
    if own is None or id_column is None:
        if len(sample.frame) != len(test.frame):
            raise DsrayError(
                f"{sample.name} has {len(sample.frame):,} rows and {test.name} has {len(test.frame):,}, with no id "
                "column in common. Check --sample and --test."
            )
        return np.arange(len(test.frame))
    wanted, present = sample.text(own), test.text(id_column)
    if wanted.equals(present):
        return np.arange(len(present))
    if not wanted.isin(present).all():  # one file may have lost leading zeros or gained decimals
        wanted, present = wanted.map(label_key), present.map(label_key)
    if not present.is_unique:
        repeated = present[present.duplicated()].iloc[0]
        raise DsrayError(f"The id {repeated!r} repeats in {test.name}, so {sample.name} can't be matched. Check --id.")
    rows = pd.Index(present).get_indexer(wanted)
    if (rows < 0).any():
        raise DsrayError(f"{test.name} lacks ids that {sample.name} asks for: {some_of(wanted[rows < 0])}. Check both.")
    return np.asarray(rows)


def prediction_columns(
    asked: pd.DataFrame | None,
    target: str,
    problem: Problem,
    classes: list[str],
    metric: Metric,
    options: TaskOptions,
    findings: Findings,
) -> tuple[list[str], list[str] | None]:
    """The `columns` and `labels` of a layout."""
    labels = None
    if asked is not None and asked.shape[1] > 1:
        columns = _column_per_class(list(asked.columns), classes, target)
        if options.submit == "labels" or problem == "ordinal":
            raise DsrayError("The sample asks for each class's probability. Check --metric, --problem and submit.")
        form, source = "each class's probability", "the sample's columns"
    elif problem == "regression":
        if options.submit:
            raise DsrayError("The option submit is for classes, and this problem is regression. Leave it out.")
        columns, form, source = [target] if asked is None else list(asked.columns), "values", "the problem"
    else:
        columns = [target] if asked is None else list(asked.columns)
        given = [] if asked is None else [label for label in asked.iloc[:, 0].unique()[:2000] if label]
        form, source = _form(problem, given, asked is not None, metric, options)
        if form == "labels":
            labels = _spelled_like(given, classes)
        elif problem == "binary":
            form = f"the probability of {classes[1]!r}"
        elif problem == "multiclass" and asked is None:
            columns, form = classes, "each class's probability"
        else:
            raise DsrayError(f"One column can't hold the probabilities of {len(classes)} classes. Set submit=labels.")
    findings.add("submission", f"{form} in {some_of(columns)}", source)
    return columns, labels


def _form(problem: Problem, given: list[str], sampled: bool, metric: Metric, options: TaskOptions) -> tuple[str, str]:
    if options.submit:
        return options.submit, FROM_OPTION
    wordy = bool(given) and pd.to_numeric(pd.Series(given).str.replace(",", "."), errors="coerce").isna().all()
    if metric.reads == "probabilities" and sampled and (problem != "binary" or (wordy and options.metric)):
        return "labels", "the sample"
    return metric.reads, "the metric"


def _column_per_class(columns: list[str], classes: list[str], target: str) -> list[str]:
    found = []
    for label in classes:
        key = label_key(label)
        exact = [name for name in columns if name == label] or [name for name in columns if label_key(name) == key]
        # `Status_C` and `Class_1` carry a prefix
        found += (exact or [name for name in columns if name.casefold().endswith((f"_{key}", f" {key}"))])[:1]
    if not classes or len(set(found)) != len(classes):
        raise DsrayError(
            f"The sample's columns ({some_of(columns)}) are not the classes of {target!r}. Check --target and --sample."
        )
    return found


def _spelled_like(given: list[str], classes: list[str]) -> list[str]:
    """A sample often shows one label only, so its way of spelling is carried over to the others."""
    styles: list[Callable[[str], str]] = [str, str.lower, str.upper, str.capitalize, str.title, label_key]
    styles.append(lambda label: f"{label_key(label)}.0")
    for true, false in (("True", "False"), ("TRUE", "FALSE"), ("true", "false")):
        styles.append(lambda label, words={"1": true, "0": false}: words.get(label_key(label), label))  # type: ignore[misc]
    spellings = ([style(label) for label in classes] for style in styles)
    return next((labels for labels in spellings if set(given) <= set(labels)), classes)
