"""What crosses from the driver to a worker, and back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # actors pass these through, and start faster without the imports
    import numpy as np
    import pandas as pd

    from dsray.core.code.needs import Needs
    from dsray.core.code.space import Param
    from dsray.core.node import FailureKind

Device = Literal["cpu", "gpu"]  # what a worker computes on
DEVICES: tuple[Device, ...] = ("cpu", "gpu")


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    name: str
    code: str
    needs: Needs
    time_limit: float
    most_bytes: int  # of output
    finish_by: float | None = None  # on the driver's monotonic clock; shortens `context.seconds_left`


@dataclass(frozen=True, eq=False, kw_only=True)
class FitJob(Job):
    """One call of a candidate's `fit`. The only labels in it are those of its training rows.

    Its output is float64 predictions, or packed texts, for the held-out rows and then the test rows. Those for
    its last `training_sample` training rows follow, if the candidate can predict them.
    """

    params: dict[str, Param]
    seed: int
    train_rows: np.ndarray
    labels: np.ndarray
    held_rows: np.ndarray
    weights: np.ndarray | None = None
    past: pd.DataFrame | None = None  # for a forecast, the training rows' columns that only the history has
    predicts_test: bool = True
    keep_model: bool = False
    leaves_model: bool = False  # a large one stays on its machine, until the driver fetches it
    times_predict: bool = False
    training_sample: int = 0
    embed_limit: float = 0.0  # seconds for its EmbedJob, if that may take longer than a fold


@dataclass(frozen=True, eq=False, kw_only=True)
class EmbedJob(Job):
    """One call of a candidate's `embed`, on all rows. It has no labels, so any later job may read its output.

    That is a float32 array in NumPy's format, of the training rows and then the test rows.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class PermuteJob(Job):
    """A saved model's predictions for some training rows, and then with each group of columns from `donors`."""

    model: bytes
    rows: np.ndarray
    donors: np.ndarray
    groups: list[list[str]]


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictJob(Job):
    """Some saved models' predictions for new rows, one model after the other."""

    models: list[str]  # among the pool's files
    rows: pd.DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class ScriptJob(Job):
    """A free script. Its output is its submission's file name, a newline, and the file's content."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbeJob(Job):
    """A module that is only imported, as a candidate's is, to show that it can be."""


@dataclass(frozen=True)
class JobResult:
    seconds: float
    log: str = ""
    output: bytes = b""  # not yet checked
    failure: tuple[FailureKind, str] | None = None
    worker: int | None = None
    gpu_seconds: float = 0.0  # of a whole GPU
    embed_seconds: float = 0.0  # of `seconds`, in imports, in fetching weights, and in making or awaiting the embedding
    model: bytes = b""  # a pickle from the candidate, which only a confined process may load
    model_bytes: int = 0
    fetch_model: Callable[[], bytes] | None = None  # where it was left. It raises ConnectionError if that is lost.
    predict_seconds: float | None = None  # for 1,000 rows
    workspace: dict[str, bytes] = field(default_factory=dict)  # scratch files, where they are to be kept
