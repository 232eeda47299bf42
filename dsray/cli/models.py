"""The commands that use a run's model on new rows."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from dsray.cli.app import app, assignment, flag, warnings_shown
from dsray.core.utils.strings import printable
from dsray.core.utils.units import format_score

Model = Annotated[Path, typer.Argument(help="A run folder, or a copy of its model folder.", metavar="DIR")]
Rows = Annotated[Path, typer.Argument(help="A table with the columns that the model was trained on.")]
Sides = Annotated[list[Path] | None, flag("A side table with new rows. Repeat it for more.", "FILE")]
NodeNumber = Annotated[int | None, flag("Use this node of the run, and not its winner.", "N")]
Retrain = Annotated[bool, typer.Option("--retrain", help="Train again if the saved models can't be used.")]
Reading = Annotated[list[str] | None, flag("decimal, day_first, encoding, sheet, media or as_of.", "KEY=VALUE")]
_DRIFTS_SHOWN = 10


@app.command()
def predict(
    folder: Model,
    rows: Rows,
    out: Annotated[Path | None, flag("A .csv, .tsv, .jsonl or .parquet file. By default, print CSV.", "FILE")] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Give each class's probability.")] = False,
    threshold: Annotated[float | None, flag("Give labels, which are positive above this probability.", "P")] = None,
    interval: Annotated[float | None, flag("Add a range that holds this share of true values, as 0.9.", "P")] = None,
    side: Sides = None,
    history: Annotated[Path | None, flag("Newer history, for a forecaster to start from.", "FILE")] = None,
    address: Annotated[str | None, flag("Spread the rows over a Ray: local, auto or its address.", "RAY")] = None,
    node: NodeNumber = None,
    retrain: Retrain = False,
    set: Reading = None,
) -> None:
    """Predict new rows with a run's winner."""
    from dsray.api import models
    from dsray.results.table_files import without_formulas

    how = {"probabilities": probabilities, "threshold": threshold, "interval": interval, "history": history}
    with warnings_shown() as terminal:
        answer = models.predict(
            folder, rows, out, node=node, retrain=retrain, address=address, **how | _reading(side, set)
        )
        answer = answer if out else without_formulas(answer)
    if out:
        terminal.say(f"Wrote {len(answer):,} row{'s' if len(answer) != 1 else ''} to {out}")
    else:
        text = answer.to_csv(index=False, lineterminator="\n")
        print("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text, end="")


@app.command()
def explain(
    folder: Model,
    rows: Rows,
    out: Annotated[Path | None, flag("A table of every contribution. By default, print the main ones.", "FILE")] = None,
    side: Sides = None,
    node: NodeNumber = None,
    retrain: Retrain = False,
    set: Reading = None,
) -> None:
    """Say how much each feature adds to each row's prediction."""
    from dsray.api.models import load_model
    from dsray.core.utils.own_files import check_output
    from dsray.results.table_files import check_out, write_table

    if out:
        check_output(check_out(out))
    with warnings_shown() as terminal, load_model(folder, node=node, retrain=retrain) as model:
        explained = model._explain(rows, side or (), dict(map(assignment, set or ())))
        if out:
            write_table(explained.table(), out)
            terminal.say(f"Wrote the contributions to {out}")
        for line in (line for paragraph in (() if out else explained.in_words()) for line in paragraph.split("\n")):
            print(printable(line))


@app.command()
def evaluate(
    folder: Model,
    rows: Annotated[Path, typer.Argument(help="A table with the model's columns and the true targets.")],
    side: Sides = None,
    node: NodeNumber = None,
    retrain: Retrain = False,
    set: Reading = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one line of JSON.")] = False,
) -> None:
    """Score a run's winner on labelled rows, and say how those rows have drifted."""
    from dsray.api.models import load_model

    with warnings_shown(), load_model(folder, node=node, retrain=retrain) as model:
        found = model.evaluate(rows, **_reading(side, set))
        is_measured = model._stored_task.exists()
    if as_json:
        print(json.dumps(found))
        return
    lines = [f"Scores on {found['rows']:,} rows"]
    for name, value in found["metrics"].items():
        own = found["validation_score"] if name == found["metric"] else None
        lines.append(
            f"  {name:<14} {format_score(value)}"
            + (f"  (the run's was {format_score(own)})" if own is not None else "")
        )
    if drift := list(found["drift"].items()):
        lines.append("Drift from the training rows")
        lines += [f"  {name}: {one['change']}" for name, one in drift[:_DRIFTS_SHOWN]]
        lines += [f"  and {len(drift) - _DRIFTS_SHOWN} more, which --json lists"] * (len(drift) > _DRIFTS_SHOWN)
    elif is_measured:
        lines.append("No column differs from the training rows by more than chance.")
    print("\n".join(map(printable, lines)))


def _reading(side: list[Path] | None, assignments: list[str] | None) -> dict[str, Any]:
    return {"side_tables": side or (), **dict(map(assignment, assignments or ()))}
