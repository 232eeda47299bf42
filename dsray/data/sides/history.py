"""Sums up each row's earlier side rows, for any number of rows, in one pass over a column.

A key's side rows are cut into segments wherever some row's window starts or ends. Arrow aggregates the segments, and a
window's value is the difference of two running totals. So the time doesn't grow with the rows that share a key.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

_SAMPLE = 100_000
_ROUNDING = 1e-12  # of a running total


class History:
    """The side rows that each row sees. `owners` and `row_owners` number the keys, and -1 matches nothing."""

    def __init__(
        self,
        owners: np.ndarray,
        times: np.ndarray,
        row_owners: np.ndarray,
        cutoffs: np.ndarray,
        windows: Iterable[float] = (),
    ) -> None:
        self.cutoffs = cutoffs
        seen = times < latest_cutoffs(owners, row_owners, cutoffs)
        self._kept = np.flatnonzero(seen)
        self._owners = owners[self._kept]
        # A moment is a key's side rows at one time. Moments are in order of key and time.
        time_codes, distinct = pd.factorize(times[self._kept], sort=True)
        count = len(distinct) + 1
        self._moments, stamps = pd.factorize(self._owners.astype(np.int64) * count + time_codes, sort=True)
        self._times, moment_owners = distinct[stamps % count], stamps // count
        self._follows = np.diff(moment_owners, prepend=-1) == 0

        def places(limits: np.ndarray | int) -> np.ndarray:
            return np.asarray(np.searchsorted(stamps, row_owners.astype(np.int64) * count + limits))

        self._first, self._end = places(0), places(np.searchsorted(distinct, cutoffs))
        self._starts = {window: places(np.searchsorted(distinct, cutoffs - window)) for window in windows}
        bounds = np.unique(np.concatenate([self._first, self._end, *self._starts.values()]))
        self._bounds = bounds[bounds < len(stamps)]
        self._segment_owners = moment_owners[self._bounds]
        self._moment_segments = np.searchsorted(self._bounds, np.arange(len(stamps)), side="right") - 1
        self._segments = self._moment_segments[self._moments]
        self._totals_before: dict[float | None, np.ndarray] = {None: self._segment_before(self._end)}
        self._totals_before |= {window: self._segment_before(start) for window, start in self._starts.items()}

    @property
    def order(self) -> np.ndarray:
        """The places of the side rows that any row sees, by key and time."""
        return np.asarray(self._kept[np.argsort(self._moments, kind="stable")])

    @property
    def sample(self) -> np.ndarray:
        """The places of some of the side rows that any row sees."""
        return self._kept[:: len(self._kept) // _SAMPLE + 1]

    def spans(self, window: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return where each row's side rows start and end in `order`."""
        offsets = np.append(0, np.bincount(self._moments).cumsum())
        return offsets[self._first if window is None else self._starts[window]], offsets[self._end]

    @cached_property
    def counts(self) -> np.ndarray:
        """The running count of side rows, as `within` takes it."""
        return self._running(np.bincount(self._segments))

    @cached_property
    def times(self) -> np.ndarray:
        """The running count of distinct times."""
        return self._running(np.bincount(self._moment_segments))

    def summed(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the running count, sum, sum of squares, minimum and maximum of the values that aren't missing."""
        values = values[self._kept]
        table = pa.table({"segment": self._segments, "x": pa.array(values, from_pandas=True)})
        table = table.append_column("squared", pa.array(values**2, from_pandas=True))
        asked = [("x", "count"), ("x", "sum"), ("squared", "sum"), ("x", "min"), ("x", "max")]
        # One thread, so that a sum's rounding is the same each time.
        found = table.group_by("segment", use_threads=False).aggregate(asked).sort_by("segment").to_pandas()
        totals = {"count": found.x_count, "sum": found.x_sum, "squares": found.squared_sum}
        running = {name: self._running(total.fillna(0).to_numpy()) for name, total in totals.items()}
        lows, highs = (
            part.groupby(self._segment_owners) for part in (found.x_min.fillna(np.inf), found.x_max.fillna(-np.inf))
        )
        return running | {"min": np.append(lows.cummin(), np.nan), "max": np.append(highs.cummax(), np.nan)}

    def counted(self, codes: np.ndarray, count: int) -> np.ndarray:
        """Return a running count for each code from 0 up to `count`, and then one for all the others."""
        cells = self._segments * (count + 1) + codes[self._kept] % (count + 1)
        return self._running(np.bincount(cells, minlength=len(self._bounds) * (count + 1)).reshape(-1, count + 1))

    def distinct(self, codes: np.ndarray) -> np.ndarray:
        """Return the running count of distinct codes, of which -1 is none."""
        codes = codes[self._kept].astype(np.int64) + 1
        count = codes.max(initial=0) + 1
        table = pa.table({"pair": self._owners * count + codes, "segment": self._segments})
        firsts = table.group_by("pair", use_threads=False).aggregate([("segment", "min")]).to_pandas()
        return self._running(np.bincount(firsts.segment_min[firsts.pair % count > 0], minlength=len(self._bounds)))

    def within(self, running: np.ndarray, window: float | None = None) -> np.ndarray:
        """Return how much a running total grew in each row's window, or else up to its cutoff."""
        total = running[self._totals_before[None]]
        if window is None:
            return np.asarray(total)
        growth = total - running[self._totals_before[window]]
        return np.where(np.abs(growth) > _ROUNDING * np.abs(total), growth, 0.0)

    @cached_property
    def first_times(self) -> np.ndarray:
        return np.where(self._end > self._first, np.append(self._times, np.nan)[self._first], np.nan)

    @cached_property
    def last_times(self) -> np.ndarray:
        return self._at_last_moment(self._times, np.nan)

    @cached_property
    def last_gaps(self) -> np.ndarray:
        return self._at_last_moment(self._gaps, np.nan)

    @cached_property
    def squared_gaps(self) -> np.ndarray:
        """The running sum of the squared gaps between one time and the next."""
        return self._running(np.bincount(self._moment_segments, np.nan_to_num(self._gaps) ** 2))

    def last_totals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum and the count of the values at each row's last time."""
        present = ~np.isnan(values := values[self._kept])
        sums, counts = (np.bincount(self._moments, part) for part in (np.where(present, values, 0), present))
        return self._at_last_moment(sums, np.nan), self._at_last_moment(counts, 0)

    def last_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return the code at each row's last time. Of several it is the highest, so the file's order has no say."""
        highest = np.full(len(self._times), -1, codes.dtype)
        np.maximum.at(highest, self._moments, codes[self._kept])
        return self._at_last_moment(highest, -1)

    @cached_property
    def _gaps(self) -> np.ndarray:
        return np.where(self._follows, np.diff(self._times, prepend=np.nan), np.nan)

    def _at_last_moment(self, values: np.ndarray, none: float) -> np.ndarray:
        return np.asarray(np.append(values, none)[np.where(self._end > self._first, self._end - 1, -1)])

    def _segment_before(self, places: np.ndarray) -> np.ndarray:
        return np.where(places > self._first, np.searchsorted(self._bounds, places) - 1, -1)

    def _running(self, by_segment: np.ndarray) -> np.ndarray:
        """Return totals that start afresh with each key, and then a 0, which segment -1 finds."""
        running = pd.DataFrame(by_segment, dtype=float).groupby(self._segment_owners).cumsum().to_numpy()
        return np.vstack([running, np.zeros(running.shape[1])]).reshape(-1, *by_segment.shape[1:])


def latest_cutoffs(owners: np.ndarray, row_owners: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
    """Return, for each of `owners`, the latest cutoff of a row with that key."""
    latest = np.full(max(owners.max(initial=0), row_owners.max(initial=0)) + 2, -np.inf)
    np.maximum.at(latest, row_owners[row_owners >= 0], cutoffs[row_owners >= 0])
    return np.asarray(latest[owners])
