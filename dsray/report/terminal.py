"""Shows a run in the terminal: a live view there, and plain lines anywhere else."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from dsray.core import events
from dsray.core.tree import Tree
from dsray.core.utils.strings import printable
from dsray.core.utils.units import format_duration
from dsray.report import words
from dsray.report.board import Board

if TYPE_CHECKING:
    from dsray.journal.folder import RunFolder

_REDRAW_EVERY = 0.5
_PLAIN_LINE_EVERY = (10.0, 300.0)  # at first, and at the least
_MORE = {"time": " --time 5m", "max_nodes": " --max-nodes 10", "max_cost": " --max-cost 1"}


class Terminal:
    def __init__(self, quiet: bool = False, ignored: Collection[str] = ()) -> None:
        self._ignored = ignored  # warnings
        # In a notebook rich would make each line an output of its own.
        self._console = Console(quiet=quiet, highlight=False, force_jupyter=False)
        self._errors = Console(stderr=True, highlight=False, force_jupyter=False)
        self._live: Live | None = None
        self._drawing = threading.RLock()
        self._board: Board | None = None
        self._shown_at: float | None = None
        self._warned_unconfined = False

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)

    def warn(self, text: str) -> None:
        if text in self._ignored:
            return
        with self._drawing:
            self.close()  # the view can't keep track of another stream's lines. The next tick draws it again.
            self._errors.print(Text(f"Warning: {printable(text)}", "yellow"), soft_wrap=True)

    def on_entry(self, entry: events.JournalEntry, tree: Tree) -> None:
        at = f"{format_duration(entry.elapsed):>7}  "
        board = self._board = self._board or Board(tree)
        match event := entry.event:
            case events.RunStarted():
                self._show_task(event.task)
            case events.RunResumed():
                self.say(f"Resuming {tree.start.task.name} after {words.count(tree.finished, 'node')}", "bold")
            case events.WorkersReady():
                self._show_workers(at, event, tree)
            case events.NodeFinished() if event.failure:
                self.say(f"{at}failed    {tree.nodes[event.node].name}: {event.failure.summary}", "red")
            case events.NodeFinished() if event.score and tree.best and tree.best.id == event.node:
                self.say(f"{at}new best  {words.scored(tree, event.score.value)}  {tree.best.name}", "green")
            case events.NodeFinished() if not tree.start.task.scored:
                self.say(f"{at}done      {tree.nodes[event.node].name}{event.verdict and f': {event.verdict:.200}'}")
            case events.BranchDropped():
                self.say(f"{at}dropped   {tree.nodes[event.branch].name}. {event.reason}", "dim")
            case events.Noticed():
                self.warn(event.message)
            case events.ModelStopped() if event.reason == "model_error":
                self.warn(event.message)
            case events.RunStopped():
                self.close()
        board.hear(event)

    def on_tick(self, tree: Tree, elapsed: float) -> None:
        if self._console.quiet or self._board is None:
            return
        if self._shown_at is None:
            self._shown_at = elapsed
        live, (often, seldom) = self._console.is_interactive, _PLAIN_LINE_EVERY
        if elapsed - self._shown_at < (_REDRAW_EVERY if live else min(max(often, elapsed / 20), seldom)):
            return
        self._shown_at = elapsed
        if not live:
            self.say(self._board.line(elapsed))
            return
        with self._drawing:
            if self._live is None:
                self._live = Live(console=self._console, transient=True, auto_refresh=False)
                self._live.start()
            self._live.update(self._board.view(elapsed, self._console.height), refresh=True)

    def close(self) -> None:
        with self._drawing:
            if self._live:
                self._live.stop()
            self._live = None

    def show_result(self, result: Mapping[str, Any], tree: Tree, folder: RunFolder) -> None:
        reason, path = result["stop_reason"], shlex.quote(short(folder.path))
        nodes = f"{words.count(result['nodes'], 'node')}, {result['failed_nodes']} failed"
        self.say("")
        self.say(f"{words.why_stopped(reason)}: {nodes}, in {format_duration(result['duration'])}.")
        if result["success"] and result.get("score") is not None:
            self._show_winner(result, tree)
        for label, file in (("Submission", folder.submission), ("Code", folder.best_solution)):
            if result["success"] and file.exists():
                self.say(f"{label:<12}{short(file)}")
        if result["success"] and folder.model.exists() and tree.options.get("keep_models"):
            self.say(f"Predict     dsray predict {path} ROWS --out FILE")
        if result["calls"]:
            self.say(f"Model       {words.count(result['calls'], 'call')}, {words.cost(tree.cost, tree.cost_complete)}")
        self.show_ways_to_review(tree, folder)
        if reason not in ("exhausted", "done"):
            self._show_how_to_resume(reason, folder)

    def show_ways_to_review(self, tree: Tree, folder: RunFolder) -> None:
        if folder.report.exists():
            self.say(f"Report      {short(folder.report)}")
        if tree.options.get("mlflow"):
            self.say(f"Dashboard   dsray ui {shlex.quote(short(folder.path))}")

    def show_markdown(self, text: str) -> None:
        from rich.markdown import Markdown

        lines = "\n".join(map(printable, text.splitlines()))
        self._console.print(
            Markdown(lines) if self._console.is_terminal else Text(f"\n{lines}\n"),
            soft_wrap=not self._console.is_terminal,
        )

    def _show_how_to_resume(self, reason: str, folder: RunFolder) -> None:
        self.say(f"Go on       dsray resume {shlex.quote(short(folder.path))}{_MORE.get(reason, '')}")

    def _show_workers(self, at: str, pool: events.WorkersReady, tree: Tree) -> None:
        parts = [
            f"{words.count(pool.workers - pool.gpu_workers, 'worker')} with {words.count(pool.threads, 'thread')} each"
        ]
        parts += [f"{pool.gpu_workers} with a GPU"] if pool.gpu_workers > 0 else []
        parts += [f"on {pool.machines} machines"] if pool.machines > 1 else []
        self.say(at + ", ".join(parts), "dim")
        if not (pool.confined or self._warned_unconfined):
            self._warned_unconfined = True
            cause = "Landlock is missing" if tree.options.get("confine_gpu_jobs", True) else "confine_gpu_jobs is off"
            self.warn(f"{cause}, so candidates run unconfined and could read the labels.")

    def _show_winner(self, result: Mapping[str, Any], tree: Tree) -> None:
        winner = tree.nodes[result["winner"]]
        self.say(f"Winner      {winner.name}", "bold")
        for member, weight in winner.proposal.weights.items() if winner.proposal else ():
            node = tree.nodes[member]
            family = "" if node.parent is None else f"  (from {tree.nodes[node.branch or 0].name})"
            self.say(f"            {weight:4.0%}  {node.name}{family}", "dim")
        members = [tree.nodes[member] for member in winner.proposal.weights] if winner.proposal else []
        if all(samples := [node.request.rows or 0 for node in members or [winner]]):
            self.say(f"            trained on a sample of up to {max(samples):,} rows", "dim")
        source = words.score_source(tree, result["folds_scored"])
        self.say(f"Score       {words.scored(tree, result['score'])}, {source}", "bold")

    def _show_task(self, task: events.TaskSummary) -> None:
        self.say(f"Task {task.name}", "bold")
        width = min(48, max((len(finding.value) for finding in task.findings), default=0))
        for finding in task.findings:
            fact = printable(f"  {finding.what:<15}{finding.value:<{width}}  ")
            self._console.print(Text.assemble(fact, (printable(f"({finding.source})"), "dim")), soft_wrap=True)
        for warning in task.warnings:
            self.warn(warning)
        self.say("")


def short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
