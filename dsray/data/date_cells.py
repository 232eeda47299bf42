"""Reads dates as people write them."""

import datetime
import warnings

import numpy as np
import pandas as pd

EARLIEST_YEAR, LATEST_YEAR = 1600, 2261  # a date outside these stands for "never" or "unknown"

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_YEAR, _DAY, _TIME = r"(?:1[6-9]|2[0-2])\d\d", r"\d\d?(?:st|nd|rd|th)?", r"(?:[,:]?[ T:].*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?{_TIME}"
_DAY_AND_MONTH = r"\d\d?[-/.]\d\d?[-/.]"
_IN_WORDS = rf"(?:[a-z]+,? )?(?:{_DAY}(?: of |[-/ .] ?)?{_MONTH},?[-/ ]?|{_MONTH}[-/ ]{_DAY},?[-/ ])"
_YEAR_AND_MONTH = rf"{_YEAR}[-/M]\d\d|\d\d?[-/]{_YEAR}"
_QUARTER = rf"^(?:({_YEAR})[- /]?Q([1-4])|Q([1-4])[- /]?({_YEAR}))$"
_DATE = (
    rf"{_YEAR_FIRST}|(?:{_DAY_AND_MONTH}|{_IN_WORDS})\d\d(?:\d\d)?{_TIME}"
    rf"|{_MONTH},?[-/ ]?{_YEAR}|{_MONTH}(?:-| ?')\d\d|{_YEAR}[-/ ]{_MONTH}|{_QUARTER[1:-1]}"
)
_SHORT_YEAR = rf"(?i)^({_DAY_AND_MONTH}|{_IN_WORDS}|{_MONTH}(?:-| ?'))(\d\d)({_TIME})$"
_THREE_NUMBERS = rf"^(\d\d?)([-/.])(\d\d?)[-/.](\d{{4}}|\d\d)({_TIME})$"


def look_like_dates(values: pd.Series) -> np.ndarray:
    dated = values.str.fullmatch(_DATE, case=False)
    months = values.str.fullmatch(_YEAR_AND_MONTH)
    if values[months].str.contains(r"^(?:1[3-9]|[2-9]\d)\D|\D(?:00|1[3-9]|[2-9]\d)$").any():  # seasons, as `2019-20`
        return np.asarray(dated, dtype=bool)
    return np.asarray(dated | months, dtype=bool)


def numeric_parts(values: pd.Series) -> pd.DataFrame:
    """Return the three numbers of each date such as `31/01/24`, and the mark between them."""
    parts = values.str.extract(_THREE_NUMBERS).dropna(subset=[0]).set_axis(["a", "mark", "b", "c", "time"], axis=1)
    return parts.assign(short=parts["c"].str.len() == 2).astype({"a": int, "b": int, "c": int})


def starts_with_year(values: pd.Series) -> bool:
    """Return whether dates such as `24-01-31` have the year first, and the last number runs as days do."""
    parts = numeric_parts(values)
    if parts.empty or not parts["short"].all() or not (parts["c"].between(1, 31) & (parts["b"] <= 12)).all():
        return False
    are_few_years = np.ptp(parts["a"]) < 10 and parts["a"].max() > 15  # monthly dates fall on the 1st or the 15th
    return bool((parts["a"] > 31).any() or (parts["c"].nunique() >= 20 and are_few_years))


def with_year_last(values: pd.Series) -> pd.Series:
    """Turn `24-01-31` into `31.01.24`."""
    return values.str.replace(r"^(\d\d)[-/.](\d\d?)[-/.](\d\d?)\b", r"\3.\2.\1", regex=True)


def short_years(values: pd.Series) -> pd.Series:
    """Return the year of each date that gives only two digits of it."""
    return values.str.extract(_SHORT_YEAR)[1].dropna().astype(int)


def choose_last_year(short: np.ndarray, whole: np.ndarray) -> int:
    """Return the end of the hundred years in which a column's two-digit years lie. `whole` are its four-digit ones.

    The years should lie close together, not far in the future, and not far in the past.
    """
    now = datetime.date.today().year

    def years(last: int) -> np.ndarray:
        return np.concatenate([last - (last - short) % 100, whole])

    def cost(last: int) -> float:
        ahead = years(last).max() - now
        return float(np.ptp(years(last)) + max(2 * ahead, -0.3 * ahead))

    best = min(range(now - 100, now + 100), key=cost) if len(short) else int(whole.max())
    # Later rows may lie a little to either side.
    return int(years(best).min() + years(best).max()) // 2 + 50 if np.ptp(years(best)) < 100 else best


def written_out(values: pd.Series, last_year: int | None) -> pd.Series:
    """Return the dates with four digits for each year, and a month for each quarter."""
    values = values.str.replace(r"^(\d{4})M(\d\d)$", r"\1-\2", regex=True)
    values = values.str.replace(r"^(\d\d?)[-/](\d{4})$", r"\2-\1-01", regex=True)
    quarters = values.str.upper().str.extract(_QUARTER).dropna(how="all").fillna("")
    months = (quarters[1] + quarters[2]).astype(int) * 3 - 2
    values[quarters.index] = quarters[0] + quarters[3] + "-" + months.astype("str") + "-01"
    if last_year and len(parts := values.str.extract(_SHORT_YEAR).dropna(subset=[1])):
        years = last_year - (last_year - parts[1].astype(int)) % 100
        values[parts.index] = parts[0].str.replace("'", " ") + years.astype("str") + parts[2].fillna("")
    return values


def parse_dates(values: pd.Series, day_first: bool | None = None) -> pd.Series:
    """Return times in UTC. Unless `day_first` is given, only ISO dates are read."""
    with warnings.catch_warnings(action="ignore"):
        how = "ISO8601" if day_first is None else "mixed"
        return pd.to_datetime(values, format=how, dayfirst=bool(day_first), utc=True, errors="coerce").dt.as_unit("us")
