"""Reads what a user asks of an analysis, and finds their mistakes before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dsray.agent.tools.folder import format_size
from dsray.analysis.inputs import Files, find_files, fingerprint, size_of_files
from dsray.analysis.questions.library import Library
from dsray.analysis.questions.reading import Question, read_questions
from dsray.analysis.task import AnalysisTask, Solved
from dsray.core.errors import DsrayError
from dsray.core.events import TaskSummary
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.locate import description_in
from dsray.journal.folder import RunFolder
from dsray.journal.journal import JournalReader

_EXPLORE = "Explore this data. Say what it holds, how good its quality is, and what its most telling patterns are."
_LONGEST_REQUEST = 100_000
_MOST_WARNINGS = 20


@dataclass(frozen=True)
class AnalysisRequest:
    task: AnalysisTask
    summary: TaskSummary
    files: Files
    library: Library | None


def check_request(text: str) -> str:
    if not text.strip():
        raise DsrayError("The question is empty. Say what you want to know.")
    if len(text) > _LONGEST_REQUEST:
        raise DsrayError(f"The question has over {_LONGEST_REQUEST:,} characters. Put long material in a file.")
    return text.strip().encode(errors="replace").decode()


def _check_answers_file(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if (first := file.readline(1 << 20).strip()) and b'"agent_answer"' not in first:
                raise DsrayError(f"{path} exists, and holds something other than answers. Choose another --answers.")


def read_request(sources: Sequence[Any], request: str | None, options: Options, out: Path | None) -> AnalysisRequest:
    findings, takes = Findings(), options.kind.takes
    paths = [Path(source).expanduser() for source in sources if not isinstance(source, pd.DataFrame)]
    solved: tuple[Solved, ...] = ()
    if takes == "answers":
        solved, paths = _solved_in(paths), [RunFolder(paths[0]).inputs]
    if options.answers:
        _check_answers_file(Path(options.answers))
    own = [Path(name) for name in (options.questions, options.library, options.answers, out) if name]
    frames = [source for source in sources if isinstance(source, pd.DataFrame)]
    files: dict[str, Path | bytes] = dict(find_files(paths, own))
    for number, frame in enumerate(frames, 1):
        named = any(frame.index.names)
        files[f"data{number if len(frames) > 1 else ''}.csv"] = frame.to_csv(index=named).encode(errors="replace")
    findings.add("files", f"{len(files):,}, {format_size(size_of_files(files))}", "copied to inputs/")
    if options.model:
        findings.add("model", options.model, f"at most {options.max_turns} turns" if options.max_turns else FROM_OPTION)
    library = None
    if takes == "goal":
        task = AnalysisTask(rounds=(_goal(request, paths, bool(files), options),))
    else:
        library = _read_library(options, findings)
        if not files:
            raise DsrayError("There is no data for the questions. Give its files or its folder with -f.")
        questions = _read_questions(request, options, findings) if takes in ("seeds", "questions") else ()
        task = AnalysisTask(questions=questions, solved=solved, data=fingerprint(files))
    summary = TaskSummary(
        name=Path(options.questions).stem if options.questions else paths[0].resolve().stem if paths else "question",
        metric="accuracy" if takes in ("seeds", "questions", "library") else "none",
        direction="maximize",
        folds=0,
        verified=False,
        scored=False,
        fingerprint=fingerprint(
            {"task": task.model_dump_json().encode(), "library": (library or Library()).digest.encode()}
        ),
        findings=tuple(findings.facts),
        warnings=tuple(findings.warnings),
    )
    return AnalysisRequest(task, summary, files, library)


def _goal(request: str | None, paths: list[Path], has_files: bool, options: Options) -> str:
    written = description_in(paths[0]) if paths and paths[0].is_dir() else None
    if request is None and not has_files:
        raise DsrayError("There is neither data nor a question. Give Agent.run one of them.")
    if request is None:
        request = written.read_text("utf-8-sig", errors="replace")[:_LONGEST_REQUEST] if written else _EXPLORE
    hints = {"The column of interest": options.target, "The metric": options.metric}
    return "\n".join([check_request(request), *(f"{what} is {hint!r}." for what, hint in hints.items() if hint)])


def _read_library(options: Options, findings: Findings) -> Library:
    if options.library is None:
        if options.kind.takes != "questions":
            raise DsrayError("Name the helper library's folder with --library.")
        return Library()
    library = Library.read(Path(options.library), must_exist=options.kind.takes != "seeds")
    if options.kind.takes == "library" and not library.seeds:
        raise DsrayError(f"{options.library} has no seed questions to check. Add some with `dsray qa learn`.")
    findings.add("library", f"{len(library.seeds)} seeds, digest {library.digest[:8]}", options.library)
    return library


def _read_questions(request: str | None, options: Options, findings: Findings) -> tuple[Question, ...]:
    if options.questions is None:
        if request is None or options.kind.takes == "seeds":
            raise DsrayError("There are no questions. Name a file of them, with a JSON object on each line.")
        return (Question("1", check_request(request)),)
    questions, faults = read_questions(options.questions)
    if options.kind.takes == "seeds":
        known = [question for question in questions if question.answer is not None]
        if questions and not known:
            raise DsrayError(f"No question in {options.questions} has an answer, and seeds need one. Add some.")
        if len(questions) > len(questions := known[: options.max_stages]):
            findings.warn(
                f"Only the first {len(questions)} questions with answers are seeds. max_stages sets how many."
            )
    if not questions:
        raise DsrayError(f"{options.questions} holds no question. {faults[0] if faults else 'It is empty.'}")
    more = [f"{len(faults) - _MOST_WARNINGS:,} more lines are left out."] if len(faults) > _MOST_WARNINGS else []
    for fault in faults[:_MOST_WARNINGS] + more:
        findings.warn(fault)
    findings.add("questions", f"{len(questions):,}", options.questions)
    return tuple(questions)


def _solved_in(paths: list[Path]) -> tuple[Solved, ...]:
    folder = RunFolder(paths[0] if paths else Path())
    tree = Tree(JournalReader(folder.journal).stream()) if len(paths) == 1 and folder.journal.is_file() else Tree()
    if tree.kind.takes != "questions" or not tree.finished:
        raise DsrayError(f"{folder.path} holds no answers to reflect on. Give the run folder of `dsray qa answer`.")
    return tuple(
        Solved(
            **{name: getattr(question, name) for name in ("task_id", "question", "guidelines")},
            code=folder.read_code(node.id),
            given=node.proposal.plan,
            right=node.accepted,
        )
        for question, node in zip(AnalysisTask.load(folder.task).questions, tree.nodes, strict=False)
        if node.works and node.proposal
    )
