"""A slot is a place for one worker on one machine. Its thread keeps an actor there, and feeds it jobs."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field, replace
from typing import Literal

from dsray.core.code.needs import Needs
from dsray.core.jobs import FitJob, Job, JobResult
from dsray.sandbox.job_files import WorkerSettings
from dsray.workers.cluster import Closed, Cluster, Lost
from dsray.workers.gpu_loans import GpuLoans
from dsray.workers.remote import Remote, Unfit
from dsray.workers.shares import Machine, Share
from dsray.workers.shipment import Shipment

_MOST_DEATHS = 3  # on machines that lived on, so that the job is the likely cause
_MOST_LOSSES = 8  # for any cause, since a job can take its whole machine down
_STARTS = 5
_IDLE_FOR = 120.0  # then a shared cluster gets the resources back
_BLOCKED_AFTER = 30.0
_NO_JOB = Job(name="", code="", needs=Needs(), time_limit=0, most_bytes=0)


@dataclass(order=True)
class QueuedJob:
    priority: int
    arrival: int
    job: Job = field(compare=False)
    future: Future[JobResult] = field(compare=False, default_factory=Future)
    deaths: int = 0
    losses: int = 0
    cause: str = ""
    slot: "WorkerSlot | None" = field(compare=False, default=None)  # the last that took it


JobQueue = queue.PriorityQueue[QueuedJob]


@dataclass(frozen=True)
class PoolContext:
    """What all of a pool's slots have in common."""

    cluster: Cluster
    settings: WorkerSettings
    libraries: Mapping[str, str]
    shipment: Shipment
    requeue: Callable[[QueuedJob], None]
    on_ready: Callable[[bool], None]  # told whether the worker is confined
    on_error: Callable[[Exception], None]


@dataclass
class MachineSlots:
    """One machine in use."""

    machine: Machine
    slots: list["WorkerSlot"] = field(default_factory=list)
    copying: threading.Lock = field(default_factory=threading.Lock)
    loans: GpuLoans = field(default_factory=GpuLoans)

    def has_cores_for(self, slot: "WorkerSlot") -> bool:
        """Return whether a slot may take a job. CPU workers make way for those that feed GPUs, but one always runs."""
        busy, on_cpus = [s for s in self.slots if s.queued], [s for s in self.slots if not s.share.gpus]
        if slot.share.gpus:
            return not self.loans.is_busy(slot)
        if all(other.share.gpus for other in busy):
            return True
        return sum(s.share.threads for s in [*busy, slot]) <= sum(s.share.threads for s in on_cpus)


class WorkerSlot:
    def __init__(
        self, number: int, host: MachineSlots, share: Share, job_queue: JobQueue, context: PoolContext
    ) -> None:
        self.share = share
        self.state: Literal["resting", "starting", "ready"] = "resting"
        self.queued: QueuedJob | None = None
        self.fault: Unfit | None = None
        self.gone = threading.Event()
        self.remote: Remote | None = None
        self._number, self._host, self._job_queue, self._context = number, host, job_queue, context
        self._gpu_ids: list[str] = []  # those that it could share with another worker's job
        self._since = time.monotonic()
        self._suspect: QueuedJob | None = None  # what the last actor was running when it died
        self._due = not share.gpus  # to start without waiting for a job
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    @property
    def is_unplaced(self) -> bool:
        return not (self.remote and self.remote.placed)

    @property
    def is_blocked(self) -> bool:
        """Whether others hold its resources, or its machine doesn't answer."""
        return self.state == "starting" and self.is_unplaced and time.monotonic() - self._since > _BLOCKED_AFTER

    @property
    def can_lend(self) -> bool:
        return self.share.gpus >= 1 and not (self.fault or self.gone.is_set() or self.is_blocked)

    def wake(self) -> bool:
        self._due = True
        return self.state == "ready"

    def cancel(self, job: Job) -> None:
        if (queued := self.queued) and queued.job is job and (remote := self.remote):
            with contextlib.suppress(Closed, ConnectionError):
                remote.send("cancel", job.name)

    def _serve(self) -> None:
        failed_starts = 0
        try:
            while not self.gone.wait(0 if self._due else 0.25):
                if not self._due and self._job_queue.empty():
                    continue
                try:
                    self._work(self._start())
                except Lost as error:
                    failed_starts = failed_starts + 1 if self.state == "starting" else 0
                    if failed_starts == _STARTS:
                        raise Unfit(f"its workers die as they start ({error})") from None
                    self.gone.wait(failed_starts)
                finally:
                    if not self.gone.is_set():
                        self.release()
        except Unfit as fault:
            self.fault = fault
        except Closed:
            pass
        except Exception as error:  # noqa: BLE001 - the engine raises it
            self._context.on_error(error)

    def end_a_wait(self) -> None:
        """End one slot's wait for a job, by queueing one that is cancelled."""
        (nothing := QueuedJob(-1, -1, _NO_JOB)).future.cancel()
        self._job_queue.put(nothing)

    def release(self) -> None:
        remote, self.remote, self.state = self.remote, None, "resting"
        if remote:
            remote.kill()

    def _start(self) -> Remote:
        context, share = self._context, self.share
        self._since, self.state = time.monotonic(), "starting"
        remote = self.remote = Remote(context.cluster, self._host.machine, share, self.gone)
        confine = context.settings.confine or not share.gpus
        settings = replace(
            context.settings, threads=share.threads, memory=share.memory, gpus=share.gpus, confine=confine
        )
        remote.start("dsray.workers.worker:Worker", context.libraries, settings)
        if self._suspect:
            self._suspect.deaths, self._suspect = self._suspect.deaths + 1, None
        with self._host.copying:
            if not remote.call("has_data"):
                context.shipment.send(remote)
        confined = remote.call("prepare")
        self._gpu_ids = remote.call("gpu_ids") if share.gpus >= 1 else []
        self.state = "ready"
        context.on_ready(confined)
        return remote

    def _work(self, remote: Remote) -> None:
        """Run jobs, until it has long been idle."""
        self._due, idle_since = True, time.monotonic()
        while not self.gone.wait(0 if (free := self._host.has_cores_for(self)) else 0.05):
            with contextlib.suppress(queue.Empty):
                if free:
                    self._run(remote, self._job_queue.get(timeout=0.5))
                idle_since = time.monotonic()
            if time.monotonic() - idle_since > _IDLE_FOR and not self._context.cluster.private:
                self._due = False
                return

    @contextlib.contextmanager
    def _borrowed_gpus(self, job: Job) -> Iterator[list[str]]:
        """Yield the GPUs that a job gets beside this worker's own."""
        if self.share.gpus < 1:
            yield []
            return
        lenders = math.ceil(job.needs.most_gpus / self.share.gpus) - 1 if self._gpu_ids else 0
        with self._host.loans.borrow(self, lenders, lambda: self._host.slots) as others:
            yield [name for other in others for name in other._gpu_ids]

    def _run(self, remote: Remote, queued: QueuedJob) -> None:
        job = queued.job
        if queued.future.done():
            return
        if queued.deaths >= _MOST_DEATHS or queued.losses >= _MOST_LOSSES:
            result = JobResult(0.0, failure=("crash", f"its worker died {queued.losses} times. Last, {queued.cause}"))
        else:
            self.queued, queued.slot = queued, self
            try:
                with self._borrowed_gpus(job) as ids:
                    if queued.future.done():
                        return
                    result = _run_on(remote, job, ids)
            except (Lost, Unfit) as error:
                if isinstance(error, Lost):
                    self._suspect, queued.losses, queued.cause = queued, queued.losses + 1, str(error)[:200]
                self._context.requeue(queued)
                raise
            finally:
                self.queued = None
        with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
            queued.future.set_result(replace(result, worker=self._number))


def _run_on(remote: Remote, job: Job, borrowed_gpus: list[str]) -> JobResult:
    arguments = (job, (job.finish_by or math.inf) - time.monotonic(), borrowed_gpus)
    apart = isinstance(job, FitJob) and job.leaves_model
    answer, fetch = remote.call_apart("run_apart", *arguments) if apart else (remote.call("run", *arguments), None)
    result: JobResult = answer
    return replace(result, fetch_model=fetch) if result.model_bytes and not result.model else result
