"""Run folders that are written by hand, through the same events as a run."""

import json
import time
import uuid

from dsray.core import events
from dsray.core.node import Call, Failure, Proposal, Request, Score
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal

MARKUP = "</script><img src=x onerror=alert(1)><a href='http://localhost:1'>[red]\x1b[2J</a> ![i](x) %{y} $a$"


class Written:
    """It holds the journal's lock, as a run does, until it is stopped or killed."""

    def __init__(self, path, watcher=None, limits=None, **task):
        path.mkdir(parents=True)
        self.folder, self.path, self.watcher = RunFolder(path), path, watcher
        self.journal, self.began, self.elapsed = Journal(self.folder.journal), time.time() - 1000, 0
        self.tree = self.journal.tree
        finding = events.Finding(what="target", value=task.pop("target", "y"), source="a test")
        usual = {"name": "toy", "metric": "rmse", "direction": "minimize", "folds": 2, "fingerprint": "f00d"}
        summary = events.TaskSummary(**usual | {"findings": [finding], "warnings": []} | task)
        fixed = {"strategy": "auto", "options": {"seed": 7, "mlflow": True}, "versions": {}}
        self.record(events.RunStarted(run_id=uuid.uuid4().hex, task=summary, limits=limits or events.Limits(), **fixed))
        self.record(events.WorkersReady(workers=2, threads=1, confined=True))

    def record(self, event):
        self.elapsed += 1
        entry = events.JournalEntry(time=self.began + self.elapsed, elapsed=self.elapsed, event=event)
        self.journal.append(entry)
        self.tree.apply(entry)
        if self.watcher:
            self.watcher.on_entry(entry, self.tree)

    def begin(self, title, parent=None, step=None, code="x = 1\n", log="", reason="it was next", **proposal):
        node = len(self.tree.nodes)
        request = Request(step=step or ("draft" if parent is None else "improve"), parent=parent, reason=reason)
        self.record(events.NodeRequested(node=node, request=request))
        self.folder.node(node).mkdir(parents=True)
        self.folder.code(node).write_text(code)
        self.folder.save_job(node, "fold-0", log, {})
        self.record(events.NodeProposed(node=node, proposal=Proposal(title=title, **proposal)))
        return node

    def add(self, title, loss=None, error=None, dollars=None, **how):
        node = self.begin(title, **how)
        if dollars:
            self.call(node, dollars, [{"role": "user", "content": "Write it"}])
        if error:
            failure = Failure(kind="error", message=f"Traceback\n{error}")
            self.record(events.NodeFinished(node=node, status="failed", failure=failure, seconds=1, worker=1))
            return node
        for fold in range(self.tree.start.task.folds):
            score = Score(value=loss + fold / 2, loss=loss + fold / 2)
            self.record(events.FoldScored(node=node, fold=fold, score=score, seconds=1, gpu_seconds=0.5, worker=fold))
        self.record(events.NodeFinished(node=node, status="complete", score=Score(value=loss, loss=loss)))
        return node

    def stop_early(self, title, loss, verdict):
        node, score = self.begin(title), Score(value=loss, loss=loss)
        self.record(events.FoldScored(node=node, fold=0, score=score, seconds=1, worker=0))
        self.record(events.NodeFinished(node=node, status="partial", verdict=verdict))
        return node

    def call(self, node, dollars, messages):
        fields = {"purpose": "draft", "model": "m", "sent": self.began + self.elapsed, "seconds": 1, "usable": True}
        call = Call(number=len(self.tree.nodes[node].calls), charged=dollars, cost=dollars, **fields)
        self.folder.exchange(node, call.number).write_text(json.dumps({"messages": messages, "reply": "Done"}))
        self.record(events.CallRecorded(node=node, call=call))

    def stop(self, **result):
        self.record(events.RunStopped(reason="max_nodes", winner=self.tree.best and self.tree.best.id))
        self.folder.result.write_text(json.dumps({"success": self.tree.best is not None} | result))
        return self.kill()

    def kill(self):
        self.journal.close()
        return self.path


def search(path, **how):
    """Node 2 leads, as a child of node 0. Nodes 3 and 4 fail alike."""
    run = Written(path, **how)
    run.add("trees", 5.0, code="depth = 3\nrate = 0.1\n", params={"leaves": 8}, dollars=0.25)
    run.add("line", 6.0)
    better = {"code": "depth = 6\nrate = 0.1\n", "params": {"leaves": 16}, "log": "fitted 90 trees", "dollars": 0.5}
    run.add("target encoding", 3.125, parent=0, plan="Encode the town.", reason="Optuna chose branch 0", **better)
    run.add("more rows", error="IndexError: row 17 is missing", parent=1)
    run.add("fewer rows", error="IndexError: row 230 is missing", parent=1)
    run.record(events.BranchDropped(branch=1, reason="The pruner stopped it"))
    return run


def analysis(path):
    run = Written(path, scored=False, metric="", folds=1, verified=False)
    node = run.begin("mean age", step="attempt", plan="It is 41.")
    tool_call = {"id": "1", "type": "function", "function": {"name": "python", "arguments": "{}"}}
    converse = [{"role": "assistant", "content": None, "tool_calls": [tool_call]}, {"role": "tool", "content": "41.5"}]
    run.call(node, 0.01, converse)
    run.record(events.Acted(node=node, agent="analyst", action="python", summary="ages.mean()", seconds=1, worker=0))
    run.record(events.Acted(node=node, agent="analyst", action="answer", summary="41", failed=True))
    run.record(events.NodeFinished(node=node, status="partial", verdict="out of steps"))
    run.record(events.NodeReviewed(node=node, review="It rounds too early.", rating=2, accepted=False))
    return run.stop(success=True, answer=f"The mean age is 41.5. {MARKUP}", output=None)
