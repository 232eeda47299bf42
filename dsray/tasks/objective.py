"""What is to be learned and how it is judged: the encoded target, its kind of problem and its metric."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.labels import Target
from dsray.metrics.catalog import Metric
from dsray.problems import KINDS, ProblemKind
from dsray.problems.base import EncodedTarget, Given
from dsray.tasks.own_metric import OwnMetric, is_own, try_out
from dsray.tasks.problem import find_problem

_OPTIONS_FOR = {
    "positive_label": "two classes or survival",
    "class_order": "three classes or more",
    "submit": "classes",
}


@dataclass(frozen=True)
class Objective:
    kind: ProblemKind
    target: EncodedTarget
    metric: Metric
    own_metric: OwnMetric | None

    @property
    def labels(self) -> np.ndarray:
        return self.target.labels


def find_objective(given: Given, weighted: bool) -> Objective:
    options, description, own = given.options, given.description, None
    if is_own(options.metric):
        given = replace(given, description="", options=options.model_copy(update={"metric": None}))
    elif options.direction:
        raise DsrayError("The option direction is for a metric of your own, or for free scripts. Leave it out.")
    if merged := _as_one_target(given, weighted):
        given = replace(given, targets=[merged])
    problem, metric, source = find_problem(given, weighted)
    for name, purpose in _OPTIONS_FOR.items():
        if getattr(options, name) and name not in KINDS[problem].own_options:
            raise DsrayError(f"The option {name} is for {purpose}, and this problem is {problem}. Leave it out.")
    target = KINDS[problem].encode(replace(given, description=description), metric)
    kind = KINDS[problem].sized_for(target.classes, [column.name for column in given.targets])
    if is_own(options.metric):
        own = try_out(target.truth, given.targets[0].rows, kind, weighted, options, given.findings)
        metric, source = own.metric, f"{FROM_OPTION}; it reads {own.spec.reads}"
        if not options.direction:
            source += ", and a trial showed its direction"
        source += f"; recipes train for {own.spec.like}, which ranks alike" if own.spec.like else ""
    given.findings.add("metric", f"{metric.name}, {metric.direction}", source)
    return Objective(kind, target, metric, own)


def _as_one_target(given: Given, weighted: bool) -> Target | None:
    """Merge columns with a single 1 in each row into one target, if log loss or the user says that they are classes."""
    targets, problem = given.targets, given.options.problem
    if len(targets) < 2 or any(target.numbers is None for target in targets):
        return None
    marks = np.column_stack([np.asarray(target.numbers) for target in targets])
    if not (np.isin(marks, (0, 1)).all() and (marks.sum(axis=1) == 1).all()):
        return None
    if problem is None and find_problem(replace(given, findings=Findings()), weighted)[1].name == "logloss":
        problem = "multiclass"
    if problem != "multiclass":
        return None
    names = np.array([target.name for target in targets])
    return Target("class", targets[0].rows, pd.Series(names[marks.argmax(axis=1)]), None)
