"""The command that puts a question to an analysis agent."""

import contextlib
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from dsray.cli.app import Address, ApiBase, Assignments, Json, MaxCost, ModelName, app, assignment, conclude, flag
from dsray.core.errors import DsrayError
from dsray.core.utils.strings import printable
from dsray.results.result import Result
from dsray.tracking.settings import named_store

if TYPE_CHECKING:
    from dsray.report.conversation import AnalysisTerminal

Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--files", "-f", help="A file, or a whole folder. Repeat it for more.", metavar="PATH", show_default=False
    ),
]
WorkingDir = Annotated[
    Path | None,
    typer.Option(
        "--working-dir", "--out", help="By default ./agentic_output. If it is in use, a folder inside.", metavar="DIR"
    ),
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show each step whole.")]
Time = Annotated[str | None, flag("Wall time for the whole command.", "DURATION")]

_MODES = "simple, explorer, data_interpreter, deepanalyze, agent, orchestrated, or a YAML file."
_WORKING_DIR = Path("agentic_output")


@app.command()
def ask(
    context: typer.Context,
    question: Annotated[str, typer.Argument(help="What you want to know or have done.")],
    mode: Annotated[str | None, flag(f"Required: {_MODES}", "NAME|FILE")] = None,
    files: Files = None,
    model: ModelName = None,
    api_base: ApiBase = None,
    working_dir: WorkingDir = None,
    temp_dir: Annotated[bool, typer.Option("--temp-dir", help="Work in a folder that is removed afterwards.")] = False,
    keep_files: Annotated[bool | None, typer.Option(help="Whether the folder is kept.", show_default=False)] = None,
    earlier: Annotated[
        Path | None,
        typer.Option("--continue", help="Ask a follow-up in this conversation.", metavar="DIR", show_default=False),
    ] = None,
    time: Time = None,
    max_cost: MaxCost = None,
    max_iterations: Annotated[int | None, flag("The most turns of a conversation. By default, 10.", "N")] = None,
    address: Address = None,
    set: Assignments = None,
    log_file: Annotated[Path | None, flag("Add every step to this file, whole.", "FILE")] = None,
    verbose: Verbose = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only the answer, warnings and errors.")] = False,
    json: Json = False,
) -> None:
    """Have an agent answer a question about your files."""
    from dsray.api.agent import Agent
    from dsray.report.conversation import AnalysisTerminal

    named = {"model": model, "api_base": api_base, "address": address}
    given = {name: value for name, value in named.items() if value is not None} | dict(map(assignment, set or ()))
    kept = not temp_dir if keep_files is None else keep_files
    with contextlib.ExitStack() as stack:

        def work() -> Result:
            terminal = AnalysisTerminal(quiet or json, verbose, stack.enter_context(_opened(log_file)), kept)
            if earlier:
                if mode or files or working_dir or temp_dir or not kept:
                    raise DsrayError(
                        "--continue keeps the conversation's mode, files and folder. Leave those flags out."
                    )
                result = _follow_up(earlier, question, given, time, max_cost, max_iterations, terminal, context.obj)
            elif mode is None:
                raise DsrayError(f"Choose a --mode: {_MODES}")
            else:
                unrecorded = {} if kept or named_store() else {"mlflow": False}
                limits = {"time": time, "max_cost": max_cost, "max_iterations": max_iterations}
                agent = Agent(mode, **limits, set=unrecorded | given)  # type: ignore[arg-type]
                agent._out = stack.enter_context(_working_folder(working_dir, temp_dir, kept))
                result = agent._run(files or [], question, terminal, context.obj)
            if quiet and not json and result.output:
                print(*map(printable, str(result.output).splitlines()), sep="\n")
            return result

        conclude(work, json)


def _follow_up(
    folder: Path,
    question: str,
    given: dict[str, Any],
    time: str | None,
    dollars: float | None,
    turns: int | None,
    terminal: "AnalysisTerminal",
    began: float,
) -> Result:
    from dsray.core.events import Limits
    from dsray.core.options import parse_options
    from dsray.runs.start import resume_run

    limits = parse_options({"time": time, "max_cost": dollars})
    given = given if turns is None else given | {"max_turns": turns}
    return resume_run(folder, Limits(seconds=limits.time, dollars=limits.max_cost), given, terminal, began, question)


@contextlib.contextmanager
def _working_folder(wanted: Path | None, temporary: bool, kept: bool) -> Iterator[Path]:
    """Yield a new or empty folder to work in. Only one that is made here is ever removed."""
    try:
        if temporary and wanted is None:
            folder, made = Path(tempfile.mkdtemp(prefix="dsray-ask-")), True
        else:
            folder, made = _claim((wanted or _WORKING_DIR).expanduser(), reuse=kept)
    except OSError as error:
        raise DsrayError(f"Can't work in {error.filename}: {error.strerror}. Choose another --working-dir.") from None
    try:
        yield folder
    finally:
        if made and not (kept and any(folder.iterdir())):
            shutil.rmtree(folder, ignore_errors=True)


def _claim(top: Path, reuse: bool) -> tuple[Path, bool]:
    if reuse and top.is_dir() and not any(top.iterdir()):
        return top, False
    for folder in itertools.chain([top], (top / f"run-{number}" for number in itertools.count(2))):
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder, True


@contextlib.contextmanager
def _opened(path: Path | None) -> Iterator[TextIO | None]:
    try:
        file = path.expanduser().open("a", encoding="utf-8") if path else contextlib.nullcontext()
    except OSError as error:
        raise DsrayError(f"Can't write to {path}: {error.strerror}. Choose another --log-file.") from None
    with file as log:
        yield log
