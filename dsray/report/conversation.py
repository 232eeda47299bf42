"""Shows an analysis in the terminal: each step as it happens, then the answer and the files."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TextIO

from dsray.core import events
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.strings import printable
from dsray.core.utils.units import format_duration
from dsray.report import words
from dsray.report.terminal import Terminal, short

if TYPE_CHECKING:
    from dsray.journal.folder import RunFolder

_MOST_FILES = 30


class AnalysisTerminal(Terminal):
    """Shows an analysis. `log` gets every line and every whole step. Without `kept`, the folder is about to go."""

    def __init__(
        self, quiet: bool = False, verbose: bool = False, log: TextIO | None = None, kept: bool = True
    ) -> None:
        super().__init__(quiet)
        self._verbose, self._log, self._kept = verbose, log, kept

    @classmethod
    def of(cls, terminal: Terminal) -> AnalysisTerminal:
        return terminal if isinstance(terminal, cls) else cls(terminal._console.quiet)

    def say(self, text: str, style: str = "") -> None:
        self._write(text)
        super().say(text, style)

    def warn(self, text: str) -> None:
        self._write(f"Warning: {text}")
        super().warn(text)

    def show_step(self, step: events.Acted, whole: str) -> None:
        lines = [f"{'':9}| {line}" for line in whole.splitlines()]
        with self._drawing:
            for line in lines:
                if self._verbose:
                    self.say(line, "dim")
                else:
                    self._write(line)

    def on_entry(self, entry: events.JournalEntry, tree: Tree) -> None:
        at, event = f"{format_duration(entry.elapsed):>7}  ", entry.event
        batch, chat = tree.kind.is_batch, tree.kind.is_chat
        if isinstance(event, events.Acted):
            where = "" if chat else f"{event.node:03d} "
            line = f"{at}{where}{event.agent} {event.action}: {event.summary}"
            if batch and not self._verbose:
                self._write(line)
            else:
                self.say(line, "yellow" if event.failed else "")
        elif isinstance(event, events.NodeFinished) and not (node := tree.nodes[event.node]).is_scored:
            if not chat:
                self._show_outcome(at, node, batch)
        elif not isinstance(event, events.WorkersReady) or tree.start.task.scored or not event.confined:
            super().on_entry(entry, tree)

    def on_tick(self, tree: Tree, elapsed: float) -> None:
        """Do nothing, since the steps themselves show that the run is going."""

    def show_result(self, result: Mapping[str, Any], tree: Tree, folder: RunFolder) -> None:
        if tree.start.task.scored:
            super().show_result(result, tree, folder)
            self._show_files(result, folder)
            return
        if result["answer"]:
            self._write(result["answer"])
            self.show_markdown(result["answer"])
        self.say("")
        if "questions" in result:
            self.say(
                f"Answered    {result['answered']:,} of {result['questions']:,}, {result['cached']:,} from the cache"
            )
            for level, marks in result["accuracy"].items():
                self.say(
                    f"Accuracy    {marks['right'] / marks['of']:6.1%}  {level} ({marks['right']} of {marks['of']})",
                    "bold",
                )
        calls = f"{words.count(result['calls'], 'call')}, {words.cost(tree.cost, tree.cost_complete)}"
        self.say(f"Took        {format_duration(result['duration'])}, {calls}")
        if not self._kept:
            return
        path = shlex.quote(short(folder.path))
        if result["output"]:
            self.say(f"Output      {short(folder.path / result['output'])}")
        self._show_files(result, folder)
        for model in sorted(folder.path.glob("searches/*/model")):
            self.say(f"Predict     dsray predict {shlex.quote(short(model.parent))} ROWS --out FILE")
        self.show_ways_to_review(tree, folder)
        if result["stop_reason"] != "done":
            self._show_how_to_resume(result["stop_reason"], folder)
        elif tree.kind.is_chat:
            self.say(f'Follow up   dsray ask "QUESTION" --continue {path}')

    def _show_outcome(self, at: str, node: Node, batch: bool) -> None:
        yes, no = ("right", "wrong") if batch else ("accepted", "rejected")
        outcome = "failed" if node.failure else {True: yes, False: no, None: "done"}[node.accepted]
        why = node.failure.summary if node.failure else node.review if node.accepted is False else node.verdict
        plan = node.proposal.plan if node.proposal else ""
        given = f" -> {plan:.60}" if batch and plan else ""
        rating = f" ({node.rating:g} of 5)" if node.rating else ""
        style = "green" if node.accepted else "red" if why else ""
        self.say(f"{at}{outcome:<10}{node.name}{rating}{given}{f'. {why:.200}' if why else ''}", style)
        if node.step == "plan" and node.rating:
            for line in plan.splitlines():
                self.say(f"{'':19}{line:.140}", "dim")

    def _show_files(self, result: Mapping[str, Any], folder: RunFolder) -> None:
        files = result.get("files", []) if self._kept else []
        for place, name in enumerate(files[:_MOST_FILES]):
            self.say(f"{'' if place else 'Files':<12}{short(folder.path / name)}")
        if len(files) > _MOST_FILES:
            self.say(f"{'':12}and {len(files) - _MOST_FILES:,} more")

    def _write(self, text: str) -> None:
        if self._log and not self._log.closed:
            print(*map(printable, text.splitlines()), sep="\n", file=self._log, flush=True)
