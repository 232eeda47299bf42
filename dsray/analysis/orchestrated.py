"""Stages with a reviewed plan, success criteria that are checked after each, and a final report."""

from dsray.agent.outlines.detector import describe_files
from dsray.agent.session import NodeSession
from dsray.analysis.coding import Coding, why_no_plan
from dsray.analysis.playbook import REPORT, Conclusion, is_done, why_stopped
from dsray.analysis.verdicts import Verdict, ask_as, ask_reviewer
from dsray.core.interfaces import Candidate
from dsray.core.node import Proposal
from dsray.core.stages import CriterionResult, Plan, Progress
from dsray.core.tree import Tree
from dsray.core.utils.files import write_durably
from dsray.llm.replies import as_list, as_prose, read_json

_UNCHECKED = CriterionResult(met=False, evidence="It was not checked.")


class Orchestrated(Coding):
    def conclude(self, tree: Tree) -> Conclusion:
        """Write the report. dsray lists which criteria were met, whatever the model wrote."""
        progress, files = Progress(tree.nodes, self._options), self._publish(tree)
        done = is_done(tree)
        if not progress.plan.stages:
            return Conclusion(why_no_plan(progress) if done else why_stopped(tree))
        criteria = list(zip(progress.plan.criteria, _findings(progress.plan), strict=True))
        unmet = sum(not finding.met for _, finding in criteria)
        error = None if done else why_stopped(tree)
        if done and not progress.base:
            error = "No attempt at any stage was accepted."
        elif done and unmet:
            error = f"{unmet} of {len(criteria)} success criteria {'was' if unmet == 1 else 'were'} not met."
        written = [self._folder.node(node.id) / REPORT for node in progress.finals.values() if node.works]
        text = written[-1].read_text(encoding="utf-8") if written else ""
        facts = {"text": text, "error": error, "criteria": criteria, "progress": progress}
        self._folder.own_files.write(REPORT, report := self._resources.prompts.render("stage_facts", **facts) + "\n")
        listed = [{"criterion": criterion, **finding.model_dump()} for criterion, finding in criteria]
        return Conclusion(error, report, REPORT, {"files": files, "criteria": listed})

    def _completed(self, plan: Plan) -> Plan:
        return plan.model_copy(update={"criteria": plan.criteria or (f"The request is answered: {self._goal[:300]}",)})

    def _review_plan(self, session: NodeSession, progress: Progress, candidate: Candidate) -> Verdict:
        return ask_reviewer(session, self._render(session, "stage_plan_review", progress, text=candidate.proposal.plan))

    def _check(self, session: NodeSession, progress: Progress) -> Candidate:
        """Check the criteria. One counts as met only with evidence from accepted work."""
        findings = _findings(progress.plan)
        if progress.outcomes[-1]:
            prompt = self._render(session, "stage_criteria", progress, files=self._results(progress))
            listed = read_json(ask_as(session, "review", "criteria", prompt)).get("criteria")
            for place, item in enumerate(as_list(listed), 1):
                number = str(item.get("number", place)) if isinstance(item, dict) else ""
                if number.isdecimal() and 1 <= int(number) <= len(findings):
                    evidence = as_prose(item.get("evidence") or "")[:600]
                    met = str(item.get("met")).lower() in ("true", "yes") and bool(evidence)
                    findings[int(number) - 1] = CriterionResult(met=met, evidence=evidence or "No evidence was given.")
        return self._replan(session, progress, progress.plan.model_copy(update={"findings": tuple(findings)}))

    def _report(self, session: NodeSession, progress: Progress) -> Candidate:
        text = ""
        if progress.base:
            prompt = self._render(session, "stage_report", progress, files=self._results(progress))
            text = ask_as(session, "plan", "report", prompt)
        write_durably(session.path / REPORT, text)
        return Candidate("", Proposal(title="the final report", plan=text[:4000]))

    def _results(self, progress: Progress) -> str:
        assert progress.base is not None
        return describe_files(
            self._folder.workspace(progress.base.id), min(12_000, self._resources.context_tokens() // 2)
        )


def _findings(plan: Plan) -> list[CriterionResult]:
    return list(plan.findings or [_UNCHECKED] * len(plan.criteria))
