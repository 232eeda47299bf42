"""AutoKaggle's phases. They never see the holdout, and only their last file of code is scored on it."""

from dsray.agent.declared import DeclaredAgents
from dsray.agent.session import NodeSession, RunResources
from dsray.analysis.coding import Coding, why_no_plan
from dsray.analysis.playbook import Conclusion, is_done, why_stopped
from dsray.core.interfaces import Candidate
from dsray.core.node import Proposal
from dsray.core.stages import Plan, Progress, Stage
from dsray.core.tree import Tree
from dsray.core.utils.strings import last_line
from dsray.operators.stepwise import Trial
from dsray.sandbox.kernels.cells import RESULTS

SOLUTION = f"{RESULTS}/solution.py"
_LONGEST_SOLUTION = 200_000


class Phases(Coding):
    def __init__(self, resources: RunResources, declared: DeclaredAgents, goal: str, rules: str, trial: Trial) -> None:
        super().__init__(resources, declared, goal, rules)
        self._trial = trial

    def conclude(self, tree: Tree) -> Conclusion:
        progress, files = Progress(tree.nodes, self._options), {"files": self._publish(tree)}
        if tree.stop is None or tree.stop.winner is not None:
            return Conclusion(more=files)
        if not is_done(tree):
            return Conclusion(why_stopped(tree), more=files)
        if not progress.plan.stages:
            return Conclusion(why_no_plan(progress), more=files)
        last = len(progress.outcomes) - 1
        objection = last_line(progress.objection(progress.attempts[last][-1]))[:300]
        title, tries = progress.plan.stages[last].title, len(progress.attempts[last])
        return Conclusion(
            f"No solution was accepted. The phase {title!r} failed {tries} times: {objection}", more=files
        )

    def _completed(self, plan: Plan) -> Plan:
        *stages, last = plan.stages
        last = last.model_copy(update={"files": tuple(dict.fromkeys([*last.files, SOLUTION]))})
        return plan.model_copy(update={"stages": (*stages, last)})

    def _fault(self, session: NodeSession, stage: Stage) -> str | None:
        if SOLUTION not in stage.files:
            return None
        failure = self._trial(self._solution(session.node.id), True)
        return f"{SOLUTION} failed when it was run alone, on a sample:\n{failure.message[-3000:]}" if failure else None

    def _check(self, session: NodeSession, progress: Progress) -> Candidate:
        return self._replan(session, progress, progress.plan)

    def _draft(self, session: NodeSession, progress: Progress) -> Candidate:
        assert progress.base is not None and progress.base.proposal is not None
        return Candidate(
            self._solution(progress.base.id), Proposal(title="the phases' solution", plan=progress.base.proposal.plan)
        )

    def _solution(self, node: int) -> str:
        with (self._folder.workspace(node) / SOLUTION).open(encoding="utf-8", errors="replace") as file:
            return file.read(_LONGEST_SOLUTION)
