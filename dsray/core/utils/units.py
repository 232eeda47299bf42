"""Durations and scores as people write and read them."""

import re
from datetime import timedelta

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\s*"


def parse_duration(value: object) -> object:
    """Return seconds from `90`, `90s`, `5m`, `1h30m` or a timedelta."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("write a duration such as 90s, 5m or 1h30m")
    return sum(float(amount) * _SECONDS_IN[unit[0]] for amount, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


def format_score(score: float) -> str:
    """Give five digits, or all the whole ones of a number such as a price."""
    return f"{score:.0f}" if 99_999 < abs(score) < 1e12 else f"{score:.5g}"


def format_size(size: float) -> str:
    unit, name = next(((unit, name) for unit, name in ((1e9, "GB"), (1e6, "MB")) if size >= 0.9995 * unit), (1e3, "kB"))
    return f"{size / unit:.3g} {name}"
