"""A saved winner, loaded."""

import contextlib
import functools
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.core.utils.files import write_durably
from dsray.core.utils.threads import in_background
from dsray.data.findings import Findings
from dsray.data.large_csv import Irregular
from dsray.data.sources import Source
from dsray.data.tables import Table
from dsray.predictor.batch import Batch, BatchReader, Rows, SideTables, as_source, reading_options
from dsray.predictor.card import LOOKUPS, ModelCard, find_model, read_card
from dsray.predictor.evaluation import evaluate, labelled_rows
from dsray.predictor.explanations import Explanation, background_rows, explain
from dsray.predictor.parts import Start, can_be_divided, part_rows, parts_of_file, parts_of_table, predict_parts
from dsray.predictor.rows import check_threshold, intervals, labelling_form, lay_out, read_new_rows
from dsray.predictor.runner import NeedsAllRows, Runner
from dsray.predictor.sides import read_lookups
from dsray.predictor.training import Training
from dsray.sandbox.confinement.landlock import landlock_works
from dsray.scoring.bands import SeriesFacts, series_facts
from dsray.tasks.series.ends import SERIES_ENDS, series_ends
from dsray.tasks.task import TaskSpec

_Layout = Callable[[Table, np.ndarray, pd.DataFrame, TaskSpec], pd.DataFrame]


class Predictor:
    """What `load_model` returns. Its models stay loaded, in a confined process, until it is closed or dropped.

    Its pickle holds the whole model folder, training data included.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = find_model(Path(folder).expanduser())
        self._card = read_card(self._folder)
        self._stored_task = Training(self._folder).task
        lookups = read_lookups(self._folder / LOOKUPS, self._card.task)
        self._reader = BatchReader(self._card.task, lookups, self._stored_task)
        self._runner = Runner(self._folder, self._card)
        if not landlock_works():
            warnings.warn("Landlock is missing here, so the model's code runs unconfined.", stacklevel=3)

    def predict(
        self,
        rows: Rows,
        *,
        probabilities: bool = False,
        threshold: float | None = None,
        interval: float | None = None,
        side_tables: SideTables = (),
        history: Source | None = None,
        address: str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict a table's file, a DataFrame, one row as a dict, or a list of those. Return the submission's columns.

        A model of images or sounds also takes one file, or a folder or a zip of them.

        A forecaster takes rows that have the target as newer history, as it does `history`. It is fitted to that, and
        forecasts the other rows, or else its horizon.

        `threshold` gives labels, which are positive above that probability. `interval`, such as 0.9, adds the ends of
        a range that holds that share of the true values.

        `side_tables` bring rows that the run didn't have, and so does a column of lists that is named after one.
        `address` spreads a long table over a Ray cluster.
        `options` say how to read: `decimal`, `day_first`, `encoding`, `sheet`, `media` and `as_of`.
        """
        card, reading, findings = self._card, reading_options(options), Findings()
        check_threshold(card.task, threshold, probabilities)
        rows, is_plain = as_source(rows), can_be_divided(card) and not side_tables and history is None
        if address and not (is_plain and card.task.kind.is_numeric):
            raise DsrayError(
                "Only a model of one table, with numbers or classes as its target, predicts on a cluster. "
                "Leave out --address."
            )

        def answer_for(
            table: Table, predicted: np.ndarray, facts: SeriesFacts | pd.DataFrame, spec: TaskSpec
        ) -> pd.DataFrame:
            answer = lay_out(table, spec, predicted, card.decision_rule, probabilities, threshold)
            if levels := card.task.quantiles:
                answer = answer.join(card.bands[0].table(card.task.targets[0], levels, predicted, facts))
            return answer if interval is None else answer.join(intervals(card, interval, predicted, facts))

        answer, is_given = None, isinstance(rows, pd.DataFrame)
        if is_plain:
            with contextlib.suppress(NeedsAllRows):
                answer = self._in_parts(rows, address, reading, findings, answer_for)
        if answer is None:
            table, index = read_new_rows(rows, card.task, reading)
            batch = self._reader.read(table, index, side_tables, history, reading, findings := Findings())
            facts = self._series_facts(batch, findings) or batch.features
            with self._runner.open(batch) as predict:
                answer = answer_for(batch.table, predict(batch.features), facts, batch.spec)
            is_given &= batch.table is table
        _warn(findings)
        return _as_given(answer, rows, card, threshold is not None) if is_given else answer

    def explain(self, rows: Rows, *, side_tables: SideTables = (), **options: Any) -> pd.DataFrame:
        """Return each row's Shapley contributions, a column for each feature, and then `base_value` and `prediction`.

        The base value and the contributions add up to the prediction. The arguments are those of `predict`.
        """
        explained = self._explain(rows := as_source(rows), side_tables, options)
        table = explained.table()
        return table.set_axis(rows.index[explained.rows]) if isinstance(rows, pd.DataFrame) else table

    def evaluate(self, rows: Rows, *, side_tables: SideTables = (), **options: Any) -> dict[str, Any]:
        """Score rows that have their targets, and say how they differ from the training rows.

        Returns `rows`, `metric`, `score`, the run's own `validation_score`, more `metrics`, and `drift` by column.
        """
        card, reading, findings = self._card, reading_options(options), Findings()
        table, index = read_new_rows(as_source(rows), card.task, reading)
        table, labels = labelled_rows(table, card.task, reading, findings)
        batch = self._reader.read(table, index, side_tables, None, reading, findings)
        self._series_facts(batch, findings)
        with self._runner.open(batch) as predict:
            found = evaluate(card, self._stored_task, table, batch.features, labels, predict(batch.features), findings)
        _warn(findings)
        return found

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Predictor({', '.join(self._card.task.targets)}, by {self._card.winner})"

    def __getstate__(self) -> dict[str, bytes]:
        files = (path.relative_to(self._folder) for path in self._folder.rglob("*") if path.is_file())
        return {str(file): (self._folder / file).read_bytes() for file in files if file.parts[0] != "code"}

    def __setstate__(self, files: dict[str, bytes]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="dsray-"))
        self._own(folder)
        for name, content in files.items():
            write_durably(folder / name, content)
        Predictor.__init__(self, folder)

    def _in_parts(
        self, rows: Source, address: str | None, reading: TaskOptions, findings: Findings, answer_for: _Layout
    ) -> pd.DataFrame:
        """Predict a part at a time. A large file is read that way too, so it need not fit in memory."""
        card = self._card
        with contextlib.ExitStack() as stack:
            start: Start = functools.partial(in_background, self._runner.predict_part)
            ahead = lambda: 2  # noqa: E731 - the next part is read while one is predicted
            if address:
                from dsray.predictor.on_cluster import open_cluster_runner

                cluster = stack.enter_context(open_cluster_runner(address, self._runner.members, card))
                start, ahead = cluster.start, cluster.ahead

            def answers(parts: Iterable[Table]) -> pd.DataFrame:
                done = predict_parts(parts, card, start, ahead, reading, findings)
                laid_out = [answer_for(part, predicted, features, card.task) for part, features, predicted in done]
                return pd.concat(laid_out, ignore_index=True)

            if (
                isinstance(rows, str | os.PathLike)
                and (path := Path(rows).expanduser()).is_file()
                and not reading.media
            ):
                with contextlib.suppress(Irregular):
                    return answers(parts_of_file(path, card, reading))
            return answers(parts_of_table(read_new_rows(rows, card.task, reading)[0], part_rows(card)))

    def _own(self, folder: Path) -> None:
        """Remove a temporary folder when this is dropped."""
        weakref.finalize(self, _remove, folder, os.getpid())

    def _explain(self, rows: Source, side_tables: SideTables, options: dict[str, Any]) -> Explanation:
        card, reading, findings = self._card, reading_options(options), Findings()
        if not card.task.kind.is_numeric:
            raise DsrayError("The model writes texts, masks or boxes, which contributions can't add up to.")
        table, index = read_new_rows(rows, card.task, reading)
        if card.task.series:  # or else they would be taken for history
            table = replace(table, frame=table.frame.drop(columns=list(table.match(card.task.targets).values())))
        batch = self._reader.read(table, index, side_tables, None, reading, findings)
        others, files = background_rows(batch, self._stored_task, findings)
        _warn(findings)
        every = pd.concat([batch.features, others], ignore_index=True)
        with self._runner.open(replace(batch, features=every, files={**batch.files, **files})) as predict:
            return explain(card, batch, others, predict)

    def _series_facts(self, batch: Batch, findings: Findings) -> SeriesFacts | None:
        """Return what a forecast's quantiles depend on, and warn of rows that lie outside its horizon."""
        if not (series := self._card.task.series):
            return None
        rows, newer = batch.features, batch.history
        if rows[list(series.time_columns)].isna().any(axis=None):
            raise DsrayError(f"Some rows have no usable {series.time_columns[0]!r}. A forecast needs each row's time.")
        if newer:
            ends = series_ends(series, newer.X, newer.y, self._card.task.metric)
        else:
            ends = pd.read_feather(self._folder / LOOKUPS / f"{SERIES_ENDS}.arrow")
        origins = ends["last"].reindex(series.ids(rows)).to_numpy() if series.own_ends else ends["last"].max()
        leads = series.steps(rows) - origins
        if count := np.count_nonzero(leads < 1):
            findings.warn(f"{count:,} of the rows lie within the model's history, so their values are no forecasts.")
        if count := np.count_nonzero(leads > series.reach):
            findings.warn(
                f"{count:,} of the rows lie past the {series.reach} steps that the model was tested for. "
                "Give it newer history."
            )
        return series_facts(series, ends, rows)


def _warn(findings: Findings) -> None:
    for message in dict.fromkeys(findings.warnings):
        warnings.warn(message, stacklevel=3)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)


def _as_given(answer: pd.DataFrame, rows: pd.DataFrame, card: ModelCard, at_threshold: bool) -> pd.DataFrame:
    """Give predictions the index and ids of a DataFrame, and make labels such as 3 or True values and not text."""
    form = labelling_form(card.task) if at_threshold else card.task.form
    answer = answer.set_axis(rows.index)
    for name in answer:
        if name in rows and name in card.task.header and name not in form.columns:
            answer[name] = rows[name]
    for name, labels in zip(form.columns, form.labels or [], strict=False):
        if name in answer and form.separator is None and (typed := typed_labels(labels)):
            answer[name] = answer[name].map(typed)
    return answer


def typed_labels(labels: list[str]) -> dict[str, int | bool] | None:
    """Return each label as the Python value that prints like it, if they all have one."""
    if set(labels) == {"True", "False"}:
        return {"True": True, "False": False}
    whole = all(
        label.removeprefix("-").isdecimal() and len(label) < 19 and str(int(label)) == label for label in labels
    )
    return {label: int(label) for label in labels} if whole else None
