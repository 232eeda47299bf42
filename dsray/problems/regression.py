"""One or more numeric targets."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import Problem
from dsray.data.labels import Target
from dsray.metrics.catalog import Metric
from dsray.metrics.functions import as_shares
from dsray.problems.base import EncodedTarget, ErrorChart, Given, ProblemKind
from dsray.problems.form import Form
from dsray.problems.pooling import AbsoluteLoss, LogPooling, PinballLoss, Pooling, RelativeLoss, SurrogateLoss


class Regression(ProblemKind):
    name: ClassVar[Problem] = "regression"
    fitted_as = "values"
    errors_shown_as: ClassVar[ErrorChart] = "residuals"

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "rmse"

    @classmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        name = repr(target.name)
        if target.numbers is None:
            words = target.text[pd.to_numeric(target.text, errors="coerce").isna()]
            example = (words if len(words) else target.text).iloc[0][:40]
            return f"Regression and {metric.name} need numbers, but {name} holds text such as {example!r}"
        if metric.name == "rmsle" and target.numbers.min() < 0:
            return f"rmsle can't score the negative values of {name}"
        if metric.name == "kl" and not several:
            return "kl needs several targets, which are shares or counts"
        if metric.name == "kl" and target.numbers.min() < 0:
            return f"kl can't score the negative values of {name}"
        if metric.name == "mape" and (target.numbers == 0).any():
            return f"mape can't score the zeros of {name}, though smape can"
        return None

    @classmethod
    def encode(cls, given: Given, metric: Metric) -> EncodedTarget:
        values = np.column_stack([np.asarray(target.numbers) for target in given.targets])
        if metric.name == "kl":
            if empty := np.count_nonzero(~values.any(axis=1)):
                raise DsrayError(f"kl needs shares, and {empty:,} of the rows have 0 for every target. Leave them out.")
            values = values / values.sum(axis=1, keepdims=True)
        return EncodedTarget(values if len(given.targets) > 1 else values[:, 0])

    @classmethod
    def sized_for(cls, classes: Sequence[str], targets: Sequence[str]) -> Self:
        return cls(targets=len(targets))

    def pooling(self, metric: str) -> Pooling:
        return LogPooling() if metric == "rmsle" else Pooling()

    def surrogate_loss(self, metric: str) -> SurrogateLoss:
        if metric in ("mape", "smape"):
            return RelativeLoss(symmetric=metric == "smape")
        if metric.startswith("pinball@"):
            return PinballLoss(float(metric.partition("@")[2]))
        return AbsoluteLoss() if metric.partition("@")[0] in ("mae", "mase", "wape") else SurrogateLoss()

    def form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        form, what, source = super().form(given, columns, target, metric)
        as_scored = {"least": 0 if metric.name == "rmsle" else None, "as_shares": metric.name == "kl"}
        return form.model_copy(update=as_scored), what, source

    def cells(self, form: Form, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        if form.least is not None:
            predicted = predicted.clip(form.least)
        return super().cells(form, as_shares(predicted) if form.as_shares else predicted, rule)

    def instructions(self) -> str:
        shape = f"(n, {self.targets})" if self.targets > 1 else "(n,)"
        return f"`y` has shape {shape}. `predict` returns finite values on the scale of `y`, with the same shape."

    def row_errors(
        self, metric: str, labels: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        if metric == "rmsle":
            labels, predicted = np.log1p(labels), np.log1p(predicted.clip(0))
        return super().row_errors(metric, labels, predicted)
