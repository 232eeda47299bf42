"""The commands and their flags."""

import sys
from importlib import metadata, resources
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from dsray.api.agent import Agent
from dsray.api.result import Result
from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.events import Limits
from dsray.core.options import ModelOptions, parse_options
from dsray.report.terminal import Terminal, printable

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_DEMO_TIME = "30s"


def _text(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


Out = Annotated[Path | None, _text("The run folder. By default, a new one under ./runs.", "DIR")]
MaxCost = Annotated[float | None, _text("The most to spend on model calls. On a resume, the amount to add.", "USD")]
ModelName = Annotated[str | None, _text("A LiteLLM model name, or builtin for recipes alone.", "NAME")]
ApiBase = Annotated[str | None, _text("The address of an OpenAI-compatible server.", "URL")]
Assignments = Annotated[list[str] | None, _text("Set any option. Repeat it for more.", "KEY=VALUE")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dsray {metadata.version('dsray')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    """Solve data-science tasks by a parallel tree search."""


@app.command()
def run(
    context: typer.Context,
    task: Annotated[Path, typer.Argument(help="A competition folder, a zip, or one table with --target.")],
    out: Out = None,
    time: Annotated[str | None, _text("Wall time for the whole command. With no limit given, 5m.", "DURATION")] = None,
    max_nodes: Annotated[int | None, _text("Stop after this many nodes, failed ones included.", "N")] = None,
    max_cost: MaxCost = None,
    node_time: Annotated[str | None, _text("The longest that a node may take on one fold.", "DURATION")] = None,
    workers: Annotated[int | None, _text("Jobs at once. By default, one for each core.", "N")] = None,
    seed: Annotated[int | None, _text("Seeds the folds, the search and the candidates.", "N")] = None,
    strategy: Annotated[
        str | None, _text("auto, aide, automind, dsagent, or a YAML file of options.", "NAME|FILE")
    ] = None,
    model: ModelName = None,
    api_base: ApiBase = None,
    grader: Annotated[str | None, _text("Scores the submissions of free scripts.", "FILE:FUNCTION")] = None,
    target: Annotated[str | None, _text("The column to predict.", "COL")] = None,
    id: Annotated[str | None, _text("The column that identifies a row.", "COL")] = None,
    metric: Annotated[
        str | None, _text("auc, logloss, accuracy, f1, macro_f1, qwk, rmse, rmsle or mae.", "NAME")
    ] = None,
    problem: Annotated[str | None, _text("binary, multiclass, ordinal or regression.", "KIND")] = None,
    folds: Annotated[str | None, _text("How many folds, or one holdout.", "N|holdout")] = None,
    train: Annotated[str | None, _text("The training table.", "FILE")] = None,
    test: Annotated[str | None, _text("The table to predict.", "FILE")] = None,
    sample: Annotated[str | None, _text("The sample submission.", "FILE")] = None,
    set: Assignments = None,
    quiet: Quiet = False,
) -> None:
    """Search for the best solution to a task, and write its submission."""
    flags = {name: value for name, value in context.params.items() if name not in ("task", "set")}
    _finish(Agent(**flags, set=dict(map(_assignment, set or ())))._run(task, None, context.obj))


@app.command()
def demo(
    context: typer.Context,
    out: Out = None,
    time: Annotated[str, typer.Option(help="Wall time for the whole command.", metavar="DURATION")] = _DEMO_TIME,
    quiet: Quiet = False,
) -> None:
    """Predict the weight of penguins, with no key and no download."""
    agent = Agent(out=out, time=time, quiet=quiet)
    Terminal(quiet).say("Data: Palmer penguins, by Kristen Gorman and the Palmer Station LTER (CC0).", "dim")
    with resources.as_file(resources.files("dsray.cli") / "penguins") as folder:
        _finish(agent._run(folder, None, context.obj))


@app.command()
def resume(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="The run folder.", metavar="DIR")],
    time: Annotated[str | None, _text("Time to add to what was left.", "DURATION")] = None,
    max_nodes: Annotated[int | None, _text("Nodes to add to what was left.", "N")] = None,
    max_cost: MaxCost = None,
    model: ModelName = None,
    api_base: ApiBase = None,
    set: Annotated[list[str] | None, _text("Change an option of the model, such as its price.", "KEY=VALUE")] = None,
    quiet: Quiet = False,
) -> None:
    """Go on with a run that was stopped, killed or finished."""
    from dsray.api.runs import resume_run

    given = parse_options({"time": time, "max_nodes": max_nodes, "max_cost": max_cost})
    changes = {name: value for name, value in {"model": model, "api_base": api_base}.items() if value}
    changes |= dict(map(_assignment, set or ()))
    if fixed := [name for name in changes if name not in ModelOptions.model_fields]:
        raise DsrayError(f"A resume can't change {fixed[0]!r}. {did_you_mean(fixed[0], ModelOptions.model_fields)}")
    extra = Limits(seconds=given.time, nodes=given.max_nodes, dollars=given.max_cost)
    _finish(resume_run(folder, extra, changes, Terminal(quiet), context.obj))


@app.command()
def bench(
    definition: Annotated[
        Path, typer.Argument(help="A benchmark's YAML file, or a folder of tasks.", metavar="FILE|DIR")
    ],
    tasks: Annotated[Path | None, _text("The folder of tasks, in place of the file's.", "DIR")] = None,
    time: Annotated[str | None, _text("Wall time for each cell, in place of the file's.", "DURATION")] = None,
    out: Annotated[Path | None, _text("Where results go. By default, ./runs/bench-NAME.", "DIR")] = None,
    quiet: Quiet = False,
) -> None:
    """Run strategies and peers on many tasks and seeds, and grade them. Repeat the command to go on."""
    from dsray.bench.benchmark import run_benchmark

    run_benchmark(definition, tasks, time, out, Terminal(quiet))


def _assignment(text: str) -> tuple[str, Any]:
    """Values stay text, so that a label such as `No` keeps its spelling. The options know their own types."""
    key, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise DsrayError(f"--set takes KEY=VALUE, such as --set allocator=greedy, and got {text!r}.")
    try:
        return key, yaml.safe_load(value) if value.startswith(("[", "{")) or value == "null" else value
    except yaml.YAMLError:
        raise DsrayError(f"--set {key} has a value that can't be read. Write a list as [a, b].") from None


def _finish(result: Result) -> None:
    if result.error:
        failed = result.error.startswith("Every")
        raise DsrayError(f"{result.error}\nThe logs are in {result.folder / 'nodes'}." if failed else result.error)


def execute(arguments: list[str], began: float) -> int:
    """The exit status. A user's mistake gets a line or two, and no traceback."""
    try:
        return int(app(arguments or ["--help"], prog_name="dsray", standalone_mode=False, obj=began) or 0)
    except DsrayError as error:
        message, status = str(error), 1
    except typer.Abort:
        return 130
    except typer.TyperException as error:
        message, status = f"{error.format_message()}\nSee `dsray {arguments[0]} --help`.", 2
    print("Error:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    return status
