"""The user's own metric: a function of the truth and the predictions."""

import contextlib
import functools
import inspect
import math
import pickle
import site
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import cloudpickle
import numpy as np

from dsray.core.code.user_code import absolute_name, load_named, read_source
from dsray.core.errors import DsrayError
from dsray.core.node import Record
from dsray.core.options import Problem, TaskOptions
from dsray.data.findings import Findings
from dsray.metrics.catalog import MORE_ARGUMENTS, Metric, Reads
from dsray.metrics.likeness import equivalent_metric
from dsray.problems import ProblemKind
from dsray.tasks.written.functions import WrittenFunctions

_PROBE_ROWS = 2000
_CALLING = threading.Lock()  # several threads score, and a user's function may keep state


class MetricFailed(Exception):
    """The function raised, or gave no finite number."""


class OwnMetricSpec(Record):
    name: str
    origin: str | None  # FILE:FUNCTION. A callable has none, and is stored as a pickle.
    reads: Reads
    direction: Literal["maximize", "minimize"]
    perfect: float
    needs: tuple[str, ...] = ()
    is_written: bool = False  # by a language model, and so run confined
    like: str | None = None  # the built-in metric that ranks predictions alike


@dataclass(frozen=True)
class OwnMetric:
    """A user's metric. `stored` is what a run keeps for a resume, and is loaded only when something is scored."""

    spec: OwnMetricSpec
    stored: bytes

    @functools.cached_property
    def metric(self) -> Metric:
        spec = self.spec
        load = functools.cache(
            lambda: WrittenFunctions(self.stored) if spec.is_written else _load(spec.origin, self.stored)
        )

        def compute(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, **more: Any) -> float:
            return _call(load(), truth, predicted, weights, more)

        problems = get_args(Problem)
        return Metric(spec.name, spec.direction, spec.reads, problems, compute, perfect=spec.perfect, needs=spec.needs)


def is_own(metric: object) -> bool:
    return callable(metric) or (isinstance(metric, str) and ":" in metric)


def try_out(
    labels: np.ndarray, rows: np.ndarray, kind: ProblemKind, weighted: bool, options: TaskOptions, findings: Findings
) -> OwnMetric:
    """Call it on good and on shuffled predictions, which shows what it reads and which way is better."""
    written = options.metric if isinstance(options.metric, WrittenFunctions) else None
    name, origin, stored = (written.name, None, written.stored) if written else _store(options.metric)
    function = written or _load(origin, stored)
    if weighted and not _takes_weights(function):
        raise DsrayError(f"The rows have weights, so the metric {name} needs an argument sample_weight.")
    firsts = np.unique(labels, return_index=True)[1] if kind.classes and labels.ndim == 1 else np.arange(0)
    truth = labels[tried := np.union1d(firsts, np.linspace(0, len(labels) - 1, _PROBE_ROWS).astype(int))]
    weights, fault = np.ones(len(truth)) if weighted else None, "it gives right and wrong predictions the same score"
    # The real groups are not known yet, so the trial has made-up ones.
    groups = np.arange(len(truth)) // 10
    offered = {"groups": groups, "y_train": truth, "groups_train": groups, "rows": rows[tried]}
    more = {name: offered[name] for name in MORE_ARGUMENTS if name in _arguments(function)}
    for reads, good in kind.trial_predictions(truth, options).items():
        try:
            best = _call(function, truth, good, weights, more)
            chance = np.mean([_call(function, truth, _shuffled(good, seed), weights, more) for seed in range(3)])
        except MetricFailed as error:
            fault = str(error)
            continue
        if not math.isclose(best, chance):
            evident: Literal["maximize", "minimize"] = "maximize" if best > chance else "minimize"
            if options.direction not in (None, evident):
                findings.warn(f"Right predictions would {evident} {name}, but you asked to {options.direction} it.")
            direction = options.direction or evident
            spec = OwnMetricSpec(
                name=name,
                origin=origin,
                reads=reads,
                direction=direction,
                perfect=best,
                needs=tuple(more),
                is_written=bool(written),
            )
            own = OwnMetric(spec, stored)
            if reads in ("values", "probabilities") and kind.name not in ("ordinal", "ranking", "survival"):
                with contextlib.suppress(MetricFailed):
                    like = equivalent_metric(
                        functools.partial(_loss, own, truth, weights, more), truth, kind.perfect_predictions(truth)
                    )
                    own = OwnMetric(spec.model_copy(update={"like": like}), stored)
            return own
    given = "Classes arrive as 0 to k-1" if kind.classes else "It gets two arrays"
    raise DsrayError(f"The metric {name}(y_true, y_pred) can't be used: {fault}. {given}.")


def _loss(
    own: OwnMetric, truth: np.ndarray, weights: np.ndarray | None, more: dict[str, np.ndarray], predicted: np.ndarray
) -> float:
    return own.metric.score(truth, predicted, weights, **more).loss


def _shuffled(values: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(values)


def _store(given: Any) -> tuple[str, str | None, bytes]:
    if isinstance(given, str):
        return given.rpartition(":")[2], absolute_name(given), read_source(given, "metric")
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__).replace("<lambda>", "score")
    try:
        with _own_modules_by_value():
            return name, None, cloudpickle.dumps(given)
    except (pickle.PicklingError, TypeError) as error:
        raise DsrayError(
            f"The metric {name} can't be stored for a resume ({error}). Give it as FILE:FUNCTION."
        ) from None


@contextlib.contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Make cloudpickle copy the user's modules. A resume elsewhere could not import them by name."""
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    skipped = {"dsray", "__main__", *cloudpickle.cloudpickle.list_registry_pickle_by_value()}
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            is_own = file.endswith(".py") and not file.startswith(installed) and "site-packages" not in file
            if is_own and module.__name__ == name and skipped.isdisjoint((name, name.partition(".")[0])):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _load(origin: str | None, stored: bytes) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = load_named(origin, "metric", stored) if origin else pickle.loads(stored)
    except (ImportError, AttributeError, TypeError, pickle.UnpicklingError) as error:
        raise DsrayError(f"The run's metric can't be loaded: {error}. Resume where the run began.") from None
    return function


def _arguments(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a function in C
        return {}


def _takes_weights(function: Callable[..., Any]) -> bool:
    arguments = _arguments(function)
    return "sample_weight" in arguments or any(a.kind == a.VAR_KEYWORD for a in arguments.values())


def _call(
    function: Callable[..., Any],
    truth: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None,
    more: Mapping[str, np.ndarray],
) -> float:
    keywords = {name: values.copy() for name, values in more.items()}
    if weights is not None:
        keywords["sample_weight"] = weights
    try:
        with _CALLING, warnings.catch_warnings(action="ignore"):
            value = float(function(truth.copy(), predicted.copy(), **keywords))
    except Exception as error:  # noqa: BLE001 - it is the user's code
        raise MetricFailed(f"the metric raised {type(error).__name__}: {str(error)[:200]}") from None
    if not abs(value) < 1e100:
        raise MetricFailed(f"the metric returned {value}, not a finite number")
    return value
