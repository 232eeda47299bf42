"""Reads reviewers' and planners' replies, which may be anything."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from dsray.agent.session import NodeSession
from dsray.core.events import NodeReviewed
from dsray.core.stages import Stage
from dsray.core.utils.strings import as_title, one_line
from dsray.llm.model import CallSettings
from dsray.llm.replies import as_list, as_prose, read_json
from dsray.sandbox.kernels.cells import INPUTS, RESULTS

_RATING = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*(?:(?:/|out of)\s*5)?\s*")
_IN_PROSE = re.compile(r"(?i)\b(?:rating|score)\W{1,5}?(-?\d+(?:\.\d+)?(?:\s*(?:/|out of)\s*\d+)?)")
_MOST_FILES = 20


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    feedback: str
    rating: float | None = None

    def record(self, session: NodeSession) -> None:
        review = session.resources.model.redact(self.feedback[:4000])
        session.resources.record(
            NodeReviewed(node=session.node.id, review=review, rating=self.rating, accepted=self.accepted)
        )


def ask_as(session: NodeSession, role: str, purpose: str, prompt: str) -> str:
    """Ask the model in a role. Return an empty text if there is no usable reply."""
    return session.try_to_ask(CallSettings(role), purpose, prompt)


def ask_reviewer(session: NodeSession, prompt: str) -> Verdict:
    """Ask for a verdict. A rating that is not from 1 to 5 is asked for once more, and never guessed."""
    for purpose in ("review", "review-again"):
        again = session.render("remarks", remark="bad_rating") if purpose != "review" else ""
        reply = ask_as(session, "review", purpose, f"{prompt}\n\n{again}".strip())
        fields, in_prose = read_json(reply), _IN_PROSE.search(reply)
        given = _RATING.fullmatch(str(fields.get("rating", fields.get("score", in_prose and in_prose[1]))))
        feedback = as_prose(fields.get("feedback") or reply)
        if given and 1 <= (rating := float(given[1])) <= 5:
            return Verdict(rating >= session.options.success_threshold, feedback, rating)
    return Verdict(False, f"The reviewer gave no rating from 1 to 5. {feedback}".strip())


def read_stages(listed: object) -> list[Stage]:
    stages = []
    for item in as_list(listed):
        fields = {str(key).lower(): value for key, value in item.items()} if isinstance(item, dict) else {"title": item}
        goal = as_prose(fields.get("goal") or fields.get("description") or "")
        files = fields.get("files") or []
        promised = filter(None, map(_promised, files if isinstance(files, list) else [files]))
        if title := one_line(as_prose(fields.get("title") or fields.get("name") or goal)):
            stages.append(
                Stage(title=as_title(title), goal=(goal or title)[:1500], files=tuple(promised)[:_MOST_FILES])
            )
    return stages


def _promised(name: object) -> str:
    """Turn a promised file's name into a path inside the workspace."""
    path = PurePosixPath(as_prose(name)[:200])
    if path.is_absolute() or ".." in path.parts or len(path.parts) == 1:
        return f"{RESULTS}/{path.name}" if path.name.strip(".") else ""
    return "" if path.parts[:1] in ((), (INPUTS,)) else str(path)
