"""AutoGluon on one task: `python autogluon_peer.py PRESET PUBLIC_FOLDER TARGET METRIC SECONDS SUBMISSION`.

Run it in an environment of its own, with `autogluon.tabular[lightgbm,catboost,xgboost]==1.6.3` and `torch`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

_ITS_NAMES = {
    "auc": "roc_auc",
    "logloss": "log_loss",
    "macro_f1": "f1_macro",
    "multi_logloss": "log_loss",
    "qwk": "quadratic_kappa",
    "rmsle": "rmse",  # of the logged target
}
# Dynamic stacking would spend a quarter of so short a budget on a trial run.
_PRESETS = {
    "medium": {},
    "best": {"presets": "best_quality", "dynamic_stacking": False},
    "v150": {"presets": "best_v150"},
}


def solve(preset: str, public: Path, target: str, metric: str, seconds: float) -> pd.DataFrame:
    names = ("train", "test", "sample_submission")
    train, test, submission = (pd.read_csv(public / f"{name}.csv", index_col="id") for name in names)
    if metric == "rmsle":
        train[target] = np.log1p(train[target])
    with tempfile.TemporaryDirectory() as models:
        problem = "regression" if metric in ("rmse", "rmsle", "mae") else None
        predictor = TabularPredictor(target, problem, _ITS_NAMES.get(metric, metric), models, verbosity=0)
        predictor.fit(train.reset_index(drop=True), time_limit=seconds, **_PRESETS[preset])
        if metric == "multi_logloss":
            return predictor.predict_proba(test).rename(columns=str)[submission.columns]
        if metric in ("auc", "logloss"):
            return predictor.predict_proba(test)[train[target].max()].to_frame(target)
        values = predictor.predict(test)
    return (np.expm1(values).clip(0) if metric == "rmsle" else values).to_frame(target)


if __name__ == "__main__":
    preset, public, target, metric, seconds, out = sys.argv[1:]
    solve(preset, Path(public), target, metric, float(seconds)).to_csv(out)
