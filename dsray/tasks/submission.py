"""The submission's layout: which rows and columns it has, and how it spells labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.data.findings import Findings
from dsray.data.tables import Table
from dsray.problems import ProblemKind
from dsray.problems.base import Given
from dsray.problems.form import Form
from dsray.tasks.objective import Objective


@dataclass(frozen=True)
class Layout:
    template: pd.DataFrame  # text, as the sample spells it
    rows: np.ndarray  # for each of its rows, the place of that row's prediction
    form: Form
    kind: ProblemKind

    def fill(self, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        filled = self.template.copy()
        filled[self.form.written] = self.kind.cells(self.form, predicted, rule).take(self.rows).reset_index(drop=True)
        return filled


def asked_columns(
    sample: Table, listed: Table, targets: list[str], id_column: str | None, findings: Findings
) -> list[str]:
    """Return the sample's columns that predictions replace. The others identify its rows."""
    names, own = list(sample.frame.columns), list(sample.match(targets).values())
    if len(own) == len(targets):
        others = [name for name in names if name not in own and not listed.find(name)]
        if others := [name for name in others if name != names[0] and not sample.text(name).is_unique]:
            findings.warn(f"The submission keeps the values that {sample.name} has for {some_of(others)}.")
        return own
    names = names[1:] if names[0] == "Unnamed: 0" and len(names) > 2 else names  # an index that pandas saved
    asked = [name for name in names if not listed.find(name)]
    if len(asked) > 1 and asked[0] == names[0] and not sample.find(id_column or ""):
        asked = asked[1:] if sample.text(names[0]).is_unique else asked  # an id that only the sample has
    if not asked or (len(targets) > 1 and len(asked) != len(targets)):
        wanted = some_of(targets)
        raise DsrayError(f"{sample.name} has no column for each prediction of {wanted}. Check --sample and --target.")
    return asked


def find_form(given: Given, objective: Objective) -> Form:
    columns = [target.name for target in given.targets] if given.asked is None else list(given.asked.columns)
    form, what, source = objective.kind.form(given, columns, objective.target, objective.metric)
    if given.asked is not None:
        form = form.with_unseen([name for name in columns if name not in form.columns], len(objective.labels))
    given.findings.add("submission", f"{what} in {some_of(form.columns)}", source)
    return form


def with_other_classes(form: Form, sample: Table, test: Table, targets: int, trained_rows: int) -> Form:
    """Add the sample's other columns of fillers as classes, where each class has a target column of its own."""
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
