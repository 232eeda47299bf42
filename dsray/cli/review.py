"""The commands that look at a run."""

from pathlib import Path
from typing import Annotated

import typer

from dsray.cli.app import Quiet, app, flag, warnings_shown

Folder = Annotated[Path, typer.Argument(help="The run folder.", metavar="DIR")]
Runs = Annotated[Path, typer.Argument(help="A run folder, or the folder that holds some.", metavar="DIR")]


@app.command()
def report(
    folder: Folder, out: Annotated[Path | None, flag("By default, report.html in the run folder.", "FILE")] = None
) -> None:
    """Write a run's report: one page that needs no network. The run may still be going."""
    from dsray.report.terminal import Terminal, short
    from dsray.results.view import open_run

    Terminal().say(f"Wrote {short(open_run(folder).report(out))}")


@app.command()
def ui(
    folder: Runs = Path("runs"),
    port: Annotated[
        int | None, typer.Option(help="By default 5000, or else any that is free.", metavar="N", min=1, max=65535)
    ] = None,
) -> None:
    """Start MLflow's dashboard on this machine, and print the run's links."""
    from dsray.api.dashboard import show_dashboard
    from dsray.report.terminal import Terminal

    show_dashboard(folder, port, Terminal())


@app.command()
def sync(folder: Runs, quiet: Quiet = False) -> None:
    """Write to MLflow whatever it lacks of a run, and close a run that was killed."""
    from dsray.api.dashboard import sync_runs
    from dsray.report.terminal import Terminal

    sync_runs(folder, Terminal(quiet))


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path, flag("A table for the submission, or a .py or .ipynb file for the code.", "FILE")],
    node: Annotated[int | None, flag("The node's number. By default, the winner.", "N")] = None,
    standalone: Annotated[
        bool,
        typer.Option(
            "--standalone", help="Write code that goes from the task's files to its submission, without dsray."
        ),
    ] = False,
) -> None:
    """Write any node's submission or code."""
    from dsray.results.view import open_run

    with warnings_shown() as terminal:
        terminal.say(f"Wrote {open_run(folder).export(out, node, standalone)}")
