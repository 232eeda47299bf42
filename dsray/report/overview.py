"""What won, why and at what cost: the part of the report that is words and tables."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from dsray.core.node import Node
from dsray.core.utils.units import format_duration, format_score
from dsray.journal.folder import RunFolder
from dsray.journal.history import History, State, reported_score, standing
from dsray.report import words
from dsray.report.trust import Check, checks, standard_error

_LONGEST_ANSWER = 200_000


class Tile(NamedTuple):
    label: str
    value: str
    detail: str


class Branch(NamedTuple):
    root: Node
    best: Node | None
    nodes: int
    seconds: float
    dropped: str


class Cause(NamedTuple):
    kind: str
    summary: str
    nodes: list[Node]


@dataclass(frozen=True)
class Overview:
    folder: RunFolder
    history: History
    state: State

    @cached_property
    def winner(self) -> Node | None:
        return self.history.tree.winner

    @cached_property
    def result(self) -> dict[str, Any]:
        return self.folder.read_result() if self.state == "ended" else {}

    @cached_property
    def ranked(self) -> list[Node]:
        return self.history.ranked()

    @property
    def status(self) -> str:
        if stop := self.history.tree.stop:
            return words.why_stopped(stop.reason)
        return "Still running" if self.state == "running" else "Killed before its end"

    @property
    def headline(self) -> str:
        if not self.history.tree.start.task.scored:
            ended = "Answered" if self.answer else "Done" if self.result.get("success") else "No answer"
        else:
            ended = self.winner.name if self.winner else "No winner"
        return ended + (" yet" if self.state == "running" and ended.startswith("No ") else "")

    @property
    def tiles(self) -> list[Tile]:
        history, tree = self.history, self.history.tree
        failed = sum(node.status == "failed" for node in tree.nodes)
        unfinished = len(tree.nodes) - tree.finished
        nodes = [f"{failed:,} failed", *([f"{unfinished:,} unfinished"] if unfinished else [])]
        nodes += [words.count(len(tree.branches), "branch")] if tree.start.task.scored else []
        gpu_seconds = sum(node.gpu_seconds for node in tree.nodes)
        work = [words.pool(history.pool)] if history.pool else []
        work += [f"{format_duration(tree.seconds)} of jobs"] if tree.seconds else []
        work += [f"{format_duration(gpu_seconds)} of GPU time"] if gpu_seconds else []
        work += [words.count(history.resumes, "resume")] if history.resumes else []
        rating = self.winner.rating if self.winner else None
        return [
            *([self._score_tile()] if tree.start.task.scored else []),
            *([Tile("Rating", f"{rating:g} of 5", "from a model's review")] if rating is not None else []),
            Tile("Nodes", f"{tree.finished:,}", ", ".join(nodes)),
            Tile("Time", format_duration(tree.elapsed), ", ".join(work)),
            self._cost_tile(),
        ]

    @cached_property
    def checks(self) -> list[Check]:
        return checks(self.history)

    @property
    def members(self) -> list[tuple[Node, float]]:
        weights = self.winner.proposal.weights if self.winner and self.winner.proposal else {}
        return [(self.history.tree.nodes[member], weight) for member, weight in weights.items()]

    @property
    def path(self) -> list[Node]:
        """The nodes from a draft to the winner, or to the weightiest member of a blend."""
        last = max(self.members, key=lambda member: member[1])[0] if self.members else self.winner
        return list(self.history.tree.lineage(last))[::-1] if last else []

    @property
    def decisions(self) -> list[tuple[float, Node, str]]:
        """The times at which each node was funded or each branch dropped, and why."""
        history, nodes = self.history, self.history.tree.nodes
        funded = [(at, nodes[node], nodes[node].request.reason) for node, at in history.requested.items()]
        dropped = [(at, nodes[root], history.tree.dropped[root]) for root, at in history.dropped.items()]
        return sorted((decision for decision in funded + dropped if decision[2]), key=lambda decision: decision[0])

    @cached_property
    def branches(self) -> list[Branch]:
        """The best first."""
        tree, place = self.history.tree, {node.id: place for place, node in enumerate(self.ranked)}
        found = []
        for root, ids in sorted(tree.branches.items(), key=lambda branch: min(map(place.__getitem__, branch[1]))):
            best = tree.nodes[min(ids, key=place.__getitem__)]
            seconds, scored = sum(tree.nodes[node].seconds for node in ids), standing(tree, best) < float("inf")
            found.append(
                Branch(tree.nodes[root], best if scored else None, len(ids), seconds, tree.dropped.get(root, ""))
            )
        return found

    @cached_property
    def causes(self) -> list[Cause]:
        """The failures, grouped by their last lines with the numbers ignored."""
        groups = defaultdict(list)
        for node in self.history.tree.nodes:
            if node.failure:
                groups[node.failure.kind, re.sub(r"0x[\da-f]+|\d[\d.,]*", "0", node.failure.summary)].append(node)
        commonest = sorted(groups.values(), key=len, reverse=True)
        return [Cause(first.kind, first.summary, nodes) for nodes in commonest if (first := nodes[0].failure)]

    @cached_property
    def answer(self) -> str:
        text = str(self.result.get("answer") or "")
        return text[:_LONGEST_ANSWER] + ("\n[The rest is in result.json]" if len(text) > _LONGEST_ANSWER else "")

    def _score_tile(self) -> Tile:
        task, winner = self.history.tree.start.task, self.winner
        label = f"{task.metric}, {'higher' if task.direction == 'maximize' else 'lower'} is better"
        if winner is None or (score := reported_score(self.history.tree, winner)) is None:
            return Tile(label, "No score", "no node has succeeded" + (" yet" if self.state == "running" else ""))
        source = words.score_source(self.history.tree, len(winner.folds))
        if error := standard_error([fold.value for fold in winner.folds.values()]):
            source = f"± {float(f'{error:.2g}'):g} (standard error), {source}"
        return Tile(label, format_score(score), source if task.verified else f"unverified, {source}")

    def _cost_tile(self) -> Tile:
        tree = self.history.tree
        if not (calls := list(tree.calls)):
            return Tile("Cost", "$0", "no language model was called")
        tokens = sum(call.input_tokens + call.output_tokens for call in calls)
        detail = f"{words.count(len(calls), 'call')}, {words.count(tokens, 'token')}"
        if unknown := sum(call.cost is None for call in calls):
            value = f"over {words.dollars(tree.cost)}" if tree.cost else "Unknown"
            return Tile("Cost", value, f"{detail}; {unknown:,} of unknown cost")
        return Tile("Cost", words.dollars(tree.cost), detail)
