"""Plans stages, has a coder attempt them and a reviewer rate them, and plans again."""

import fnmatch
import re
import shutil

from dsray.agent.declared import DeclaredAgents
from dsray.agent.outlines.detector import describe_files
from dsray.agent.outputs import text_of
from dsray.agent.publishing import publish_workspace
from dsray.agent.session import CODE, NodeSession, RunResources
from dsray.agent.team import Team
from dsray.analysis.playbook import is_done
from dsray.analysis.staged import Staged, planned
from dsray.analysis.verdicts import Verdict, ask_as, ask_reviewer, read_stages
from dsray.core.code.space import digest_of
from dsray.core.interfaces import Candidate
from dsray.core.node import Failure, Node, Proposal
from dsray.core.stages import Plan, Progress, Stage
from dsray.core.tree import Tree
from dsray.llm.replies import as_list, as_prose, read_json
from dsray.sandbox.kernels.files import list_files, write_pieces

_MOST_CRITERIA = 20


class Coding(Staged):
    """Stages that a model plans and a coder carries out. `goal` and `rules` are told to every role."""

    def __init__(self, resources: RunResources, declared: DeclaredAgents, goal: str, rules: str = "") -> None:
        super().__init__(resources)
        self._declared, self._goal, self._rules = declared, goal, rules

    def publish(self, node: Node, tree: Tree) -> None:
        options = self._options
        if node.step == "attempt":
            self._publish(tree)
            if not (node.accepted or options.keep_workspace or options.keep_workspace_on_failure):
                shutil.rmtree(self._folder.workspace(node.id), ignore_errors=True)

    def _publish(self, tree: Tree) -> list[str]:
        base = Progress(tree.nodes, self._options).base
        if is_done(tree) and not self._options.keep_workspace:
            for node in tree.nodes:
                if node.step == "attempt" and node.accepted and node is not base:
                    shutil.rmtree(self._folder.workspace(node.id), ignore_errors=True)
        return publish_workspace(self._folder, base.id if base else None)

    def _plan(self, session: NodeSession, progress: Progress) -> Candidate:
        last, most = progress.plans[-1] if progress.plans else None, self._options.max_stages
        before = {"last": last and last.proposal and last.proposal.plan, "objection": last and progress.objection(last)}
        files = describe_files(self._folder.inputs, min(8000, self._resources.context_tokens() // 3))
        prompt = self._render(session, "stage_plan", progress, files=files, most=most, **before)
        fields = read_json(reply := ask_as(session, "plan", "plan", prompt))
        if reply and not isinstance(fields.get("stages"), list):  # a plan in prose
            prompt = self._render(session, "stage_parse", progress, text=reply)
            fields = read_json(ask_as(session, "plan", "parse", prompt))
        stages = read_stages(fields.get("stages"))
        if not 0 < len(stages) <= most:
            fault = f"The plan has {len(stages) or 'no'} stages, and must have 1 to {most}."
            return Candidate(
                "", Proposal(title="no usable plan", plan=reply[:2000]), Failure(kind="model", message=fault)
            )
        criteria = [as_prose(criterion)[:400] for criterion in as_list(fields.get("criteria"))]
        plan = self._completed(Plan(stages=tuple(stages), criteria=tuple(filter(None, criteria))[:_MOST_CRITERIA]))
        self._review_plan(session, progress, candidate := planned(plan)).record(session)
        return candidate

    def _attempt(self, session: NodeSession, progress: Progress) -> Candidate:
        number = session.node.request.stage or 0
        stage = progress.plan.stages[number]
        session.make_workspace(progress.base.id if progress.base else None)
        assert session.workspace is not None
        before = list_files(session.workspace)
        name = "-".join([f"{CODE}/{number + 1:02d}", *re.findall("[a-z0-9]+", stage.title.lower()[:40])])
        team = Team(session, self._declared, f"{name}.ipynb")
        told = self._rejection(progress, number)
        which = {"stage": stage, "number": number + 1, "attempt": len(progress.attempts[number]) + 1}
        ending = team.answer(self._render(session, "stage_attempt", progress, **which, **told))
        made = {file: stamp[0] for file, stamp in list_files(session.workspace).items() if before.get(file) != stamp}
        if missing := [file for file in stage.files if not any(made[found] for found in fnmatch.filter(made, file))]:
            verdict = Verdict(False, f"It did not write the promised {', '.join(missing)}. {ending.unfinished}".strip())
        elif fault := self._fault(session, stage):
            verdict = Verdict(False, fault)
        else:
            cells = [cell for notebook in team.notebooks for cell in notebook.cells if cell.runs]
            work = [(cell.source, "\n".join(map(text_of, cell.outputs))) for cell in cells]
            facts = {"work": work, "made": made, "claim": ending.answer or ending.unfinished}
            verdict = ask_reviewer(session, self._render(session, "stage_review", progress, **which, **facts))
        verdict.record(session)
        write_pieces(session.workspace, [(f"{name}.py", 0, team.code.encode(errors="replace"))])
        said = (ending.answer or ending.unfinished)[:4000]
        return Candidate(
            team.code, Proposal(title=stage.title, plan=said, digest=f"attempt {digest_of(team.code, {})}")
        )

    def _replan(self, session: NodeSession, progress: Progress, plan: Plan) -> Candidate:
        """Ask for new remaining stages. A reply that is no list, or too long a one, leaves the plan as it is."""
        done = plan.stages[: len(progress.outcomes)]
        if (room := self._options.max_stages - len(done)) and not progress.gave_up:
            prompt = self._render(session, "stage_reflect", progress, plan=plan, most=room)
            listed = read_json(ask_as(session, "plan", "reflect", prompt)).get("stages")
            if isinstance(listed, list) and len(listed) == len(remaining := read_stages(listed)) <= room:
                plan = plan.model_copy(update={"stages": (*done, *remaining)})
                plan = self._completed(plan) if remaining else plan
        return planned(plan, "the plan stands" if plan.stages == progress.plan.stages else "the plan is changed")

    def _render(self, session: NodeSession, prompt: str, progress: Progress, **more: object) -> str:
        settled = zip(progress.plan.stages, progress.outcomes, strict=False)
        done = [(stage, kept is not None, self._account(progress, n, kept)) for n, (stage, kept) in enumerate(settled)]
        told = {"goal": self._goal, "rules": self._rules, "plan": progress.plan, "done": done, "options": self._options}
        return session.render(prompt, **(told | more))

    def _account(self, progress: Progress, stage: int, kept: Node | None) -> str:
        if kept and kept.proposal:
            return kept.proposal.plan
        return progress.objection(progress.attempts[stage][-1])

    def _completed(self, plan: Plan) -> Plan:
        """Return the plan, with anything added that every plan must have."""
        return plan

    def _review_plan(self, session: NodeSession, progress: Progress, candidate: Candidate) -> Verdict:
        return Verdict(True, "")

    def _fault(self, session: NodeSession, stage: Stage) -> str | None:
        """Return what dsray itself can find wrong with an attempt's files."""
        return None


def why_no_plan(progress: Progress) -> str:
    return f"The model gave no usable plan in {len(progress.plans)} tries. {progress.objection(progress.plans[-1])}"
