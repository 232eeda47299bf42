"""Recognises the row of totals that ends many spreadsheets."""

import contextlib
import re
from dataclasses import replace

import numpy as np

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.tables import Table
from dsray.data.typed_reader import TypedReader

_LABEL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


def without_totals(table: Table, options: TaskOptions) -> Table:
    """Drop the last row if its numbers are the sums of the rows above. `Total` can also be a category."""
    if len(table.frame) < 3:
        return table
    last = Table(table.name, table.frame[-2:].reset_index(drop=True))
    before, first = last.text(last.frame.columns[0])
    is_labelled = any(_LABEL.fullmatch(last.text(name)[1]) for name in last.frame.columns[:3])
    if not (is_labelled or (before[:1].isdigit() and not first[:1].isdigit()) or (before and not first)):
        return table
    reader, sums, others = TypedReader(table, options), 0, 0
    for name in table.frame:
        with contextlib.suppress(DsrayError):  # an unclear column is reported if it is used
            if last.text(name)[1] and reader.kind(name) == "number":
                numbers = reader.numbers(name)
                stated, above = numbers.iloc[-1], numbers.iloc[:-1]
                is_sum = _is_rounded(stated, above.sum()) and (above.any() or is_labelled)
                sums += is_sum
                others += not (is_sum or np.isnan(stated) or _is_rounded(stated, above.mean()))
    if sums < (1 if is_labelled else 2) or others > (sums if is_labelled else 0):
        return table
    return replace(table, frame=table.frame[:-1].infer_objects())


def _is_rounded(stated: float, exact: float) -> bool:
    """Return whether a total matches a sum but for rounding, of the total or of the rows above."""
    return bool(np.isclose(stated, exact, rtol=1e-3, atol=0.005) or (abs(exact) > 100 and stated == round(exact)))
