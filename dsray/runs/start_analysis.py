"""Starts an analysis. Ray is launched before the slow imports, as for a search."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsray.analysis.questions.library import is_library
from dsray.core.events import Limits
from dsray.core.options import ModelOptions, Options
from dsray.core.utils.files import disk_errors_named, write_texts
from dsray.engine.run import Run
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal, JournalReader
from dsray.report.conversation import AnalysisTerminal
from dsray.results.result import Result
from dsray.runs.destination import check_destination, make_destination
from dsray.runs.opening import opening_of
from dsray.runs.start import resume_run
from dsray.workers.local_ray import open_cluster

_TAKEN = ("inputs", "results", "code", "notebook.ipynb")


@disk_errors_named()
def start_analysis(
    sources: Sequence[Any],
    request: str | None,
    strategy: str,
    options: Options,
    out: Path | None,
    terminal: AnalysisTerminal,
    began: float,
) -> Result:
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(open_cluster(options)))
        from dsray.analysis.inputs import copy_files
        from dsray.llm.prompts import gather_prompts
        from dsray.runs.analysis import LIBRARY, analyse, prepare_analysis
        from dsray.runs.analysis_request import read_request

        asked = read_request(sources, request, options, out)
        if out and options.kind.takes == "questions" and _fingerprint_in(RunFolder(out)) == asked.summary.fingerprint:
            stack.close()  # the same batch again, so it goes on where it stopped
            given = {name: getattr(options, name) for name in ModelOptions.model_fields}
            return resume_run(out, Limits(seconds=options.time, dollars=options.max_cost), given, terminal, began)
        if out:
            check_destination(out, _TAKEN)
        prompts = gather_prompts(options.prompts)
        analysis_setup = stack.enter_context(prepare_analysis(options, prompts, bool(asked.files), options.max_cost))
        folder = RunFolder(make_destination(out, asked.summary.name))
        journal = stack.enter_context(contextlib.closing(Journal(folder.journal)))
        check_destination(folder.path)  # again under the lock, in case another run took it meanwhile
        copy_files(asked.files, folder.inputs)
        asked.task.save(folder.task)
        if asked.library:
            asked.library.write(folder.task / LIBRARY)
        write_texts(folder.prompts, prompts)
        opening = opening_of(strategy, options, asked.summary)
        return analyse(Run(folder, journal, options, terminal, began), opening, analysis_setup, cluster, terminal)


def question_files(sources: Sequence[Any]) -> dict[str, str]:
    """Return options for those of the paths that are a file of questions or a helper library."""
    found = {}
    for path in (Path(source).expanduser() for source in sources if isinstance(source, str | Path)):
        if is_library(path):
            found["library"] = str(path)
        elif path.suffix.lower() == ".jsonl" and path.is_file():
            with contextlib.suppress(ValueError, TypeError), path.open("rb") as file:
                found |= (
                    {"questions": str(path)} if {"task_id", "question"} <= set(json.loads(file.readline(10**6))) else {}
                )
    return found


def _fingerprint_in(folder: RunFolder) -> str | None:
    first = next(JournalReader(folder.journal).stream(), None) if folder.journal.is_file() else None
    return first.event.task.fingerprint if first and first.event.type == "run_started" else None
