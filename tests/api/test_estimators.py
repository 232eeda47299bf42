"""`Classifier` and `Regressor`, as scikit-learn uses them. experiments/estimator_checks.py has all of its checks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from support import make_rows

import dsray

QUICK = {"max_nodes": 1, "recipes": "linear", "folds": "holdout", "workers": 1, "gpus": 0}
ROWS = make_rows().set_index("id")
X = ROWS.drop(columns="y")


@pytest.mark.parametrize("kind", [dsray.Classifier, dsray.Regressor])
def test_the_checks_that_need_no_fit(kind):
    names = "no_attributes_set_in_init get_params_invariance set_params estimators_unfitted estimator_cloneable"
    for name in f"{names} estimators_empty_data_messages requires_y_none fit1d supervised_y_no_nan".split():
        getattr(estimator_checks, f"check_{name}")(kind.__name__, kind())
    assert clone(kind(max_nodes=2, blend=False).set_params(folds=3)).get_params().items() >= {
        ("blend", False),
        ("folds", 3),
    }
    with pytest.raises(dsray.DsrayError, match="Did you mean 'folds'"):
        kind(fold=3).fit(X, ROWS.x > 0)


def test_a_classifier_keeps_odd_labels_apart_and_outlives_a_pickle_and_a_second_fit(shared_ray, tmp_path, capsys):
    labels = np.array(["NA", "yes", "Yes"])[np.digitize(ROWS.x, [-0.5, 0.5])]
    model = dsray.Classifier(**QUICK, out=tmp_path, mlflow=False).fit(X, labels)
    assert list(model.classes_) == ["NA", "Yes", "yes"] and model.score(X, labels) > 0.9
    copy, probabilities = pickle.loads(pickle.dumps(model)), model.predict_proba(X)
    model.fit(X.to_numpy(), ROWS.x > 0, sample_weight=ROWS["count"] + 1)
    assert model.score(X.to_numpy(), ROWS.x > 0) > 0.9 and model.predict(X.to_numpy()).dtype == bool
    assert (copy.predict_proba(X) == probabilities).all() and list(copy.feature_names_in_) == list(X)
    assert permutation_importance(copy, X, labels, n_repeats=2, random_state=0).importances_mean.argmax() == 0
    assert len(list(tmp_path.iterdir())) == 2 and "submission" not in "".join(capsys.readouterr())


def test_a_regressor_in_a_pipeline_under_cross_validation(shared_ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers, targets = X[["x", "count"]].to_numpy(), np.column_stack([2 * ROWS.x, ROWS["count"] + 5])
    assert (
        cross_val_score(make_pipeline(StandardScaler(), dsray.Regressor(**QUICK)), numbers, targets, cv=2) > 0.9
    ).all()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("y", [ROWS.y, ROWS.y.to_numpy(), list(ROWS.y), ROWS[["y"]]])
def test_load_data_takes_the_targets_values(y):
    assert dsray.load_data(X, y).target == dsray.load_data(X.to_numpy(), y).target == ("y",)
    with pytest.raises(dsray.DsrayError, match="240 rows and 239 targets"):
        dsray.load_data(X, pd.Series(range(239)))
