"""Runs AutoGluon-TimeSeries on a task of build_series.py: `python series_peer.py TASK SECONDS SUBMISSION`.

It is told the step, the season and the horizon. It gets local models, two LightGBM forms and Chronos-Bolt small.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

_PLAIN = ("SeasonalNaive", "AutoETS", "DynamicOptimizedTheta", "RecursiveTabular", "DirectTabular")
_MODELS = {name: {} for name in _PLAIN} | {"Chronos": {"model_path": "amazon/chronos-bolt-small"}}


def read(file: Path) -> pd.DataFrame:
    rows = pd.read_csv(file, index_col="id", parse_dates=["date"])
    return rows.assign(series=rows.get("series", 0)).rename(columns={"series": "item_id", "date": "timestamp"})


def main(task: Path, seconds: int, submission: str) -> None:
    facts = json.loads((task / "private/task.json").read_text())
    train, test = read(task / "public/train.csv"), read(task / "public/test.csv")
    on_logarithms = facts["metric"] == "rmsle"
    history = TimeSeriesDataFrame(train.assign(value=np.log1p(train.value)) if on_logarithms else train)
    known = list(test.columns.drop(["item_id", "timestamp"]))
    with tempfile.TemporaryDirectory() as folder:
        predictor = TimeSeriesPredictor(
            target="value",
            known_covariates_names=known,
            prediction_length=len(pd.date_range(train.timestamp.max(), test.timestamp.max(), freq=facts["step"])) - 1,
            freq=facts["step"],
            eval_metric="RMSE" if on_logarithms else facts["metric"].upper(),
            eval_metric_seasonal_period=facts["season"],
            path=folder,
            verbosity=0,
        )
        predictor.fit(history, hyperparameters=_MODELS, time_limit=seconds)
        future = TimeSeriesDataFrame(test).convert_frequency(facts["step"]).fill_missing_values() if known else None
        means = predictor.predict(history, known_covariates=future)["mean"]
    values = test.join(means, on=["item_id", "timestamp"])["mean"]
    (np.expm1(values).clip(0) if on_logarithms else values).rename("value").to_csv(submission)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
