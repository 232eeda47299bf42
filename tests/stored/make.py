"""Stores what this version writes, for every later one to open: `python tests/stored/make.py NAME`.

The model is scripted. The folders record where they were made, so it works in /tmp/example.
"""

import json
import os
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent / "helpers"), str(HERE.parents[1] / "experiments")]

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from scripted_model import ScriptedModel, Solver  # noqa: E402
from support import make_rows, write_task  # noqa: E402

import dsray  # noqa: E402
from dsray.bench.results import Outcome, save_outcomes  # noqa: E402

WORK = Path("/tmp/example")
METRIC = "def worst_error(y_true, y_pred):\n    return abs(y_true - y_pred).max()\n"
HOLDS_ITS_CONTEXT = """import numpy as np


def embed(rows, context):
    return rows[["x"]].to_numpy()


def fit(X, y, context):
    line = np.polyfit(X.embed_0, y, 1)
    return lambda rows: np.polyval(line, rows.embed_0) + 0 * len(context.split())
"""
HELPER = '''```python
def rows_of(colour: str) -> int:
    """How many rows have a colour. Example: rows_of("red")"""
    if not isinstance(colour, str):
        raise ValueError(colour)
    return int((load_table("train.csv").colour == colour).sum())

answer(rows_of("red"))
```'''


def converse(ask):
    if ask.turn:
        return "Final answer: It has 60 rows."
    return "```python\nimport pandas as pd\nrows = pd.read_csv('inputs/train.csv')\nprint(len(rows))\n```"


def make():
    rows = make_rows(rows=80).assign(shop=lambda rows: "s" + (rows.id % 4).astype(str))
    task = write_task(Path("task"), rows, "Predict y.", test_rows=20)
    pd.DataFrame({"shop": ["s0", "s1", "s2", "s3"], "area": np.arange(4) * 1.5}).to_csv(task / "shops.csv", index=False)
    Path("metric.py").write_text(METRIC)
    Path("line.py").write_text(HOLDS_ITS_CONTEXT)
    red = int((rows.colour[:60] == "red").sum())
    Path("seeds.jsonl").write_text(json.dumps({"task_id": 1, "question": "How many are red?", "answer": str(red)}))

    def model(script):
        return {"model": "openai/scripted", "api_base": script.url, "mlflow": False, "workers": 1}

    with ScriptedModel(Solver()) as server:
        search = {"recipes": ["line.py", "linear"], "metric": "metric.py:worst_error", "folds": 2, "max_nodes": 7}
        more = {"case_dir": "cases", "enable_rag": False, "mlflow": True, "keep_workspace_on_failure": False}
        assert dsray.Agent(out="run", **search, **model(server) | more).run(task).success
    with ScriptedModel(converse) as server:
        assert dsray.Agent("simple", out="chat", **model(server)).run(task / "train.csv", "How many rows?").success
    with ScriptedModel(lambda ask: HELPER) as server:
        assert dsray.qa.learn("seeds.jsonl", task / "train.csv", "library", out="learning", **model(server)).success


if __name__ == "__main__":
    if (target := HERE / sys.argv[1]).exists():
        sys.exit(f"{target} exists, and is never changed.")
    WORK.mkdir()
    os.chdir(WORK)
    try:
        make()
        # The report and MLflow's copy of dsray are large, and are made again when they are needed.
        for name in ("task", "run", "chat", "cases", "library"):
            shutil.copytree(name, target / name, ignore=shutil.ignore_patterns("report.html", "code", "mlflow.log"))
        cell = Outcome(task="line", solver="auto", seed=0, settings={}, seconds=1, metric="rmse", score=0.5)
        save_outcomes(target / "results.jsonl", {cell.key: cell})
    finally:
        shutil.rmtree(WORK)
