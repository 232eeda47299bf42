"""Writes a benchmark into MLflow: a run, one for each solver within it, and one for each cell within those."""

import hashlib
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from dsray.core.utils import offline

_BENCH_TAG, _CELL_TAG = "dsray.bench", "dsray.cell"


class BenchLog:
    def __init__(self, uri: str, folder: Path) -> None:
        os.environ.update(offline.MLFLOW)
        logging.disable(logging.INFO)
        from dsray.tracking.store import open_store, tagged_runs

        self._client, self._experiment = open_store(uri, "dsray-bench", folder / "cells")
        self._mark = hashlib.sha256(bytes(folder)).hexdigest()[:16]
        runs = tagged_runs(self._client, self._experiment, _BENCH_TAG, self._mark)
        self._runs = {run.data.tags[_CELL_TAG]: run.info.run_id for run in runs}
        self._parent = self._run("", folder.name, {})

    def add_cell(
        self,
        key: str,
        solver: str,
        params: Mapping[str, object],
        metrics: Mapping[str, float | None],
        curve: Sequence[tuple[float, float]],
    ) -> None:
        from dsray.tracking.store import PARENT_TAG, log, points

        now, steps = time.time(), [] if key in self._runs else list(curve)
        logged = [point for at, score in steps for point in points({"score_by_second": score}, now, round(at))]
        logged += points({name: value for name, value in metrics.items() if value is not None}, now)
        run_id = self._run(key, key, {PARENT_TAG: self._solver(solver)})
        log(self._client, run_id, logged[-900:], params)
        self._client.set_terminated(run_id)

    def add_solver(self, solver: str, metrics: Mapping[str, float]) -> None:
        """Log its totals. All solvers' have the same names, so the dashboard can chart them side by side."""
        from dsray.tracking.store import log, points

        log(self._client, run_id := self._solver(solver), points(metrics, time.time()), {"solver": solver})
        self._client.set_terminated(run_id)

    def close(self, metrics: Mapping[str, float], files: Sequence[Path]) -> None:
        for name, value in metrics.items():
            self._client.log_metric(self._parent, name.replace("+", "_"), value)
        for file in files:
            self._client.log_artifact(self._parent, str(file))
        self._client.set_terminated(self._parent)

    def _solver(self, solver: str) -> str:
        from dsray.tracking.store import PARENT_TAG

        return self._run(solver, solver, {PARENT_TAG: self._parent})

    def _run(self, key: str, name: str, tags: dict[str, str]) -> str:
        if key not in self._runs:
            tags = tags | {_BENCH_TAG: self._mark, _CELL_TAG: key}
            self._runs[key] = self._client.create_run(self._experiment, tags=tags, run_name=name[:200]).info.run_id
        return str(self._runs[key])
