"""Grows a helper library, one seed question to a stage. Code decides whether a version is kept, not a model."""

from collections.abc import Sequence
from dataclasses import replace

from dsray.agent.loop import Conversation, ConversationResult
from dsray.agent.outlines.detector import describe_files
from dsray.agent.session import NodeSession, RunResources
from dsray.analysis.playbook import Conclusion, is_done, why_stopped
from dsray.analysis.questions.answers import code_brief
from dsray.analysis.questions.grading import is_wholly_right
from dsray.analysis.questions.growing import LibraryPlaybook
from dsray.analysis.questions.helper_code import functions_in, grow, style_fault
from dsray.analysis.questions.library import Library, Seed
from dsray.analysis.questions.reading import Question
from dsray.analysis.questions.seed_tests import broken_seeds, unlearned
from dsray.analysis.questions.tables import LoadedTables
from dsray.analysis.staged import planned
from dsray.analysis.verdicts import Verdict
from dsray.core.errors import DsrayError
from dsray.core.interfaces import Candidate
from dsray.core.node import Proposal
from dsray.core.stages import Plan, Progress, Stage
from dsray.core.tree import Tree
from dsray.core.utils.strings import as_title


class Learning(LibraryPlaybook):
    def __init__(
        self, resources: RunResources, questions: Sequence[Question], library: Library, tables: LoadedTables
    ) -> None:
        super().__init__(resources, library)
        self._questions, self._tables = {question.task_id: question for question in questions}, tables

    def conclude(self, tree: Tree) -> Conclusion:
        self._publish(tree)
        library = self._library(Progress(tree.nodes, self._options))
        learned = {seed.question for seed in library.seeds}
        missed = [name for name, question in self._questions.items() if question.question not in learned]
        count, error = len(self._questions) - len(missed), None
        if not is_done(tree):
            error = why_stopped(tree)
        elif not count:
            error = "No seed question was learned, so the library is as it was."
        functions = len(functions_in(library.helper))
        said = f"Seeds learned: {count} of {len(self._questions)}. Functions in the library: {functions}."
        said += f" Not learned: {', '.join(missed)}." if missed else ""
        more = {"score": count / len(self._questions), "verified": True, "missed": missed}
        return Conclusion(error, said, str(self._home) if count else None, more)

    def _plan(self, session: NodeSession, progress: Progress) -> Candidate:
        """Plan a stage for each seed, after checking that the library's existing seeds pass."""
        if broken := broken_seeds(session, self._first) if self._first != Library() else []:
            raise DsrayError(
                f"The library fails its own seeds. {broken[0].splitlines()[0]} Mend it, or delete that seed."
            )
        known = {seed.question for seed in self._first.seeds}
        new = (question for question in self._questions.values() if question.question not in known)
        Verdict(True, "").record(session)
        return planned(Plan(stages=tuple(Stage(title=as_title(q.question), goal=q.task_id) for q in new)))

    def _check(self, session: NodeSession, progress: Progress) -> Candidate:
        """Add a second try at a failed seed, if the library may have grown by then."""
        stages, done = progress.plan.stages, len(progress.outcomes)
        if stages.count(failed := stages[done - 1]) > 1 or done >= len(set(stages)):
            return planned(progress.plan, "the plan stands")
        return planned(Plan(stages=(*stages, failed)), "the seed goes to the end")

    def _attempt(self, session: NodeSession, progress: Progress) -> Candidate:
        stage, library = session.node.request.stage or 0, self._library(progress)
        question = self._questions[progress.plan.stages[stage].goal]
        expected, room = question.answer or "", self._resources.context_tokens()
        data = {"tables": "\n".join(self._tables.outline), "files": describe_files(self._folder.inputs, room // 5)}
        system = session.render("qa_learn", documents=self._documents, library=library, room=room, **data)
        notebook = (brief := code_brief(session, "learn", "code", system, library.helper)).notebook
        assert notebook is not None

        def cells() -> list[str]:
            return [cell.source for cell in notebook.cells if cell.outcome == "ok"]

        def judge(failed: bool) -> ConversationResult | str | None:
            if failed or (given := notebook.last.answer) is None:
                return None
            if not is_wholly_right(given, expected):
                return session.render("remarks", remark="wrong_answer", given=given, expected=expected)
            fault = style_fault(grow(library.helper, cells()).added)
            return session.render("remarks", remark="unfit_helpers", fault=fault) if fault else ConversationResult()

        told = self._rejection(progress, stage)
        ending = Conversation(session, brief).run(session.render("qa_seed", question=question, **told), judge)
        growth = grow(library.helper, cells())
        texts = {name: getattr(question, name) for name in ("task_id", "question", "guidelines")}
        seed = Seed(**texts, answer=expected, solution=growth.solution)
        grown = replace(library, helper=growth.helper, seeds=(*library.seeds, seed))
        fault = ending.unfinished or (
            "It gave no code that calls answer() with the right value." if ending.answer else None
        )
        fault = (
            fault or unlearned(session, growth, seed, self._documents) or " ".join(broken_seeds(session, grown)) or None
        )
        self._settle(session, grown, fault, f"All {len(grown.seeds)} seeds are right.")
        return Candidate(notebook.code + "\n", Proposal(title=session.node.request.idea.name, plan=growth.solution))
