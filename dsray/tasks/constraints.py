"""Checks the constraints that a user puts on the model."""

import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.tables import Table
from dsray.problems import ProblemKind
from dsray.tasks.roles import named_column


def monotone_columns(
    features: pd.DataFrame, kind: ProblemKind, is_forecast: bool, options: TaskOptions, findings: Findings
) -> dict[str, int]:
    """Return the direction of each monotone column, under the name that it has among the features."""
    if not options.monotone:
        return {}
    if is_forecast or kind.name == "multiclass" or not kind.is_numeric:
        what = "a forecast" if is_forecast else kind.name
        raise DsrayError(f"The option monotone needs a prediction that can rise or fall, and this problem is {what}.")
    table = Table("The table of features", features)
    found = {named_column(table, name, "set monotone"): int(way) for name, way in options.monotone.items()}
    if other := next((name for name in found if features[name].dtype.kind != "f"), None):
        raise DsrayError(f"The option monotone needs columns of numbers, and {other!r} is none.")
    ways = ", ".join(f"{'rises' if way > 0 else 'falls'} with {name}" for name, way in found.items())
    findings.add("monotone", ways, FROM_OPTION)
    return found
