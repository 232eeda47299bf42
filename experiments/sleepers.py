"""A made-up task, and runs whose jobs do nothing but sleep, so that what is measured is the engine."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from dsray.core.events import JournalEntry
from dsray.journal.journal import JournalReader

TEST_ROWS = 100
_RECIPE = """import time
import numpy as np

SPACE = {{"slope": {{"low": 0.0, "high": 4.0}}, "shift": {{"low": -2.0, "high": 2.0}}}}


def fit(X, y, context):
    time.sleep({seconds})
    slope, shift, ballast = context.params["slope"], context.params["shift"], np.zeros({model_bytes}, "uint8")
    return lambda rows: slope * rows.x + shift + {curve} * rows.x**2 + ballast[0]
"""


def write_task(folder: Path, test_rows: int = TEST_ROWS) -> Path:
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(400 + test_rows), "x": random.normal(size=400 + test_rows)})
    rows["y"] = 2 * rows.x + random.normal(size=len(rows))
    folder.mkdir()
    rows[:400].to_csv(folder / "train.csv", index=False)
    rows[400:].drop(columns="y").to_csv(folder / "test.csv", index=False)
    rows[400:][["id"]].assign(y=0.0).to_csv(folder / "sample_submission.csv", index=False)
    return folder


def run_flags(work: Path, seconds: float = 0, model_bytes: int = 1, test_rows: int = TEST_ROWS) -> list[object]:
    """For a run in `work`/run that tunes four recipes."""
    recipes = [work / f"recipe{number}.py" for number in range(4)]
    for number, recipe in enumerate(recipes):
        recipe.write_text(_RECIPE.format(seconds=seconds, model_bytes=model_bytes, curve=number / 100))
    task = write_task(work / "task", test_rows)
    return [
        "run",
        task,
        "--out",
        work / "run",
        *settings(recipes=",".join(map(str, recipes)), mlflow=False, patience="never"),
    ]


def settings(**options: object) -> list[str]:
    return [word for name, value in options.items() for word in ("--set", f"{name}={value}")]


class Driver:
    """A command, and the lines that it adds to its journal."""

    def __init__(self, folder: Path, *arguments: object) -> None:
        self._reader = JournalReader(folder / "journal.jsonl")
        self._reader.offset = self._reader.path.stat().st_size if self._reader.path.exists() else 0
        self.entries: list[JournalEntry] = []
        self.process = psutil.Popen([sys.executable, "-m", "dsray", *map(str, arguments), "--quiet"])

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            self.process.terminate()
        self.process.wait()

    def of(self, kind: str) -> list[JournalEntry]:
        self.entries += self._reader.read() if self._reader.path.exists() else []
        return [entry for entry in self.entries if entry.event.type == kind]

    def until(self, condition: Callable[[], Any]) -> float:
        """The CPU seconds that the driver has used by then, in all its threads."""
        while not condition():
            if self.process.poll() is not None:
                raise RuntimeError("the run ended too soon")
            time.sleep(0.1)
        return sum(self.process.cpu_times()[:2])


def report(*measures: Callable[[Path], dict[str, float]]) -> None:
    """Runs those that the command line names, or else all."""
    for measure in (measure for measure in measures if measure.__name__ in (sys.argv[1:] or [measure.__name__])):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
            figures = {name: round(value, 3) for name, value in measure(Path(work)).items()}
        print(json.dumps({"measure": measure.__name__, **figures}), flush=True)
