"""What is to be learned and how it is judged: the targets as numbers, their problem and their metric."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import Problem, TaskOptions
from dsray.tasks.class_order import order_classes
from dsray.tasks.findings import FROM_OPTION, Findings
from dsray.tasks.labels import Target, class_keys, label_key, label_separator, positive_class, split_labels
from dsray.tasks.limits import MOST_CLASSES
from dsray.tasks.metrics import ORDINAL_METRICS, Metric
from dsray.tasks.own_metric import OwnMetric, is_own, try_out
from dsray.tasks.problem import find_problem


@dataclass(frozen=True)
class Objective:
    problem: Problem
    metric: Metric
    labels: np.ndarray  # (rows,), or (rows, targets). For a text, the place of each row's in `texts`.
    classes: list[str]  # for a multi-label problem, the labels' names
    spellings: list[list[str]] | None = None  # where each label has a column: its words for absent and present
    separator: str | None = None  # where one column lists the labels
    own: OwnMetric | None = None
    texts: np.ndarray | None = None

    @property
    def truth(self) -> np.ndarray:
        """What candidates learn, and are scored against."""
        return self.labels if self.texts is None else np.asarray(self.texts[self.labels])

    @property
    def class_count(self) -> int:
        return 2 if self.problem == "multilabel" else len(self.classes)


def find_objective(
    targets: Sequence[Target],
    asked: pd.DataFrame | None,
    description: str,
    weighted: bool,
    options: TaskOptions,
    findings: Findings,
) -> Objective:
    own = is_own(options.metric)
    if options.direction and not own:
        raise DsrayError("The option direction is for a metric of your own, or for free scripts. Leave it out.")
    stated, described = (options.model_copy(update={"metric": None}), "") if own else (options, description)
    if merged := _as_one_target(targets, asked, described, weighted, stated):
        targets = [merged]
    problem, metric, source = find_problem(targets, asked, described, weighted, stated, findings)
    if options.positive_label is not None and problem != "binary":
        raise DsrayError(f"The option positive_label is for two classes, and this problem is {problem}. Leave it out.")
    if options.class_order and problem not in ("ordinal", "multiclass"):
        raise DsrayError(f"The option class_order is for three classes or more, and this problem is {problem}.")
    if problem == "regression":
        values = np.column_stack([np.asarray(target.numbers) for target in targets])
        found = Objective(problem, metric, values if len(targets) > 1 else values[:, 0], [])
    elif problem == "text":
        codes, texts = pd.factorize(targets[0].text)
        found = Objective(problem, metric, codes, [], texts=texts.to_numpy(dtype=object))
    elif problem == "multilabel":
        found = _from_columns(targets, metric, options) if len(targets) > 1 else _from_lists(targets[0], metric)
    elif len(targets) > 1:
        raise DsrayError(f"Several targets can be regression or multilabel, but not {problem}. Check --problem.")
    else:
        found = _from_classes(targets[0], problem, metric, asked, description, options, findings)
    if own:
        tried = try_out(found.truth, found.class_count, problem, weighted, options, findings)
        found = replace(found, metric=tried.metric, own=tried)
        source = f"{FROM_OPTION}; it reads {tried.spec.reads}" + ", and a trial showed its direction" * (
            not options.direction
        )
    findings.add("metric", f"{found.metric.name}, {found.metric.direction}", source)
    return found


def _from_classes(
    target: Target,
    problem: Problem,
    metric: Metric,
    asked: pd.DataFrame | None,
    description: str,
    options: TaskOptions,
    findings: Findings,
) -> Objective:
    labels, classes = target.classes()
    ordered, needs_order = classes, problem == "ordinal" or metric.name in ORDINAL_METRICS
    if problem == "binary":
        finds_one_class = metric.beta is not None or metric.name == "average_precision"
        rarer = int(labels.mean() <= 0.5) if finds_one_class else None
        positive, why = positive_class(classes, [] if asked is None else list(asked), description, options, rarer)
        findings.add("positive class", classes[positive], why)
        ordered = classes if positive else classes[::-1]
    elif options.class_order or target.order or (needs_order and target.numbers is None):
        ordered, why = order_classes(target.name, classes, options.class_order, target.order, description)
        findings.add("class order", " < ".join(ordered)[:200], why)
    return Objective(problem, metric, pd.Index(ordered).get_indexer(classes)[labels].astype(np.int64), ordered)


def _as_one_target(
    targets: Sequence[Target], asked: pd.DataFrame | None, description: str, weighted: bool, options: TaskOptions
) -> Target | None:
    """Columns with a single 1 in each row are one target's classes, if log loss or the user says so."""
    if len(targets) < 2 or any(target.numbers is None for target in targets):
        return None
    marks = np.column_stack([np.asarray(target.numbers) for target in targets])
    if not (np.isin(marks, (0, 1)).all() and (marks.sum(axis=1) == 1).all()):
        return None
    if options.problem != "multiclass" and (
        options.problem or find_problem(targets, asked, description, weighted, options, Findings())[1].name != "logloss"
    ):
        return None
    names = np.array([target.name for target in targets])
    return Target("class", targets[0].rows, pd.Series(names[marks.argmax(axis=1)]), None)


def _from_columns(targets: Sequence[Target], metric: Metric, options: TaskOptions) -> Objective:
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
    return Objective("multilabel", metric, labels, [target.name for target in targets], spellings)


def _from_lists(target: Target, metric: Metric) -> Objective:
    separator = str(label_separator(target, insist=True))
    codes, cells = pd.factorize(target.text)
    lists = [split_labels(cell, separator) for cell in cells]
    keys = class_keys(pd.Series([label for listed in lists for label in listed], dtype="str").value_counts())
    names = {keys[label]: label for listed in reversed(lists) for label in listed}
    if not 2 <= len(names) <= MOST_CLASSES:
        raise DsrayError(
            f"{target.name!r} lists {len(names):,} labels, and needs 2 to {MOST_CLASSES:,}. Check --problem."
        )
    places = {key: place for place, key in enumerate(sorted(names))}
    marks = np.zeros((len(cells), len(names)), np.int64)
    for row, listed in enumerate(lists):
        marks[row, [places[keys[label]] for label in listed]] = 1
    spaced = separator != " " and bool(cells.str.contains(f"{separator} ", regex=False).any())
    return Objective("multilabel", metric, marks[codes], [names[key] for key in places], None, separator + " " * spaced)
