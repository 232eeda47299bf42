"""Reads questions in DABStep's format: a JSON object on each line."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import webencodings

from dsray.core.errors import DsrayError
from dsray.core.utils.strings import encodable


@dataclass(frozen=True)
class Question:
    task_id: str
    question: str
    guidelines: str = ""
    level: str = ""
    answer: str | None = None  # None where it is not known


def read_questions(path: str | os.PathLike[str]) -> tuple[list[Question], list[str]]:
    """Return the questions, and a message for each line that is left out."""
    path = Path(path).expanduser()
    try:
        text = webencodings.decode(path.read_bytes(), "utf-8", "surrogateescape")[0]
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not text"
        raise DsrayError(f"{path} can't be read: {cause}. Give a JSONL file of questions.") from None
    questions, faults, lines = list[Question](), list[str](), dict[str, int]()
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        try:
            question = _question(line)
            if (first := lines.setdefault(question.task_id, number)) != number:
                raise ValueError(f"line {first} has the task_id {question.task_id[:60]!r} already")
            questions.append(question)
        except ValueError as error:
            faults.append(f"{path.name}, line {number}: {error}.")
    return questions, faults


def _question(line: str) -> Question:
    if encodable(line) != line:
        raise ValueError("it is not UTF-8 text. Save the file as UTF-8")
    if not (line := line.strip().removesuffix(",")).startswith("{"):
        raise ValueError("it is not a JSON object. Put each question on a line of its own, with no list around them")
    try:
        # Numbers keep their spelling, since an answer's decimals decide how it is graded.
        record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({getattr(error, 'msg', 'nested too deeply')})") from None
    record = {key.strip().lower(): value for key, value in record.items()}
    if isinstance(answer := record.get("answer"), list) and all(isinstance(item, str) for item in answer):
        record["answer"] = ", ".join(answer) or "[]"
    fields = {}
    for key in ("task_id", "question", "guidelines", "level", "answer"):
        if not isinstance(value := record.get(key), str | None):
            raise ValueError(f"its {key} must be text or a number")
        fields[key] = encodable(value or "").strip()
    if missing := [key for key in ("task_id", "question") if not fields[key]]:
        raise ValueError(f"it has no {' and no '.join(missing)}")
    known = fields["answer"] or None
    return Question(fields["task_id"], fields["question"], fields["guidelines"], fields["level"].lower(), known)
