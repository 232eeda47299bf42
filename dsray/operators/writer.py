"""Drafts, debugs, improves and merges with a language model. The presets differ only in its options."""

import functools
import random
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from dsray.agent.session import STEPS_LOG, RunResources
from dsray.agent.transcript import NodeTranscript
from dsray.core.events import Event
from dsray.core.interfaces import Candidate
from dsray.core.node import Failure, Idea, Node, Proposal, Step
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.core.utils.strings import one_line
from dsray.core.utils.units import format_score
from dsray.journal.folder import RunFolder, stage_name
from dsray.knowledge.library import Knowledge
from dsray.llm.model import Model, NoReply
from dsray.llm.prompts import Prompts
from dsray.llm.replies import Unusable
from dsray.operators import memory
from dsray.operators.briefing import Briefing
from dsray.operators.consultation import Consultation
from dsray.operators.stepwise import Trial, make_plan, write_in_steps
from dsray.operators.turns import NodeConversation, TryModule

_SIBLINGS, _FOLDS_SHOWN = 4, 10


@dataclass(frozen=True)
class WriterSetup:
    """What a writer works with. All of it is checked before a run begins."""

    model: Model
    prompts: Prompts
    briefing: Briefing
    knowledge: Knowledge


@dataclass(frozen=True)
class TurnSetup:
    """What a writer needs to take several turns for a node."""

    resources: RunResources
    try_module: TryModule
    rows: int  # that cells see


class ModelOperator:
    """Has a language model write nodes. `limits` tell it what a job may use: `seconds`, `threads` and `memory`."""

    def __init__(
        self,
        setup: WriterSetup,
        options: Options,
        folder: RunFolder,
        record: Callable[[Event], None],
        trial: Trial,
        limits: dict[str, float],
        turns: TurnSetup | None = None,
    ) -> None:
        self._setup = setup
        self._options = options
        self._folder = folder
        self._record = record
        self._trial = trial
        self._turns = turns
        self._tricks_in = functools.lru_cache(64)(self._find_tricks)
        self._facts = setup.briefing.facts | limits

    def ideas(self, step: Step, parent: Node | None, tree: Tree) -> Iterator[Idea]:
        if step == "tune" or (step == "debug" and parent and _broken_ancestor(parent, tree) is None):
            return
        dice = random.Random(f"trick {self._options.seed}:{len(tree.nodes)}")
        if step == "improve" and parent and dice.random() < self._options.trick_prob:
            yield from (Idea(kind="trick", name=name) for name in self._untried_tricks(parent, tree))
        yield Idea(kind="free")

    def _untried_tricks(self, parent: Node, tree: Tree) -> list[str]:
        """Return those that are new to this branch and its code, the best first. Any that failed elsewhere go last."""
        uses = [node for node in tree.recalled() if node.request.idea.kind == "trick"]
        tried = {node.request.idea.name for node in uses if node.branch == parent.branch}
        failed = {node.request.idea.name for node in uses if node.status != "pending" and not tree.helped(node)}
        tried |= self._tricks_in(parent.id)
        names = (trick.name for trick in self._setup.knowledge.tricks if trick.name not in tried)
        return sorted(names, key=lambda name: name in failed)

    def _find_tricks(self, node: int) -> set[str]:
        """Return the tricks that a node's code seems to have."""
        code, tricks = self._folder.read_code(node), self._setup.knowledge.tricks
        return {trick.name for trick in tricks if trick.sign and re.search(trick.sign, code, re.IGNORECASE)}

    def propose(self, node: Node, tree: Tree) -> Candidate:
        parent = None if node.parent is None else tree.nodes[node.parent]
        if parent and node.step == "debug":
            parent = _broken_ancestor(parent, tree)
        consultation = self._consultation(node, tree, self._variables(node, parent, tree))
        try:
            code, plan, failure = self._write(consultation, node, tree)
        except (NoReply, Unusable) as error:
            message = f"The model gave no usable code. {error}"
            return Candidate("", Proposal(title="no usable reply"), Failure(kind="model", message=message))
        inherited = parent.proposal if parent and parent.proposal else Proposal(title="")
        proposal = Proposal(title=_title(plan), plan=plan, space=inherited.space, params=inherited.params)
        return Candidate(code, proposal, failure)

    def _write(self, consultation: Consultation, node: Node, tree: Tree) -> tuple[str, str, Failure | None]:
        options, plan = self._options, ""
        if node.request.idea.kind == "rethink":
            plan = consultation.ask("review", "reflect")
        elif options.research_log and node.step in ("draft", "improve"):
            plan = consultation.ask("plan", "experiment")
        elif options.stepwise and node.step in ("draft", "improve"):
            rated = make_plan(consultation, options)
            plan = rated.text
            if rated.complexity > options.complexity_threshold and len(rated.steps) > 1:
                code, failure = write_in_steps(consultation, rated, self._trial, options.code_step_tries)
                return code, plan, failure
        base = consultation.variables["parent"]["code"] if node.parent is not None else ""
        patch = options.patches and bool(base)
        if self._turns and (turns := _turns_in_time(options.most_turns, tree)) > 1:
            rival = base if node.step != "draft" or not tree.leader else self._folder.read_code(tree.leader.id)
            with self._turns.resources.session(tree.nodes[node.id]) as session:
                conversation = NodeConversation(session, consultation, self._turns.try_module, base, rival)
                written = conversation.write(node.step, turns, patch=patch, plan=plan, cell_rows=self._turns.rows)
        else:
            written = consultation.ask_for_code(node.step, base, patch, plan=plan)
        return written.code, plan[:2000] or written.plan, None

    def review(self, node: Node, tree: Tree) -> str:
        """Write an entry for the research log. The score beside it comes from dsray, whatever this says."""
        if node.failure and node.failure.kind in memory.NOT_THE_CODES_FAULT:
            return ""
        before = memory.outcome(tree.nodes[node.parent], tree) if node.parent is not None else ""
        variables = {"node": self._describe(node, tree), "before": before}
        try:
            return one_line(self._consultation(node, tree, variables).ask("review", "log"))[:400]
        except NoReply:
            return ""

    def _consultation(self, node: Node, tree: Tree, variables: dict[str, Any]) -> Consultation:
        transcript = NodeTranscript(tree.nodes[node.id], self._folder, self._record)
        return Consultation(self._setup.model, self._setup.prompts, transcript, self._facts, variables)

    def _variables(self, node: Node, parent: Node | None, tree: Tree) -> dict[str, Any]:
        options, tricks, cases = self._options, self._setup.knowledge.tricks, self._setup.knowledge.cases
        other = None if node.request.other is None else tree.nodes[node.request.other]
        analyse = options.error_analysis and parent is not None and self._folder.has_predictions(parent)
        # Successive nodes take the retrieved cases in turn, the best first.
        before = [earlier for earlier in tree.recalled() if earlier.id < node.id]
        planned = sum(earlier.request.author == "model" and earlier.step != "debug" for earlier in before)
        siblings = [one for one in before if one.parent == node.parent and one.request.author == "model"]
        written = [one for one in siblings if one.proposal]
        shares = options.share_lessons and node.step != "debug"
        return {
            "parent": parent and self._describe(parent, tree),
            "other": other and self._describe(other, tree),
            "errors": self._setup.briefing.errors_of(parent, self._folder) if parent and analyse else "",
            "earlier": memory.earlier_nodes(node, tree, options.run_memory),
            "lessons": memory.lessons(tree) if options.share_lessons else [],
            "missing": memory.missing_packages(tree) if options.share_lessons else [],
            "log": memory.log_entries(tree),
            "trick": next((trick for trick in tricks if trick.name == node.request.idea.name), None),
            "case": cases[planned % len(cases)] if cases and node.step != "debug" else None,
            "after_recipes": options.recipes_first and not self._facts["script"],
            "attempt": len(siblings) + 1,
            "siblings": [f"{one.name[:110]}: {memory.outcome(one, tree)}" for one in written[-_SIBLINGS:]],
            "beside": len(siblings) - len(written),
            "leaders": memory.leaders(tree) if shares else [],
            "setbacks": memory.setbacks(tree) if shares else [],
            "turns": 1,
        }

    def _describe(self, node: Node, tree: Tree) -> dict[str, Any]:
        # A failed node's last job tells the most. Any other's first fold is the one that its score is compared on.
        logs = [path for path in self._folder.node(node.id).glob("*.log") if path.name != STEPS_LOG]
        logs.sort(key=lambda path: (not node.failure and path.stem == stage_name(0), path.stat().st_mtime))
        error = node.failure.message if node.failure else ""
        printed = logs[-1].read_text(encoding="utf-8") if logs else ""
        folds = sorted(zip(node.folds, node.folds.values(), node.fold_times, strict=True))[:_FOLDS_SHOWN]
        return {
            "code": self._folder.read_code(node.id),
            "plan": node.proposal.plan if node.proposal else "",
            "params": node.proposal.params if node.proposal else {},
            "outcome": memory.outcome(node, tree),
            "seconds": node.fold_seconds if node.folds else node.seconds,
            "folds": [f"{format_score(score.value)} ({seconds:.1f} s)" for _, score, seconds in folds],
            "training_score": None if node.training_score is None else format_score(node.training_score),
            "error": error,
            "output": printed.replace(error, "") if error else printed,
        }


def _turns_in_time(most: int, tree: Tree) -> int:
    """Return how many turns a node may take, if they are to use half of the time left at most."""
    taken = [call.seconds for node in tree.nodes[-50:] for call in list(node.calls.values()) if call.seconds]
    if tree.limits.seconds is None or not taken:
        return most
    return min(most, int((tree.limits.seconds - tree.elapsed) / 2 / fmean(taken)))


def _broken_ancestor(node: Node, tree: Tree) -> Node | None:
    """Return the node to repair. A repair that brought no new code passes the task back to its parent."""
    for ancestor in tree.lineage(node):
        if ancestor.failure and ancestor.failure.kind not in memory.NOT_THE_CODES_FAULT:
            return ancestor
        if ancestor.step != "debug":
            break
    return None


def _title(plan: str) -> str:
    first = re.split(r"(?<=[a-z]{2})[.:](?:\s|$)|\n", plan.strip(), maxsplit=1)[0]
    return textwrap.shorten(first.strip("#* "), 70, placeholder="...") or "no plan given"
