"""The same prediction for every row."""

from typing import Any

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.task import ABSOLUTE, METRIC, PROBLEM, QUANTILE
from dsray.recipes import Profile, Recipe, recipe

LEVEL = QUANTILE or 0.5  # the quantile to predict


@recipe
def baseline(data: Profile) -> Recipe:
    if data.constant:
        return Recipe("baseline", "No feature varies, so predict the same for every row.", alone=True)
    plan = "Predict the same for every row, so that there is a submission while the files are read."
    return Recipe("baseline", plan, when=not data.tabular and data.files > 10000)


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    if PROBLEM == "survival":
        constant: Any = 0.5
    elif PROBLEM in ("masks", "boxes"):
        constant = ""
    elif PROBLEM == "text":
        texts, counts = np.unique(y, return_counts=True)
        constant = texts[counts.argmax()]
    elif PROBLEM == "multiclass":
        totals = np.bincount(y, context.weights, context.classes) + 0.1
        constant = totals / totals.sum()
    elif METRIC == "rmsle":
        constant = np.expm1(np.average(np.log1p(y), axis=0, weights=context.weights))
    elif METRIC == "rmspe":
        inverse = np.divide(1, y, out=np.zeros(y.shape), where=y != 0)
        constant = np.average(inverse, 0, context.weights) / np.average(inverse**2, 0, context.weights)
    elif ABSOLUTE or QUANTILE:
        constant = np.quantile(y, LEVEL, axis=0, weights=context.weights, method="inverted_cdf")
    else:
        constant = np.average(y, axis=0, weights=context.weights)
    return lambda rows: np.tile(constant, (len(rows), 1))
