"""AutoMind's self-adaptive coding: rate a plan, and write a hard one piece by piece."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from dsray.core.node import Failure
from dsray.core.options import WritingOptions
from dsray.llm.replies import Unusable, as_list, as_prose, at_most, read_code, read_json
from dsray.operators.consultation import Consultation

# Runs code on a small sample, and gives its failure if it has one. The flag says whether the code is finished.
Trial = Callable[[str, bool], Failure | None]

_CHECK = re.compile(
    r"^def check\(X, y, context\).*\n(?:(?:[ \t].*)?\n)*", re.MULTILINE
)  # it is only for the step's trial


@dataclass(frozen=True)
class RatedPlan:
    text: str
    complexity: float
    steps: list[str]


def make_plan(consultation: Consultation, options: WritingOptions) -> RatedPlan:
    """Ask for a plan and its rating. A reply with no rating counts as a simple plan."""
    reply = consultation.ask("plan", "plan", max_code_steps=options.max_code_steps)
    fields = read_json(reply)
    rating = re.search(r"\d+(\.\d+)?", str(fields.get("complexity", "")))
    steps = at_most([as_prose(step) for step in as_list(fields.get("steps"))], options.max_code_steps)
    return RatedPlan(as_prose(fields.get("plan") or reply)[:2000], min(5.0, float(rating[0])) if rating else 1.0, steps)


def write_in_steps(consultation: Consultation, plan: RatedPlan, trial: Trial, tries: int) -> tuple[str, Failure | None]:
    """Write a plan's steps in turn. Return the code so far, and the failure of any step that could not be mended."""
    code = ""
    for number, step in enumerate(plan.steps, 1):
        last = number == len(plan.steps)
        piece, failure = "", None
        for _ in range(tries):
            where = {"steps": plan.steps, "number": number, "step": step, "last": last, "code_so_far": code}
            error = failure.message if failure else ""
            reply = consultation.ask("code", "step", plan=plan.text, rejected=piece, step_error=error, **where)
            try:
                piece = read_code(reply, needs_fit=last and not consultation.facts["script"])
                failure = trial(_joined(code, piece), last)
            except Unusable as fault:
                piece, failure = fault.code, Failure(kind="invalid", message=str(fault))
            if failure is None:
                break
        code = _joined(code, piece if failure or last else _CHECK.sub("", piece).rstrip() + "\n")
        if failure:
            return code, Failure(
                kind=failure.kind, message=f"In step {number}, after {tries} tries:\n{failure.message}"
            )
    return code, None


def _joined(code: str, piece: str) -> str:
    """Add a piece to the code, allowing for models that send the earlier pieces again."""
    return piece if code.strip() in piece else f"{code.rstrip()}\n\n\n{piece}"
