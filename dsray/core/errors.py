"""The one error that users see, and help for writing its message."""

import difflib
from collections.abc import Iterable
from itertools import islice

NO_TEST_FILE = "There is no test file, so submission.csv holds out-of-fold predictions of the table's own rows."


class DsrayError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


class NoTable(DsrayError):
    """The source holds no training table, so it needs a model's reader or free scripts."""


class DiskFull(DsrayError):
    """The run stops cleanly, and can be resumed once there is room."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, or else lists some."""
    by_lower_case = {choice.lower(): choice for choice in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {some_of(by_lower_case.values(), 12)}."


def some_of(names: Iterable[object], most: int = 5) -> str:
    shown = [repr(str(name)[:60]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most] + (["..."] if len(shown) > most else []))
