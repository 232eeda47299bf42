"""What the engine needs of any kind of task: run a node's jobs, score them, and publish the winner."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from dsray.core.events import NodeFinished
from dsray.core.interfaces import Sandbox
from dsray.core.jobs import Job, JobResult
from dsray.core.node import Failure, Node
from dsray.engine.run import Run

_CLOSING_SECONDS = 1.0  # the last files, the report, MLflow's last lines, and stopping Ray
_REPORT_SECONDS = 0.0015  # more for each node
USUAL_JOB_LIMIT = 3600.0


class Closing:
    """What decides when and how a run closes. An analysis, which scores nothing, needs no more than this."""

    def __init__(self, run: Run) -> None:
        self.jobs: dict[tuple[int, str], Job] = {}  # by node and stage
        self._run = run

    def publish(self) -> Node | None:
        """Write the winner's files, and return it."""
        return None

    def cancel(self, node_id: int | None = None) -> None:
        """Drop one node's jobs, or all."""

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

    def cancel(self, node_id: int | None = None) -> None:
        for key in [key for key in self.jobs if node_id in (None, key[0])]:
            self._sandbox.cancel(self.jobs.pop(key))

    def _submit(self, node: int, stage: str, job: Job, priority: int, handle: Callable[[JobResult], None]) -> None:
        def receive(future: Future[JobResult]) -> None:
            if self.jobs.pop((node, stage), None):
                result = future.result()
                log = result.log + (f"\n{result.failure[1]}\n" if result.failure else "")
                self._run.folder.save_job(node, stage, log, result.workspace)
                handle(result)

        self.jobs[node, stage] = job
        self._run.inbox.when_done(self._sandbox.submit(job, priority), receive)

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
