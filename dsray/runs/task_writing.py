"""Asks a language model for the reader and the metric of a task that dsray can't read itself."""

import contextlib
import json
import re
import shutil
from dataclasses import dataclass, field

from dsray.core.events import TaskSummary
from dsray.core.interfaces import ModelUnavailable
from dsray.core.node import Call
from dsray.core.options import Options
from dsray.core.utils.files import write_durably
from dsray.core.utils.strings import first_line
from dsray.journal.folder import RunFolder
from dsray.llm.messages import AssistantMessage, Messages
from dsray.llm.model import Model, NoReply
from dsray.llm.prompts import Prompts, gather_prompts
from dsray.llm.replies import Unusable, read_code
from dsray.operators.briefing import libraries
from dsray.runs.limits import first_limits
from dsray.sandbox.task_code import TaskCodeFailed
from dsray.tasks.scripts import Direction, Folder
from dsray.tasks.task import Task
from dsray.tasks.written.functions import CODE_FILE
from dsray.tasks.written.reading import read_written_task

_ATTEMPTS, _DECLINED = 3, "NO_ROWS"
_DIRECTION = re.compile(r"^DIRECTION\W+(max|min)imize", re.MULTILINE)


@dataclass
class TaskWriter:
    """It is also the transcript of its calls, which come before there is a journal."""

    folder: RunFolder
    options: Options
    calls: dict[int, Call] = field(default_factory=dict)
    fault: str = ""  # of the last attempt
    direction: Direction | None = None  # as the model read it, even if its code failed

    def write(self, source: Folder, cause: str) -> tuple[Task, TaskSummary] | None:
        """Return the task, or None if no attempt passed the checks. `cause` is why dsray could not read it."""
        options, limits, code = self.options, first_limits(self.options), ""
        prompts, scratch = Prompts(gather_prompts(options.prompts)), self.folder.task / "written"
        facts = {"goal": source.description, "files": source.listing, "cause": cause, **libraries()}

        def prompt(scale: float) -> Messages:
            text = prompts.render("task_code", **facts, code=code, fault=self.fault, scale=scale)
            return [{"role": "user", "content": text}]

        with contextlib.closing(Model(options, limits.dollars)) as model:
            for _ in range(_ATTEMPTS):
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir(parents=True)
                try:
                    if (reply := model.ask("code", "task", prompt, self)).strip(" `*.\n") == _DECLINED:
                        self.fault = "it found no rows with known answers."
                        break
                    code = read_code(reply, needs_fit=False)
                    if said := _DIRECTION.search(code):
                        self.direction = "maximize" if said[1] == "max" else "minimize"
                    found = read_written_task(code, source, scratch, options, limits.seconds, options.most_turns > 1)
                except (Unusable, TaskCodeFailed, NoReply) as error:
                    self.fault = str(error)
                except ModelUnavailable as error:
                    self.fault = str(error)
                    break
                else:
                    write_durably(self.folder.path / CODE_FILE, code)
                    return found
        shutil.rmtree(scratch)
        return None

    def noted(self, summary: TaskSummary, cause: str) -> TaskSummary:
        """Add the calls to the task's summary, and a warning of what came of them."""
        if summary.written_by_model:
            outcome = f"So a model wrote the reader and the metric. Check them in {self.folder.path / CODE_FILE}."
        else:
            outcome = f"The model's own reader failed too: {first_line(self.fault)[:200]}"
        warnings = (f"{cause} {outcome}", *summary.warnings)
        return summary.model_copy(update={"calls": tuple(self.calls.values()), "warnings": warnings})

    def next_number(self) -> int:
        return len(self.calls)

    def replay(self, purpose: str) -> None:
        return None

    def record(
        self, call: Call, messages: Messages, said: AssistantMessage | None = None, error: str | None = None
    ) -> None:
        self.calls[call.number] = call
        exchange = call.model_dump() | {"messages": messages, "reply": said and said.text, "error": error}
        path = self.folder.task / "calls" / f"{call.number}.json"
        write_durably(path, json.dumps(exchange, indent=1, ensure_ascii=False))
