"""What MLflow imports to load a winner. The model folder holds a copy of it."""

from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from dsray.core.errors import DsrayError
from dsray.predictor.predictor import Predictor


class _Served:
    def __init__(self, folder: str) -> None:
        self._predictor = Predictor(folder)

    def predict(self, rows: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        spec = self._predictor._card.task
        # A signature's parameters need defaults, so an empty or negative one stands for none.
        given = {name: value for name, value in (params or {}).items() if value not in ("", -1)}
        try:
            if given.pop("explain", False):
                return self._predictor.explain(rows, as_of=given.get("as_of"))
            answer = self._predictor.predict(rows, **given)
        except DsrayError as error:  # the server hides the message of any other error
            raise MlflowException.invalid_parameter_value(str(error)) from None
        if spec.series:  # from a history, it makes rows of its own, which only their series and times identify
            return answer
        return answer.drop(columns=list(set(spec.header) - {*spec.form.columns, *spec.targets}), errors="ignore")


def _load_pyfunc(folder: str) -> _Served:
    return _Served(folder)
