"""What an analysis is asked, as its run folder keeps it."""

from pathlib import Path

from dsray.analysis.questions.reading import Question
from dsray.core.node import Record
from dsray.core.utils.files import write_durably

_FILE = "analysis.json"


class Solved(Record):
    """A question from an earlier batch, with the code and the answer that it got."""

    task_id: str
    question: str
    guidelines: str
    code: str
    given: str
    right: bool | None


class AnalysisTask(Record):
    rounds: tuple[str, ...] = ()  # the request, and any follow-ups
    questions: tuple[Question, ...] = ()
    solved: tuple[Solved, ...] = ()
    data: str = ""  # a fingerprint of the files' content, where answers are cached by it

    def save(self, folder: Path) -> None:
        write_durably(folder / _FILE, self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: Path) -> "AnalysisTask":
        return cls.model_validate_json((folder / _FILE).read_bytes())
