"""Runs solutions against a library, each in a new kernel, to tell whether a version may be kept."""

import ast
import re
from collections.abc import Iterable

from dsray.agent.kernel import Kernel
from dsray.agent.outputs import text_of
from dsray.agent.session import NodeSession
from dsray.analysis.questions.grading import is_wholly_right
from dsray.analysis.questions.helper_code import HelperUpdate, constants_in, functions_in, names_in
from dsray.analysis.questions.library import Library, Seed
from dsray.core.code.source import parse_quietly
from dsray.core.utils.threads import in_background

_AT_ONCE = 4
_FEW_ROWS = 3
_NATURAL_WITHOUT_DATA = re.compile(r"(?i)\W*(0(\.0*)?|no|yes|none|true|false|not applicable)?\W*")


def setup_code(helper: str, rows: int | None = None) -> str:
    return f"__import__('dsray.sandbox.kernels.preloading', fromlist=['_']).preload(globals(), {helper!r}, {rows})"


def run_solution(session: NodeSession, helper: str, solution: str, rows: int | None = None) -> tuple[str | None, str]:
    """Return the answer, or else why there is none."""
    kernel = Kernel(session.resources.kernels, None, session.options.cell_time)
    try:
        if (result := kernel.execute(setup_code(helper, rows))).outcome == "ok":
            result = kernel.execute(solution)
    finally:
        kernel.close()
    errors = [text_of(output) for output in result.outputs if output["output_type"] == "error"]
    return result.answer, "\n".join([*errors, result.note]).strip()[-1000:] or "It never called answer()."


def seed_fault(session: NodeSession, helper: str, seed: Seed) -> str | None:
    given, why = run_solution(session, helper, seed.solution)
    if given is None:
        return f"Seed {seed.task_id} fails: {why}"
    return (
        None if is_wholly_right(given, seed.answer) else f"Seed {seed.task_id} gives {given[:200]}, not {seed.answer}."
    )


def broken_seeds(session: NodeSession, library: Library) -> list[str]:
    if not library.seeds:
        given, why = run_solution(session, library.helper, "answer(0)")
        return [f"helper.py fails to load: {why}"] if given is None else []
    faults = []
    for start in range(0, len(library.seeds), _AT_ONCE):
        runs = [in_background(seed_fault, session, library.helper, seed) for seed in library.seeds[start:][:_AT_ONCE]]
        faults += [run.result() for run in runs]
    return list(filter(None, faults))


def unlearned(session: NodeSession, growth: HelperUpdate, seed: Seed, documents: str) -> str | None:
    """Return why a right answer shows no learning: it is written into the code, or needs no library or data."""
    if not names_in(growth.solution) & {function.name for function in functions_in(growth.helper)}:
        return "The solution calls no function of the library."
    if planted([*growth.added, parse_quietly(growth.solution)], seed, documents):
        return f"The answer {seed.answer} is written into the code as a constant."
    probes = ([0] if not _NATURAL_WITHOUT_DATA.fullmatch(seed.answer) else []) + (
        [_FEW_ROWS] if _is_telling(seed.answer) else []
    )
    for rows in probes:
        if (given := run_solution(session, growth.helper, growth.solution, rows)[0]) and is_wholly_right(
            given, seed.answer
        ):
            return f"With tables of {rows} rows the answer is the same, so it isn't computed from them."
    return None


def planted(code: Iterable[ast.AST], seed: Seed, documents: str) -> bool:
    """Return whether the answer stands in the code. A value from the question or the manual may do so."""
    if not _is_telling(seed.answer) or seed.answer in f"{seed.question} {seed.guidelines} {documents}":
        return False
    return any(_is_telling(constant) and is_wholly_right(constant, seed.answer) for constant in constants_in(code))


def _is_telling(answer: str) -> bool:
    """Return whether an answer is too particular to come about by chance."""
    return len(re.sub(r"\D", "", answer).strip("0")) >= 3 or len(answer) > 20
