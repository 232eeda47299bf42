"""Takes rows from long tables quickly."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

ENOUGH_ROWS = 400_000  # to infer from. Even of 50 million, they hold thousands of any pairs that there are.


@functools.lru_cache(4)
def sample_of(rows: int, most: int = ENOUGH_ROWS) -> np.ndarray | slice:
    """Return the places of all rows, or of a random sample if there are more than `most`."""
    return slice(None) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def in_order(table: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    """Return a table's rows in this order. A long one's columns are copied side by side."""
    if len(order) <= ENOUGH_ROWS:
        return table.take(order).reset_index(drop=True)
    with ThreadPoolExecutor(4) as threads:
        columns = threads.map(lambda name: table[name].array.take(order), table)
        return pd.DataFrame(dict(zip(table, columns, strict=True)), copy=False)
