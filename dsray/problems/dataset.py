"""The rows that a run's jobs share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from dsray.core.series import SeriesSpec
from dsray.core.splits import Splitter
from dsray.problems.base import ProblemKind

if TYPE_CHECKING:
    from dsray.data.sides.joins import Join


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
    dated: tuple["Join", ...] = ()  # the side tables that each row sees up to its own time
    monotone: Mapping[str, int] = field(default_factory=dict)

    @property
    def feature_sets(self) -> dict[str, tuple[str, ...]]:
        """The columns of each set of side tables' features that goes beyond the quick one."""
        features = [feature for join in self.dated for feature in join.dated.features if feature.part_of != "quick"]
        sets = sorted({feature.part_of for feature in features}, reverse=True)
        return {name: tuple(feature.name for feature in features if feature.part_of == name) for name in sets}


def with_paths(rows: pd.DataFrame, media: Iterable[str], folder: Path) -> pd.DataFrame:
    """Turn the names in the media columns into paths in this folder."""
    rows = rows.copy(deep=False)
    for name in media:
        rows[name] = f"{folder}/" + rows[name]
    return rows
