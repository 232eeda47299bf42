"""The rows that a run's jobs share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dsray.core.series import SeriesSpec
from dsray.core.splits import Splitter, are_first
from dsray.problems.base import ProblemKind

if TYPE_CHECKING:
    from dsray.data.sides.joins import Join

_LONG = 100_000  # rows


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
    narrow: tuple[str, ...] = ()  # the columns of `train` that are kept in a smaller type than float64

    def narrowed(self) -> "Dataset":
        """Return the same with a long table's numbers in the smallest types that hold them exactly."""
        floats = self.train.select_dtypes("float64") if len(self.train) >= _LONG else {}
        narrow = {name: small for name in floats if (small := _narrowest(floats[name].to_numpy())) is not None}
        if not narrow:
            return self
        columns = {name: narrow.get(name, column) for name, column in self.train.items()}
        return replace(self, train=pd.DataFrame(columns, copy=False), narrow=tuple(narrow))

    def training_rows(self, places: np.ndarray | None = None) -> pd.DataFrame:
        """Return some training rows, or all, in the types that candidates get."""
        rows = self.train
        if places is not None:
            rows = (rows[: len(places)] if are_first(places) else rows.take(places)).reset_index(drop=True)
        return rows.astype(dict.fromkeys(self.narrow, "float64")) if self.narrow else rows

    @property
    def feature_sets(self) -> dict[str, tuple[str, ...]]:
        """The columns of each set of side tables' features that goes beyond the quick one."""
        features = [feature for join in self.dated for feature in join.dated.features if feature.part_of != "quick"]
        sets = sorted({feature.part_of for feature in features}, reverse=True)
        return {name: tuple(feature.name for feature in features if feature.part_of == name) for name in sets}


def _narrowest(values: np.ndarray) -> np.ndarray | None:
    for kind in (np.int8, np.int16, np.float32, np.int32):
        with np.errstate(all="ignore"):
            if all(
                (((small := part.astype(kind)) == part) | np.isnan(small)).all() for part in (values[:1000], values)
            ):
                return small
    return None


def with_paths(rows: pd.DataFrame, media: Iterable[str], folder: Path) -> pd.DataFrame:
    """Turn the names in the media columns into paths in this folder."""
    rows = rows.copy(deep=False)
    for name in media:
        rows[name] = f"{folder}/" + rows[name]
    return rows
