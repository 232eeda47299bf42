"""The speed of conversations and of question answering: `python experiments/agent_speed.py SET [MEASURE]...`.

SET is what build_questions.py wrote. The model is scripted, so these figures show mechanics, and nothing of quality.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import pandas as pd
from scripted_model import Answer, Ask, Script, ScriptedModel

from dsray.analysis.questions.library import Library, Seed
from dsray.llm.endpoint import count_tokens

_QUESTIONS, _FUNCTIONS, _TURNS, _LATENCY = 450, 40, 200, 2.0
_HELPER = '''def {name}(origin: str, month: int, day: int | None = None) -> int:
    """How many flights from an airport were cancelled in a month, or on one day of it.

    >>> {name}("JFK", 2)
    """
    if origin not in ("EWR", "JFK", "LGA") or not 1 <= month <= 12:
        raise ValueError("give an airport of New York and a month from 1 to 12")
    rows = load_table("flights")[["origin", "month", "day", "dep_time"]]
    rows = rows[(rows.month == month) & rows.dep_time.isna()]
    return int(((rows.origin == origin) & (rows.day == (day or rows.day))).sum())
'''


def command(script: Script, work: Path, *words: object) -> tuple[float, list[Ask], dict]:
    """The whole command's seconds, with MLflow on, what the model was asked, and the result."""
    with ScriptedModel(script) as server:
        flags, began = ["--model", "openai/scripted", "--api-base", server.url, "--json"], time.monotonic()
        printed = subprocess.run(
            [sys.executable, "-m", "dsray", *map(str, words), *flags], cwd=work, capture_output=True
        ).stdout
    return time.monotonic() - began, server.asks, json.loads(printed)


def tokens_of(ask: Ask) -> int:
    return count_tokens(json.dumps([ask.body["messages"], ask.body.get("tools")]).replace("\\n", "\n"))


def turn(source: Path, work: Path) -> dict[str, float]:
    """From one request to the next, with a model that answers at once and a cell that only prints."""
    turns = itertools.count(1)

    def script(ask: Ask) -> Answer | str:
        if "# Summarise" in ask.user:
            return "Some numbers were printed. " * 30
        number = next(turns)
        return (
            "Done."
            if number == _TURNS
            else Answer(None, calls=[("run_python", {"code": f"print({number}, *range(100))"})])
        )

    limits = ["--max-iterations", _TURNS, "--set", "max_tokens=8000"]
    _, asks, _ = command(script, work, "ask", "Count.", "--mode", "explorer", "-f", source / "context", *limits)
    gaps = [1000 * (after.time - ask.time) for ask, after in itertools.pairwise(asks[1:]) if "tools" in ask.body]
    return {
        "median_ms": median(gaps),
        "p90_ms": quantiles(gaps, n=10)[-1],
        "summaries": len(asks) - _TURNS,
        "largest_prompt_and_reply": max(tokens_of(ask) + ask.reply_tokens for ask in asks),
    }


def _batch(source: Path, work: Path, *flags: str) -> tuple[float, list[Ask], dict]:
    if not (work / "library").exists():
        flights = pd.read_csv(source / "context/flights.csv")
        counts = flights.dep_time.isna().groupby([flights.origin, flights.month, flights.day]).sum()
        asked = [
            (f"How many flights from {o} were cancelled on {m}/{d}?", o, m, d, n) for (o, m, d), n in counts.items()
        ]
        lines = ({"task_id": n, "question": text, "answer": str(count)} for n, (text, *_, count) in enumerate(asked))
        (work / "questions.jsonl").write_text(
            "".join(f"{json.dumps(line)}\n" for line in itertools.islice(lines, _QUESTIONS))
        )
        names = ["cancelled_flights", *(f"cancelled_flights_by_rule_{n}" for n in range(1, _FUNCTIONS))]
        seeds = [
            Seed(task_id=text, question=text, answer=str(n), solution=f"answer(cancelled_flights({o!r}, {m}, {d}))")
            for text, o, m, d, n in asked[-10:]
        ]
        Library("\n\n".join(_HELPER.format(name=name) for name in names), tuple(seeds)).publish(
            work / "library", "made up"
        )

    def script(ask: Ask) -> str:
        time.sleep(_LATENCY)
        origin, month, day = re.findall(r"from (\w+) were cancelled on (\d+)/(\d+)", ask.user)[-1]
        return f"```python\nanswer(cancelled_flights({origin!r}, {month}, {day}))\n```"

    return command(
        script, work, "qa", "answer", "questions.jsonl", "-f", source / "context", "--library", "library", *flags
    )


def batch(source: Path, work: Path) -> dict[str, float]:
    seconds, asks, result = _batch(source, work)
    figures = {
        "seconds": seconds,
        "accuracy": result["score"],
        "calls": len(asks),
    }
    seconds, repeated, _ = _batch(source, work)
    return figures | {
        "largest_prompt": max(map(tokens_of, asks)),
        "repeat_seconds": seconds,
        "repeat_calls": len(repeated),
    }


def one_at_a_time(source: Path, work: Path) -> dict[str, float]:
    """Extrapolated from the first 25 questions, and without the time to close."""
    began = time.monotonic()
    _, asks, _ = _batch(source, work, "--set", "parallel_calls=1", "--set", "max_nodes=25")
    each = median(after.time - ask.time for ask, after in itertools.pairwise(asks))
    return {"seconds_each": each, "seconds": asks[0].time - began + each * _QUESTIONS}


if __name__ == "__main__":
    for measure in (turn, batch, one_at_a_time):
        if measure.__name__ in (sys.argv[2:] or [measure.__name__]):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
                figures = measure(Path(sys.argv[1]).resolve(), Path(work))
            print(json.dumps({"measure": measure.__name__} | {k: round(v, 2) for k, v in figures.items()}), flush=True)
