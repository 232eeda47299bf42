"""Where a staged run stands, as its nodes show it."""

from collections import defaultdict
from collections.abc import Sequence

from dsray.core.node import Node, Record
from dsray.core.options.agents import AnalysisOptions

_SAME_ATTEMPTS = 3


class Stage(Record):
    title: str
    goal: str = ""
    files: tuple[str, ...] = ()  # that it promises


class CriterionResult(Record):
    met: bool
    evidence: str


class Plan(Record):
    """The state of a plan node. A check node leaves the whole plan as it stands afterwards."""

    stages: tuple[Stage, ...] = ()
    criteria: tuple[str, ...] = ()
    findings: tuple[CriterionResult, ...] = ()  # one for each criterion, once they have been checked


class Progress:
    def __init__(self, nodes: Sequence[Node], options: AnalysisOptions) -> None:
        assert options.kind.stages is not None
        self.rules, self._options = options.kind.stages, options
        self.plans = [node for node in nodes if node.step == "plan"]
        self.plan = Plan()
        self.attempts: defaultdict[int, list[Node]] = defaultdict(list)
        self.finals = {node.parent: node for node in nodes if node.step == self.rules.last}
        checked = {node.request.stage for node in nodes if node.step == "check"}
        for node in nodes:
            if node.step == "attempt":
                self.attempts[node.request.stage or 0].append(node)
            elif node.step in ("plan", "check") and node.status == "complete" and node.proposal:
                self.plan = Plan.model_validate(node.proposal.state)
        self.outcomes: list[Node | None] = []  # of each stage that is settled, the attempt that was kept
        self.check_is_due = False
        while len(self.outcomes) < len(self.plan.stages) and self._is_settled(stage := len(self.outcomes)):
            self.outcomes.append(kept := self._best(stage))
            wanted = self.rules.check == "always" or (self.rules.check != "never" and kept is None)
            if wanted and stage not in checked:
                self.check_is_due = True
                break

    @property
    def is_planned(self) -> bool:
        """Whether planning is over: the plan is approved, has stopped changing, or has used up its rounds."""
        drafts = [node.proposal.plan for node in self.plans if node.proposal]
        stuck = len(drafts) > 1 and drafts[-1] == drafts[-2]
        return self.approved or stuck or len(self.plans) >= self._options.max_plan_rounds

    @property
    def approved(self) -> bool:
        return any(node.accepted for node in self.plans)

    @property
    def gave_up(self) -> bool:
        patience = self.rules.patience
        return patience is not None and self.outcomes[-patience:] == [None] * patience

    @property
    def base(self) -> Node | None:
        """The attempt whose workspace is the accepted one."""
        return next(filter(None, reversed(self.outcomes)), None)

    def objection(self, attempt: Node) -> str:
        """Return why an attempt was not kept."""
        final = self.finals.get(attempt.id)
        failure = attempt.failure or (final.failure if final and final.step == "draft" else None)
        return failure.message if failure else attempt.review or ""

    def _best(self, stage: int) -> Node | None:
        """Return the best accepted attempt. One whose code then failed to be scored doesn't count."""
        void = {parent for parent, final in self.finals.items() if final.step == "draft" and final.failure}
        accepted = [node for node in self.attempts[stage] if node.accepted and node.works and node.id not in void]
        return max(accepted, key=lambda node: node.rating or 0, default=None)

    def _is_settled(self, stage: int) -> bool:
        attempts = self.attempts[stage]
        if any(node.status == "pending" for node in attempts):
            return False
        latest = [node.proposal and node.proposal.digest for node in attempts[-_SAME_ATTEMPTS:]]
        repeats = self.rules.stops_repeats and len(latest) == _SAME_ATTEMPTS and len(set(latest)) == 1
        return self._best(stage) is not None or repeats or len(attempts) >= self._options.max_attempts_per_phase
