"""Evaluates free scripts: by the user's grader, or else by the number that each prints."""

import math
import re
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from dsray.core.code.needs import read_needs
from dsray.core.code.space import InvalidCandidate
from dsray.core.code.user_code import load_named
from dsray.core.events import FoldScored, NodeFinished
from dsray.core.interfaces import Sandbox
from dsray.core.jobs import JobResult, ScriptJob
from dsray.core.node import Failure, Node, Score
from dsray.core.utils.files import write_durably
from dsray.core.utils.threads import in_background
from dsray.engine.evaluation import Evaluation, failure_of, work_of
from dsray.engine.run import Run
from dsray.tasks.scripts import ScriptTask

_MOST_BYTES = 10**9
_PRINTED_SCORE = re.compile(r"(?im)\bscore\s*[:=]\s*(\S+?)[.,;]?\s*$|^\s*([-+]?[\d.]+(?:e[-+]?\d+)?)\s*\Z")


class ScriptEvaluation(Evaluation):
    """A run has one source of scores, so a printed score is never ranked against a graded one."""

    def __init__(self, run: Run, sandbox: Sandbox, task: ScriptTask) -> None:
        super().__init__(run, sandbox)
        self._task = task
        self._grader = load_named(task.grader, "grader") if task.grader else None
        if run.folder.own_files.is_unrecorded and run.tree.best:
            for name, content in self._files_of(run.tree.best).items():
                run.folder.own_files.record(name, content)

    def advance(self, node_id: int) -> None:
        if folds := self._run.tree.nodes[node_id].folds:  # a kill came between its score and its end
            self._finish(node_id, folds[0])
            return
        job = self._job(f"node-{node_id}", self._run.folder.read_code(node_id))
        self._submit(node_id, "script", job, node_id, lambda result: result, partial(self._receive, node_id, job))

    def trial(self, code: str, finished: bool) -> Failure | None:
        if finished:
            return None  # there is no small sample of a script, so its real run is its check
        try:
            job = self._job(f"trial-{next(self._trials)}", code)
        except InvalidCandidate as error:
            return Failure(kind="invalid", message=str(error))
        return failure_of(self._sandbox.submit(job, -1).result())

    def publish(self) -> Node | None:
        folder = self._run.folder
        if winner := self._run.tree.best:
            self._run.commit()
            files = self._files_of(winner)
            for name, content in files.items():
                folder.own_files.write(name, content)
            for stale in {path.name for path in folder.script_submissions()} - set(files):
                folder.own_files.remove(stale)
        return winner

    def _files_of(self, winner: Node) -> dict[str, bytes]:
        folder, submission = self._run.folder, self._submission(winner.id)
        code = {folder.best_solution.name: folder.read_code(winner.id).encode()}
        return code | ({submission.name: submission.read_bytes()} if submission else {})

    def _job(self, name: str, code: str) -> ScriptJob:
        return ScriptJob(
            name=name, code=code, needs=read_needs(code), time_limit=self.job_limit, most_bytes=_MOST_BYTES
        )

    def _submission(self, node: int) -> Path | None:
        return next(self._run.folder.node(node).glob("submission.*"), None)

    def _receive(self, node: int, job: ScriptJob, result: JobResult) -> None:
        name, _, content = result.output.partition(b"\n")
        if failure := failure_of(result) or self._check_output(name, result):
            self._fail(node, failure, result)
            return
        if name:
            write_durably(self._run.folder.node(node) / name.decode(), content)
        self.jobs.add(node, "grading", job)  # still in flight, though on the driver
        self._run.inbox.when_done(in_background(self._score, node, result.log), partial(self._on_scored, node, result))

    def _check_output(self, name: bytes, result: JobResult) -> Failure | None:
        if len(result.output) > _MOST_BYTES:
            return Failure(kind="invalid", message=f"the submission is over the limit of {_MOST_BYTES // 10**9} GB")
        if (name or self._grader) and not re.fullmatch(rb"submission(\.\w{1,10}){1,2}", name):
            return Failure(kind="invalid", message="the script wrote no submission.csv (or submission.OTHER) to grade")
        return None

    def _score(self, node: int, log: str) -> float | Failure:
        if self._grader is None:
            printed = _PRINTED_SCORE.findall(log)
            given: object = "".join(printed[-1]) if printed else None
            complaint = "the script printed no line `SCORE: number` with a finite number"
        else:
            try:
                given = self._grader(str(self._submission(node)))
            except Exception as error:  # noqa: BLE001 - a grader rejects a submission by raising
                return Failure(kind="invalid", message=f"the grader refused it: {type(error).__name__}: {error}"[:500])
            complaint = f"the grader returned {given!r:.80}, not a finite number"
        try:
            value = float(given)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            value = math.nan
        return value if abs(value) < 1e100 else Failure(kind="invalid", message=complaint)

    def _on_scored(self, node: int, result: JobResult, scored: Future[float | Failure]) -> None:
        if self.jobs.pop(node, "grading") is None:
            return
        if isinstance(value := scored.result(), Failure):
            self._fail(node, value, result)
            return
        score = Score(value=value, loss=-value if self._task.direction == "maximize" else value)
        self._run.record(FoldScored(**work_of(node, result), fold=0, score=score))
        self._finish(node, score)

    def _finish(self, node: int, score: Score) -> None:
        self._run.record(NodeFinished(node=node, status="complete", score=score))
        if self._run.tree.best is self._run.tree.nodes[node]:
            self.publish()
