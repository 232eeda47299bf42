"""Shapley values, intervals and importance, on functions whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from support import infer

from dsray.scoring.bands import fit_bands
from dsray.scoring.importance import measure_importance
from dsray.scoring.shapley import shapley_values

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(6000, 4)), columns=list("abcd"))
X = X.assign(kind=pd.Categorical(RANDOM.choice(["calm", "wild"], 6000)))


def function(rows):
    return (2 * rows.a + rows.b * rows.c + (rows.kind == "wild")).to_numpy()[:, None]


def test_contributions_are_exact_for_sums_and_pairs():
    rows, others, groups = X[:30], X[30:40], [[name] for name in X]
    found = shapley_values(function, rows, others, groups, (function(rows), function(others)))[:, :, 0]
    b, c, wild = others.b.mean(), others.c.mean(), (others.kind == "wild").mean()
    together = rows.b * rows.c - (others.b * others.c).mean()
    expected = [2 * (rows.a - others.a.mean()), (together + rows.b * c - b * rows.c) / 2]
    expected += [together - expected[1], 0 * rows.d, (rows.kind == "wild") - wild]
    np.testing.assert_allclose(found, np.column_stack(expected), atol=1e-12)
    alone = shapley_values(function, rows[7:8], others, groups, (function(rows[7:8]), function(others)))
    np.testing.assert_allclose(alone[0, :, 0], found[7], atol=1e-12)


def test_intervals_cover_their_share_and_are_wider_where_errors_are():
    y = X.a + RANDOM.normal(size=6000) * np.where(X.kind == "wild", 3, 1)
    task, _ = infer(X[:2000].assign(y=y), target="y")
    (bands,), new = fit_bands(task, range(5), task.dataset.train.a.to_numpy()[task.scored_rows]), X[2000:]
    low, high = bands.quantiles([0.05, 0.95], new.a.to_numpy(), new).T
    assert list(y[2000:].between(low, high).groupby(new.kind).mean()) == pytest.approx([0.9, 0.9], abs=0.03)
    assert (high - low)[new.kind == "wild"].mean() > 2.5 * (high - low)[new.kind == "calm"].mean()


def test_importance_finds_a_pair_that_tells_nothing_alone_and_each_features_curve():
    task, _ = infer(X[:2000].assign(y=function(X[:2000])[:, 0]), target="y", metric="mae")
    rows, donors, train = np.arange(2000), RANDOM.permutation(2000), task.dataset.train
    shuffled = [function(train.assign(**{name: train[name].array[donors]})) for name in X]
    predicted = np.stack([function(train), *shuffled])[:, :, 0]
    found = measure_importance(task, {name: [name] for name in X}, rows, donors, predicted)
    assert next(iter(found.losses)) == "a" and found.losses["b"] > 0.5 and found.losses["d"] == 0
    curves = {curve.column: dict(zip(curve.values, curve.predictions["y"], strict=True)) for curve in found.curves}
    assert curves["kind"]["wild"] - curves["kind"]["calm"] == pytest.approx(1, abs=0.1)
    assert np.polyfit(list(curves["a"]), list(curves["a"].values()), 1)[0] == pytest.approx(2, abs=0.2)
