"""Replays searches on stored results: `python replay.py TASKS STORE [SEEDS]`.

The real policies, recipes' ideas and blend weights decide, but nothing trains. A node gets its configuration's stored
predictions and seconds, so a change on top of another counts as that change alone, and only stored values are tuned.
For each seed, a random 60% of the stored rows score the search, and the rest are private. A task's portfolio is learned
from the other tasks.
"""

import functools
import heapq
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from learn_portfolio import Summary, gather, summarise
from stored_results import StoredTask, over_tasks

from dsray.core import events
from dsray.core.code.space import read_space
from dsray.core.interfaces import Capacity, Policy
from dsray.core.node import Idea, Node, Proposal, Request, Score, Step
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.operators.recipes import RecipeOperator
from dsray.policies.portfolio import PortfolioPolicy
from dsray.policies.tree import TreePolicy
from dsray.scoring.blending import Mixer, beyond_chance
from dsray.scoring.scores import score
from dsray.tuning.portfolio import Portfolio, name_of, name_of_node

FOLDS, JOB_SECONDS, SCORED_SHARE = 5, 0.06, 0.6
FIRST, LAST = 12.5, 100.0  # seconds of one core. A run of 60 s on two has about 90.
AUTO: dict[str, Any] = {
    "recipes": ["all"],
    "num_drafts": 16,
    "tune_prob": 0.2,
    "blend_reward": True,
    "cost_aware": True,
}
RULES: dict[str, dict[str, Any]] = {
    "optuna": {"portfolio": True},
    "optuna, with patience": {"portfolio": True, "patience": "auto"},
    "optuna, with no portfolio": {},
    "rank": {"allocator": "rank"},
}


class StoredIdeas:
    """Offers those of the recipes' ideas that have stored results."""

    def __init__(self, task: StoredTask) -> None:
        self.configurations = {one.name: one for one in task.configurations()}
        self.results = {name: task.result(one) for name, one in self.configurations.items()}
        self._recipes = RecipeOperator(task.catalog)
        self._space = functools.cache(lambda name: read_space(self.configurations[name].code))

    def ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        tried = {name_of_node(node, tree) for node in tree.nodes}
        ideas = self._recipes.ideas(step, parent, tree)
        if parent and step == "tune":
            ideas = (Idea(kind="params", name=f"values {k}", fold_seconds=parent.fold_seconds) for k in (1, 2, 3))
        for idea in ideas:
            if (name := name_of(idea, parent and parent.branch, tree)) in self.results and name not in tried:
                yield idea

    def proposal(self, node: Node, tree: Tree) -> Proposal:
        name = name_of_node(node, tree)
        state = {"recipe": name.partition(": ")[0], "settings": {}}
        return Proposal(title=name, space=self._space(name), params=self.configurations[name].params, state=state)


class Replay:
    """One search. A worker takes one fold at a time. A node is raced on half of the scored rows, as on a first fold."""

    def __init__(self, task: StoredTask, stored: StoredIdeas, seed: int, workers: int = 1) -> None:
        self._judge, self._stored, self._workers = task.judge, stored, workers
        rows = np.random.default_rng(seed).permutation(len(task.judge.labels))
        self.scored, self._private = np.split(rows, [round(len(rows) * SCORED_SHARE)])
        self._queued: list[int] = []  # the nodes of the folds that wait
        self._rounds = min(FOLDS, 1 + math.ceil((FOLDS - 1) / workers))
        self._weights: dict[int, float] = {}
        self._predicted: dict[int, np.ndarray] = {}
        self._loss, self._now, self.tree = np.inf, 0.0, Tree()
        self.curve: list[tuple[float, float]] = []  # the private loss, from each time on

    def run(self, policy: Policy, seconds: float) -> "Replay":
        task = events.TaskSummary(
            name="", metric="", direction="minimize", folds=FOLDS, fingerprint="", findings=(), warnings=()
        )
        limits = events.Limits(seconds=seconds)
        self._record(events.RunStarted(run_id="", strategy="auto", options={}, task=task, limits=limits, versions={}))
        self.tree.workers, running = self._workers, list[tuple[float, int]]()
        while self._now < seconds:
            while self._queued and len(running) < self._workers:
                node = heapq.heappop(self._queued)
                heapq.heappush(running, (self._now + self._seconds(node) + JOB_SECONDS, node))
            capacity = Capacity(fold_seconds=(seconds - self._now) / self._rounds if self.tree.leader else np.inf)
            decision = policy.decide(self.tree, capacity) if len(running) < self._workers else "wait"
            if isinstance(decision, Request):
                self._start(decision)
            elif isinstance(decision, events.BranchDropped):
                self._record(decision)
            elif running:
                self._now, node = heapq.heappop(running)
                self._end_fold(node)
            else:
                break
        return self

    def loss_at(self, seconds: float) -> float:
        return next((loss for time, loss in reversed(self.curve) if time <= seconds), self.curve[0][1])

    def _record(self, event: events.Event) -> None:
        self.tree.apply(events.JournalEntry(time=self._now, elapsed=self._now, event=event))

    def _seconds(self, node: int) -> float:
        return self._stored.results[name_of_node(self.tree.nodes[node], self.tree)].seconds

    def _start(self, request: Request) -> None:
        self._record(events.NodeRequested(node=(node := len(self.tree.nodes)), request=request))
        if (name := name_of_node(self.tree.nodes[node], self.tree)) not in self._stored.results:
            self._record(events.NodeFinished(node=node, status="failed"))
            return
        self._record(events.NodeProposed(node=node, proposal=self._stored.proposal(self.tree.nodes[node], self.tree)))
        self._predicted[node] = self._stored.results[name].predicted
        heapq.heappush(self._queued, node)

    def _end_fold(self, node: int) -> None:
        fold, own = (
            len(self.tree.nodes[node].folds),
            score(self._judge, self.scored, self._predicted[node][self.scored]),
        )
        self._record(events.FoldScored(node=node, fold=fold, score=own, seconds=self._seconds(node)))
        if fold == FOLDS - 1:
            self._complete(node, own)
        elif fold == 0 and self._weights and not self._would_gain(node):
            self._record(events.NodeFinished(node=node, status="partial"))
        elif fold == 0:
            self._queued = sorted(self._queued + [node] * (FOLDS - 1))

    def _would_gain(self, node: int) -> bool:
        rows = self.scored[::2]
        return Mixer(self._judge, rows, [self._blend(rows), self._predicted[node][rows]]).second_helps()

    def _blend(self, rows: np.ndarray) -> np.ndarray:
        members = [self._predicted[member][rows] for member in self._weights]
        return self._judge.spec.pooling.mix(members, list(self._weights.values()))

    def _complete(self, node: int, own: Score) -> None:
        self._record(events.NodeFinished(node=node, status="complete", score=own))
        members, before = [*self._weights, node], self._loss
        mixer = Mixer(self._judge, self.scored, [self._predicted[member][self.scored] for member in members])
        self._loss = mixer.loss(weights := mixer.weights())
        self._weights = {member: weight for member, weight in zip(members, weights, strict=True) if weight}
        gain = beyond_chance(1 - self._loss / before, len(self.scored)) if before < np.inf else 0.0
        self._record(events.NodeBlended(node=node, gain=gain, members=tuple(self._weights)))
        self.curve.append((self._now, score(self._judge, self._private, self._blend(self._private)).loss))


def policy_for(rule: dict[str, Any], seed: int, stored: StoredIdeas, portfolio: Portfolio) -> Policy:
    options = Options(**AUTO | rule, seed=seed)
    if options.portfolio:
        return PortfolioPolicy(options, stored, portfolio)  # type: ignore[arg-type]
    return TreePolicy(options, "builtin", stored)  # type: ignore[arg-type]


def replay_task(store: Path, summaries: dict[str, Summary], seeds: int, folder: Path) -> list[dict[str, Any]]:
    task, rows = StoredTask(folder, store), []
    stored, others = StoredIdeas(task), gather([one for name, one in summaries.items() if name != folder.name])
    for seed in range(seeds):
        for name, rule in RULES.items():
            replay = Replay(task, stored, seed)
            replay.run(policy_for(rule, seed, stored, Portfolio(others, task.profile.shape, len(replay.scored))), LAST)
            times = np.geomspace(FIRST, LAST, 41)
            rows += [
                {"task": task.name, "seed": seed, "rule": name, "at": at, "loss": replay.loss_at(at)} for at in times
            ]
    return rows


def named_summary(store: Path, folder: Path) -> tuple[str, Summary]:
    return folder.name, summarise(store, folder)


def report(rows: pd.DataFrame) -> str:
    """Return each rule's loss over Optuna's last, and how many times longer it takes to reach Optuna's losses."""
    logs = np.log(rows.pivot_table("loss", ["seed", "rule", "task"], "at")).groupby(["seed", "rule"]).mean()
    table = {}
    for rule in rows.rule.unique():
        own, optunas = logs.xs(rule, level="rule"), logs.xs("optuna", level="rule")
        losses = np.exp(own.mean() - optunas.mean().iloc[-1]).iloc[::8]
        slower = [times_slower(own.loc[seed], optunas.loc[seed]) for seed in own.index]
        table[rule] = {f"{at:.0f} s": f"{loss:.4f}" for at, loss in losses.items()}
        table[rule]["time"] = f"{np.mean(slower):.2f} ± {np.std(slower):.2f}"
    return pd.DataFrame(table).T.to_string()


def times_slower(own: pd.Series, optunas: pd.Series) -> float:
    """Return the ratio of the times to reach the same mean loss, over the losses that both reach."""
    own, optunas = own.cummin(), optunas.cummin()
    levels = np.linspace(min(own.iloc[0], optunas.iloc[0]), max(own.iloc[-1], optunas.iloc[-1]), 12)[:-1]
    times = [np.interp(-levels, -curve.to_numpy(), np.log(curve.index.to_numpy(float))) for curve in (own, optunas)]
    return float(np.exp(np.mean(times[0] - times[1])))


if __name__ == "__main__":
    tasks, store, seeds = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 3
    summaries = dict(over_tasks(functools.partial(named_summary, store), tasks))
    found = over_tasks(functools.partial(replay_task, store, summaries, seeds), tasks)
    print(report(pd.DataFrame([row for rows in found for row in rows])))
