"""The submission's layout: which rows and columns it has, and how it spells labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import Field

from dsray.core.errors import DsrayError, some_of
from dsray.core.node import Record
from dsray.core.options import Problem, TaskOptions
from dsray.core.texts import unpack_texts
from dsray.tasks.findings import FROM_OPTION, Findings
from dsray.tasks.labels import label_key
from dsray.tasks.metrics import ranked
from dsray.tasks.objective import Objective
from dsray.tasks.tables import Table


def decide(problem: Problem, predicted: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """A rule is each class's weight, each label's threshold, or the cut points between ratings."""
    if problem == "multilabel":
        return (predicted > rule).astype(np.int64)
    return np.asarray((predicted * rule).argmax(axis=1) if predicted.ndim == 2 else np.searchsorted(rule, predicted))


class Form(Record):
    """How predictions are written."""

    problem: Problem
    columns: list[str]  # one, or one for each class or target, in their order
    labels: list[list[str]] | None = None  # for each column, its classes' spelling, if labels are written
    separator: str | None = None  # where a cell lists several labels
    top: int | None = None  # and how many, if they are the likeliest in order
    least: float | None = None
    unseen: list[str] = Field(default_factory=list)  # the sample's columns for classes that training lacks
    unseen_share: float = 0.0  # the probability of each of those

    @property
    def written(self) -> list[str]:
        return [*self.columns, *self.unseen]

    def with_unseen(self, columns: list[str], trained_rows: int) -> "Form":
        """Such a class is rarer than one in the training rows, but under log loss it must not get 0."""
        share = min(0.5 / max(trained_rows, len(columns)), 0.005)
        return self.model_copy(update={"unseen": columns, "unseen_share": share}) if columns else self

    def cells(self, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        cells = self._cells_of_trained(predicted, rule)
        if self.unseen and self.problem != "multilabel":
            cells *= 1 - self.unseen_share * len(self.unseen)
        return cells.assign(**dict.fromkeys(self.unseen, self.labels[0][0] if self.labels else self.unseen_share))

    def _cells_of_trained(self, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        if self.problem == "text":
            return pd.DataFrame({self.columns[0]: unpack_texts(predicted)})
        if self.labels is None or rule is None:
            values = predicted if self.least is None else predicted.clip(self.least)
            both = values.ndim == 1 and len(self.columns) == 2
            return pd.DataFrame(np.column_stack([1 - values, values]) if both else values, columns=self.columns)
        names = [np.array(labels, dtype=object) for labels in self.labels]
        if self.separator is not None:
            chosen = ranked(predicted, self.top) if self.top else decide(self.problem, predicted, rule) == 1
            return pd.DataFrame({self.columns[0]: [self.separator.join(names[0][row]) for row in chosen]})
        decided = decide(self.problem, predicted, rule).reshape(len(predicted), -1)
        return pd.DataFrame({name: names[place][decided[:, place]] for place, name in enumerate(self.columns)})


@dataclass(frozen=True)
class Layout:
    template: pd.DataFrame  # text, as the sample spells it
    rows: np.ndarray  # for each of its rows, the place of that row's prediction
    form: Form

    def fill(self, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        filled = self.template.copy()
        filled[self.form.written] = self.form.cells(predicted, rule).take(self.rows).reset_index(drop=True)
        return filled


def asked_columns(
    sample: Table, listed: Table, targets: list[str], id_column: str | None, findings: Findings
) -> list[str]:
    """The sample's columns that predictions replace. The others identify its rows."""
    names, own = list(sample.frame.columns), list(sample.match(targets).values())
    if len(own) == len(targets):
        others = [name for name in names if name not in own and not listed.find(name)]
        if others := [name for name in others if name != names[0] and not sample.text(name).is_unique]:
            findings.warn(f"The submission keeps the values that {sample.name} has for {some_of(others)}.")
        return own
    asked = [name for name in names if not listed.find(name)]
    if len(asked) > 1 and asked[0] == names[0] and not sample.find(id_column or ""):
        asked = asked[1:] if sample.text(names[0]).is_unique else asked  # an id that only the sample has
    if not asked or (len(targets) > 1 and len(asked) != len(targets)):
        wanted = some_of(targets)
        raise DsrayError(f"{sample.name} has no column for each prediction of {wanted}. Check --sample and --target.")
    return asked


def find_form(
    asked: pd.DataFrame | None, targets: list[str], objective: Objective, options: TaskOptions, findings: Findings
) -> Form:
    problem, classes, metric = objective.problem, objective.classes, objective.metric
    columns = targets if asked is None else list(asked.columns)
    given = [] if asked is None else [label for label in asked.iloc[:, 0].unique()[:2000] if label]
    if problem in ("regression", "text"):
        if options.submit:
            raise DsrayError(f"The option submit is for classes, and this problem is {problem}. Leave it out.")
        if len(columns) != len(targets):
            raise DsrayError(f"The sample has {len(columns)} columns for one value. Check --target and --problem.")
        form = Form(problem=problem, columns=columns, least=0 if metric.name == "rmsle" else None)
        what, source = "texts" if problem == "text" else "values", "the problem"
    elif metric.top and len(columns) == 1 and options.submit != "probabilities":
        form = Form(problem=problem, columns=columns, labels=[classes], separator=" ", top=metric.top)
        what, source = f"the {metric.top} likeliest labels", "the metric"
    elif problem == "multilabel":
        what, source = _kind(problem, given, asked is not None, objective, options)
        form = _multilabel_form(columns, asked is not None, given, what == "labels", objective)
    elif len(columns) > 1:
        if options.submit == "labels" or problem == "ordinal":
            raise DsrayError("The sample asks for each class's probability. Check --metric, --problem and submit.")
        form = Form(problem=problem, columns=_column_per_class(columns, classes, targets[0]))
        what, source = "each class's probability", "the sample's columns"
    else:
        what, source = _kind(problem, given, asked is not None, objective, options)
        if what == "labels":
            form = Form(problem=problem, columns=columns, labels=[_spelled_like(given, classes)])
        elif problem == "binary":
            form, what = Form(problem=problem, columns=columns), f"the probability of {classes[1]!r}"
        elif problem == "multiclass" and asked is None:
            form, what = Form(problem=problem, columns=classes), "each class's probability"
        else:
            raise DsrayError(f"One column can't hold the probabilities of {len(classes)} classes. Set submit=labels.")
    if asked is not None:
        form = form.with_unseen([name for name in columns if name not in form.columns], len(objective.labels))
    findings.add("submission", f"{what} in {some_of(form.columns)}", source)
    return form


def with_other_classes(form: Form, sample: Table, test: Table, targets: int, trained_rows: int) -> Form:
    """Where each class has a target column of its own, the sample's other columns of fillers are classes too."""
    if targets == 1 or form.problem != "multiclass":
        return form
    others = (name for name in sample.frame if name not in form.columns and not test.find(name))
    return form.with_unseen(
        [
            name
            for name in others
            if sample.text(name).str.fullmatch(r"1(\.0*)?|0?\.?\d*").all() and sample.text(name).nunique() == 1
        ],
        trained_rows,
    )


def _multilabel_form(columns: list[str], sampled: bool, given: list[str], decided: bool, objective: Objective) -> Form:
    names = objective.classes
    if len(columns) == 1 and (decided or sampled):
        return Form(problem="multilabel", columns=columns, labels=[names], separator=objective.separator)
    if objective.spellings is None:
        columns = _column_per_class(columns, names, "the labels") if sampled else names
    pairs = objective.spellings or [["0", "1"]] * len(names)
    return Form(
        problem="multilabel", columns=columns, labels=[_spelled_like(given, p) for p in pairs] if decided else None
    )


def _kind(
    problem: Problem, given: list[str], sampled: bool, objective: Objective, options: TaskOptions
) -> tuple[str, str]:
    if options.submit:
        return options.submit, FROM_OPTION
    wordy = bool(given) and pd.to_numeric(pd.Series(given).str.replace(",", "."), errors="coerce").isna().all()
    one_for_many = problem in ("multiclass", "ordinal")
    if objective.metric.reads == "probabilities" and sampled and (one_for_many or (wordy and options.metric)):
        return "labels", "the sample"
    return objective.metric.reads, "the metric"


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
