"""Question answering: learn a library of helpers slowly, then answer quickly with it.

Each function takes the arguments of `dsray.Agent` too, such as `model`, `out` and `max_cost`.
"""

import os
from typing import Any

from dsray.api.agent import Agent
from dsray.results.result import Result

__all__ = ["answer", "check", "learn", "reflect"]

_Path = str | os.PathLike[str]


def learn(questions: _Path, data: Any, library: _Path, **options: Any) -> Result:
    """Solve seed questions that have answers, and grow the library in that folder. `score` is the share learned."""
    return Agent("qa_learn", questions=questions, library=library, **options).run(data)


def answer(questions: _Path, data: Any, library: _Path | None = None, **options: Any) -> Result:
    """Answer questions. The result's `output` is the answers' path, and `score` their accuracy where it is known."""
    return Agent("qa_answer", questions=questions, library=library, **options).run(data)


def reflect(run: _Path, library: _Path, **options: Any) -> Result:
    """Review the solutions in the folder of an `answer` run, and patch the library. `output` is the review's text."""
    return Agent("qa_reflect", library=library, **options).run(run)


def check(library: _Path, data: Any, **options: Any) -> Result:
    """Run the library's seed questions, with no model. It succeeds if all are right."""
    return Agent("qa_check", library=library, **options).run(data)
