"""Reads the number in a cell, and keeps whatever else the cell says as a note."""

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from dsray.data.tables import GAPS, is_gap

_INFINITY = "[-+]?(?i:inf|infinity|∞)"
_DECORATION = "[$€£¥%]"
_GROUPING = " '"  # these set thousands apart under either decimal mark
_NUMBER = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d?\d?(?:[{other}{_GROUPING}]\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, other in (".,", ",.")
}
_FIRST_NUMBER = r"^(\D*?)((?:\B[.,])?\d+(?:[.,']\d+| \d\d\d\b)*)(.*)$"
_ONE_NUMBER = r"\D{0,12}\d[\d.,' ]*\D{0,12}"
_CLOCK = r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([AaPp])\.?[Mm]\.?)?"
_MINUS = r"^\((.*)\)$|^(.*#)-$|^-(.*)$|^(.*\W)-(#.*)$"  # of a note, where `#` stands for the number
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9}
_CURRENCY = r"(?i:EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|Rs\.?|R|kr\.?) ?#"
_LONGEST_NOTE = 60
_FEW_VALUES, _FEW_NOTES = 10, 5


class NumberCells:
    """A column's distinct values. `<0.5` is 0.5 with the note `<#`, and `pending` is only a note."""

    def __init__(self, values: pd.Series) -> None:
        self.values = values
        self.infinite = values.str.fullmatch(_INFINITY).to_numpy(dtype=bool)
        self.blank = is_gap(values).to_numpy() | self.infinite

    @cached_property
    def _bare(self) -> pd.Series:
        return self.values.str.replace(_DECORATION, "", regex=True).str.strip().str.replace("\u2212", "-")

    @cached_property
    def plain_fits(self) -> dict[str, np.ndarray]:
        """Which values are a number and nothing else, for each decimal mark."""
        return _fits(self._bare)

    @cached_property
    def all_plain(self) -> bool:
        return any((fits | self.blank).all() for fits in self.plain_fits.values())

    @cached_property
    def is_clock(self) -> np.ndarray:
        return np.zeros(len(self.blank), bool) if self.all_plain else np.asarray(self._bare.str.fullmatch(_CLOCK), bool)

    @cached_property
    def digits(self) -> pd.Series:
        return self._bare if self.all_plain else self._parts[0]

    @cached_property
    def fits(self) -> dict[str, np.ndarray]:
        """Which values hold a number, for each decimal mark."""
        return self.plain_fits if self.digits is self._bare else _fits(self.digits)

    @cached_property
    def notes(self) -> pd.Series:
        return self._parts[1]

    @cached_property
    def suffixes(self) -> pd.Series:
        """The letters that follow each number, which may be a unit."""
        return self.notes.str.replace(r"^[^#]*(?:# ?([A-Za-z°μ]*))?.*$", r"\1", regex=True)

    @cached_property
    def _parts(self) -> tuple[pd.Series, pd.Series]:
        notes = pd.Series("", self.values.index, dtype="str")
        odd = self._bare[~(self.plain_fits["."] | self.plain_fits[","] | self.blank | self.is_clock)]
        if odd.empty:
            return self._bare, notes
        odd = odd.str[:_LONGEST_NOTE].str.replace(r"[\s#]+", " ", regex=True).str.strip()
        digits = odd.str.replace(_FIRST_NUMBER, r"\2", regex=True)
        has_number = np.logical_or(*_fits(digits).values())
        shapes = odd.str.replace(_FIRST_NUMBER, r"\1#\3", regex=True)[has_number]
        unsigned = shapes.map({shape: re.sub(_MINUS, r"\1\2\3\4\5", shape).strip() for shape in shapes.unique()})
        digits = digits[has_number].mask(unsigned != shapes, "-" + digits[has_number])
        notes[odd.index] = self.values[odd.index].str[:_LONGEST_NOTE].str.replace(r"[\s#]+", " ", regex=True)
        notes[shapes.index] = unsigned.mask(unsigned == "#", "")
        return self._bare.mask(self._bare.index.isin(digits.index), digits), notes

    def mostly_plain(self, weights: np.ndarray) -> bool:
        """Return whether over half of the cells are bare numbers or clock times."""
        return any(np.average(fits | self.is_clock, weights=weights) > 0.5 for fits in self.plain_fits.values())

    def mostly_amounts(self, weights: np.ndarray) -> bool:
        """Return whether the cells are numbers with few kinds of note, as in `EUR 1.50`, and not codes like `P17`."""
        if np.average(self._bare.str.fullmatch(_ONE_NUMBER), weights=weights) <= 0.5:
            return False
        holds = self.fits["."] | self.fits[","]
        if np.average(holds & (self.notes == ""), weights=weights) > 0.5:
            return True
        common = pd.Series(weights[holds]).groupby(self.notes[holds].to_numpy()).sum().nlargest(_FEW_NOTES)
        if holds.sum() <= _FEW_VALUES or common.sum() <= max(0.5 * weights.sum(), 0.9 * weights[holds].sum()):
            return False
        named = self.notes.str.match(r"[^#]*[^\W\d][^#]*#") & ~self.notes.str.fullmatch(_CURRENCY)
        attached = self.notes.str.fullmatch(r"#[A-Z]") & ~self.notes.str[1:].isin(_MULTIPLES)
        is_code = (named | attached) & ~self.digits.str.contains("[.,]")
        return bool(np.average(is_code, weights=weights) < 0.5)

    def numbers(self, mark: str, only_plain: bool = False) -> np.ndarray:
        text, fits = (self._bare, self.plain_fits) if only_plain else (self.digits, self.fits)
        digits = text.str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
        return np.where(self.infinite, np.inf, digits.where(fits[mark]).astype("float64"))

    def multiples(self, suffixes: Collection[str]) -> np.ndarray | None:
        """Return 1000 for `k` and so on, unless the column's `suffixes` show that such letters mean something else."""
        if not set(suffixes) <= set(_MULTIPLES):
            return None
        return np.asarray(self.suffixes.map(_MULTIPLES), dtype=np.float64)

    def starts_with_minutes(self) -> bool:
        """Return whether `59:30` stands beside `1:02:10`, and so counts minutes and seconds."""
        parts = self._clock_parts
        return bool(parts[2].notna().any() and (parts[0][parts[2].isna()].astype(int) > 24).any())

    def seconds(self, starts_with_minutes: bool) -> np.ndarray:
        """Return each clock time in seconds, and NaN for other values."""
        parts = self._clock_parts
        hours, minutes, seconds = (parts[place].astype("float64") for place in range(3))
        hours = hours.mask(parts[3].notna(), hours % 12 + 12 * parts[3].isin(["p", "P"]))
        total = hours * 3600 + minutes * 60 + seconds.fillna(0)
        return np.asarray(total.mask(seconds.isna() & starts_with_minutes, total / 60).reindex(self.values.index))

    @cached_property
    def _clock_parts(self) -> pd.DataFrame:
        return self._bare[self.is_clock].str.extract(_CLOCK)


def evident_mark(fits: dict[str, np.ndarray]) -> str | None:
    """Return the decimal mark under which more of the values are numbers."""
    with_point, with_comma = fits["."].sum(), fits[","].sum()
    return None if with_point == with_comma else "." if with_point > with_comma else ","


def shared_unit(values: pd.Series) -> str:
    """Return a unit that every value has, as in `12 kg`."""
    first = next((value for value in values[:20] if value.lower() not in GAPS), "")
    unit = re.fullmatch(r"[-+\d.,]+ ?([A-Za-z°μ]{1,4})", first)
    return unit[1] if unit and values[~is_gap(values)].str.endswith(unit[1]).all() else ""


def _fits(text: pd.Series) -> dict[str, np.ndarray]:
    return {mark: text.str.fullmatch(pattern).to_numpy(dtype=bool) for mark, pattern in _NUMBER.items()}
