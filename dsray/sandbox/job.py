"""The job's own process: confine itself, call the candidate, and write down what came of it."""

import contextlib
import importlib.util
import os
import pickle
import random
import resource
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from dsray.core.jobs import Dataset, FitJob, ScriptJob
from dsray.core.predictions import InvalidPredictions, check_predictions
from dsray.sandbox.context import Context
from dsray.sandbox.landlock import confine
from dsray.sandbox.namespaces import SHARED_MEMORY, enter_namespaces
from dsray.sandbox.orders import JobFolder, Order
from dsray.sandbox.script import ScriptFailed, run_script

_LONGEST_ERROR = 6000


def run_job(folder: JobFolder, namespaces: bool) -> NoReturn:
    order: Order = pickle.loads(folder.order.read_bytes())
    dataset: Dataset = pickle.loads(order.dataset.read_bytes())
    with folder.output.open("wb") as output, folder.error.open("wb") as error_file:
        _isolate(order, folder.scratch, namespaces)
        own_id = os.getpid()
        try:
            if isinstance(order.job, ScriptJob):
                outcome = output, run_script(order.job, folder.scratch)
            else:
                outcome = output, _predict(order, dataset, folder.scratch).tobytes()
        except BaseException as error:  # noqa: BLE001 - whatever a candidate raises is its node's result
            outcome = error_file, _describe(error, folder.scratch).encode(errors="replace")
        if os.getpid() == own_id:  # and not a fork that the candidate let return
            outcome[0].write(outcome[1])
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)


def _isolate(order: Order, scratch: Path, namespaces: bool) -> None:
    settings = order.settings
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # if the machine runs out of memory, the kernel should take the job
        Path("/proc/self/oom_score_adj").write_text("1000")
    if namespaces:
        enter_namespaces(scratch, settings.memory, settings.network)
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    if order.readable is not None:
        confine(order.readable, [scratch] + [SHARED_MEMORY] * namespaces, settings.network)


def _predict(order: Order, dataset: Dataset, scratch: Path) -> np.ndarray:
    job = order.job
    assert isinstance(job, FitJob)
    random.seed(job.seed)
    np.random.seed(job.seed)
    context = Context(
        problem=dataset.problem,
        classes=dataset.classes,
        metric=dataset.metric,
        params=dict(job.params),
        seed=job.seed,
        threads=order.settings.threads,
        test=dataset.test.copy(deep=False),
        scratch=scratch,
        _labels=job.labels,
        _splitter=dataset.splitter.take(job.train_rows),
        _deadline=order.deadline,
    )
    train, held = (dataset.train.take(rows).reset_index(drop=True) for rows in (job.train_rows, job.held_rows))
    fit = getattr(_load(job.code, scratch), "fit", None)
    if not callable(fit):
        raise InvalidPredictions("the module has no function fit(X, y, context)")
    predict = fit(train, job.labels.copy(), context)
    if not callable(predict):
        raise InvalidPredictions(f"fit returned a {type(predict).__name__}; expected a function predict(X)")
    parts = [(rows, len(rows)) for rows in (held, dataset.test) if len(rows)]
    return np.concatenate([check_predictions(predict(rows), n, dataset.problem, dataset.classes) for rows, n in parts])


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
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    text = "".join(report.format()).replace(f"{scratch}/", "")
    headline = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}".removesuffix(": ")
    if not text.rstrip().rpartition("\n")[2].endswith(headline):  # the last line is what summaries show
        text += headline
    return f"{'memory' if isinstance(error, MemoryError) else 'error'}\n{text[-_LONGEST_ERROR:]}"


if __name__ == "__main__":
    run_job(JobFolder(Path(sys.argv[1])), namespaces=sys.argv[2] == "True")
