"""The parts of dsray.ml, and the gradients of the recipes that work out their own."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dsray.strategies.recipes import network, process
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from dsray.ml import columns, splits
from dsray.ml.columns import Columns, ColumnsWithIds
from dsray.ml.encoders import LogScaler, PiecewiseLinearEncoder, RankScaler, Standardizer, TargetEncoder, Whitener
from dsray.ml.features import SparseFeatures, make_dense_features
from dsray.ml.generated import Crosses, Formulas
from dsray.ml.head import ridge
from dsray.ml.interactions import CodePairs, GroupMeans, Ratios
from dsray.ml.targets import ClassEncoder, TargetScaler, rank_by_signal

CONTEXT = SimpleNamespace(groups=None, series=None, seed=0)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def frame(random):
    return pd.DataFrame(
        {
            "a": random.exponential(size=300),
            "b": random.exponential(size=300),
            "code": random.integers(0, 9, 300).astype(float),
            "shop": pd.Categorical(random.integers(0, 20, 300).astype(str), [*map(str, range(21))]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 400, 300), "D"),
        }
    )


def test_a_rows_own_target_never_reaches_its_encoding(random):
    codes, y, fold = [random.integers(1, 30, 600)], random.normal(size=600), np.arange(600) % 5
    swapped = y.copy()
    swapped[[0, 5]] = y[[5, 0]]  # within one fold, so the mean stays
    before, after = (TargetEncoder().fit_transform(codes, target, fold)[1] for target in (y, swapped))
    np.testing.assert_allclose(before[fold == 0], after[fold == 0], atol=1e-12)
    assert not np.allclose(before, after)


def test_target_means_are_smoothed_and_an_unseen_category_is_neutral():
    encoder, code = TargetEncoder(), np.repeat([1, 2], 10)
    encoder.fit_transform([code], np.where(code == 1, 1.0, -1.0), np.arange(20) % 2)
    counts, means = encoder.transform([np.array([0, 1, 2])])
    np.testing.assert_allclose([np.exp(counts), means], [[1, 10, 10], [0, 0.5, -0.5]])


@pytest.mark.parametrize("part", [LogScaler(), RankScaler(), Standardizer(), Whitener(), PiecewiseLinearEncoder(4)])
def test_a_scaler_treats_a_row_alone_as_in_training_and_survives_outliers(part, random):
    numbers = np.column_stack([random.lognormal(size=200), random.normal(size=200), np.ones(200)])
    fitted = part.fit_transform(numbers)
    np.testing.assert_allclose(part.transform(numbers[7:8]), fitted[7:8], atol=1e-9)
    assert np.isfinite(part.transform(np.array([[-1e30, 1e30, 5.0]]))).all()


def test_unseen_and_missing_categories_share_code_0(frame):
    reader = Columns()
    assert reader.fit_transform(frame, frame.a.to_numpy(), CONTEXT).codes[0].min() == 1
    new = frame[:3].assign(shop=pd.Categorical(["20", None, frame.shop[0]], frame.shop.cat.categories))
    assert list(reader.transform(new).codes[0]) == [0, 0, 1]


def test_a_groups_own_id_is_no_feature(frame, monkeypatch):
    monkeypatch.setattr(columns, "GROUPED", True)
    (reader := Columns()).fit_transform(frame, frame.a.to_numpy(), SimpleNamespace(groups=frame.shop.cat.codes))
    assert reader.category_names == []


def test_forward_in_time_a_day_is_a_code_that_recurs_each_year(frame, monkeypatch):
    monkeypatch.setattr(columns, "FORWARD_IN_TIME", True)
    known = (reader := ColumnsWithIds()).fit_transform(frame, frame.a.to_numpy(), CONTEXT)
    later = reader.transform(frame.assign(day=frame.day + pd.DateOffset(years=4)))
    assert (later.codes[3] == known.codes[3]).all() and len(known.codes) == 5


@pytest.mark.parametrize("step", [Ratios(), GroupMeans(), CodePairs(2), Formulas(30), Crosses(5)])
def test_an_interaction_adds_the_same_features_to_new_rows(step, frame):
    y, reader = (frame.a / frame.b).to_numpy(), Columns([step])
    tables = (
        Columns().fit_transform(frame, y, CONTEXT),
        reader.fit_transform(frame, y, CONTEXT),
        reader.transform(frame[:5]),
    )
    plain, fitted, again = (np.column_stack([table.numbers, *table.codes]) for table in tables)
    assert fitted.shape[1] > plain.shape[1]
    np.testing.assert_allclose(again, fitted[:5])


def test_formulas_find_a_ratio_among_many_columns_and_are_never_infinite(random):
    frame = pd.DataFrame(random.integers(0, 50, (500, 20)).astype(float)).add_prefix("x")
    y = (frame.x3 / frame.x11.clip(1)).to_numpy()
    numbers = Columns([Formulas(400)]).fit_transform(frame, y, CONTEXT).numbers
    assert numbers.shape[1] == 420 and not np.isinf(numbers).any()
    assert pd.DataFrame(numbers).corrwith(pd.Series(y), method="spearman").abs().max() > 0.97


def test_a_code_for_each_row_has_no_signal(random):
    useful = random.integers(0, 5, 500)
    assert rank_by_signal([np.arange(500), useful], useful + random.normal(size=500)) == [1, 0]


def test_feature_matrices_have_no_gaps(frame):
    y, empty = frame.a.to_numpy(), frame[:2].where(np.zeros((2, 5), bool))
    dense, sparse, reader = make_dense_features(), SparseFeatures(4), Columns()
    fitted = dense.fit_transform(frame, y, CONTEXT), sparse.fit_transform(reader.fit_transform(frame, y, CONTEXT))
    for known, new in zip(
        fitted, (dense.transform(empty), sparse.transform(reader.transform(empty)).toarray()), strict=True
    ):
        assert new.shape == (2, known.shape[1]) and np.isfinite(new).all()


def test_inner_splits_keep_groups_together_and_hold_out_the_latest_rows(random, monkeypatch):
    groups = random.integers(0, 30, 400)
    fold = splits.inner_folds(400, SimpleNamespace(groups=groups, series=None, seed=0))
    assert pd.Series(fold).groupby(groups).nunique().max() == 1 and len(set(fold)) == 5
    monkeypatch.setattr(splits, "FORWARD_IN_TIME", True)
    assert list(np.flatnonzero(splits.validation_mask(np.zeros(100), CONTEXT))) == list(range(92, 100))


def test_target_transforms_are_undone():
    scaler, encoder, y = TargetScaler(np.log1p, np.expm1), ClassEncoder(4), np.array([0.0, 3, 50])
    np.testing.assert_allclose(scaler.inverse_transform(scaler.fit_transform(y)), y, atol=1e-9)
    assert list(encoder.fit_transform(np.array([3, 1, 3]))) == [1, 0, 1]
    np.testing.assert_allclose(encoder.inverse_transform(np.array([0.75])), [[0, 0.25, 0, 0.75]], atol=1e-5)


def test_leave_one_out_predictions_are_those_of_refitting(random):
    features, weights = random.normal(size=(30, 3)), np.ones((30, 1))
    targets = features @ np.ones((3, 1)) + random.normal(size=(30, 1))
    left_out = ridge(features, targets, weights, 1e-9)[2]
    slopes, intercept, _ = ridge(features[1:], targets[1:], weights[1:], 1e-9)
    np.testing.assert_allclose(left_out[0], features[0] @ slopes + intercept, rtol=1e-4)


@pytest.mark.parametrize(
    ("constants", "outputs", "scale"),
    [({}, 1, 0.5), ({"CLASSIFIES": True}, 3, 1), ({"QUANTILE": 0.8}, 1, 1), ({"PERIODIC": True}, 1, 0.5)],
)
def test_the_gradient_of_the_network(constants, outputs, scale, random, monkeypatch):
    for name, value in constants.items():
        monkeypatch.setattr(network, name, value)
    embedded = np.array([0, 2] if network.PERIODIC else [], int)
    sizes = [4 + len(embedded) * network.EMBEDDING, 5, 5, outputs]
    model, gradient = (network.Network(sizes, embedded) for _ in range(2))
    start, inputs = random.normal(size=len(model.flat)) * 0.5, random.normal(size=(20, 4))
    targets = np.eye(3)[random.integers(0, 3, 20)] if outputs > 1 else random.normal(size=(20, 1))

    def loss(weights):
        model.flat[:] = weights
        return model.loss(inputs, targets) * scale / len(inputs)

    expected = approx_fprime(start, loss, 1e-4)
    model.flat[:] = start
    model.backward(inputs, targets, [np.ones((20, 5))] * 2, gradient)
    np.testing.assert_allclose(gradient.flat, expected, atol=2e-3)
    assert np.abs(expected).max() > 0.02


@pytest.mark.parametrize(("rough", "rotate"), [(False, False), (True, False), (False, True)])
def test_the_gradient_of_the_gaussian_process(rough, rotate, random, monkeypatch):
    monkeypatch.setattr(process, "ROUGH", rough)
    monkeypatch.setattr(process, "ROTATE", rotate)
    kernel, inputs, targets = process.Kernel(), random.normal(size=(25, 3)), random.normal(size=(25, 1))
    start = random.normal(size=16 if rotate else 7) * 0.3

    def loss(logs):
        kernel.set_parameters(logs, 3)
        points = kernel.transform(inputs)
        covariance = kernel.covariance(points, points) + kernel.noise * np.eye(25)
        return -multivariate_normal(cov=covariance).logpdf(targets[:, 0])

    expected = approx_fprime(start, loss, 1e-4)
    kernel.set_parameters(start, 3)
    np.testing.assert_allclose(kernel.gradient(inputs, targets), expected, atol=5e-3)
