"""Data Interpreter's way: plan a list of tasks, then code each one and repair it from its errors."""

import itertools
import re
from dataclasses import replace

from dsray.agent.loop import Conversation, ConversationResult, Judge
from dsray.llm.replies import as_prose, at_most, read_json

_MOST_TASKS = 12
_LISTED = re.compile(r"^\s*(?:\d+[.)]|[-*])\s+(.+)", re.MULTILINE)


def work_through_tasks(conversation: Conversation, goal: str, retries: int) -> ConversationResult:
    session, notebook, trouble = conversation.session, conversation.brief.notebook, ""
    assert notebook is not None
    tasks = _plan(conversation, goal)
    for number, task in enumerate(tasks, 1):
        notebook.add_note(f"## Task {number}\n{task}")
        message = session.render("task", goal=goal, tasks=tasks, number=number)
        ending = conversation.run(message, _until_it_runs(retries), spare=1)
        if ending.unfinished:
            trouble = f"Task {number} of {len(tasks)} was not done. {ending.unfinished}"
            break
        if ending.answer and number == len(tasks) and notebook.code:
            return ending
    ending = conversation.run(session.render("remarks", remark="tasks_over", trouble=trouble))
    return replace(ending, unfinished=trouble or ending.unfinished)


def _until_it_runs(retries: int) -> Judge:
    failures = itertools.count(1)

    def judge(failed: bool) -> ConversationResult | None:
        if not failed:
            return ConversationResult()
        return (
            ConversationResult(unfinished=f"Its code still failed after {retries} repairs.")
            if next(failures) > retries
            else None
        )

    return judge


def _plan(conversation: Conversation, goal: str) -> list[str]:
    """Ask for a list of tasks, leaving a third of the turns for repairs. Without one, the goal is the only task."""
    session, brief = conversation.session, conversation.brief
    most = max(1, min(_MOST_TASKS, (brief.turns - 1) * 2 // 3))
    prompt = session.render("tasks", system=brief.system, goal=goal, most=most)
    reply = session.try_to_ask(replace(brief.call_settings, model="plan"), f"{brief.label}/tasks", prompt)
    listed = read_json(reply).get("tasks")
    items = listed if isinstance(listed, list) else _LISTED.findall(reply)
    tasks = at_most([as_prose(item) for item in items] or [goal], most)
    session.note(brief.name, "plan", "; ".join(tasks), "\n".join(tasks))
    return [task[:2000] for task in tasks]
