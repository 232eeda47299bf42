"""The features of a dated side table, against sums worked out row by row."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsray.data.features import Column
from dsray.data.sides.events import Events
from dsray.data.sides.joins import Join
from dsray.data.sides.keys import Key
from dsray.tasks.sides.feature_sets import FeatureSets

START = pd.Timestamp("2024-01-01")
COLUMNS = [Column(name="x", kind="number"), Column(name="kind", kind="category"), Column(name="sent", kind="time")]


def side_rows(seed, count):
    random = np.random.default_rng(seed)
    times = START + pd.to_timedelta(random.integers(0, 120, count) * 6, "h")
    side = pd.DataFrame({"who": random.choice(list("abcd"), count), "at": times.where(random.random(count) > 0.05)})
    side["x"] = np.where(random.random(count) > 0.2, random.normal(size=count) * 1e3, np.nan)
    side["kind"] = pd.Categorical.from_codes(random.integers(-1, 3, count), list("pqr"))
    return side.assign(sent=side["at"] + pd.to_timedelta(random.integers(0, 9, count), "D"))


def rows_at(seed, count):
    random = np.random.default_rng(seed)
    times = START + pd.to_timedelta(random.integers(0, 140, count) * 6, "h")
    return pd.DataFrame({"who": random.choice([*"abcz", ""], count), "now": times.where(random.random(count) > 0.05)})


def make_join(shares_times=True):
    events = Events(time="at", as_of=("now",))
    features = FeatureSets("s", events, (0,), side_rows(0, 99), [1.0, 7.0, 14.0], shares_times).of_events(COLUMNS)
    events = events.model_copy(update={"features": tuple(features)})
    return Join(name="s", keys=[Key(own="who", side="who")], columns=COLUMNS, aggregated=True, events=events)


def by_hand(side, row):
    seen = side[(side.who == row.who) & (side["at"] < row.now)]
    ages = (row.now - seen["at"]).dt.total_seconds() / 86400 if len(seen) else pd.Series(dtype=float)
    week, last, gaps = seen[ages <= 7], seen[ages == ages.min()], pd.Series(np.diff(np.unique(ages)))
    sent = seen.sent[seen.sent < row.now]
    return {
        "s rows": len(seen),
        "s rows, last 7 days": len(week),
        "s distinct times, last 7 days": week["at"].nunique(),
        "s days since first": ages.max(),
        "s days since last": ages.min(),
        "s mean gap": gaps.mean(),
        "s gap std": gaps.std(),
        "s last gap": gaps.get(0, np.nan),
        "s.x sum, last 7 days": week.x.sum(),
        "s.x mean, last 7 days": week.x.mean(),
        "s.x sum at the last time": last.x.sum() if len(last) else np.nan,
        "s.x sum per day": seen.x.sum() / max(ages.max(), 1),
        "s.x min": seen.x.min(),
        "s.x max": seen.x.max(),
        "s.x std": seen.x.std(),
        "s.kind distinct": seen.kind.nunique(),
        "s.kind share of q": (seen.kind == "q").mean(),
        "s.kind count of q, last 7 days": (week.kind == "q").sum(),
        "s.sent count": len(sent),
        "s.sent days since last": (row.now - sent.max()).total_seconds() / 86400 if len(sent) else np.nan,
    }


@pytest.mark.parametrize("count", [0, 1, 12, 150])
def test_each_statistic_is_that_of_the_earlier_side_rows(count):
    side, rows = side_rows(count, count), rows_at(1, 40)
    expected = pd.DataFrame([by_hand(side, row) for row in rows.itertuples()], dtype=float)
    pd.testing.assert_frame_equal(make_join().features(side, rows)[list(expected)], expected, rtol=1e-5)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(0, 80), st.integers(0, 80), st.booleans())
def test_changing_side_rows_at_or_after_a_rows_time_never_changes_its_features(seed, count, others, shares_times):
    side, rows, join = side_rows(seed, count), rows_at(seed + 1, 12), make_join(shares_times)
    now, changed = rows.now.dropna().iloc[0], side_rows(seed + 2, others)
    changed = pd.concat([changed, changed[:3].assign(at=now)])
    past = side[side["at"] < now]
    past = past.assign(sent=past.sent.where(past.sent < now, past.sent + pd.Timedelta(days=3)))
    other = pd.concat([changed[changed["at"] >= now], past], ignore_index=True)
    before, after = (join.features(table, rows)[rows.now <= now] for table in (side, other))
    pd.testing.assert_frame_equal(before, after, check_exact=True)


def test_moving_all_times_changes_nothing():
    side, rows, join, later = side_rows(0, 150), rows_at(1, 40), make_join(), pd.Timedelta(days=91)
    moved = join.features(side.assign(at=side["at"] + later, sent=side.sent + later), rows.assign(now=rows.now + later))
    pd.testing.assert_frame_equal(moved, join.features(side, rows), check_exact=True)


def test_a_candidate_gets_each_rows_past_and_a_file_with_no_rows_future():
    side, rows, join = side_rows(0, 150), rows_at(1, 40), make_join()
    seen = join.before_each(side, rows, 7.0, None)
    assert list(np.bincount(seen["_row"], minlength=40)) == list(join.features(side, rows)["s rows, last 7 days"])
    assert not (seen[["at", "sent"]].max(axis=1) >= rows.now.take(seen["_row"]).to_numpy()).any()
    pairs = join.before_all(side, rows).merge(rows)
    assert len(pairs) and not (pairs[["at", "sent"]].max(axis=1) >= pairs.now).any()
