"""The driver's side of the workers: a queue of jobs for the CPUs and one for the GPUs, and a watch on the cluster."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsray.core.errors import DiskFull, DsrayError
from dsray.core.events import Noticed, WorkersReady
from dsray.core.interfaces import WorkerEvent
from dsray.core.jobs import DEVICES, Device, Job, JobResult
from dsray.core.utils.units import format_duration
from dsray.problems.dataset import Dataset
from dsray.sandbox import workspace
from dsray.sandbox.confinement.landlock import check_confinement
from dsray.sandbox.downloads.packages import pip_settings
from dsray.sandbox.downloads.weights import hub_settings
from dsray.sandbox.job_files import WorkerSettings
from dsray.workers.allocation import Allocation, plan
from dsray.workers.autoscaling import Demand
from dsray.workers.cluster import Closed, Cluster
from dsray.workers.remote import libraries_needed
from dsray.workers.shares import Share
from dsray.workers.shipment import Shipment
from dsray.workers.slots import JobQueue, PoolContext, QueuedJob, WorkerSlot

# Tables cross as pickles, and so do models on their way back.
_SAME_VERSION = ("numpy", "pandas", "pyarrow", "cloudpickle")
_ANY_VERSION = ("psutil", "py-landlock", "pydantic", "scikit-learn")
_TICK = 0.25
_POLL_EVERY = 1.0
_HEAD_SILENCE = 25.0  # after a minute, Ray would end this process
_QUIET_WAIT = 15.0
_STAND_IN = Share(threads=1, memory=4 * 10**9)


class RayPool:
    """Jobs may be submitted at once. They start when Ray and a worker are up.

    `files` are what jobs get copies of, and `in_place` what they read where it lies. `libraries` are the versions that
    their code needs on every machine.
    """

    def __init__(
        self,
        cluster: Cluster,
        dataset: Dataset | None,
        hidden: tuple[Path, ...],
        files: Mapping[str, Path] = {},
        libraries: Mapping[str, str] = {},
        in_place: tuple[Path, ...] = (),
    ) -> None:
        self.ready: Future[WorkersReady] = Future()
        self._cluster, self._options = cluster, (options := cluster.options)
        planned = [share for shares in plan(cluster.planned, options, {}).values() for share in shares]
        self.share = next((share for share in planned if not share.gpus), _STAND_IN)
        self._use_gpus = cluster.gpus > 0
        self._counts = self._count(planned)
        self._job_queues = {device: JobQueue() for device in DEVICES}
        self._queued: dict[Job, QueuedJob] = {}
        self._arrival = itertools.count()
        self._telling = threading.RLock()
        self._unheard: list[WorkerEvent] = []
        self._listener: Callable[[WorkerEvent], None] = self._unheard.append
        self._announced: WorkersReady | None = None
        self._confined: bool | None = None
        self._error: Exception | None = None
        self._closed = threading.Event()
        self._silence = 0.0
        may_grow = not (cluster.private or options.machines)
        self._demands = {device: Demand(cluster, device) for device in DEVICES if may_grow}
        self._starved = dict.fromkeys(DEVICES, 0.0)
        context = PoolContext(
            cluster=cluster,
            settings=replace(_settings(cluster, hidden), in_place=in_place),
            libraries=libraries_needed(_SAME_VERSION, _ANY_VERSION) | dict(libraries),
            shipment=Shipment(cluster, dataset, files),
            requeue=self._enqueue,
            on_ready=self._on_ready,
            on_error=self._fail,
        )
        self._allocation = Allocation(context, self._job_queues, lambda message: self._tell(Noticed(message=message)))
        cluster.import_ray()
        self._spawn(self._poll)

    def workers(self, gpu: bool = False) -> int:
        """Count the workers for a job that asks for a GPU, or for one that doesn't."""
        return max(1, self._counts[self.device_for(gpu)])

    def device_for(self, gpu: bool) -> Device:
        return "gpu" if gpu and self._use_gpus else "cpu"

    def listen(self, listener: Callable[[WorkerEvent], None]) -> None:
        with self._telling:
            self._listener = listener
            for event in self._unheard:
                listener(event)

    def submit(self, job: Job, priority: int) -> Future[JobResult]:
        queued = self._queued[job] = QueuedJob(priority, next(self._arrival), job)
        if self._error:
            raise self._error
        queued.future.add_done_callback(lambda _: self._queued.pop(job, None))
        self._enqueue(queued)
        return queued.future

    def cancel(self, job: Job) -> None:
        if queued := self._queued.get(job):
            queued.future.cancel()
            if queued.slot:
                queued.slot.cancel(job)

    def close(self) -> None:
        self._closed.set()
        for slot in (slots := self._allocation.slots):
            slot.gone.set()
        # In a thread, because calls to a head that has just died don't return.
        self._spawn(self._stop_workers, slots).join(0 if self._cluster.lost else 5)

    def _stop_workers(self, slots: list[WorkerSlot]) -> None:
        wait([remote.send("stop") for slot in slots if (remote := slot.remote) and slot.state == "ready"], 0.5)
        for slot in slots:
            slot.release()
            slot.end_a_wait()
        for demand in self._demands.values():
            demand.ask_for(0)
        for slot in slots:  # Ray ends the process if a thread frees one of its references while it shuts down
            slot.thread.join()

    def _enqueue(self, queued: QueuedJob) -> None:
        self._job_queues[self.device_for(queued.job.needs.gpu)].put(queued)

    def _poll(self) -> None:
        """Follow the cluster's machines. Only this thread asks the head, so its silence holds up nothing else."""
        from ray.exceptions import RayError

        self._cluster.connect()
        self._allocation.follow(self._cluster.planned)
        self._spawn(self._watch)
        while not self._closed.wait(_POLL_EVERY):
            with contextlib.suppress(ConnectionError, RayError):
                self._allocation.follow(self._cluster.machines())
                self._silence = 0.0
                for device, demand in self._demands.items():
                    demand.ask_for(self._workers_lacking(device))

    def _workers_lacking(self, device: Device) -> int:
        """Count the workers to ask for. It is 0 while one is about to start, as the request would take its place."""
        if any(
            slot.is_unplaced and not slot.is_blocked for slot in self._allocation.slots if slot.share.device == device
        ):
            return 0
        queued, most = self._job_queues[device].qsize(), self._options.workers
        return queued if most is None else max(0, min(queued, most - self._counts[device]))

    def _watch(self) -> None:
        """Watch for a silent head or a lack of machines. Time is counted in ticks, which stop while suspended."""
        while not self._closed.wait(_TICK):
            self._silence += _TICK
            if self._silence > _HEAD_SILENCE:
                self._cluster.lost = True
                advice = "" if self._cluster.private else ", with --address if the cluster has moved"
                raise DsrayError(f"Ray's head has stopped answering. Go on with `dsray resume`{advice}.")
            self._announce()
            self._check_supply()

    def _check_supply(self) -> None:
        allocation, options = self._allocation, self._options
        if allocation.unfit and not allocation.slots:
            fault = next(iter(allocation.unfit.values()))
            raise (DiskFull if fault.full else DsrayError)(str(fault))
        for device, job_queue in self._job_queues.items():
            is_served, gpu = self._counts[device] or job_queue.empty(), device == "gpu"
            waited = self._starved[device] = 0.0 if is_served else self._starved[device] + _TICK
            kind, hopeless = "a GPU" if gpu else "free cores", gpu and waited and allocation.gpu_fault
            if waited == _QUIET_WAIT:
                wait_for = format_duration(options.machine_wait)
                self._tell(Noticed(message=f"No machine of the cluster has {kind}. Waiting up to {wait_for} for one."))
            if not (hopeless or waited > options.machine_wait):
                continue
            if not gpu or options.gpus_per_worker:
                late = f"No machine with {kind} came in {format_duration(waited)}. Add one, or raise machine_wait."
                raise DsrayError(str(hopeless or late))
            self._use_gpus = False
            self._tell(Noticed(message="There is no GPU to use, so jobs that would use one run on CPUs."))
        with contextlib.suppress(queue.Empty):
            while not self._use_gpus:
                self._enqueue(self._job_queues["gpu"].get_nowait())
        self._use_gpus |= self._counts["gpu"] > 0

    def _on_ready(self, confined: bool) -> None:
        check_confinement(self._options.require_confinement, confined)
        with self._telling:
            before, self._confined = self._confined, confined and self._confined is not False
            if self._confined != before:
                self._announce()

    def _announce(self) -> None:
        with self._telling:
            self._counts = self._count([slot.share for slot in self._allocation.slots if not slot.is_blocked])
            if self._confined is None:
                return
            event = WorkersReady(
                workers=sum(self._counts.values()),
                threads=self.share.threads,
                confined=self._confined,
                gpu_workers=self._counts["gpu"],
                machines=self._allocation.machines,
            )
            if event != self._announced:
                self._announced = event
                self._tell(event)
            with contextlib.suppress(InvalidStateError):
                self.ready.set_result(event)

    @staticmethod
    def _count(shares: list[Share]) -> dict[Device, int]:
        return {device: sum(share.device == device for share in shares) for device in DEVICES}

    def _tell(self, event: WorkerEvent) -> None:
        with self._telling:
            self._listener(event)

    def _spawn(self, work: Callable[..., None], *arguments: object) -> threading.Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except Closed:
                pass
            except Exception as error:  # noqa: BLE001 - the engine raises it
                self._fail(error)

        (thread := threading.Thread(target=guarded, daemon=True)).start()
        return thread

    def _fail(self, error: Exception) -> None:
        if self._closed.is_set() or self._error:
            return
        self._error = error
        self._tell(error)
        futures: list[Future[Any]] = [self.ready, *(queued.future for queued in list(self._queued.values()))]
        for future in futures:
            with contextlib.suppress(InvalidStateError):
                future.set_exception(error)


def _settings(cluster: Cluster, hidden: tuple[Path, ...]) -> WorkerSettings:
    """Return the settings that all workers share. Each slot fills in its own share of the machine."""
    options = cluster.options
    return WorkerSettings(
        workspace=workspace.new_name(),
        threads=1,
        memory=0,
        gpus=0,
        confine=options.confine_gpu_jobs,
        hub=hub_settings() if cluster.private else {},
        pip=pip_settings() if cluster.private else {},
        allow_packages=options.allow_packages,
        log_size=int(options.log_size),
        network=options.network,
        fresh_interpreter=options.fresh_interpreter,
        keep_workspace=options.keep_workspace,
        keep_workspace_on_failure=options.keep_workspace_on_failure,
        hidden=hidden,
    )
