"""Runs a `dsray` command, and shows a user's mistake as one or two lines."""

import sys

import typer

from dsray.cli import ask, commands, doctor, models, qa, review  # noqa: F401 - each adds its commands
from dsray.cli.app import app
from dsray.core.errors import DsrayError
from dsray.core.utils.strings import printable

# Typer has no flag whose value is optional.
_KEEP_FILES = {f"--keep-files={word}": "--keep-files" for word in ("true", "yes", "1")}
_KEEP_FILES |= {f"--keep-files={word}": "--no-keep-files" for word in ("false", "no", "0")}


def execute(arguments: list[str], began: float) -> int:
    """Run a command, and return its exit status."""
    arguments = [_KEEP_FILES.get(argument.lower(), argument) for argument in arguments]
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
