"""The commands that search and benchmark."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from dsray.cli.app import (
    Address,
    ApiBase,
    Assignments,
    GpusPerWorker,
    Json,
    MaxCost,
    ModelName,
    Out,
    Quiet,
    Workers,
    app,
    assignment,
    conclude,
    flag,
)
from dsray.results.result import Result

_DEMO_TIME = "30s"


@app.command()
def run(
    context: typer.Context,
    task: Annotated[Path, typer.Argument(help="A competition folder, a zip, or one table with --target.")],
    out: Out = None,
    time: Annotated[str | None, flag("Wall time for the whole command. With no limit given, 5m.", "DURATION")] = None,
    max_nodes: Annotated[int | None, flag("Stop after this many nodes, failed ones included.", "N")] = None,
    max_cost: MaxCost = None,
    node_time: Annotated[str | None, flag("The longest that a node may take on one fold.", "DURATION")] = None,
    workers: Workers = None,
    address: Address = None,
    gpus_per_worker: GpusPerWorker = None,
    seed: Annotated[int | None, flag("Seeds the folds, the search and the candidates.", "N")] = None,
    strategy: Annotated[
        str | None, flag("auto, aide, automind, dsagent, autokaggle, or a YAML file.", "NAME|FILE")
    ] = None,
    model: ModelName = None,
    api_base: ApiBase = None,
    grader: Annotated[str | None, flag("Scores the submissions of free scripts.", "FILE:FUNCTION")] = None,
    start_from: Annotated[list[str] | None, flag("A solution, or an earlier run, to build on.", "FILE|DIR")] = None,
    target: Annotated[list[str] | None, flag("The column to predict. Repeat it for several.", "COL")] = None,
    id: Annotated[str | None, flag("The column that identifies a row.", "COL")] = None,
    metric: Annotated[
        str | None, flag("Such as auc, logloss, f1, rmse or map@3, or your own FILE:FUNCTION.", "NAME")
    ] = None,
    direction: Annotated[str | None, flag("maximize or minimize, for your own metric or grader.", "WAY")] = None,
    problem: Annotated[str | None, flag("binary, multiclass, multilabel, ordinal, regression or text.", "KIND")] = None,
    weight_column: Annotated[str | None, flag("How much each row counts, in training and scoring.", "COL")] = None,
    group_column: Annotated[str | None, flag("Rows with one value stay in one fold, or are one series.", "COL")] = None,
    time_column: Annotated[str | None, flag("Folds go forward in this column.", "COL")] = None,
    horizon: Annotated[int | None, flag("Forecast this many steps past the end of the table.", "N")] = None,
    quantiles: Annotated[str | None, flag("Also predict these quantiles, such as 0.1,0.5,0.9.", "LIST")] = None,
    fold_column: Annotated[str | None, flag("Each row's fold.", "COL")] = None,
    folds: Annotated[str | None, flag("How many folds, or one holdout.", "N|holdout")] = None,
    train: Annotated[str | None, flag("The training table.", "FILE")] = None,
    test: Annotated[str | None, flag("The table to predict.", "FILE")] = None,
    sample: Annotated[str | None, flag("The sample submission.", "FILE")] = None,
    set: Assignments = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Search for the best solution to a task, and write its submission."""
    from dsray.api.agent import Agent
    from dsray.report.terminal import Terminal

    flags = {name: value for name, value in context.params.items() if name not in ("task", "set", "json")}
    flags["target"] = target[0] if target and len(target) == 1 else target or None
    flags["start_from"] = start_from or None

    def search() -> Result:
        agent = Agent(**flags, set=dict(map(assignment, set or ())))
        return agent._run(task, None, Terminal(quiet or json), context.obj)

    conclude(search, json)


@app.command()
def demo(
    context: typer.Context,
    out: Out = None,
    time: Annotated[str, typer.Option(help="Wall time for the whole command.", metavar="DURATION")] = _DEMO_TIME,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Predict the weight of penguins, with no key and no download."""
    from dsray.api.agent import Agent
    from dsray.report.terminal import Terminal

    terminal = Terminal(quiet or json)
    terminal.say("Data: Palmer penguins, by Kristen Gorman and the Palmer Station LTER (CC0).", "dim")
    with resources.as_file(resources.files("dsray.cli") / "penguins") as folder:
        conclude(lambda: Agent(out=out, time=time)._run(folder, None, terminal, context.obj), json)


@app.command()
def resume(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="The run folder.", metavar="DIR")],
    time: Annotated[str | None, flag("Time to add to what was left.", "DURATION")] = None,
    max_nodes: Annotated[int | None, flag("Nodes to add to what was left.", "N")] = None,
    max_cost: MaxCost = None,
    model: ModelName = None,
    api_base: ApiBase = None,
    workers: Workers = None,
    address: Address = None,
    gpus_per_worker: GpusPerWorker = None,
    start_from: Annotated[list[str] | None, flag("A solution, or another run, to add.", "FILE|DIR")] = None,
    set: Annotated[list[str] | None, flag("Change an option of the model or the workers.", "KEY=VALUE")] = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Go on with a run that was stopped, killed or finished."""
    from dsray.core.events import Limits
    from dsray.core.options import parse_options
    from dsray.report.terminal import Terminal
    from dsray.runs.start import resume_run

    def go_on() -> Result:
        given = parse_options({"time": time, "max_nodes": max_nodes, "max_cost": max_cost})
        named = ("model", "api_base", "workers", "address", "gpus_per_worker")
        changes = {name: context.params[name] for name in named if context.params[name] is not None}
        changes |= dict(map(assignment, set or ()))
        extra = Limits(seconds=given.time, nodes=given.max_nodes, dollars=given.max_cost)
        return resume_run(folder, extra, changes, Terminal(quiet or json), context.obj, starts=start_from or ())

    conclude(go_on, json)


@app.command()
def bench(
    definition: Annotated[
        Path, typer.Argument(help="A benchmark's YAML file, or a folder of tasks.", metavar="FILE|DIR")
    ],
    tasks: Annotated[Path | None, flag("The folder of tasks, in place of the file's.", "DIR")] = None,
    time: Annotated[str | None, flag("Wall time for each cell, in place of the file's.", "DURATION")] = None,
    cores: Annotated[int | None, flag("Give each cell this many cores, and run cells side by side.", "N")] = None,
    out: Annotated[Path | None, flag("Where results go. By default, ./runs/bench-NAME.", "DIR")] = None,
    address: Address = None,
    quiet: Quiet = False,
) -> None:
    """Run strategies and peers on many tasks and seeds, and grade them. Repeat the command to go on."""
    from dsray.bench.benchmark import run_benchmark
    from dsray.report.terminal import Terminal

    run_benchmark(definition, tasks, time, cores, out, address, Terminal(quiet))
