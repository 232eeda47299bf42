"""What a benchmark keeps of each cell."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from dsray.core.errors import DsrayError
from dsray.core.node import Record
from dsray.core.utils.files import write_durably

BENCH_FORMAT = 1


def cell_key(task: str, solver: str, seed: int) -> str:
    """Return a cell's key, which is also the path of its folder."""
    return f"{task}/{solver}/seed-{seed}"


class Outcome(Record):
    version: int = BENCH_FORMAT
    task: str
    solver: str
    seed: int
    settings: dict[str, Any]
    seconds: float
    cores: int | None = None  # of its share, if it had one
    error: str | None = None
    metric: str | None = None
    direction: Literal["maximize", "minimize"] | None = None
    score: float | None = None  # on the private answers
    curve: list[tuple[float, float]] = Field(default_factory=list)  # each submission's seconds and private score
    reported: float | None = None  # this and the rest are known only of dsray's strategies
    nodes: int | None = None
    cost: float | None = None
    busy: float | None = None

    @property
    def key(self) -> str:
        return cell_key(self.task, self.solver, self.seed)

    def loss(self, score: float | None) -> float | None:
        return 1 - score if score is not None and self.direction == "maximize" else score


def load_outcomes(path: Path) -> dict[str, Outcome]:
    try:
        lines = list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
        if any(line["version"] > BENCH_FORMAT for line in lines):
            raise DsrayError(f"{path} has a newer format. Upgrade dsray to go on with it.")
        outcomes = list(map(Outcome.model_validate, lines))
    except (ValueError, KeyError, TypeError):
        raise DsrayError(f"{path} is damaged or not a benchmark's. Restore it, or choose another --out.") from None
    return {outcome.key: outcome for outcome in outcomes}


def save_outcomes(path: Path, outcomes: dict[str, Outcome]) -> None:
    write_durably(path, "".join(f"{outcome.model_dump_json(exclude_none=True)}\n" for outcome in outcomes.values()))
