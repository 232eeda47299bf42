"""`Classifier` and `Regressor`: a search as a scikit-learn estimator."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dsray.api.agent import Agent
from dsray.api.arrays import unused_name
from dsray.core.errors import DsrayError
from dsray.data.labels import label_key
from dsray.data.tables import GAPS
from dsray.predictor.predictor import Predictor
from dsray.runs.destination import make_destination

_USUAL_TIME = "60s"
_FROM_THE_ARGUMENTS = ("target", "problem", "weight_column", "train", "test", "sample", "horizon", "submit")


class CannotFit(DsrayError, ValueError):
    """scikit-learn's tools expect a ValueError for data that an estimator can't take."""


class _Search(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        time: str | float | None = None,
        max_nodes: int | None = None,
        metric: str | Callable[..., float] | None = None,
        seed: int = 0,
        out: str | Path | None = None,
        quiet: bool = True,
        **options: Any,
    ) -> None:
        self.time = time
        self.max_nodes = max_nodes
        self.metric = metric
        self.seed = seed
        self.out = out
        self.quiet = quiet
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._options}

    def set_params(self, **params: Any) -> Self:
        named = self._get_param_names()
        self._options = self._options | {name: value for name, value in params.items() if name not in named}
        super().set_params(**{name: value for name, value in params.items() if name in named})
        return self

    def explain(self, X: Any) -> pd.DataFrame:
        """Return each row's Shapley contributions, as `Predictor.explain` does."""
        rows = self._rows(X)
        return self.predictor_.explain(rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.non_deterministic = True  # the clock decides how far a search gets
        return tags

    def _rows(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """Return the rows as a table whose columns have names."""
        if not reset:
            check_is_fitted(self)
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)])
        rows = pd.DataFrame(X).set_axis(list(names), axis=1).infer_objects()
        return rows.rename_axis([None] * rows.index.nlevels)  # a named index would be taken for a column

    def _search(self, rows: pd.DataFrame, targets: pd.DataFrame, sample_weight: Any, **fixed: Any) -> None:
        check_consistent_length(rows, targets, sample_weight)
        if taken := [name for name in self._options if name in _FROM_THE_ARGUMENTS]:
            raise CannotFit(f"{type(self).__name__} sets {taken[0]} itself. Leave it out, or use dsray.Agent.")
        added = {unused_name(str(name), rows): column.to_numpy() for name, column in targets.items()}
        fixed["target"] = tuple(added)
        if sample_weight is not None:
            fixed["weight_column"] = name = unused_name("sample_weight", rows)
            added[name] = column_or_1d(sample_weight, dtype=float)
        options: dict[str, Any] = {"mlflow": self.out is not None, "default_time": _USUAL_TIME}
        options |= self.get_params(deep=False) | fixed
        del options["out"]
        temporary = Path(tempfile.mkdtemp(prefix="dsray-"))
        try:
            folder = make_destination(None, "fit", Path(self.out).expanduser()) if self.out else temporary / "run"
            result = Agent(out=folder, **options)._fit(rows.assign(**added))
            if not result.success:
                raise DsrayError(str(result.error))
            # Its own copy, which outlives the run folder.
            self.predictor_ = Predictor(shutil.copytree(folder / "model", temporary / "model"))
        except BaseException as error:
            shutil.rmtree(temporary, ignore_errors=True)
            if isinstance(error, DsrayError):
                raise CannotFit(str(error)) from None
            raise
        shutil.rmtree(temporary / "run", ignore_errors=True)
        self.predictor_._own(temporary)
        self.validation_score_, self.run_folder_ = result.score, folder if self.out else None
        if result.stop_reason == "interrupted":
            raise KeyboardInterrupt


class Classifier(ClassifierMixin, _Search):  # type: ignore[misc]
    """Searches for the best classifier, by default for a minute and by log loss.

    >>> Classifier(time="5m", metric="auc").fit(X, y).predict_proba(X_new)  # doctest: +SKIP

    It takes any option of a run as an argument. With `out`, each fit keeps a run folder in that folder.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows, name = self._rows(X, reset=True), getattr(y, "name", None)
        check_classification_targets(labels := _checked(column_or_1d(_required(y), warn=True), None))
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise CannotFit("y has only one class. Give rows of at least two.")
        self._names = _class_names(classes)
        fixed: dict[str, Any] = {"metric": self.metric or "logloss"}
        fixed["problem"] = "binary" if len(classes) == 2 else "multiclass"
        if len(classes) == 2:
            positive = np.flatnonzero(classes.astype(str) == str(self._options.get("positive_label", classes[1])))
            fixed |= {"positive_label": self._names[positive[0]]} if len(positive) else {}
        targets = pd.DataFrame({name or "y": np.array(self._names, dtype=object)[codes]})
        self._search(rows, targets, sample_weight, **fixed)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        found = self.predictor_.predict(rows, probabilities=True)
        # A class whose rows all had no weight was never learned.
        return np.asarray(found.reindex(columns=self._names, fill_value=0.0), dtype=float)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class, or under a metric of labels, such as F1, the one that serves it best."""
        probabilities, card = self.predict_proba(X), self.predictor_._card
        places = pd.Index(self._names).get_indexer(card.task.classes)
        own = probabilities[:, places[1]] if card.task.problem == "binary" else probabilities[:, places]
        assert card.decision_rule is not None
        return np.asarray(self.classes_[places[card.task.kind.decide(own, card.decision_rule)]])


class Regressor(RegressorMixin, _Search):  # type: ignore[misc]
    """Searches for the best model of one or more numbers, by default for a minute and by RMSE.

    >>> Regressor(time="5m", metric="mae").fit(X, y).predict(X_new)  # doctest: +SKIP

    It takes any option of a run as an argument. With `out`, each fit keeps a run folder in that folder.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows, values = self._rows(X, reset=True), _checked(_required(y), float)
        count = values.reshape(len(values), -1).shape[1]
        unnamed = [getattr(y, "name", None) or "y"] if count == 1 else [f"y{place}" for place in range(count)]
        self._search(
            rows, pd.DataFrame(values, columns=getattr(y, "columns", unnamed)), sample_weight, problem="regression"
        )
        self._shape = values.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        found = self.predictor_.predict(rows)[self.predictor_._card.task.form.columns]
        return np.asarray(found, dtype=float).reshape(-1, *self._shape)

    def predict_interval(self, X: Any, share: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and the high ends of ranges that hold this share of the true values."""
        rows = self._rows(X)
        found, targets = self.predictor_.predict(rows, interval=share), self.predictor_._card.task.targets
        low, high = (found[[f"{name}_{end}" for name in targets]].to_numpy() for end in ("low", "high"))
        return low.reshape(-1, *self._shape), high.reshape(-1, *self._shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _required(y: Any) -> Any:
    if y is None:
        raise CannotFit("The estimator requires y to be passed, but the target y is None.")
    return y


def _checked(y: Any, dtype: type | None) -> np.ndarray:
    return np.asarray(check_array(y, dtype=dtype, ensure_2d=False, input_name="y"))


def _class_names(classes: np.ndarray) -> list[str]:
    """Return a name for each class that a run keeps apart. It would merge `Yes` with `yes`, and take `NA` for a gap."""
    names = [str(label) for label in classes]
    is_clear = all(name.isalnum() and name.lower() not in GAPS for name in names)
    is_clear &= len({name[0].isdigit() for name in names}) == 1 and len(set(map(label_key, names))) == len(names)
    return names if is_clear else [f"class {place}: {name}".strip() for place, name in enumerate(names)]
