"""Answers one question with a team of agents. A follow-up goes on from the last one's notebook and files."""

import shutil
from collections.abc import Sequence

from dsray.agent.declared import DeclaredAgents
from dsray.agent.publishing import publish_workspace
from dsray.agent.session import RunResources
from dsray.agent.team import Team
from dsray.analysis.playbook import Conclusion, Playbook, why_stopped
from dsray.core.interfaces import Candidate
from dsray.core.node import Node, Proposal
from dsray.core.tree import Tree
from dsray.core.utils.files import write_durably

_ANSWER = "answer.md"


class Converse(Playbook):
    def __init__(self, resources: RunResources, declared: DeclaredAgents, questions: Sequence[str]) -> None:
        super().__init__(resources)
        self._declared, self._questions = declared, questions

    def propose(self, node: Node, tree: Tree) -> Candidate:
        earlier = [(self._questions[past.id], self._answer(past) or past.verdict) for past in tree.nodes[: node.id]]
        with self._resources.session(node, workspace=True, base=node.parent) as session:
            team = Team(session, self._declared, earlier=earlier)
            ending = team.answer(self._questions[node.id])
        if ending.answer:
            write_durably(session.path / _ANSWER, ending.answer + "\n")
        proposal = Proposal(title=node.request.idea.name, plan=(ending.answer or "")[:4000])
        return Candidate(team.code, proposal, unfinished=ending.unfinished)

    def publish(self, node: Node, tree: Tree) -> None:
        if node.parent is not None and not self._options.keep_workspace:
            shutil.rmtree(self._folder.workspace(node.parent), ignore_errors=True)

    def conclude(self, tree: Tree) -> Conclusion:
        folder, begun = self._folder, [node for node in tree.nodes if self._folder.workspace(node.id).exists()]
        files = {"files": publish_workspace(folder, begun[-1].id if begun else None)}
        folder.own_files.remove(_ANSWER)
        if tree.finished < len(self._questions):
            return Conclusion(why_stopped(tree), more=files)
        if answer := self._answer(last := tree.nodes[-1]):
            folder.own_files.write(_ANSWER, answer + "\n")
        return Conclusion(last.verdict or None, answer, answer and _ANSWER, files)

    def _answer(self, node: Node) -> str | None:
        path = self._folder.node(node.id) / _ANSWER
        return path.read_text(encoding="utf-8").strip() if path.exists() else None
