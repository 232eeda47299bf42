"""What the engine needs of any kind of task: run a node's jobs, score them, and publish the winner."""

import contextlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from dsray.core.events import NodeFinished
from dsray.core.interfaces import Sandbox
from dsray.core.jobs import Job, JobResult
from dsray.core.node import Failure, Node
from dsray.engine.open_jobs import OpenJobs
from dsray.engine.run import Run

_CLOSING_SECONDS = 1.0  # the last files, the report, MLflow's last lines, and stopping Ray
_REPORT_SECONDS = 0.0015  # more for each node
USUAL_JOB_LIMIT = 3600.0
_READERS = 4  # threads, which mostly wait for the disk

T = TypeVar("T")


class Closing:
    """What decides when and how a run closes. An analysis, which scores nothing, needs no more than this."""

    def __init__(self, run: Run) -> None:
        self.jobs = OpenJobs()
        self.finishing: set[int] = set()  # nodes whose jobs are done, and whose score is being worked out
        self._run = run

    def publish(self) -> Node | None:
        """Write the winner's files, and return it."""
        return None

    def stop(self) -> None:
        """Drop all jobs, and wait for the threads that write files."""

    def trim(self) -> None:
        """Delete the files that the journal no longer needs."""

    @property
    def search_seconds_left(self) -> float:
        return seconds_until_closing(self._run)

    def fold_seconds_left(self, gpu: bool) -> float:
        """Return the longest that each fold of a new node may take, if the node is to finish in time."""
        return math.inf

    def wind_down(self) -> None:
        """Let idle workers begin on what follows the search, since no more nodes fit in the time."""

    def needs_last_node(self, in_flight: int) -> bool:
        """Return whether `close` may add a node, for which the search must leave room."""
        return False

    def close(self, wait: Callable[[], bool]) -> None:
        """Work that follows the search. `wait` handles results for a moment, and is false once the user has stopped."""


class Evaluation(Closing, ABC):
    def __init__(self, run: Run, sandbox: Sandbox) -> None:
        super().__init__(run)
        self._sandbox = sandbox
        self._trials = itertools.count()
        self._readers = ThreadPoolExecutor(_READERS)

    @abstractmethod
    def advance(self, node_id: int) -> None:
        """Start what a node with code needs next, or finish it."""

    @abstractmethod
    def trial(self, code: str, finished: bool) -> Failure | None:
        """Check that code runs, without scoring it. It blocks, and is for operators' threads."""

    @property
    def job_limit(self) -> float:
        """The seconds that a job may take. By default, a candidate that hangs can't use up the run."""
        run = self._run
        if run.options.node_time or run.tree.limits.seconds is None:
            return run.options.node_time or USUAL_JOB_LIMIT
        return max(10.0, run.tree.limits.seconds * 0.4 / math.ceil(run.tree.start.task.folds / self._sandbox.workers()))

    def cancel(self, node: int) -> None:
        for stage in self.jobs.stages(node):
            if job := self.jobs.pop(node, stage):
                self._sandbox.cancel(job)

    def stop(self) -> None:
        for node in list(self.jobs.nodes):
            self.cancel(node)
        self._readers.shutdown(cancel_futures=True)

    def _submit(
        self, node: int, stage: str, job: Job, priority: int, read: Callable[[JobResult], T], act: Callable[[T], None]
    ) -> None:
        """Run a job. Another thread then calls `read`, which scores and saves. The engine's own calls `act`."""

        def on_result(done: Future[JobResult]) -> None:
            with contextlib.suppress(RuntimeError):  # the run has stopped
                if self.jobs.get(node, stage) is job:
                    self._run.inbox.when_done(self._readers.submit(save_and_read, done), on_read)

        def save_and_read(done: Future[JobResult]) -> T:
            result = done.result()
            log = result.log + (f"\n{result.failure[1]}\n" if result.failure else "")
            self._run.folder.save_job(node, stage, log, result.workspace)
            return read(result)

        def on_read(outcome: Future[T]) -> None:
            if self.jobs.pop(node, stage):
                act(outcome.result())

        self.jobs.add(node, stage, job)
        self._sandbox.submit(job, priority).add_done_callback(on_result)

    def _fail(self, node: int, failure: Failure, result: JobResult | None) -> None:
        self.cancel(node)
        self._run.record(NodeFinished(**work_of(node, result), status="failed", failure=failure))


def seconds_until_closing(run: Run) -> float:
    return run.seconds_left - _CLOSING_SECONDS - _REPORT_SECONDS * len(run.tree.nodes)


def failure_of(result: JobResult) -> Failure | None:
    return Failure(kind=result.failure[0], message=result.failure[1]) if result.failure else None


def work_of(node: int, result: JobResult | None) -> dict[str, Any]:
    """Return the fields of a `Work` event."""
    spent = ("seconds", "gpu_seconds", "embed_seconds", "worker") if result else ()
    return {"node": node} | {name: getattr(result, name) for name in spent}
