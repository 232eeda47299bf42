"""Makes one table of scikit-learn's `X` and `y`."""

from typing import Any

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError


def as_table(source: Any) -> Any:
    """Return a matrix as a table with the columns `x0` and on. Any other source stays as it is."""
    is_matrix = isinstance(source, np.ndarray) and source.ndim == 2
    return pd.DataFrame(source).add_prefix("x").infer_objects() if is_matrix else source


def with_targets(source: Any, target: Any) -> tuple[Any, Any]:
    """Return a table with the targets' values as columns, and their names. Names are returned as they are."""
    if not isinstance(source, pd.DataFrame) or not isinstance(
        target, list | tuple | np.ndarray | pd.Series | pd.DataFrame
    ):
        return source, target
    if isinstance(target, list | tuple) and (
        len(target) != len(source) or all(name in source for name in map(str, target))
    ):
        return source, target
    if len(target) != len(source):
        raise DsrayError(f"There are {len(source):,} rows and {len(target):,} targets. Give one for each row.")
    values = pd.DataFrame(target).set_axis(source.index)
    if not all(isinstance(name, str) for name in values):
        values = values.set_axis(["y"] if values.shape[1] == 1 else [f"y{n}" for n in range(values.shape[1])], axis=1)
    values = values.rename(columns=lambda name: unused_name(name, source))
    return pd.concat([source, values], axis=1), tuple(values)


def unused_name(name: str, rows: pd.DataFrame) -> str:
    return unused_name(f"{name}_", rows) if name in rows else name
