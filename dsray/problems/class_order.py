"""Puts classes that are words, such as `poor` and `good`, in the order of their scale."""

import re
from collections.abc import Sequence

from dsray.core.errors import DsrayError, some_of
from dsray.data.findings import FROM_OPTION
from dsray.data.labels import label_key

# Words that share a step are cut by bars.
_SCALES = (
    "terrible|awful|very bad|very poor, bad|poor, below average, fair|ok|okay|average|satisfactory|acceptable, "
    "above average, good, very good, great|excellent, outstanding|superb|perfect",
    "none|no|absent|zero, minimal|negligible|trace|very low|lowest, low|mild|minor|slight|light|weak, "
    "medium low|lower middle, medium|mid|middle|med|moderate|average|intermediate, medium high|upper middle, "
    "high|major|severe|serious|heavy|strong|upper, very high|very severe|highest|top, critical|extreme, fatal",
    "strongly disagree, disagree, somewhat disagree|slightly disagree, neutral|undecided|neither agree nor disagree, "
    "somewhat agree|slightly agree, agree, strongly agree",
    "very dissatisfied|very unsatisfied|very unhappy, dissatisfied|unsatisfied|unhappy, somewhat dissatisfied, "
    "neutral, somewhat satisfied, satisfied|happy, very satisfied|very happy",
    "very negative|extremely negative, negative, somewhat negative, neutral, somewhat positive, positive, "
    "very positive|extremely positive",
    "very unlikely, unlikely, neutral, likely, very likely",
    "never, rarely|seldom, occasionally, sometimes, often|frequently, usually|very often, always",
    "tiny|xs|very small|extra small, small|s, medium|m, large|big|l, very large|extra large|xl, huge|xxl",
    "very easy, easy, medium|moderate|normal, hard|difficult, very hard|very difficult",
    "novice|beginner, intermediate, advanced, expert",
    "bronze, silver, gold, platinum, diamond",
    "freezing, cold, cool, mild, warm, hot",
    "i, ii, iii, iv, v, vi, vii, viii, ix, x",
    "one|first, two|second, three|third, four|fourth, five|fifth, six|sixth, seven|seventh",
    ", ".join(letter + sign for letter in "abcdefgh" for sign in ("+", "", "-")),
)
_SAYS_ORDER = r"[<>→]|\b(order\w*|from|lowest|worst|highest|best|increasing|decreasing|ascending|descending|scale)\b"
_BELOW, _ABOVE = r"<=?|≤|\b(under|below|less than|up to|or less)\b", r">=?|≥|\+|\b(over|above|more than|or more)\b"


def order_classes(
    target: str, classes: Sequence[str], given: Sequence[str], stored: Sequence[str], description: str
) -> tuple[list[str], str]:
    """Return the classes from one end of their scale to the other, and what showed that order."""
    if given:
        if ordered := _as_listed(classes, given):
            return ordered, FROM_OPTION
        raise DsrayError(f"The option class_order must list each class of {target!r}: {some_of(classes, 12)}.")
    if ordered := _as_listed(classes, stored):
        return ordered, "the column's ordered categories"
    if ordered := _as_described(classes, description):
        return ordered, "the description"
    if ordered := _by_numbers(classes) or _by_scale(classes):
        return ordered, "their meaning"
    raise DsrayError(
        f"The score depends on the order of the classes of {target!r}, and nothing shows it. "
        f"List them from lowest to highest, as in --set 'class_order={','.join(classes[:12])}'."
    )


def _as_listed(classes: Sequence[str], listed: Sequence[str]) -> list[str] | None:
    places = {label_key(label): place for place, label in enumerate(listed)}
    places |= {label: place for place, label in enumerate(listed)}
    return _sorted_by(classes, [places.get(label, places.get(label_key(label))) for label in classes])


def _as_described(classes: Sequence[str], description: str) -> list[str] | None:
    """Look for a passage that names each class once, close together, and says that this is their order."""
    any_class = "|".join(re.escape(label) for label in sorted(classes, key=len, reverse=True))
    flags = re.IGNORECASE if min(map(len, classes)) > 1 else re.NOFLAG
    found = list(re.finditer(rf"(?<!\w)(?:{any_class})(?!\w)", description, flags))
    for first in range(len(found) - len(classes) + 1):
        run = found[first : first + len(classes)]
        passage = description[run[0].start() : run[-1].end()]
        lead = re.split(r"\.\s", description[max(0, run[0].start() - 100) : run[0].start()])[-1]
        tail = re.split(r"\.\s|\n", description[run[-1].end() :][:60])[0]
        is_close = len(passage) - sum(map(len, classes)) <= 20 * len(classes) and ". " not in re.sub(
            r"\d\. ", "", passage
        )
        if not (is_close and re.search(_SAYS_ORDER, lead + passage + tail, re.IGNORECASE)):
            continue
        if re.search(r"\b(no particular|alphabetical|any) order", lead + tail, re.IGNORECASE):
            continue
        ordered = _as_listed(classes, [match[0] for match in run])
        # A list that follows the alphabet, with no sign between its words, may say nothing of their order.
        is_doubtful = ordered == sorted(classes, key=str.casefold) and not re.search("[<>→]", passage)
        if ordered and not (is_doubtful and _by_scale(classes)):
            return ordered
    return None


def _by_numbers(classes: Sequence[str]) -> list[str] | None:
    """Order labels such as `2 stars` or `<18`, `18-25`, `65+`, if all count the same thing."""
    places: list[float | None] = []
    words = set()
    for label in (label.lower() for label in classes):
        if not (number := re.search(r"(?:(?<!\w)-)?\d+(?:,\d\d\d)*(?:\.\d+)?", label)):
            return None
        side = bool(re.search(_ABOVE, label)) - bool(re.search(_BELOW, label))
        places.append(float(number[0].replace(",", "")) + side * 1e-6)
        words.add(re.sub(r"s\b|\bto\b|[\W\d_]", "", re.sub(f"{_BELOW}|{_ABOVE}", "", label)))
    is_numbered = all(re.match(r"\d+ ?[-.:)_] ?[^\W\d]", label) for label in classes)  # as `1 - poor`
    return _sorted_by(classes, places) if len(words) == 1 or is_numbered else None


def _by_scale(classes: Sequence[str]) -> list[str] | None:
    words = [re.sub(r"_|(?<=\w)-(?=\w)", " ", label.lower()).split() for label in classes]
    shared = set.intersection(*map(set, words))  # as `risk` in `low risk`
    for labels in (words, [[word for word in label if word not in shared] for label in words]):
        for scale in _SCALES:
            steps = {word: step for step, alike in enumerate(scale.split(", ")) for word in alike.split("|")}
            if ordered := _sorted_by(classes, [steps.get(" ".join(label)) for label in labels]):
                return ordered
    return None


def _sorted_by(classes: Sequence[str], places: Sequence[float | None]) -> list[str] | None:
    if None in places or len(set(places)) < len(places):
        return None
    return [label for _, label in sorted(zip(places, classes, strict=True))]
