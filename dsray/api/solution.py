"""What `python best_solution.py` does."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dsray.core.code.needs import read_needs
from dsray.core.code.space import complete_params, read_space
from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.core.periods import time_order
from dsray.core.utils.own_files import check_output
from dsray.data.findings import Findings
from dsray.data.media.files import MediaFile
from dsray.data.media.store import place_media, rename_media, stored_media
from dsray.engine.tables.jobs import fit_job, rows_of
from dsray.journal.folder import RunFolder
from dsray.predictor.card import LOOKUPS, find_model, read_card
from dsray.predictor.rows import find_files, lay_out, prepare, read_new_rows
from dsray.predictor.sides import bring_up_to_date, read_lookups
from dsray.problems.dataset import with_paths
from dsray.results.table_files import check_out, write_table
from dsray.sandbox.context import Context
from dsray.sandbox.embedding import embedding_fit
from dsray.sandbox.side_rows import SIDE_ROWS
from dsray.tasks.task import Task
from dsray.workers.shares import local_gpus


def run_solution(file: str, fit: Callable[..., Any]) -> None:
    """Run a best_solution.py as a command: train `fit` on all of its run's rows, in this process, and predict."""
    parser = argparse.ArgumentParser(description="Train this solution on all of its run's rows, and predict.")
    parser.add_argument(
        "rows", nargs="?", type=Path, help="The table, or the media, to predict. By default, the run's test rows."
    )
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="By default, predictions.csv.")
    parser.add_argument("--run", type=Path, default=Path(file).parent, help="The run folder, if this file has moved.")
    given = parser.parse_args()
    try:
        check_output(check_out(given.out))
        _train_and_predict(Path(file), fit, RunFolder(given.run), given.rows, given.out)
    except DsrayError as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {given.out}")


def _train_and_predict(file: Path, fit: Callable[..., Any], run: RunFolder, rows: Path | None, out: Path) -> None:
    if not run.has_table:
        raise DsrayError(f"{run.path} is not this solution's run folder. Name that with --run.")
    task, card, findings = Task.load(run.task), read_card(find_model(run.path)), Findings()
    if rows is None and not task.has_test:
        raise DsrayError(f"The run had no test table. Name the rows to predict: python {file.name} ROWS")
    table, features, files = None, task.dataset.test, dict[str, MediaFile]()
    if rows:
        table, index = read_new_rows(rows, task.spec, TaskOptions())
        sides = bring_up_to_date(task.spec, read_lookups(run.task / LOOKUPS, task.spec), {}, TaskOptions(), findings)
        features = prepare(table, task.spec, sides, TaskOptions(), findings)
        features, found = find_files(table, features, task.spec, index, findings)
        (features,), files = rename_media([features], task.spec.media, found)
    for message in findings.warnings:
        print(f"Warning: {message}", file=sys.stderr)
    params, needs = complete_params(read_space(code := file.read_text(encoding="utf-8")), {}), read_needs(code)
    if needs.embedding:
        fit = embedding_fit(fit, fit.__globals__["embed"])
    job = fit_job(task, file.name, "", params, rows_of(task, None), seed=0, limit=0, keep_model=False)
    with tempfile.TemporaryDirectory(prefix="dsray-") as scratch:
        known, new, data = Path(scratch, "media"), Path(scratch, "new media"), task.dataset
        known.mkdir()
        for name, path in stored_media(run.task).items():
            (known / name).symlink_to(path.absolute())
        if table and data.media:
            place_media(files, new)
        data = replace(
            data, train=with_paths(data.train, data.media, known), test=with_paths(data.test, data.media, known)
        )
        features = with_paths(features, data.media, new if table else known)
        gpu = needs.gpu and local_gpus() > 0
        context = Context._of(job, data, os.cpu_count() or 1, Path(scratch), run.task / "side", None, gpu)
        SIDE_ROWS.open(data.dated, {join.name: run.task / LOOKUPS / f"{join.name}.arrow" for join in data.dated})
        predict = SIDE_ROWS.around(SIDE_ROWS.around(fit)(data.train.copy(), job.labels.copy(), context))
        order = time_order(features, data.time_columns)
        predicted = predict(features.take(order).reset_index(drop=True))
        predicted = task.spec.kind.check(predicted, len(features))[np.argsort(order)]
    predicted, rule = card.adjustment.apply(predicted), card.decision_rule
    if table:
        write_table(lay_out(table, task.spec, predicted, rule, probabilities=False), out)
    else:
        write_table(task.submission(predicted, rule), out, is_submission=True)
