import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dsray.core.splits import Splitter

columns = st.lists(st.integers(0, 12), min_size=10, max_size=120).map(np.array)
counts = st.integers(2, 6)


def assert_disjoint(folds):
    held = np.concatenate([fold.held for fold in folds] or [[]])
    assert len(set(held)) == len(held)
    assert all(not set(fold.train) & set(fold.held) for fold in folds)
    return held


@given(columns, counts)
def test_each_class_is_spread_evenly(labels, count):
    folds = Splitter().folds(labels, count, 1 / count, seed=0)
    assert len(assert_disjoint(folds)) == len(labels)
    per_fold = np.array([np.bincount(labels[fold.held], minlength=13) for fold in folds])
    assert (np.ptp(per_fold, axis=0) <= 1).all()


@given(columns, counts)
def test_values_are_all_held_out_once(labels, count):
    assert len(assert_disjoint(Splitter().folds(labels / 3, count, 1 / count, seed=0))) == len(labels)


@given(columns, counts)
def test_no_group_is_split(groups, count):
    folds = Splitter(groups=groups).folds(np.zeros(len(groups)), count, 1 / count, seed=0)
    assert_disjoint(folds)
    assert all(not set(groups[fold.train]) & set(groups[fold.held]) for fold in folds)
    assert len(folds) == min(count, len(set(groups))) or len(set(groups)) == 1


@given(columns, counts)
def test_training_never_holds_the_future(times, count):
    folds = Splitter(times=times).folds(np.zeros(len(times)), count, 0.1, seed=0)
    assert_disjoint(folds)
    assert all(times[fold.train].max() < times[fold.held].min() for fold in folds)
    assert len(set(times)) == 1 or times[folds[0].held].max() == times.max()


@given(columns, counts, st.sampled_from(["groups", "times", None]))
def test_copies_are_never_on_both_sides(repeats, count, by):
    other = {by: np.arange(len(repeats)) // 4} if by else {}
    folds = Splitter(repeats=repeats, **other).folds(np.arange(len(repeats)) % 2, count, 1 / count, seed=0)
    held = assert_disjoint(folds)
    assert all(not set(repeats[fold.train]) & set(repeats[fold.held]) for fold in folds)
    assert by or len(set(repeats)) == 1 or len(held) == len(repeats)


@given(columns, counts)
def test_several_labels_spread_the_rarest(common, count):
    labels = np.column_stack([np.ones(len(common), int), common % 2, np.arange(len(common)) < count])
    folds = Splitter().folds(labels, count, 1 / count, seed=0)
    assert len(assert_disjoint(folds)) == len(labels)
    assert labels[:, 1].sum() <= count or all(labels[fold.held, 2].sum() == 1 for fold in folds)
