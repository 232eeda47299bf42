"""Keeps a running blend of the complete nodes, and at the end makes it a node of its own."""

import contextlib
import textwrap
import time
from dataclasses import dataclass, field, replace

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


@dataclass(frozen=True)
class Blend:
    """The running blend at one time. Other threads read it while the next one is fitted."""

    weights: dict[int, float] = field(default_factory=dict)
    held: dict[int, np.ndarray] = field(default_factory=dict)  # the predictions of the nodes that it chose among
    loss: float = 0.0
    by_fold: list[np.ndarray] = field(default_factory=list)  # its own predictions
    seconds: float = 0.0  # that it took to fit


class Blender:
    def __init__(self, run: Run, task: Task) -> None:
        self._run = run
        self._task = task
        self._limits = ModelLimits(run.options)
        self.blends = run.options.blend
        self._blend = Blend()
        self._earlier = [member for node in run.tree.nodes if node.proposal for member in node.proposal.weights][-20:]
        self.contenders: list[Node] = []  # the nodes that may yet be in the winner. No other ever comes back.
        self._choose([node for node in run.tree.nodes if node.score and node.step != "blend"])
        if self.contenders:
            self._blend = self.fitted_with(self.contenders)

    @property
    def weights(self) -> dict[int, float]:
        leader = self._run.tree.leader
        return self._blend.weights if self.blends or leader is None else {leader.id: 1.0}

    @property
    def closing_seconds(self) -> float:
        """What `add_node` is likely to take."""
        return min(self._blend.seconds, 0.05 * self._run.elapsed) * (CROSS_FIT_PARTS + 1)

    def fitted_with(self, nodes: list[Node]) -> Blend:
        """Fit a blend of the present members and these nodes. It changes nothing, so any thread may call it."""
        if not (self.blends and nodes):
            return self._blend
        started, members = time.monotonic(), [self._run.tree.nodes[member] for member in self._blend.weights]
        blend = self._fit([*members, *nodes])[1]
        mixed = self._task.spec.pooling.mix([blend.held[one] for one in blend.weights], list(blend.weights.values()))
        return replace(blend, by_fold=self._split(mixed), seconds=time.monotonic() - started)

    def admit(self, nodes: list[Node], blend: Blend) -> None:
        """Go on with the blend that was fitted with these complete nodes. They share its gain by their weights."""
        before, self._blend = self._blend.loss, blend
        self._choose([*self.contenders, *nodes])
        gain = beyond_chance(1 - blend.loss / before, len(self._task.scored_rows)) if blend.loss < before else 0.0
        weights = {node.id: blend.weights.get(node.id, 0.0) for node in nodes if self.blends}
        for node, weight in weights.items():
            share = weight and weight / sum(weights.values())
            self._run.record(NodeBlended(node=node, gain=gain * share, members=tuple(blend.weights)))

    def would_gain(self, node: Node, held: np.ndarray | None = None) -> bool:
        """Return whether a little of this node makes the blend better on the folds that it has run."""
        run, done, by_fold = self._run, sorted(node.folds), self._blend.by_fold
        if not (self.blends and by_fold):
            return False
        if self._task.spec.series:  # its blend takes the best of each good branch
            rival = run.tree.best_of(node.branch or 0)
            is_best = rival is None or rival.status != "complete" or run.tree.loss_ratio(node, rival) < 1
            if is_best and run.tree.leader and run.tree.loss_ratio(node, run.tree.leader) < _GOOD_FORECASTER:
                return True
        held = run.folder.held_predictions(node) if held is None else held
        members = [np.concatenate([by_fold[fold] for fold in done]), held]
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
            run.commit()
        started, (mixer, blend) = time.monotonic(), self._fit(self.contenders)
        self._blend = replace(self._blend, weights=blend.weights, held=blend.held)
        weights, parts = blend.weights, self._split(held := self._with_rejected(mixer).cross_fitted())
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
        run, task, members = self._run, self._task, list(self._blend.held.values())
        room = min(_MOST_MEMBERS, _MOST_VALUES // members[0].size) - len(members)
        if room <= 0 or task.spec.series or task.spec.is_compact or task.spec.adjusts or not task.kind.is_numeric:
            return mixer
        rejected = (
            node for node in run.tree.nodes if node.score and node.step != "blend" and node.id not in self._blend.held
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

    def _fit(self, contenders: list[Node]) -> tuple[Mixer | Voter, Blend]:
        load, known = self._run.folder.held_predictions, self._blend.held
        held = {node.id: known[node.id] if node.id in known else load(node) for node in contenders}
        branches = [node.branch for node in contenders if self._task.spec.series]
        mixer = mixer_for(self._task, self._task.scored_rows, list(held.values()), branches)
        pairs = sorted(zip(fitted := mixer.weights(), held, strict=True), reverse=True)
        weights = {member: float(weight) for weight, member in pairs if weight}
        if (dear := self._limits.to_leave_out(weights, {node.id: node for node in contenders})) is not None:
            return self._fit([node for node in contenders if node.id != dear])
        return mixer, Blend(weights, held, mixer.loss(fitted))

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
