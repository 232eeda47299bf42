"""What crosses between the driver and a notebook's kernel."""

from dataclasses import dataclass, field
from typing import Any, Literal

INPUTS, RESULTS = "inputs", "results"  # folders of every workspace
PLOTLY, ANSWER = "application/vnd.plotly.v1+json", "text/x-dsray-answer"  # kinds of output

Stamp = tuple[int, int, int]  # a file's size, time and inode
Outcome = Literal["ok", "error", "interrupted", "died"]


@dataclass(frozen=True)
class CellResult:
    outcome: Outcome
    outputs: list[dict[str, Any]] = field(default_factory=list)  # in the notebook format
    note: str = ""  # what dsray has to say of it, such as the limit that it broke
    seconds: float = 0.0
    files: dict[str, Stamp] = field(default_factory=dict)  # all that the workspace holds afterwards

    @property
    def answer(self) -> str | None:
        """What the cell last gave to `answer()`."""
        given = [output["data"][ANSWER] for output in self.outputs if ANSWER in output.get("data", ())]
        return given[-1] if given and self.outcome == "ok" else None
