"""Keeps a running blend of the complete nodes, and at the end makes it a node of its own."""

import contextlib
import textwrap
import time

import numpy as np

from dsray.core.events import FoldScored, NodeBlended, NodeFinished, NodeProposed, NodeRequested
from dsray.core.node import Failure, Node, Proposal, Request
from dsray.core.tree import Tree
from dsray.core.utils.files import write_durably
from dsray.engine.run import Run
from dsray.engine.tables.model_limits import ModelLimits
from dsray.engine.tables.solution import blend_source
from dsray.journal.folder import Predictions
from dsray.scoring.blending import Mixer, beyond_chance, mixer_for
from dsray.scoring.scores import CROSS_FIT_PARTS, score
from dsray.scoring.voting import Voter
from dsray.tasks.own_metric import MetricFailed
from dsray.tasks.task import Task

_RUNNERS_UP = 5  # the best nodes outside the running blend get one more chance at the end
_BRANCHES = 10
_GOOD_FORECASTER = 1.12  # its loss over the leader's
# To choose among within the cross-fit. With more rows, chance matters little.
_MOST_MEMBERS, _MOST_VALUES = 40, 200_000


class Blender:
    def __init__(self, run: Run, task: Task) -> None:
        self.weights: dict[int, float] = {}  # with blending off, just the leader
        self.closing_seconds = 0.0  # what `add_node` is likely to take
        self._run = run
        self._task = task
        self._limits = ModelLimits(run.options)
        self.blends = run.options.blend
        self._by_fold: list[np.ndarray] = []  # the running blend's predictions
        self._held: dict[int, np.ndarray] = {}  # those of the last contenders
        self._loss = 0.0
        self._earlier = [member for node in run.tree.nodes if node.proposal for member in node.proposal.weights][-20:]
        self.contenders: list[Node] = []  # the nodes that may yet be in the winner. No other ever comes back.
        self._choose([node for node in run.tree.nodes if node.score and node.step != "blend"])
        if self.contenders:
            self._refresh(self.contenders)

    def admit(self, node: Node) -> None:
        before = self._loss
        self._refresh([*(self._run.tree.nodes[member] for member in self.weights), node])
        self._choose([*self.contenders, node])
        if self.blends:
            gain = 1 - self._loss / before if node.id in self.weights and self._loss < before else 0.0
            gain = beyond_chance(gain, len(self._task.scored_rows))
            self._run.record(NodeBlended(node=node.id, gain=gain, members=tuple(self.weights)))

    def would_gain(self, node: Node) -> bool:
        """Return whether a little of this node makes the blend better on the folds that it has run."""
        run, done = self._run, sorted(node.folds)
        if not self.blends:
            return False
        if self._task.spec.series:  # its blend takes the best of each good branch
            rival = run.tree.best_of(node.branch or 0)
            is_best = rival is None or rival.status != "complete" or run.tree.loss_ratio(node, rival) < 1
            if is_best and run.tree.leader and run.tree.loss_ratio(node, run.tree.leader) < _GOOD_FORECASTER:
                return True
        members = [np.concatenate([self._by_fold[fold] for fold in done]), run.folder.held_predictions(node)]
        mixer = mixer_for(self._task, np.concatenate([self._task.folds[fold].held for fold in done]), members)
        return mixer.second_helps()

    @property
    def is_due(self) -> bool:
        """Whether there are nodes to blend, one of which finished after the last blend."""
        return self.blends and self._run.tree.blend_is_stale and self._run.tree.completed > 1

    def add_node(self, node_id: int) -> None:
        """Make the blend a node. `node_id` is new, or that of a blend which a kill left pending."""
        run, task = self._run, self._task
        if node_id == len(run.tree.nodes):
            run.record(NodeRequested(node=node_id, request=Request(step="blend", reason="the search has ended")))
        started, contenders = time.monotonic(), self.contenders
        mixer = self._with_rejected(self._fit(contenders))
        weights, parts = self.weights, self._split(held := mixer.cross_fitted())
        try:
            scores = [score(task, fold.held, part) for fold, part in zip(task.folds, parts, strict=True)]
            whole = score(task, task.scored_rows, held)
        except MetricFailed as error:
            run.record(NodeFinished(node=node_id, status="failed", failure=Failure(kind="invalid", message=str(error))))
            return
        write_durably(run.folder.code(node_id), blend_source(run.folder, run.tree, task, weights))
        shares = ", ".join(f"{weight:.0%} of node {member}" for member, weight in weights.items())
        verb = "Average" if task.kind.is_numeric else "Vote with"
        plan = f"{verb} {shares}. The weights are cross-validated, so they don't inflate the score."
        title = _title(run.tree, list(weights))
        run.record(NodeProposed(node=node_id, proposal=Proposal(title=title, plan=plan, weights=weights)))
        for fold, part in enumerate(parts):
            tests = [run.folder.predictions(member, fold, "test") for member in weights]
            run.folder.save_predictions(
                node_id, fold, Predictions(part, task.spec.pooling.mix(tests, list(weights.values())))
            )
            run.record(FoldScored(node=node_id, fold=fold, score=scores[fold]))
        run.record(NodeFinished(node=node_id, status="complete", score=whole, seconds=time.monotonic() - started))

    def _with_rejected(self, mixer: Mixer | Voter) -> Mixer | Voter:
        """Return a mixer that also has the nodes which lost on all rows. Without them its score would be optimistic."""
        run, task, members = self._run, self._task, list(self._held.values())
        room = min(_MOST_MEMBERS, _MOST_VALUES // members[0].size) - len(members)
        if room <= 0 or task.spec.series or task.spec.is_compact or task.spec.adjusts or not task.kind.is_numeric:
            return mixer
        rejected = (
            node for node in run.tree.nodes if node.score and node.step != "blend" and node.id not in self._held
        )
        for node in sorted(rejected, key=run.tree.relative_loss)[:room]:
            with contextlib.suppress(FileNotFoundError):  # deleted, past the limit on disk
                members.append(run.folder.held_predictions(node))
        return mixer_for(task, task.scored_rows, members)

    def _choose(self, complete: list[Node]) -> None:
        """Choose the contenders: the blends' members, each branch's best, and the best of the rest."""
        tree, blends = self._run.tree, self.blends
        complete = sorted(complete, key=lambda node: (tree.relative_loss(node), node.id))
        branch_bests = {node.branch: node.id for node in reversed(complete)}
        best = [node.id for node in complete if branch_bests[node.branch] == node.id][: _BRANCHES if blends else 1]
        chosen = {
            *best,
            *(self.weights or tree.blend_members),
            *self._earlier,
            *(node.id for node in complete[: _RUNNERS_UP * blends]),
        }
        self.contenders = [node for node in complete if node.id in chosen]

    def _refresh(self, contenders: list[Node]) -> None:
        run, started = self._run, time.monotonic()
        if not self.blends:
            self.weights = {run.tree.leader.id: 1.0} if run.tree.leader else {}
            return
        self._fit(contenders)
        members = [self._held[member] for member in self.weights]
        self._by_fold = self._split(self._task.spec.pooling.mix(members, list(self.weights.values())))
        self.closing_seconds = min(time.monotonic() - started, 0.05 * run.elapsed) * (CROSS_FIT_PARTS + 1)

    def _fit(self, contenders: list[Node]) -> Mixer | Voter:
        load, known = self._run.folder.held_predictions, self._held
        self._held = {node.id: known[node.id] if node.id in known else load(node) for node in contenders}
        branches = [node.branch for node in contenders if self._task.spec.series]
        mixer = mixer_for(self._task, self._task.scored_rows, list(self._held.values()), branches)
        self._loss = mixer.loss(fitted := mixer.weights())
        pairs = sorted(zip(fitted, (node.id for node in contenders), strict=True), reverse=True)
        self.weights = {member: float(weight) for weight, member in pairs if weight}
        if (dear := self._limits.to_leave_out(self.weights, {node.id: node for node in contenders})) is not None:
            return self._fit([node for node in contenders if node.id != dear])
        return mixer

    def _split(self, held: np.ndarray) -> list[np.ndarray]:
        kind, ends = self._task.kind, np.cumsum([len(fold.held) for fold in self._task.folds])
        return [kind.packed(part) for part in np.split(kind.unpacked(held), ends[:-1])]


def _title(tree: Tree, members: list[int]) -> str:
    """Name a blend by the drafts that its members descend from, the weightiest first."""
    drafts = (tree.nodes[tree.nodes[member].branch or 0].proposal for member in members)
    names = list(dict.fromkeys(textwrap.shorten(draft.title, 30, placeholder="...") for draft in drafts if draft))
    if len(names) == 1 < len(members):
        return f"{len(members)} versions of {names[0]}"
    return " + ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])
