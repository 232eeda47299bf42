"""What the playbooks that go stage by stage have in common."""

from abc import abstractmethod

from dsray.agent.session import NodeSession
from dsray.analysis.playbook import Playbook
from dsray.core.interfaces import Candidate
from dsray.core.node import Node, Proposal
from dsray.core.stages import Plan, Progress
from dsray.core.tree import Tree


class Staged(Playbook):
    """A playbook that goes stage by stage. Each step is carried out by the method of that name."""

    def propose(self, node: Node, tree: Tree) -> Candidate:
        progress = Progress(tree.nodes[: node.id], self._options)
        with self._resources.session(node) as session:
            candidate: Candidate = getattr(self, f"_{node.step}")(session, progress)
        return candidate

    @abstractmethod
    def _plan(self, session: NodeSession, progress: Progress) -> Candidate: ...

    @abstractmethod
    def _attempt(self, session: NodeSession, progress: Progress) -> Candidate: ...

    def _rejection(self, progress: Progress, stage: int) -> dict[str, str | None]:
        """Return what a prompt is told of the last attempt at this stage, if there was one."""
        if not (ended := [node for node in progress.attempts[stage] if node.status != "pending"]):
            return {"objection": None, "rejected": None}
        return {"objection": progress.objection(ended[-1]), "rejected": self._folder.read_code(ended[-1].id)}


def planned(plan: Plan, title: str = "") -> Candidate:
    stages = [f"{n}. {s.title}: {s.goal} {', '.join(s.files)}".strip() for n, s in enumerate(plan.stages, 1)]
    criteria = ["", "Success criteria:", *(f"- {criterion}" for criterion in plan.criteria)] if plan.criteria else []
    title = title or f"{len(stages)} stage{'s' if len(stages) != 1 else ''}"
    return Candidate("", Proposal(title=title, plan="\n".join(stages + criteria), state=plan.model_dump(mode="json")))
