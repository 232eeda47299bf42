"""The kinds of run, which a strategy chooses by its private key `playbook`."""

from dataclasses import dataclass
from typing import Literal

PlaybookName = Literal["search", "conversation", "phases", "stages", "learn", "answer", "reflect", "check"]


@dataclass(frozen=True)
class StageRules:
    check: Literal["always", "after a failure", "never"]
    last: Literal["report", "draft"] | None = None  # the step that follows the stages
    patience: int | None = None  # failed stages in a row, after which the run gives up
    stops_repeats: bool = False


@dataclass(frozen=True)
class RunKind:
    takes: Literal["task", "goal", "questions", "seeds", "answers", "library"]  # what the user gives it to work on
    stages: StageRules | None = None  # if it follows a plan
    has_agents: bool = True
    needs_model: bool = True
    is_chat: bool = False  # it takes follow-up questions
    is_batch: bool = False  # its nodes are questions, answered side by side

    @property
    def uses_library(self) -> bool:
        return self.takes not in ("task", "goal")


RUN_KINDS: dict[str, RunKind] = {
    "search": RunKind("task", has_agents=False, needs_model=False),
    "phases": RunKind("task", StageRules("after a failure", "draft", patience=2)),
    "conversation": RunKind("goal", is_chat=True),
    "stages": RunKind("goal", StageRules("always", "report", patience=2, stops_repeats=True)),
    "learn": RunKind("seeds", StageRules("after a failure")),
    "answer": RunKind("questions", is_batch=True),
    "reflect": RunKind("answers", StageRules("never")),
    "check": RunKind("library", is_batch=True, needs_model=False),
}
