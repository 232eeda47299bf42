"""Reads the metric out of a competition's description."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dsray.metrics.phrases import Mention, find_mentions

_TITLE = r"(?:\d+\.? )?(?:(?:model|submission|the) )?(?:evaluation|metrics?|scoring)\b"
_HEADING = re.compile(
    rf"^(?:(?P<level>#+) *\**{_TITLE}[^\n.:]{{0,30}}:?|\**{_TITLE}(?: \w+)?\**(?::\**|[ \t]*$))", re.I | re.MULTILINE
)
_JUDGED = r"(?:evaluated|scored|judged|ranked|graded|assessed|measured|rated|compared)"
_HOW = r"(?:\w+ly )?(?:on|by|using|with|via|according to|based on|in terms of|as|through)\b"
_SUBMISSIONS = r"\b(?:submissions?|predictions?|entries|models?|solutions?|forecasts?|competition|performance|you)\b"
# These say what the metric is, even where dsray doesn't know its name.
_STATES_METRIC = re.compile(
    rf"(?:^\W*|{_SUBMISSIONS}[^.]{{0,40}}\b(?:is|are|be) (?:now |then |all |\w+ly )?){_JUDGED} {_HOW}"
    rf"|\bwe (?:will )?(?:score|evaluate|judge|rank|grade|measure)(?: \w+){{0,2}}? {_HOW}"
    r"|\b(?:metric|your score|the score)(?: [\w']+){0,6}? (?:is|will be)\b|\bmetric:|\bas (?:the|our) (?:\w+ )?metric",
    re.IGNORECASE,
)
# As in "Submissions are scored on the hidden test set."
_PUTS_OFF_NAMING = re.compile(
    rf":$|\b(?:following|follows|below|above)\b|{_JUDGED} {_HOW} (?:[\w%-]+ ){{0,4}}?(?:set|data|rows"
    r"|leaderboard|labels)\b",
    re.IGNORECASE,
)
_ABOUT_SCORING = re.compile(
    r"\b(?:evaluat|scor(?:ed|ing)|metric|judg|rank|grad(?:ed|ing)|m(?:ax|in)imi[sz]|optimi[sz]|highest|best|wins?\b)",
    re.I,
)
_CLAUSE_END = re.compile(
    r"[;:]| [-\u2013\u2014] |,? \b(?=(?:but|so|because|since|although|though|whereas|while|hence)\b)|, (?=we\b)", re.I
)
_REJECTS_WHAT_FOLLOWS = re.compile(
    r"(?:\bnot\b(?! only)|n't\b|\b(?:never|no longer|nor|neither|instead of|rather than|unlike"
    r"|in place of|as opposed to"
    r"|replaces?|forget|avoid|ignore|than|(?:changed|switched|moved) from)\b)(?:(?!, | to (?!use))[^()])*$",
    re.IGNORECASE,
)
_REJECTS_WHAT_CAME = re.compile(
    r"^(?:\s*\([^()]*\))?(?: [\w-]+){0,4}?(?: (?:is|are|would|will|does|do|can|could|was)(?: be)? ?(?:not"
    r"|n't|never|no)\b"
    r"| (?:won't|can't|cannot|mislead\w*|useless|meaningless|unsuit\w+|inappropriate|a (?:poor|bad)"
    r"|too (?:easy|coarse))\b)",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r"\b(?:last year|previous\w*|formerly|originally|used to|earlier (?:version|edition)|baseline"
    r"|benchmark (?:model|score)"
    r"|ties?\b|tie.?break\w*|for (?:reference|information)|(?:also|additionally) (?:be )?(?:report|show"
    r"|display|track)\w*"
    r"|secondary|efficiency prize)",
    re.IGNORECASE,
)
_LEAVES_OUT = re.compile(r"\b(?:is|are) not scored\b|\bonly\b[^.,]{0,60}\b(?:is|are) scored\b", re.IGNORECASE)
_ABOUT_THE_SPLIT = re.compile(r"\b(?:test|public|private|leaderboard|submissions?|entries|random\w*)\b.*\bscored", re.I)


class StatedMetrics(NamedTuple):
    mentions: list[Mention]  # more than one, if the text leaves a choice
    where: str  # the sentence that should name the metric. It is empty if the text only mentions one in passing.


def stated_metrics(description: str) -> StatedMetrics:
    """Return what the description says that submissions are scored by. A metric that it rejects doesn't count."""
    section, everything = _sentences(_evaluation_section(description)), _sentences(description)
    if section and (found := _stated_in(section, in_section=True)):
        return found
    if found := _stated_in(everything, in_section=False):
        return found
    if section:
        return StatedMetrics([], section[0])
    for only_about_scoring in (True, False):
        mentions = [
            mention
            for place, sentence in enumerate(everything)
            if not only_about_scoring or _ABOUT_SCORING.search(sentence)
            for mention in _accepted(everything, place)
            if only_about_scoring or (mention.metric and not mention.is_everyday_word)
        ]
        if mentions:
            return StatedMetrics(_distinct(mentions), "")
    return StatedMetrics([], "")


def unscored_part(description: str) -> str | None:
    """Return the sentence under Evaluation that leaves a kind of row, or some targets, out of the score."""
    sentences = _sentences(_evaluation_section(description))
    return next((one for one in sentences if _LEAVES_OUT.search(one) and not _ABOUT_THE_SPLIT.search(one)), None)


def _evaluation_section(description: str) -> str:
    """Return the text under each heading about evaluation, up to the submission's format or the next heading."""
    parts = []
    for heading in _HEADING.finditer(description):
        rest = description[heading.end() :][:4000]
        next_heading = rf"^#{{1,{len(heading['level'] or '######')}}} |^[#* ]*submission (?:file|format)"
        end = re.search(next_heading if heading["level"] else rf"{next_heading}|(?<=\S)\n\n", rest, re.I | re.MULTILINE)
        parts.append(rest[: end.start()] if end else rest)
    return "\n\n".join(parts)


def _sentences(text: str) -> list[str]:
    text = re.sub(
        r"(?s)```.*?```|\]\([^\s]*\)|https?://\S+|[*`\[\]${}\\^]", "", text
    )  # without Markdown's marks and links
    pieces = re.split(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+|\n\s*\n|\n(?=\s*(?:[-#|]|\d+\. ))|(?<=^#)\s", text)
    return [sentence[:1000] for piece in pieces if (sentence := " ".join(piece.split()))]


def _stated_in(sentences: list[str], in_section: bool) -> StatedMetrics | None:
    """Take the sentences that state a metric. In an Evaluation section, the first that names one will do."""
    stating = [place for place, sentence in enumerate(sentences) if _states_metric(sentence)]
    for place in stating:
        if mentions := _accepted(sentences, place):
            later = (mention for other in stating if other > place for mention in _accepted(sentences, other))
            return StatedMetrics(_distinct([*mentions, *later]), sentences[place])
        if not (_PUTS_OFF_NAMING.search(sentences[place]) or find_mentions(sentences[place], "")):
            return StatedMetrics([], sentences[place])
    for place in range(len(sentences) * in_section):
        if mentions := _accepted(sentences, place):
            return StatedMetrics(_distinct(mentions), sentences[place])
    return None


def _states_metric(sentence: str) -> bool:
    return any(_STATES_METRIC.search(clause) and not _ASIDE.search(clause) for _, clause in _clauses(sentence))


def _clauses(sentence: str) -> Iterator[tuple[int, str]]:
    start = 0
    for end in _CLAUSE_END.finditer(sentence):
        yield start, sentence[start : end.end()]
        start = end.end()
    yield start, sentence[start:]


def _accepted(sentences: list[str], place: int) -> list[Mention]:
    """Return the sentence's mentions, without those that it rejects or names only by the way."""
    sentence = sentences[place]
    mentions = find_mentions(sentence, " ".join(sentences[max(0, place - 1) : place + 6]))
    accepted = []
    for start, clause in _clauses(sentence):
        for mention in (mention for mention in mentions if start <= mention.start < start + len(clause)):
            before, after = clause[: mention.start - start], clause[mention.end - start :]
            is_aside = _ASIDE.search(before) or _ASIDE.search(re.split(r",|\(| and | with ", after)[0])
            if not (is_aside or _REJECTS_WHAT_FOLLOWS.search(before) or _REJECTS_WHAT_CAME.search(after)):
                accepted.append(mention)
    return [mention for mention in accepted if not _explains(sentence, mention, accepted[0])] or accepted


def _explains(sentence: str, mention: Mention, first: Mention) -> bool:
    """Return whether a mention only gives a reason for another metric, or defines it."""
    before, after = sentence[: mention.start], sentence[mention.end :]
    if re.search(r"\b(because|since|although|though|whereas)\b[^,;]*$", before, re.I) or re.search(
        r", (so(?! that)|hence)\b", after
    ):
        return True
    if mention is first:
        return False
    between = sentence[first.end : mention.start]
    is_listed = re.search(r"(,|\band|\bor|as well as|/) ?(by |on )?(the )?$", between)
    defines = re.search(r"\b(which|that is|i\.e\.|defined|meaning|where|is the|equal)\b", between)
    return bool(defines or (mention.is_everyday_word and not first.is_everyday_word and not is_listed))


def _distinct(mentions: list[Mention]) -> list[Mention]:
    """Return each metric once, without precision and recall where they are the parts of another."""
    kept: dict[str | None, Mention] = {}
    for mention in mentions:
        repeats = any(other and mention.metric and other.endswith(f"_{mention.metric}") for other in kept)
        if not repeats:
            kept.setdefault(mention.metric, mention)
    if any(re.search(r"f\d|average_precision", metric or "") for metric in kept):
        return [mention for metric, mention in kept.items() if metric not in ("precision", "recall")]
    return list(kept.values())
