"""Reviews a batch's solutions, a group of similar questions at a time, and patches the library or its notes."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dsray.agent.session import NodeSession, RunResources
from dsray.analysis.playbook import REPORT, Conclusion, is_done, why_stopped
from dsray.analysis.questions.growing import LibraryPlaybook
from dsray.analysis.questions.helper_code import functions_in, grow, names_in, style_fault
from dsray.analysis.questions.library import Library
from dsray.analysis.questions.seed_tests import broken_seeds, planted
from dsray.analysis.staged import planned
from dsray.analysis.task import Solved
from dsray.analysis.verdicts import Verdict, ask_as
from dsray.core.interfaces import Candidate
from dsray.core.node import Proposal
from dsray.core.stages import Plan, Progress, Stage
from dsray.core.tree import Tree
from dsray.core.utils.strings import as_title, one_line
from dsray.llm.replies import Unusable, as_list, as_prose, read_code, read_json

_GROUP, _ALIKE = 6, 0.5
_MOST_NOTES = 3  # from one group
_CHECKS = ("used_library", "kept_format", "handled_edge_cases")
_PATCH = re.compile(r"```(?:python|py)\b")


class Reflection(LibraryPlaybook):
    def __init__(self, resources: RunResources, solved: Sequence[Solved], library: Library) -> None:
        super().__init__(resources, library)
        self._solved = {each.task_id: each for each in solved}
        self._names = {function.name for function in functions_in(library.helper)}

    def conclude(self, tree: Tree) -> Conclusion:
        self._publish(tree)
        progress = Progress(tree.nodes, self._options)
        settled = [kept or progress.attempts[stage][-1] for stage, kept in enumerate(progress.outcomes)]
        reviewed = sum(len(json.loads(stage.goal)) for stage in progress.plan.stages[: len(settled)])
        error = None if is_done(tree) else why_stopped(tree)
        if not (error or progress.base):
            error = f"No review could be used, so the library is as it was. {progress.objection(settled[-1])}"
        facts = {"groups": settled, "reviewed": reviewed, "solved": len(self._solved), "checks": _CHECKS}
        self._folder.own_files.write(REPORT, report := self._resources.prompts.render("qa_findings", **facts) + "\n")
        return Conclusion(error, report, REPORT)

    def _plan(self, session: NodeSession, progress: Progress) -> Candidate:
        """Plan a stage for each group of questions, the most doubtful first. Each shows as many methods as it can."""
        groups: list[list[Solved]] = []
        for each in self._solved.values():
            if home := next((group for group in groups if _likeness(group[0], each) >= _ALIKE), None):
                home.append(each)
            else:
                groups.append([each])
        groups.sort(key=lambda group: (-sum(map(self._doubt, group)), -len({self._method(each) for each in group})))
        stages = []
        for group in groups[: self._options.max_stages]:
            firsts = {self._method(each): each for each in group}.values()
            shown = sorted(group, key=lambda each: (-self._doubt(each), each not in firsts))[:_GROUP]
            title = as_title(group[0].question)
            stages.append(Stage(title=title, goal=json.dumps([each.task_id for each in shown])))
        Verdict(True, "").record(session)
        return planned(Plan(stages=tuple(stages)))

    def _attempt(self, session: NodeSession, progress: Progress) -> Candidate:
        stage, library = session.node.request.stage or 0, self._library(progress)
        group = [self._solved[name] for name in json.loads(progress.plan.stages[stage].goal)]
        told = {"documents": self._documents, "library": library, "room": self._resources.context_tokens()}
        shown = [(each, self._method(each)) for each in group]
        prompt = session.render("qa_reflect", group=shown, **self._rejection(progress, stage), **told)
        reply = ask_as(session, "review", "reflect", prompt)
        fields, patch, fault = read_json(_PATCH.split(reply)[0]), "", None
        try:
            patch = read_code(reply, needs_fit=False) if _PATCH.search(reply) else ""
        except Unusable as error:
            fault = str(error)
        if not isinstance(fields.get("findings"), list):
            fault = "The reply has no JSON object with a list of findings."
        notes = [one_line(as_prose(note))[:300] for note in as_list(fields.get("notes"))]
        notes = [note for note in dict.fromkeys(notes) if note not in library.notes][:_MOST_NOTES]
        growth = grow(library.helper, [patch], everything=True)
        lines = [*library.notes.splitlines(), *(f"- {note}" for note in notes)]
        patched = replace(
            library, helper=growth.helper if patch else library.helper, notes="".join(f"{line}\n" for line in lines)
        )
        if any(planted(growth.added, seed, self._documents) for seed in library.seeds):
            fault = "The patch has a seed's answer written into it."
        fault = (
            fault or style_fault(growth.added) or (" ".join(broken_seeds(session, patched)) if patch else None) or None
        )
        self._settle(session, patched, fault, f"{len(growth.added)} definitions and {len(notes)} notes are added.")
        findings = [self._finding(each, fields.get("findings")) for each in group]
        state: dict[str, Any] = {"findings": findings, "notes": notes}
        return Candidate(
            patch,
            Proposal(
                title=session.node.request.idea.name, plan=as_prose(fields.get("comparison", ""))[:2000], state=state
            ),
        )

    def _finding(self, solved: Solved, listed: object) -> dict[str, object]:
        """Return the review of one solution. Whether it used the library is read from its code."""
        items = (item for item in as_list(listed) if isinstance(item, dict))
        item = next((item for item in items if str(item.get("task_id")) == solved.task_id), {})
        checks = {name: item.get(name) if isinstance(item.get(name), bool) else None for name in _CHECKS}
        said = {"task_id": solved.task_id, "comment": as_prose(item.get("comment", ""))[:500]}
        return said | checks | {"used_library": bool(self._method(solved))}

    def _method(self, solved: Solved) -> tuple[str, ...]:
        return tuple(sorted(names_in(solved.code) & self._names))

    def _doubt(self, solved: Solved) -> int:
        return 2 * (solved.right is False) + (not self._method(solved))


def _likeness(one: Solved, other: Solved) -> float:
    """Return the share of words in common, leaving out numbers and codes."""
    first, second = (set(re.findall(r"\b[^\W\dA-Z_]{2,}\b", each.question)) for each in (one, other))
    return len(first & second) / max(1, len(first | second))
