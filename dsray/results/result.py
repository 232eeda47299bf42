"""What a run returns."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a run. `score` is measured on labels that the winner never saw. `output` is the submission.

    Without `success`, both are None and `error` says why.

    For an analysis, `output` is the answer's text, even one that fell short, or for a batch the path of its answers.
    """

    success: bool
    score: float | None
    output: Path | str | None
    cost: float
    cost_complete: bool
    duration: float
    metric: str
    direction: str
    verified: bool
    confined: bool
    stop_reason: str
    nodes: int
    folder: Path
    error: str | None
    model_written_metric: bool = False

    def _repr_html_(self) -> str | None:
        from dsray.results.view import RunView

        return RunView(self.folder)._repr_html_() if (self.folder / "journal.jsonl").exists() else None


def result_from(stored: Mapping[str, Any], folder: Path, submission: Path) -> Result:
    known = {field.name: stored[field.name] for field in fields(Result) if field.name in stored}
    output = submission if stored["success"] else None
    if "output" in stored:
        output = stored["answer"] or (stored["output"] and folder / stored["output"])
    known.update(folder=folder, output=output)
    return Result(**known)
