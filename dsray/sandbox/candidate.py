"""Calls a candidate inside a job that is already confined, and writes down what came of it."""

import contextlib
import functools
import importlib.util
import io
import os
import pickle
import random
import re
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd

from dsray.core.code.neighbours import provided_modules
from dsray.core.jobs import FitJob, Job, PermuteJob, PredictJob, ProbeJob, ScriptJob
from dsray.core.utils.strings import first_line, last_line
from dsray.problems import InvalidPredictions
from dsray.problems.dataset import Dataset, with_paths
from dsray.sandbox.context import Context
from dsray.sandbox.downloads.packages import add_to_path
from dsray.sandbox.embedding import Embedded, embedding_fit, vectors_of, with_vectors
from dsray.sandbox.job_files import JobSetup
from dsray.sandbox.other_rows import TOLERANCE, WithHistory, uses_earlier_rows, without_later_rows
from dsray.sandbox.portable import save_for_cpu
from dsray.sandbox.probes import check_monotone, time_to_predict
from dsray.sandbox.refitting import Refittable
from dsray.sandbox.script import ScriptFailed, run_script
from dsray.sandbox.side_rows import SIDE_ROWS

_LONGEST_ERROR = 6000
# As torch, its CUDA libraries, XGBoost and CatBoost word it
_GPU_IS_FULL = re.compile(
    r"(?i:cuda|gpu)[^\n]{0,120}out of memory|cudaErrorMemoryAllocation|CU(BLAS|DNN|FFT)_\w*ALLOC\w*_FAILED"
    r"|Memory allocation error on worker|TOutOfMemoryError|cuda_lib/[^\n]*[Oo]ut of memory"
)
_MEMORY_IS_FULL = re.compile(r"DefaultCPUAllocator: can't allocate|std::bad_alloc")


class Outputs(NamedTuple):
    result: IO[bytes]
    errors: IO[bytes]
    model: IO[bytes]
    timing: IO[bytes]


def call_candidate(job: Job, setup: JobSetup, dataset: Dataset, scratch: Path, outputs: Outputs) -> None:
    output, errors = outputs.result, outputs.errors
    own_id = os.getpid()
    add_to_path(setup.packages)
    try:
        if isinstance(job, ScriptJob):
            outcome = output, run_script(job, scratch, [*setup.files.glob("input/*"), *setup.settings.in_place])
        elif isinstance(job, FitJob):
            outcome = output, _predict(job, setup, _with_media(dataset, setup), scratch, outputs).tobytes()
        elif isinstance(job, PredictJob):
            outcome = output, _predict_new(job, setup, dataset)
        elif isinstance(job, PermuteJob):
            outcome = output, _permute(job, dataset)
        elif isinstance(job, ProbeJob):
            outcome = output, _load(job.code, scratch).__name__.encode()
        else:
            outcome = output, _embed(job, setup, _with_media(dataset, setup), scratch)
    except BaseException as error:  # noqa: BLE001 - whatever a candidate raises is its node's result
        outcome = errors, _describe(error, scratch).encode(errors="replace")
    if os.getpid() == own_id:  # and not a fork that the candidate let return
        outcome[0].write(outcome[1])


def _with_media(dataset: Dataset, setup: JobSetup) -> Dataset:
    train, test = (with_paths(rows, dataset.media, setup.files / "media") for rows in (dataset.train, dataset.test))
    return replace(dataset, train=train, test=test)


def _begin(job: Job, setup: JobSetup, dataset: Dataset, scratch: Path) -> tuple[Any, Context]:
    threads, side = setup.settings.threads, setup.files / "side"
    context = Context._of(job, dataset, threads, scratch, side, setup.deadline, max(len(setup.gpu_ids), int(setup.gpu)))
    random.seed(context.seed)
    np.random.seed(context.seed)
    return _load(job.code, scratch), context


def _embed(job: Job, setup: JobSetup, dataset: Dataset, scratch: Path) -> bytes:
    module, context = _begin(job, setup, dataset, scratch)
    rows = dataset.training_rows()
    rows = pd.concat([rows, dataset.test], ignore_index=True) if len(dataset.test) else rows
    embed = functools.partial(vectors_of, SIDE_ROWS.around(module.embed), context=context)
    times = dataset.splitter.times
    vectors = embed(rows) if times is None else without_later_rows(embed, rows, times, "embed", 10 * TOLERANCE)
    np.save(content := io.BytesIO(), vectors, allow_pickle=False)
    return content.getvalue()


def _permute(job: PermuteJob, dataset: Dataset) -> bytes:
    rows, donors = dataset.training_rows(job.rows), dataset.training_rows(job.donors)
    predict = SIDE_ROWS.around(pickle.loads(job.model))
    every = pd.concat([rows, *(rows.assign(**donors[group]) for group in job.groups)], ignore_index=True)
    return dataset.kind.check(predict(every), len(every)).tobytes()


def _predict_new(job: PredictJob, setup: JobSetup, dataset: Dataset) -> bytes:
    answers, vectors = [], dict[str, Any]()
    for name in job.models:
        model, rows = pickle.loads((setup.files / name).read_bytes()), job.rows.copy(deep=False)
        if isinstance(model.predict if isinstance(model, Embedded) else model, WithHistory):
            raise InvalidPredictions("its predictions depend on earlier rows, so the rows can't be divided")
        predicted = model(rows, vectors) if isinstance(model, Embedded) else model(rows)
        answers.append(dataset.kind.check(predicted, len(rows)).tobytes())
    return b"".join(answers)


def _predict(job: FitJob, setup: JobSetup, dataset: Dataset, scratch: Path, outputs: Outputs) -> np.ndarray:
    own_id = os.getpid()
    vectors = np.load(setup.embeddings, mmap_mode="r", allow_pickle=False) if setup.embeddings else None
    train, held = dataset.training_rows(job.train_rows), dataset.training_rows(job.held_rows)
    if vectors is not None:
        train, held = with_vectors(train, vectors[job.train_rows]), with_vectors(held, vectors[job.held_rows])
        dataset = replace(dataset, test=with_vectors(dataset.test, vectors[len(dataset.train) :]))
    seen = train.tail(job.training_sample).reset_index(drop=True)  # before `fit` can change it
    module, context = _begin(job, setup, dataset, scratch)
    if not callable(fit := getattr(module, "fit", None)):
        raise InvalidPredictions("the module has no function fit(X, y, context)")
    predict = SIDE_ROWS.around(fit)(train, job.labels.copy(), context)
    del train  # predicting may need its memory
    if not callable(predict):
        raise InvalidPredictions(f"fit returned a {type(predict).__name__}; expected a function predict(X)")
    context._read.clear()

    timings = {}  # by the number of rows

    def checked(rows: pd.DataFrame) -> np.ndarray:
        began, given = time.perf_counter(), SIDE_ROWS.around(predict)(rows.copy(deep=False))
        timings[len(rows)] = time.perf_counter() - began
        return dataset.kind.check(given, len(rows))

    is_numeric = dataset.kind.is_numeric
    times = dataset.splitter.times if is_numeric else None
    predicted = []
    if len(held):
        predicted.append(checked(held) if times is None else without_later_rows(checked, held, times[job.held_rows]))
    if len(dataset.test) and job.predicts_test:
        predicted.append(checked(dataset.test))
    last = dataset.test if len(dataset.test) else held
    if dataset.monotone:
        check_monotone(checked, last, dataset.train, dataset.monotone)
    if job.times_predict and os.getpid() == own_id:
        outputs.timing.write(repr(time_to_predict(checked, last, timings)).encode())
    if job.keep_model and os.getpid() == own_id:
        is_plain = dataset.media or (dataset.series and not dataset.series.known) or not (predicted and is_numeric)
        if not is_plain and uses_earlier_rows(checked, last, predicted[-1]):
            predict = WithHistory(predict, dataset.test, tuple(dataset.train), dataset.time_columns)
        context._lighten()
        if vectors is not None:
            predict = Embedded(predict, module.embed, context._for_embed(), job.needs.embedding or "")
        if dataset.series or (context.side_files and "side_files" in job.code):
            refit = fit if vectors is None else embedding_fit(fit, module.embed)
            predict = Refittable(predict, refit, replace(context, _rows={}))
        _save(predict, module, outputs.model)
    if job.training_sample:
        with contextlib.suppress(Exception):  # it need not predict rows that it has seen, such as past ones
            predicted.append(checked(seen))
    return np.concatenate(predicted)


def _save(predict: Any, module: Any, file: IO[bytes]) -> None:
    """Save the model if that is possible. One that can't be saved still has its score."""
    try:
        for own in (module, *provided_modules()):
            cloudpickle.register_pickle_by_value(own)
        save_for_cpu(predict, file)
    except Exception as error:  # noqa: BLE001 - any object can refuse in its own way
        file.truncate(0)
        print(f"The model can't be saved for dsray predict: {type(error).__name__}: {error}")


def _load(code: str, scratch: Path) -> Any:
    """Import it from a real file, so that tracebacks show its lines and its own subprocesses can find it."""
    path = scratch / "solution.py"
    path.write_text(code, encoding="utf-8")
    sys.path.append(str(scratch))
    spec = importlib.util.spec_from_file_location("solution", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules["solution"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: BaseException, scratch: Path) -> str:
    if isinstance(error, InvalidPredictions):
        return f"invalid\n{error}"
    if isinstance(error, ScriptFailed):
        return f"error\n{error}"
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent]
    text = "".join(report.format()).replace(f"{scratch}/", "")
    headline = f"{type(error).__name__}: {first_line(str(error))[:300]}".removesuffix(": ")
    if not last_line(text).endswith(headline):  # the last line is what summaries show
        text += headline
    said = f"{type(error).__name__}: {error}"
    if on_gpu := _GPU_IS_FULL.search(said):
        text = f"{text.rstrip()}\nThe GPU ran out of memory. Use a smaller batch, smaller inputs or a smaller model."
    is_memory = on_gpu or isinstance(error, MemoryError) or _MEMORY_IS_FULL.search(said)
    return f"{'memory' if is_memory else 'error'}\n{text[-_LONGEST_ERROR:]}"
