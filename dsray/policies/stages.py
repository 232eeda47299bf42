"""The stages policy: plan until the plan is approved, then attempt each stage until one attempt is accepted."""

from dsray.core.interfaces import Capacity, Decision
from dsray.core.node import Idea, Node, Request, Step
from dsray.core.options.agents import AnalysisOptions
from dsray.core.stages import Progress
from dsray.core.tree import Tree


class StagePolicy:
    def __init__(self, options: AnalysisOptions) -> None:
        self._options = options

    def decide(self, tree: Tree, capacity: Capacity) -> Decision:
        if not capacity.for_model or any(tree.nodes[node].step != "attempt" for node in tree.pending):
            return "wait"
        progress = Progress(tree.nodes, self._options)
        latest_plan = progress.plans[-1] if progress.plans else None
        if not progress.is_planned:
            return _request(
                "plan", latest_plan, "", "the last plan was not approved" if latest_plan else "the run starts"
            )
        stage, stages, parent = len(progress.outcomes), progress.plan.stages, progress.base or latest_plan
        if progress.check_is_due and not (progress.gave_up and progress.rules.check != "always"):
            outcome = "was accepted" if progress.outcomes[-1] else "had no accepted attempt"
            return _request("check", parent, f"after stage {stage}", f"stage {stage} {outcome}", stage - 1)
        if stage < len(stages) and not progress.gave_up:
            return self._attempt(progress, stage, parent)
        last = progress.rules.last
        ready = stages and (last == "report" or (last == "draft" and progress.outcomes[-1]))
        if last and ready and parent and parent.id not in progress.finals:
            return _request(last, parent, "", "the stages are over")
        return "done"

    def _attempt(self, progress: Progress, stage: int, parent: Node | None) -> Decision:
        options, attempts = self._options, progress.attempts[stage]
        pending = sum(node.status == "pending" for node in attempts)
        found = any(node.accepted and node.works and node.id not in progress.finals for node in attempts)
        if found or pending >= options.parallel_attempts or len(attempts) >= options.max_attempts_per_phase:
            return "wait"
        reason = f"attempt {len(attempts) + 1} at stage {stage + 1} of {len(progress.plan.stages)}"
        return _request("attempt", parent, progress.plan.stages[stage].title, reason, stage)


def _request(step: Step, parent: Node | None, topic: str, reason: str, stage: int | None = None) -> Request:
    idea = Idea(kind="topic", name=topic)
    return Request(
        step=step, parent=parent.id if parent else None, author="model", idea=idea, reason=reason, stage=stage
    )
