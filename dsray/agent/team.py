"""Runs a node's agents in turn. A sub-agent is a tool, and runs inside its parent's node."""

import datetime
import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dsray.agent.declared import BLOCKS, CHUNKS, QUERY, DeclaredAgents, call_settings_of, fill, variables_in
from dsray.agent.dialects import signature_of
from dsray.agent.loop import Conversation, ConversationResult, ConversationSetup
from dsray.agent.notebook import Notebook
from dsray.agent.outlines.detector import describe_files
from dsray.agent.session import CODE, NOTEBOOK, NodeSession
from dsray.agent.tasklist import work_through_tasks
from dsray.agent.toolkit import AgentTools
from dsray.agent.tools.retrieval import Citations
from dsray.agent.tools.tool import Tool, ToolError, tool_from
from dsray.core.options.agents import AgentSpec
from dsray.core.utils.strings import last_line
from dsray.sandbox.kernels.files import remove_files

_INCOMPLETE = re.compile(r"verdict\W{0,6}incomplete", re.IGNORECASE)


class Team:
    """A node's agents. `file` is the first notebook's place, and `earlier` holds a chat's questions and answers."""

    def __init__(
        self,
        session: NodeSession,
        declared: DeclaredAgents,
        file: str = NOTEBOOK,
        earlier: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.notebooks: list[Notebook] = []
        self._session, self._declared, self._file, self._earlier = session, declared, file, earlier
        # Shared, so that an agent may cite what a sub-agent or an earlier one retrieved.
        documents = session.resources.toolkit.documents
        self._citations = Citations(documents) if documents else None
        self._values = dict(session.options.variables)
        self._uses: defaultdict[str, Any] = defaultdict(itertools.count)

    @property
    def code(self) -> str:
        return "\n\n".join(filter(None, (notebook.code for notebook in self.notebooks))) + "\n"

    def answer(self, question: str) -> ConversationResult:
        ending = ConversationResult()
        for spec in self._declared.chain:
            if (ending := self._run(spec, spec.name, question, self._earlier)).answer is None:
                break
            if spec.output:
                self._values[spec.output] = ending.answer
        return ending

    def _run(self, spec: AgentSpec, label: str, query: str, earlier: Sequence[tuple[str, str]]) -> ConversationResult:
        session, workspace = self._session, self._session.workspace
        call_settings = call_settings_of(spec, session.options)
        context = session.resources.model.sizes(call_settings).context
        assert workspace is not None
        memory = session.path / "tools" / label
        setup = session.resources.toolkit.equip(
            spec.tools, workspace, lambda: self._notebook(label, query), self._citations, memory
        )
        helpers = [self._as_tool(self._declared.agents[str(name)], label) for name in spec.sub_agents]
        texts = " ".join(getattr(spec, key) or "" for key in ("system_prompt", "user_prompt", *BLOCKS))
        chunks = self._citations.retrieve(query) if self._citations and CHUNKS in variables_in(texts) else ""
        values = self._values | {QUERY: query, CHUNKS: chunks}

        def block(name: str, **given: str) -> str:
            own = getattr(spec, name)
            return session.render(name, **given) if own is None else fill(own, values | given)

        system = session.render(
            "analyst",
            persona=fill(spec.system_prompt, values),
            files=describe_files(workspace, min(12_000, context // 3)) if setup.sees_files else None,
            python=setup.notebook is not None,
            skills=setup.skills,
            citations=block("citation_guidelines") if chunks or "retrieval" in spec.tools else "",
            turns=spec.max_turns,
            options=session.options,
        )
        apart = frozenset(tool.name for tool in helpers)
        tools = [tool for tool in setup.tools if tool.name not in apart] + helpers
        brief = ConversationSetup(
            spec.name, label, system, call_settings, spec.max_turns or 0, tools, apart, setup.notebook
        )
        window = spec.message_window_size or 0
        conversation = Conversation(session, brief, earlier[max(0, len(earlier) - window) :])
        task = fill(spec.user_prompt, values)
        if session.options.plan_tasks and setup.notebook:
            ending = work_through_tasks(conversation, task, spec.max_retries or 0)
        elif session.options.planner and tools:
            ending = _plan_and_reflect(conversation, task, block, spec.max_reflection_rounds or 0, earlier)
        else:
            ending = conversation.run(task)
        return self._conclude(conversation, ending, setup)

    def _conclude(
        self, conversation: Conversation, ending: ConversationResult, setup: AgentTools
    ) -> ConversationResult:
        session, name = self._session, conversation.brief.name
        if setup.notebook:
            while (broken := setup.notebook.check_from_top()) and ending.answer and conversation.turns_left:
                session.note(name, "rerun", last_line(broken), broken, failed=True)
                mended = conversation.run(session.render("remarks", remark="broken_notebook", error=broken))
                ending = ending if mended.answer is None else mended
            setup.notebook.kernel.close()
        if ending.answer is not None and self._citations:
            answer, false = self._citations.check(ending.answer)
            ending = replace(ending, answer=answer)
            if false:
                remark = f"Removed citations of passages that were never retrieved: {', '.join(false)}"
                session.note(name, "cite", remark, remark, failed=True)
        if setup.notebook:
            setup.notebook.add_note("\n\n".join(filter(None, [ending.answer, ending.unfinished])))
        said = ending.answer or ending.unfinished
        session.note(name, "answer" if ending.answer else "stop", said, said, failed=not ending.answer)
        return ending

    def _notebook(self, label: str, query: str) -> Notebook:
        session = self._session
        own = f"{CODE}/{session.node.id:03d}-{label.replace('/', '-')}.ipynb"
        first = not self.notebooks and "/" not in label
        self.notebooks.append(notebook := session.notebook(self._file if first else own))
        saved = session.resources.folder.notebook(session.node.parent or 0)
        if first and self._earlier and saved.exists():
            notebook.load(saved)
            remove_files(session.resources.folder.workspace(session.node.id), [self._file])  # it is no data to describe
        notebook.add_note(query)
        return notebook

    def _as_tool(self, spec: AgentSpec, parent: str) -> Tool:
        def delegate(task: str) -> str:
            label = f"{parent}/{spec.name}-{hashlib.sha256(task.encode(errors='replace')).hexdigest()[:4]}"
            ending = self._run(spec, f"{label}{next(self._uses[label]) or ''}", task, ())
            if ending.answer is None:
                raise ToolError(f"{spec.name} gave no answer. {ending.unfinished}")
            return ending.answer

        about = spec.description or spec.system_prompt[:200] or spec.name
        return replace(tool_from(delegate, spec.name), description=f"A sub-agent, which sees only its task. {about}")


def _plan_and_reflect(
    conversation: Conversation, task: str, block: Callable[..., str], rounds: int, earlier: Sequence[tuple[str, str]]
) -> ConversationResult:
    session, brief = conversation.session, conversation.brief

    def consider(purpose: str, prompt: str) -> str:
        if thought := session.try_to_ask(brief.call_settings, f"{brief.label}/{purpose}", prompt):
            session.note(brief.name, purpose.partition("-")[0], thought, thought)
        return thought

    tools, past = "\n".join(map(signature_of, brief.tools)), "\n".join(map("\n".join, earlier[-2:]))
    analysis = consider(
        "analyse", block("task_analysis", agent_prompt=brief.system, task=task, tool_desc=tools, context=past)
    )
    plan = block("plan_generation", task_analysis=analysis, desc=tools, today=str(datetime.date.today()))
    ending = conversation.run(f"{task}\n\n{plan}")
    for number in range(rounds):
        if ending.answer is None or not conversation.turns_left:
            break
        review = block("reflection", goal=task, tool_calls="\n".join(conversation.calls[-30:]) or "None.")
        thought = consider(f"reflect-{number}", session.render("verdict", reflection=review, answer=ending.answer))
        if not _INCOMPLETE.search(thought):
            break
        better = conversation.run(session.render("remarks", remark="reflected", reflection=thought))
        ending = ending if better.answer is None else better
    return ending
