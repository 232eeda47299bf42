"""Whether an answer matches the known one, by the rules of DABStep's official scorer."""

import math
import re
from difflib import SequenceMatcher

_TOLERANCE = 1e-4
_LEAST_SIMILARITY = 0.95
_LONGEST = 200_000
_GROUPED = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?"
_LONE_NUMBER = re.compile(rf"\$?(?:{_GROUPED}|\d+[.,]\d+)")
# A dash after a letter or a digit joins two parts, as in a date. Anywhere else it is a sign.
_SIGNED_NUMBER = re.compile(rf"(?:(?<!\w)-)?(?:{_GROUPED}|\d*\.\d+|\d+)")


def is_right(given: str, expected: str) -> bool:
    """Return the official scorer's verdict, so that accuracies compare with published ones.

    That scorer is lax in places. It looks only at the first number of an answer or of a list's item, without its sign.
    """
    given, expected = given.strip().lower(), expected.strip().lower()
    if max(len(given), len(expected)) > _LONGEST:
        return given == expected
    has_lone_number = any(_LONE_NUMBER.fullmatch(text) for text in (given, expected))
    if not has_lone_number and re.search("[,;]", given + expected):
        found, wanted = _items(given), _items(expected)
        return len(found) == len(wanted) and all(map(is_right, found, wanted))
    one, other = _first_number(given), _first_number(expected)
    if one is not None and other is not None:
        return _is_close(one, other)
    return not has_lone_number and _is_same_text(given, expected)


def is_wholly_right(given: str, expected: str) -> bool:
    """Return whether the answer is right, and also has the same letters and all the same numbers, with their signs.

    A library must not learn from a solution that passes only because the official scorer is lax.
    """
    (letters, numbers), (wanted_letters, wanted_numbers) = _contents(given), _contents(expected)
    same_numbers = len(numbers) == len(wanted_numbers) and all(map(_is_close, numbers, wanted_numbers))
    return letters == wanted_letters and same_numbers and is_right(given, expected)


def _contents(text: str) -> tuple[list[str], list[float]]:
    """Return its letters, sorted, and its numbers. A list's items are sorted first."""
    text = re.sub(r"\b(eur|usd|gbp)\b|[$€£]", "", text.lower().replace("\u2212", "-")).strip()
    items = [text] if _LONE_NUMBER.fullmatch(text.removeprefix("-")) else _items(text)
    numbers = [float(number.replace(",", "")) for item in items for number in _SIGNED_NUMBER.findall(item)]
    return sorted(filter(str.isalpha, text)), numbers


def _items(text: str) -> list[str]:
    items = re.split("[,;]", text.removeprefix("[").removesuffix("]"))
    return sorted(filter(None, map(str.strip, items)))


def _first_number(text: str) -> float | None:
    found = re.search(r"\d*\.\d+|\d+", re.sub("[,$]", "", text))
    return float(found[0]) if found else None


def _is_close(one: float, other: float) -> bool:
    if math.isclose(one, other, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE):
        return True
    # Decimals are counted as Python prints a float: 9 has one, and 12.50 has one too.
    decimals = min(len(str(number).partition(".")[2]) for number in (one, other))
    return max(abs(one), abs(other)) >= 1 and round(one, decimals) == round(other, decimals)


def _is_same_text(given: str, expected: str) -> bool:
    words, wanted = re.findall(r"\w+", given), re.findall(r"\w+", expected)
    if "".join(words) == "".join(wanted):
        return True
    if min(len(words), len(wanted)) == 1:  # a single word matches any text that holds it
        return set(words) <= set(wanted) or set(wanted) <= set(words)
    return SequenceMatcher(None, given, expected).ratio() > _LEAST_SIMILARITY
