"""Answers a batch of questions, each in a kernel of its own, and checks a library's seeds in the same way."""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from dsray.agent.loop import Conversation, ConversationResult, ConversationSetup
from dsray.agent.outlines.detector import describe_files
from dsray.agent.session import NodeSession, RunResources
from dsray.analysis.playbook import Conclusion, Playbook, why_stopped
from dsray.analysis.questions.grading import is_right
from dsray.analysis.questions.helper_code import CellPreparer
from dsray.analysis.questions.library import Library
from dsray.analysis.questions.prompt import AnsweringPrompt
from dsray.analysis.questions.reading import Question
from dsray.analysis.questions.seed_tests import seed_fault, setup_code
from dsray.analysis.questions.tables import LoadedTables
from dsray.analysis.verdicts import Verdict
from dsray.core.interfaces import Candidate
from dsray.core.node import Node, Proposal
from dsray.core.tree import Tree
from dsray.core.utils.files import write_durably
from dsray.llm.model import CallSettings

ANSWERS, NOT_APPLICABLE = "answers.jsonl", "Not Applicable"
_LONGEST_ANSWER = 100_000


def code_brief(session: NodeSession, name: str, role: str, system: str, helper: str) -> ConversationSetup:
    """Return the setup of a conversation whose one tool is a kernel with the library loaded."""
    options, notebook = session.options, session.notebook(setup=[setup_code(helper)], prepare=CellPreparer())
    call_settings, turns, tools = CallSettings(role), options.max_turns or 1, notebook.tools(editing=False)
    return ConversationSetup(name, name, system, call_settings, turns, tools, notebook=notebook)


class Answers(Playbook):
    """Answers a batch. `data` is the data's fingerprint. Without a `cache`, every question is asked."""

    def __init__(
        self,
        resources: RunResources,
        questions: Sequence[Question],
        library: Library,
        tables: LoadedTables,
        data: str,
        cache: Path | None,
    ) -> None:
        super().__init__(resources)
        self._questions, self._library, self._tables, self._cache = questions, library, tables, cache
        self._prompt = AnsweringPrompt(resources.prompts, library, resources.options.prompt_tokens)
        self._salt = [data, library.digest, resources.options.code_model or resources.options.model]
        self._file = Path(resources.options.answers or resources.folder.path / ANSWERS)
        self._appending = False

    def propose(self, node: Node, tree: Tree) -> Candidate:
        question = self._questions[node.id]
        with self._resources.session(node) as session:
            kept = self._cached(question)
            ending, code = (
                (ConversationResult(kept["answer"]), kept["code"]) if kept else self._converse(session, question)
            )
            answer = self._resources.model.redact(ending.answer or NOT_APPLICABLE)[:_LONGEST_ANSWER]
            if question.answer is not None:
                right = is_right(answer, question.answer)
                Verdict(right, "Right." if right else f"The known answer is {question.answer}.").record(session)
        if ending.answer and not kept and self._cache:
            with contextlib.suppress(OSError):  # the cache may be read-only, or a twin question may be writing it
                write_durably(self._cache_file(self._cache, question), json.dumps({"answer": answer, "code": code}))
        proposal = Proposal(title=node.request.idea.name, plan=answer, state={"cached": kept is not None})
        return Candidate(code, proposal, unfinished=ending.unfinished)

    def publish(self, node: Node, tree: Tree) -> None:
        if self._appending:
            with self._file.open("a", encoding="utf-8") as file:
                file.write(self._line(self._questions[node.id], node))
        else:
            finished = (other for other in tree.nodes if other.status != "pending")
            write_durably(self._file, "".join(self._line(self._questions[other.id], other) for other in finished))
        self._appending = True

    def conclude(self, tree: Tree) -> Conclusion:
        nodes = [node if node.status != "pending" else None for node in tree.nodes]
        pairs = list(zip(self._questions, nodes + [None] * (len(self._questions) - len(nodes)), strict=True))
        write_durably(self._file, "".join(self._line(question, node) for question, node in pairs))
        marks: defaultdict[str, list[bool]] = defaultdict(list)
        for question, node in pairs:
            for level in {"all", question.level or "all"} if question.answer is not None else ():
                marks[level].append(bool(node and node.accepted))
        answered = [node for node in nodes if node and node.status == "complete" and node.proposal]
        more: dict[str, Any] = {
            "questions": len(pairs),
            "answered": len(answered),
            "cached": sum(bool(node.proposal and node.proposal.state["cached"]) for node in answered),
            "accuracy": {level: {"right": sum(right), "of": len(right)} for level, right in sorted(marks.items())},
        }
        if marks:
            more |= {"score": sum(marks["all"]) / len(marks["all"]), "verified": True}
        error = why_stopped(tree) if tree.finished < len(pairs) else None
        if not (error or answered):
            error = f"No question was answered. {tree.nodes[-1].verdict}"
        alone = answered[0].proposal if answered and self._options.questions is None else None
        return Conclusion(error, alone.plan if alone else None, str(self._file), more)

    def _converse(self, session: NodeSession, question: Question) -> tuple[ConversationResult, str]:
        system, user = self._prompt.messages(question, self._tables.outline, self._files)
        notebook = (brief := code_brief(session, "answer", "code", system, self._library.helper)).notebook
        assert notebook is not None

        def judge(failed: bool) -> ConversationResult | None:
            return None if notebook.last.answer is None else ConversationResult(notebook.last.answer or NOT_APPLICABLE)

        return Conversation(session, brief).run(user, judge), notebook.code + "\n"

    @cached_property
    def _files(self) -> str:
        """Describe the files, if there is no library. A library has already taken in what the manuals say."""
        return "" if self._library.seeds else describe_files(self._folder.inputs, self._options.prompt_tokens)

    def _cached(self, question: Question) -> dict[str, str] | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            kept = json.loads(self._cache_file(self._cache, question).read_bytes()) if self._cache else {}
            return {name: str(kept[name]) for name in ("answer", "code")}
        return None

    def _cache_file(self, cache: Path, question: Question) -> Path:
        key = json.dumps([question.question, question.guidelines, *self._salt])
        return cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def _line(self, question: Question, node: Node | None) -> str:
        answer = node.proposal.plan if node and node.proposal else NOT_APPLICABLE
        trace = f"{self._folder.read_code(node.id)}{node.verdict}".strip() if node else "The run stopped before this."
        return json.dumps({"task_id": question.task_id, "agent_answer": answer, "reasoning_trace": trace}) + "\n"


class SeedCheck(Playbook):
    def __init__(self, resources: RunResources, library: Library) -> None:
        super().__init__(resources)
        self._library = library

    def propose(self, node: Node, tree: Tree) -> Candidate:
        seed = self._library.seeds[node.id]
        with self._resources.session(node) as session:
            fault = seed_fault(session, self._library.helper, seed)
            Verdict(fault is None, fault or "Right.").record(session)
        return Candidate(seed.solution, Proposal(title=node.request.idea.name))

    def conclude(self, tree: Tree) -> Conclusion:
        seeds, broken = self._library.seeds, [node for node in tree.nodes if node.accepted is False]
        if tree.finished < len(seeds):
            return Conclusion(why_stopped(tree))
        error = (
            f"The library breaks the seeds {', '.join(seeds[node.id].task_id for node in broken)}." if broken else None
        )
        right = len(seeds) - len(broken)
        return Conclusion(
            error, f"{right} of {len(seeds)} seeds are right.", more={"score": right / len(seeds), "verified": True}
        )
