"""`load_data` and `Agent`."""

from __future__ import annotations

import os
import time as clock
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsray.api.presets import DEFAULT_STRATEGY, resolve_options
from dsray.api.result import Result
from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options import Options, parse_options

if TYPE_CHECKING:
    from dsray.api.inputs import Inputs
    from dsray.tasks.data import Source, Tables


@dataclass(frozen=True, eq=False)
class Data:
    """What `load_data` returns, to be given to `Agent.run`."""

    _source: Source = field(repr=False)
    _tables: Tables | None = field(repr=False)
    target: str | None
    metric: str | None

    def __repr__(self) -> str:
        if self._tables is None:
            return f"Data({self._source}: no table)"
        tables = filter(None, (self._tables.train, self._tables.test, self._tables.sample))
        return f"Data({'; '.join(f'{t.name}: {len(t.frame):,} rows, {t.frame.shape[1]} columns' for t in tables)})"


def load_data(source: Source, target: str | None = None, metric: str | None = None) -> Data:
    """Read a competition folder, a zip, one table or a DataFrame.

    The target and the metric are inferred when a run starts, unless they are given here or to the agent.
    """
    from dsray.tasks.data import read_tables
    from dsray.tasks.locate import NoTable
    from dsray.tasks.metrics import find_metric
    from dsray.tasks.roles import named_column

    options = parse_options({"target": target, "metric": metric})
    try:
        tables = read_tables(source, options)
    except NoTable:
        return Data(source, None, options.target, options.metric)
    if options.metric is not None:
        find_metric(options.metric)
    if options.target is not None:
        named_column(tables.train, options.target, "target")
    return Data(source, tables, options.target, options.metric)


class Agent:
    """Searches for the best solution to a task.

    >>> result = Agent(time="60s").run(load_data("titanic"))  # doctest: +SKIP

    It takes each flag of `dsray run` and each option as an argument of the same name. `workflow` is another
    name for `strategy`, and `max_iterations` for `max_nodes`. Options can also come as one dict, in `set` or
    under the strategy's name.
    """

    def __init__(
        self,
        workflow: str | os.PathLike[str] | None = None,
        *,
        strategy: str | os.PathLike[str] | None = None,
        out: str | os.PathLike[str] | None = None,
        max_iterations: int | None = None,
        quiet: bool = False,
        set: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._strategy = os.fspath(_one_of(workflow=workflow, strategy=strategy) or DEFAULT_STRATEGY)
        options["max_nodes"] = _one_of(max_iterations=max_iterations, max_nodes=options.get("max_nodes"))
        grouped = options.pop(self._strategy, None) or {}
        if not isinstance(grouped, Mapping) or not isinstance(set or {}, Mapping):
            raise DsrayError(f"The arguments set and {self._strategy} each take a dict of options.")
        if unknown := [name for name in options if name not in Options.model_fields]:
            known = [*Options.model_fields, "workflow", "strategy", "out", "max_iterations", "quiet", "set"]
            raise DsrayError(f"Agent has no argument {unknown[0]!r}. {did_you_mean(unknown[0], known)}")
        given = {name: value for name, value in options.items() if value is not None}
        self._options = resolve_options(self._strategy, {**grouped, **given, **(set or {})})
        self._out = None if out is None else Path(out).expanduser()
        self._quiet = quiet

    def run(self, data: Data | Source | None = None, description: str | None = None) -> Result:
        """Search until a limit is reached or Ctrl-C is pressed. `description` replaces the task's own.

        With a model, a description and no data, it searches for a script that meets that goal.
        """
        return self._run(data, description, clock.monotonic())

    def _run(self, data: Data | Source | None, description: str | None, began: float) -> Result:
        from dsray.api.runs import start_run
        from dsray.report.terminal import Terminal

        options = self._options
        if isinstance(data, Data):
            hints = {"target": options.target or data.target, "metric": options.metric or data.metric}
            options = options.model_copy(update=hints)

        def inputs() -> Inputs:
            from dsray.api.inputs import Inputs

            return (
                Inputs(data._source, description, data._tables) if isinstance(data, Data) else Inputs(data, description)
            )

        return start_run(inputs, self._strategy, options, self._out, Terminal(self._quiet), began)


def _one_of(**names: Any) -> Any:
    given = [value for value in names.values() if value is not None]
    if len(given) > 1 and given[0] != given[1]:
        raise DsrayError(f"{' and '.join(names)} are two names for one argument. Give only one.")
    return given[0] if given else None
