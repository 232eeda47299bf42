"""Predicts a long table a part at a time, on this machine or on a cluster."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.options import TaskOptions
from dsray.data.findings import Findings
from dsray.data.formats import read_table_parts
from dsray.data.large_csv import Irregular
from dsray.data.tables import Table
from dsray.predictor.card import ModelCard
from dsray.predictor.rows import prepare, row_ids

_CELLS, _FEWEST_ROWS = 2_000_000, 1000  # in a part

Start = Callable[[pd.DataFrame], Future[np.ndarray]]  # begins to predict some rows of features


def can_be_divided(card: ModelCard) -> bool:
    """Return whether a model reads nothing but each row. Format 1 didn't record whether one reads earlier rows."""
    return card.format > 1 and not (card.task.series or card.task.media or card.task.joins)


def part_rows(card: ModelCard) -> int:
    return max(_FEWEST_ROWS, _CELLS // len(card.task.columns))


def parts_of_file(path: Path, card: ModelCard, options: TaskOptions) -> Iterator[Table]:
    """Yield a large file's parts. Raise Irregular if it has to be read whole."""
    exact, rows = [*card.task.header, *(one.name for one in card.task.columns if one.kind != "number")], 0
    for part in read_table_parts(path, options, part_rows(card), exact):
        rows += len(part.frame)
        if part.row_number(len(part.frame) - 1) != rows and not row_ids(part, card.task):  # blank rows count
            raise Irregular
        yield part


def parts_of_table(table: Table, rows: int) -> Iterator[Table]:
    for start in range(0, len(table.frame), rows):
        frame = table.frame[start : start + rows].reset_index(drop=True)
        yield replace(table, frame=frame, row_numbers=table.row_number(np.arange(len(frame)) + start))


def predict_parts(
    parts: Iterable[Table],
    card: ModelCard,
    start: Start,
    ahead: Callable[[], int],
    options: TaskOptions,
    findings: Findings,
) -> Iterator[tuple[Table, pd.DataFrame, np.ndarray]]:
    """Yield each part with its features and predictions, in order. `ahead` says how many may be in work at once."""
    in_work: deque[tuple[Table, pd.DataFrame, Future[np.ndarray]]] = deque()
    warned: dict[str, tuple[str, int]] = {}
    count = 0
    for count, part in enumerate(parts, 1):  # noqa: B007
        features = prepare(part, card.task, (), options, own := Findings())
        for warning in own.warnings:  # one of each kind
            warned.setdefault(re.sub(r"[\d,]+|such as .*", "", warning), (warning, part.row_number(len(features) - 1)))
        in_work.append((part, features, start(features)))
        while len(in_work) >= ahead():
            part, features, predicted = in_work.popleft()
            yield part, features, predicted.result()
    yield from ((part, features, predicted.result()) for part, features, predicted in in_work)
    for warning, last in warned.values():
        findings.warn(warning if count == 1 else f"Up to row {last:,}: {warning}")
