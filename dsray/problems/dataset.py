"""The rows that a run's jobs share."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dsray.core.series import SeriesSpec
from dsray.core.splits import Splitter
from dsray.problems.base import ProblemKind


@dataclass(frozen=True)
class Dataset:
    """The training and test rows, without any label."""

    train: pd.DataFrame
    test: pd.DataFrame
    kind: ProblemKind
    metric: str
    splitter: Splitter
    media: tuple[str, ...] = ()  # the columns whose cells name files
    time_columns: tuple[str, ...] = ()
    series: SeriesSpec | None = None


def with_paths(rows: pd.DataFrame, media: Iterable[str], folder: Path) -> pd.DataFrame:
    """Turn the names in the media columns into paths in this folder."""
    rows = rows.copy(deep=False)
    for name in media:
        rows[name] = f"{folder}/" + rows[name]
    return rows
