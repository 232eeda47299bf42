"""What a Ray actor does: keep its machine's copy of the data, and run one job at a time."""

import contextlib
import errno
import os
import pickle
import shutil
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dsray.core.errors import DsrayError
from dsray.core.jobs import EmbedJob, FitJob, Job, JobResult, ProbeJob
from dsray.core.utils.files import locked
from dsray.sandbox import job_outputs
from dsray.sandbox.bounded_log import BoundedLog
from dsray.sandbox.confinement import gpus
from dsray.sandbox.confinement.landlock import landlock_works, readable_paths
from dsray.sandbox.downloads.weights import fetch
from dsray.sandbox.job_files import JobFolder, JobSetup, WorkerSettings
from dsray.sandbox.supervisor import Supervisor
from dsray.sandbox.transfer import Batch, write_batch
from dsray.sandbox.workspace import remove

DATASET, FILES, DATA_COPIED = "dataset.pickle", "files", "stocked"

_FORSAKEN_AFTER = 90.0  # seconds without a word from the driver
_LEAST_FREE_DISK = 20_000_000
_KEPT_EMBEDDINGS = 16
_SMALL_MODEL = 100_000  # bytes. Ray sends such a value with its answer anyway.


class Interrupted(ConnectionError):
    """Something outside ended the job, so it deserves another try."""


class Downloads(NamedTuple):
    """The folders that hold what a candidate declares."""

    weights: list[Path]
    packages: list[Path]


class Worker:
    def __init__(self, shipped: str | None, settings: WorkerSettings) -> None:
        self.heard = time.monotonic()
        self._settings = settings
        self._workspace = Path(tempfile.gettempdir(), settings.workspace).resolve()
        self._supervisor = Supervisor(settings, self._workspace, shipped)
        self._readable = None
        if settings.confine and landlock_works():
            hidden = (*settings.hidden, self._workspace)
            self._readable = [*readable_paths(hidden, settings.network), self._workspace / FILES, *settings.in_place]
        self._cancelled: deque[str] = deque(maxlen=64)
        self._running = threading.Lock()
        self._stopping = False
        self._borrowed: tuple[str, ...] = ()  # the GPUs of other workers that the running job has

    def has_data(self) -> bool:
        return (self._workspace / DATA_COPIED).exists()

    def receive(self, batch: Batch) -> None:
        write_batch(self._workspace, batch)

    def prepare(self) -> bool:
        """Start the warm process, and return whether its jobs are confined."""
        self._supervisor.await_ready()
        if self._settings.gpus and gpus.devices():
            self._probe_gpu()
        return self._readable is not None

    def gpu_ids(self) -> list[str]:
        """Return its GPUs, or none if a job's processes could not talk to one another here."""
        can_talk = self._readable is None or self._settings.network or self._supervisor.has_namespaces
        return _visible_gpus() if can_talk else []

    def run(self, job: Job, finish_in: float, borrowed_gpus: Sequence[str] = ()) -> JobResult:
        with self._running:
            self._borrowed = tuple(borrowed_gpus)
            started = time.monotonic()
            try:
                downloads = self._download(job)
            except DsrayError as error:
                return JobResult(time.monotonic() - started, failure=("error", f"OSError: {error}"))
            except ValueError as error:  # a package that is not allowed
                return JobResult(time.monotonic() - started, failure=("invalid", str(error)))
            embeddings = result = None
            if isinstance(job, FitJob) and job.needs.embedding:
                embeddings = self._workspace / "embeddings" / job.needs.embedding / "vectors"
                result = self._embed(job, downloads, embeddings)
            prepared = self._supervisor.import_for(job) or job.needs.pretrained or job.needs.packages or embeddings
            shared = time.monotonic() - started if prepared else 0.0
            if result is None or result.failure is None:
                earlier = result.log if result else ""
                result = self._run(job, started + finish_in, downloads, embeddings)
                result = replace(result, log=earlier + result.log)
            seconds = time.monotonic() - started
            gpu_seconds = seconds * (self._settings.gpus + len(borrowed_gpus))
            return replace(result, seconds=seconds, gpu_seconds=gpu_seconds, embed_seconds=shared)

    def run_apart(self, job: Job, finish_in: float, borrowed_gpus: Sequence[str] = ()) -> tuple[JobResult, bytes]:
        """Run a job, and return its model apart from its result, if that is large."""
        result = self.run(job, finish_in, borrowed_gpus)
        return (replace(result, model=b""), result.model) if result.model_bytes > _SMALL_MODEL else (result, b"")

    def cancel(self, name: str) -> None:
        self._cancelled.append(name)

    def stop(self) -> None:
        self._stopping = True
        with self._running:
            self._supervisor.close()
            remove(self._workspace)

    def _download(self, job: Job) -> Downloads:
        packages = list[Path]()
        if job.needs.packages:  # most jobs have none, and actors start faster without these imports
            from dsray.core.code.needs import allowed_requirements
            from dsray.sandbox.downloads.packages import install

            packages = install(
                allowed_requirements(job.needs.packages, self._settings.allow_packages), self._settings.pip
            )
        return Downloads(fetch(job.needs.pretrained, self._settings.hub), packages)

    def _probe_gpu(self) -> None:
        """Check that a job can use the GPU. If a fork can't, jobs start new interpreters."""
        from dsray.core.code.needs import Needs

        name = f"probe-{time.monotonic_ns()}"
        job = ProbeJob(name=name, code=gpus.PROBE, needs=Needs(gpu=True), time_limit=120, most_bytes=100)
        if failure := self.run(job, job.time_limit).failure:
            self._supervisor.stop_forking()
            failure = self.run(job, job.time_limit).failure
        if failure:
            cause = failure[1].strip().splitlines()[-1].removeprefix("SystemExit: ")
            if cause.startswith("torch"):
                raise DsrayError(f"{cause}. Install a build for an older CUDA from pytorch.org, or update the driver")
            advice = (
                "If it does outside dsray, add --set confine_gpu_jobs=false" if self._readable else "Check the driver"
            )
            raise DsrayError(f"CUDA doesn't start in a job ({cause}). {advice}")

    def _embed(self, job: FitJob, downloads: Downloads, vectors: Path) -> JobResult | None:
        """Run `embed`, unless its output is there. One worker of the machine does it, and the others wait."""
        while not self._is_unwanted(job):
            with contextlib.suppress(BlockingIOError), locked(vectors.parent, wait=False):
                vectors.parent.touch()
                if vectors.exists():
                    return None
                by_last_use = sorted(vectors.parents[1].iterdir(), key=lambda path: path.stat().st_mtime)
                for stale in by_last_use[:-_KEPT_EMBEDDINGS]:
                    (stale / vectors.name).unlink(missing_ok=True)
                limit = max(job.time_limit, job.embed_limit)
                task = EmbedJob(name=job.name, code=job.code, needs=job.needs, time_limit=limit, most_bytes=0)
                self._supervisor.import_for(task)
                return self._run(task, float("inf"), downloads, None, keep_as=vectors)
            time.sleep(0.1)
        raise Interrupted("it was cancelled")

    def _run(
        self, job: Job, finish_by: float, downloads: Downloads, embeddings: Path | None, keep_as: Path | None = None
    ) -> JobResult:
        settings, log = self._settings, BoundedLog(self._settings.log_size)
        # An embedding is shared, so it must not see the checkpoints of a job that had labels.
        folder = JobFolder(self._workspace / (f"{job.name}-embed" if keep_as else job.name))
        folder.scratch.mkdir(parents=True, exist_ok=True)  # an attempt whose worker died may have left checkpoints
        shares = 1 + len(self._borrowed) // max(1, int(settings.gpus))  # it has the lenders' memory too
        setup = JobSetup(
            settings=replace(
                settings, memory=settings.memory * shares, hub={}, pip={}
            ),  # they may hold tokens, and a job can read this
            dataset=self._workspace / DATASET,
            files=self._workspace / FILES,
            deadline=min(finish_by, time.monotonic() + job.time_limit),
            readable=self._readable
            and [*self._readable, *downloads.weights, *downloads.packages, *filter(None, [embeddings])],
            gpu=settings.gpus > 0,
            embeddings=embeddings,
            packages=downloads.packages,
            gpu_ids=(*_visible_gpus(), *self._borrowed) if settings.gpus else (),
            loopback=job.needs.most_gpus > 1 or settings.gpus > 1,
        )
        folder.setup.write_bytes(pickle.dumps(setup))
        with folder.job.open("wb") as file:
            pickle.dump(job, file, pickle.HIGHEST_PROTOCOL)  # which writes arrays without copying them
        status, failure = self._supervisor.run(job, folder, log, setup.settings.memory, lambda: self._is_unwanted(job))
        if failure is None and -status in (signal.SIGTERM, signal.SIGKILL):
            raise Interrupted(f"it was ended by signal {-status}, as when a machine runs out of memory")
        if failure and time.monotonic() - self.heard > _FORSAKEN_AFTER:
            raise Interrupted("the driver fell silent")
        output = job_outputs.read_start(folder.output, job.most_bytes + 1)
        failure = failure or job_outputs.reported_failure(folder) or job_outputs.crash(status, output)
        keep = settings.keep_workspace or (failure and settings.keep_workspace_on_failure)
        files = job_outputs.scratch_files(folder.scratch) if keep else {}
        model = b"" if failure else job_outputs.read_model(folder.model, log)
        timing = job_outputs.read_timing(folder)
        if keep_as and not failure:
            folder.output.replace(keep_as)
        shutil.rmtree(folder.path, ignore_errors=True)
        if failure and not self._stopping and shutil.disk_usage(self._workspace).free < _LEAST_FREE_DISK:
            raise OSError(errno.ENOSPC, "the disk is full, and not with this job's files")
        result = JobResult(0.0, str(log), b"" if failure else output, failure, predict_seconds=timing, workspace=files)
        return replace(result, model=model, model_bytes=len(model))

    def _is_unwanted(self, job: Job) -> bool:
        return self._stopping or job.name in self._cancelled or time.monotonic() - self.heard > _FORSAKEN_AFTER


def _visible_gpus() -> list[str]:
    """Return the GPUs that Ray gave this actor."""
    return list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
