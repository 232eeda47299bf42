"""The Typer app, and the flags and helpers that its commands share."""

import contextlib
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
import yaml

from dsray.core.errors import DsrayError
from dsray.results.result import Result

if TYPE_CHECKING:
    from dsray.report.terminal import Terminal

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def flag(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


Out = Annotated[Path | None, flag("The run folder. By default, a new one under ./runs.", "DIR")]
MaxCost = Annotated[float | None, flag("The most to spend on model calls. On a resume, the amount to add.", "USD")]
ModelName = Annotated[str | None, flag("A LiteLLM model name, or builtin for recipes alone.", "NAME")]
ApiBase = Annotated[str | None, flag("The address of an OpenAI-compatible server.", "URL")]
Address = Annotated[str | None, flag("A running Ray cluster: auto, HOST:6379 or ray://HOST:10001.", "RAY")]
Workers = Annotated[int | None, flag("Jobs at once. By default, one for each core and each GPU.", "N")]
GpusPerWorker = Annotated[float | None, flag("GPUs for each job that uses one, such as 0.5 or 2. By default, 1.", "G")]
Assignments = Annotated[list[str] | None, flag("Set any option. Repeat it for more.", "KEY=VALUE")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the result, as one line of JSON.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"dsray {metadata.version('dsray')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    """Solve data-science tasks by a parallel tree search."""


def assignment(text: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value stays text, so that a label such as `No` keeps its spelling."""
    key, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise DsrayError(f"--set takes KEY=VALUE, such as --set allocator=greedy, and got {text!r}.")
    try:
        return key, yaml.safe_load(value) if value.startswith(("[", "{")) or value == "null" else value
    except yaml.YAMLError:
        raise DsrayError(f"--set {key} has a value that can't be read. Write a list as [a, b].") from None


def finish(result: Result) -> None:
    if result.error:
        failed = result.error.startswith("Every")
        raise DsrayError(f"{result.error}\nThe logs are in {result.folder / 'nodes'}." if failed else result.error)


def conclude(work: Callable[[], Result], as_json: bool) -> None:
    """Do the work and report its result. With `as_json`, print one object, even if the run never began."""
    try:
        result = work()
    except Exception as error:
        if as_json:
            cause = str(error) if isinstance(error, DsrayError) else f"{type(error).__name__}: {error}"
            print(json.dumps({"success": False, "error": cause}))
        raise
    if as_json:
        stored = json.loads((result.folder / "result.json").read_bytes())
        print(json.dumps({"output": result.output} | stored | {"folder": result.folder}, default=str))
    finish(result)


@contextlib.contextmanager
def warnings_shown() -> Iterator["Terminal"]:
    from dsray.report.terminal import Terminal

    terminal = Terminal()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
        yield terminal
