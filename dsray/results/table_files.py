"""Writes tables of predictions to the files that a user names."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from dsray.core.errors import DsrayError
from dsray.core.utils.own_files import write_output

if TYPE_CHECKING:
    import pandas as pd

_OUT_TYPES = (".csv", ".tsv", ".jsonl", ".parquet")
_FORMULA = re.compile(r"\s*(?:[=@]|[-+].*[(|!])")  # a sign alone is harmless, as in -5 or +1


def check_out(path: Path) -> Path:
    if path.suffix.lower() not in _OUT_TYPES or path.is_dir():
        raise DsrayError(f"Can't write predictions to {path}. Give a file that ends in {', '.join(_OUT_TYPES)}.")
    return path


def write_table(table: pd.DataFrame, path: Path, *, is_submission: bool = False) -> None:
    """Write a table in the format of the path. A submission's cells are written exactly, as a grader reads them."""
    match kind := path.suffix.lower():
        case ".parquet":
            content = table.to_parquet(index=False)
        case ".jsonl":
            content = table.to_json(orient="records", lines=True, double_precision=15, force_ascii=False)
        case _:
            table = table if is_submission else without_formulas(table)
            content = table.to_csv(index=False, lineterminator="\n", sep="\t" if kind == ".tsv" else ",")
    write_output(path, content)


def without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before each text that a spreadsheet would take for a formula."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    texts = table.select_dtypes(["str", "object"]).items()
    suspects = (name for name, cells in texts if cells.dtype == object or cells.str.contains("[=@(|!]").any())
    safe = table.assign(**{name: table[name].map(as_text) for name in suspects})
    safe = safe.rename(columns=as_text)
    if list(safe) != list(table) or safe.ne(table).where(table.notna(), False).any(axis=None):
        warnings.warn(
            "Some cells got an apostrophe in front, so that a spreadsheet won't run them as formulas. For the exact "
            "values, write a .parquet or .jsonl file.",
            stacklevel=4,
        )
    return safe
