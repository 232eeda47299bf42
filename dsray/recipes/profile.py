"""The facts about a task that recipes see as `data`."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from dsray.core.options import Problem
from dsray.metrics.catalog import ABSOLUTE_ERRORS
from dsray.problems import KINDS
from dsray.tasks.checks import is_constant
from dsray.tasks.task import Task

_SHORTEST_SEQUENCE = 8


@dataclass(frozen=True)
class Profile:
    problem: Problem
    metric: str
    classes: int
    targets: int
    rows: int
    numbers: int  # this and the next four are counts of columns
    categories: int
    times: int
    texts: int
    id_like: int  # whole numbers that repeat, and so may be codes
    forward_in_time: bool
    grouped: bool
    skewed_target: bool  # never negative, and with a long upper tail
    positive_target: bool
    weighted: bool
    flat: bool  # no column varies, but for media
    gpus: int  # that the run can use
    keys: tuple[str, ...]  # columns that only serve to join side tables
    images: tuple[str, ...]  # this and the next name the columns of files
    sounds: tuple[str, ...]
    sources: tuple[str, ...]  # the columns of text or, for a target that is a text, all of the table's own
    image_side: int  # in pixels, of a typical image
    sound_seconds: float  # which few sounds exceed
    sound_rate: int
    test_rows: int
    folds: int
    seconds: float | None  # the run's time limit
    text_length: int  # characters in a row's texts together, which few rows exceed
    target_length: int  # likewise, for a target that is a text
    signals: tuple[str, ...] = ()  # the columns that name files of signals
    sequences: tuple[str, ...] = ()  # the columns whose cells list numbers
    sequence_length: int = 0  # of a typical one
    dicom: bool = False  # whether any image is in a DICOM file
    span_source: str = ""  # the column that a text target is cut from
    feature_sets: dict[str, int] = field(default_factory=dict)  # how many further side tables' features each has
    monotone: dict[str, int] = field(default_factory=dict)
    series: int = 0  # how many there are to forecast. The rest are 0 for any other task.
    length: int = 0  # steps, of a typical series' history
    season: int = 0
    reach: int = 0  # steps ahead, of the last forecast
    step_days: float = 0.0  # 0 where times are plain numbers
    covariates: int = 0  # columns that are known ahead
    zeros: float = 0.0  # their share of the target

    @property
    def media(self) -> tuple[str, ...]:
        return self.images + self.sounds + self.signals

    @property
    def numeric(self) -> bool:
        """Whether the predictions are numbers, and not texts, masks or boxes."""
        return KINDS[self.problem].target_type != "texts"

    @property
    def regions(self) -> bool:
        """Whether the targets are masks or boxes."""
        return self.problem in ("masks", "boxes")

    @property
    def has_wider_sets(self) -> bool:
        return bool(self.feature_sets)

    @property
    def ordinary(self) -> bool:
        """Whether it is a table of only numbers, categories and times, such as the portfolio was learned on."""
        return (
            self.tabular
            and self.problem not in ("ranking", "survival")
            and not (self.texts or self.media or self.sequences or self.series or self.monotone or self.flat)
        )

    @property
    def shape(self) -> tuple[float, ...]:
        """What the portfolio compares tasks by. A difference of 1 is a large one."""
        sizes = math.log(self.rows, 3), math.log(self.columns, 5), math.log(self.outputs, 4)
        shares = 2 * (self.categories + self.times) / self.columns, self.id_like / self.columns
        return *sizes, *shares, float(self.classifies), float(self.absolute)

    @property
    def tabular(self) -> bool:
        """Whether a model of the table's own columns has something to read, and numbers or classes to predict."""
        return KINDS[self.problem].fitted_as is not None and self.columns > 0 and not (self.media and self.flat)

    @property
    def mixed(self) -> bool:
        """Whether there are numbers, categories or times to go with any media or texts."""
        return self.tabular and self.columns > self.texts

    @property
    def files(self) -> int:
        return (self.rows + self.test_rows) * len(self.media)

    @property
    def constant(self) -> bool:
        return self.flat and not self.media and KINDS[self.problem].fitted_as is not None

    @property
    def classifies(self) -> bool:
        """Whether a model must give probabilities. Ratings are fitted as values."""
        return KINDS[self.problem].fitted_as == "classes"

    @property
    def absolute(self) -> bool:
        """Whether the metric counts errors unsquared."""
        return self.metric.partition("@")[0] in ABSOLUTE_ERRORS

    @property
    def quantile(self) -> float | None:
        """The quantile to predict, if the metric is a pinball loss."""
        return float(self.metric.removeprefix("pinball@")) if self.metric.startswith("pinball@") else None

    @property
    def columns(self) -> int:
        return self.numbers + self.categories + self.times + self.texts

    @property
    def outputs(self) -> int:
        """How many values a model has to fit for each row and target."""
        return math.prod(KINDS[self.problem](self.classes).shape(1))


def profile_of(task: Task, gpus: int = 0, seconds: float | None = None) -> Profile:
    train, writes, media = task.features, not task.kind.is_numeric, task.spec.media
    labels = np.zeros(1) if writes else task.labels
    wordy = [name for name, kind in train.dtypes.items() if types.is_string_dtype(kind)]
    sequences = [] if writes else [name for name in wordy if _lists_numbers(train[name])]
    wordy = [name for name in wordy if name not in sequences]
    texts, sizes = [train[name].head(2000).str.len() for name in wordy], task.spec.media_sizes
    numbers = train.select_dtypes("number").head(20_000)
    distinct = numbers.nunique()
    centred = (labels - labels.mean(axis=0)) / (labels.std(axis=0) + 1e-300)
    return Profile(
        problem=task.dataset.kind.name,
        metric=task.spec.trained_for,
        monotone=task.spec.monotone,
        classes=task.kind.classes,
        targets=task.kind.targets,
        rows=len(train),
        numbers=numbers.shape[1],
        categories=train.select_dtypes("category").shape[1],
        times=sum(map(types.is_datetime64_any_dtype, train.dtypes)),
        texts=len(texts),
        id_like=int(((numbers.fillna(0) % 1 == 0).all() & (distinct > 2) & (distinct <= len(numbers) / 4)).sum()),
        forward_in_time=task.dataset.splitter.times is not None,
        grouped=task.dataset.splitter.groups is not None,
        skewed_target=task.kind.target_type == "numbers"
        and task.spec.problem != "survival"
        and bool(labels.min() >= 0 and (centred**3).mean() > 0.5),
        positive_target=bool(labels.min() > 0),
        weighted=task.weights is not None,
        gpus=gpus,
        flat=is_constant(train),
        keys=task.spec.keys,
        feature_sets={name: len(columns) for name, columns in task.dataset.feature_sets.items()},
        images=tuple(name for name in media if media[name] == "image"),
        sounds=tuple(name for name in media if media[name] == "audio"),
        signals=tuple(name for name in media if media[name] == "signal"),
        sequences=tuple(sequences),
        sequence_length=max((int(train[name].head(200).str.count(";").median()) + 1 for name in sequences), default=0),
        dicom=sizes.has_dicom,
        span_source=_span_source(train[wordy], task.labels) if task.spec.problem == "text" else "",
        sources=tuple(train if writes else wordy),
        image_side=round((sizes.width * sizes.height) ** 0.5),
        sound_seconds=sizes.seconds,
        sound_rate=sizes.rate,
        test_rows=len(task.dataset.test),
        folds=len(task.folds),
        seconds=seconds,
        text_length=int(np.nanquantile(sum(texts), 0.95)) if texts else 0,
        target_length=int(np.quantile([len(text) for text in task.labels[:2000]], 0.99)) if writes else 0,
        **_series_facts(task),
    )


def _lists_numbers(cells: pd.Series) -> bool:
    """Return whether cells hold measurements, as an array in JSON or Parquet does. Whole numbers may be codes."""
    lists = cells.head(200).dropna().str[:2000].str.split(";")
    values = pd.to_numeric(lists[lists.str.len() >= _SHORTEST_SEQUENCE].str[:-1].explode(), errors="coerce")
    return bool((lists.str.len() >= _SHORTEST_SEQUENCE).mean() > 0.8 and (values % 1 > 0).mean() > 0.3)


def _span_source(texts: pd.DataFrame, targets: np.ndarray) -> str:
    """Return the column that holds nearly every target, and mostly more words than that."""
    for name, cells in texts.head(500).fillna("").items():
        pairs = list(zip(cells, targets, strict=False))
        is_longer = np.mean([len(cell.split()) > len(target.split()) for cell, target in pairs]) > 0.3
        if is_longer and np.mean([target in cell for cell, target in pairs]) > 0.8:
            return str(name)
    return ""


def _series_facts(task: Task) -> dict[str, Any]:
    series, ids = task.spec.series, task.dataset.splitter.groups
    if series is None or ids is None:
        return {}
    lengths = np.bincount(ids)
    return {
        "series": int(np.count_nonzero(lengths)),
        "length": int(np.median(lengths[lengths > 0])),
        "season": series.season,
        "reach": series.reach,
        "step_days": series.step.days or 0.0,
        "covariates": len(series.known),
        "zeros": round(float((task.labels == 0).mean()), 3),
    }
