"""The command that checks this machine, and says how to mend what it lacks."""

import dataclasses
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from dsray.cli.app import Address, ApiBase, Assignments, app, assignment, flag

_STYLES = {"ok": "", "absent": "dim", "warn": "yellow", "fail": "bold red"}


@app.command()
def doctor(
    model: Annotated[str | None, flag("Ask this model one short question.", "NAME")] = None,
    api_base: ApiBase = None,
    address: Address = None,
    set: Assignments = None,
    json: Annotated[bool, typer.Option("--json", help="Print the checks as one line of JSON.")] = False,
) -> None:
    """Check this machine, and if asked a model or a cluster, with each fix."""
    from dsray.api.doctor import run_checks
    from dsray.core.errors import DsrayError
    from dsray.report.terminal import Terminal
    from dsray.runs.presets import DEFAULT_STRATEGY, resolve_options

    named = {"model": model, "api_base": api_base, "address": address}
    given = {name: value for name, value in named.items() if value} | dict(map(assignment, set or ()))
    options, terminal, checks = resolve_options(DEFAULT_STRATEGY, given), Terminal(quiet=json), []
    if options.api_base and not options.model:
        raise DsrayError("--api-base needs the name of a model to ask. Give --model too.")
    for check in run_checks(options, Path("runs").resolve()):
        checks.append(check)
        terminal.say(f"{check.state:<8}{check.name:<16}{check.detail}", _STYLES[check.state])
        if check.fix:
            terminal.say(f"{'':<24}{check.fix}", _STYLES[check.state])
    failed = [check.name for check in checks if check.state == "fail"]
    if json:
        print(dumps({"success": not failed, "checks": list(map(dataclasses.asdict, checks))}))
    terminal.say("")
    terminal.say(f"Failed: {', '.join(failed)}." if failed else "Ready. Try: dsray demo", "bold")
    raise typer.Exit(int(bool(failed)))
