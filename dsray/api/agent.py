"""`load_data` and `Agent`."""

from __future__ import annotations

import os
import time as clock
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsray.core.errors import NO_TEST_FILE, DsrayError, NoTable, did_you_mean
from dsray.core.options import FILE_OPTIONS, Options, parse_options
from dsray.results.result import Result
from dsray.runs.presets import DEFAULT_STRATEGY, read_strategy, resolve_options

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from dsray.data.sources import Source, Tables
    from dsray.data.tables import Table
    from dsray.report.terminal import Terminal
    from dsray.runs.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Data:
    """What `load_data` returns, to be given to `Agent.run`."""

    _source: Source = field(repr=False)
    _tables: Tables | None = field(repr=False)
    target: str | tuple[str, ...] | None
    metric: str | Callable[..., float] | None
    _test: Table | None = field(default=None, repr=False)
    _options: dict[str, Any] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        if self._tables is None:
            return f"Data({self._source}: no table)"
        tables = filter(
            None,
            (
                self._tables.train,
                self._test or self._tables.test,
                self._tables.sample,
                *(side.table for side in self._tables.sides),
            ),
        )
        return f"Data({'; '.join(f'{t.name}: {len(t.frame):,} rows, {t.frame.shape[1]} columns' for t in tables)})"


def load_data(
    source: Source | np.ndarray,
    target: str | Sequence[Any] | np.ndarray | pd.Series | pd.DataFrame | None = None,
    metric: str | Callable[..., float] | None = None,
    *,
    test: Source | np.ndarray | None = None,
    **options: Any,
) -> Data:
    """Read a competition folder, a zip, one table or a DataFrame. `test` holds the rows to predict.

    `target` names the column to predict or, as in `load_data(X, y)`, holds a value for each row.

    `options` are those that say which files to read and how, such as `sheet` or `side_tables`.

    The target and the metric are inferred when a run starts, unless they are given here or to the agent.
    """
    from dsray.api.arrays import as_table, with_targets
    from dsray.data.sources import read_rows, read_tables
    from dsray.metrics.catalog import find_metric
    from dsray.tasks.own_metric import is_own
    from dsray.tasks.roles import named_targets

    if unknown := [name for name in options if name not in FILE_OPTIONS]:
        raise DsrayError(
            f"load_data has no argument {unknown[0]!r}. {did_you_mean(unknown[0], ('target', 'metric', *FILE_OPTIONS))}"
        )
    source, test = as_table(source), as_table(test)
    source, target = with_targets(source, target)
    given = parse_options({"target": target, "metric": metric, **options})
    test_table = None if test is None else read_rows(test, given)
    try:
        tables = read_tables(source, given)
    except NoTable:
        return Data(source, None, given.target, given.metric)
    if isinstance(given.metric, str) and not is_own(given.metric):
        find_metric(given.metric)
    if given.target is not None:
        named_targets(tables.train, given.target)
    return Data(source, tables, given.target, given.metric, test_table, given.model_dump(include=set(options)))


class Agent:
    """Searches for the best solution to a task.

    >>> result = Agent(time="60s").run(load_data("titanic"))  # doctest: +SKIP

    It takes each flag of `dsray run` and each option as an argument of the same name. `workflow` is another
    name for `strategy`, and `max_iterations` for `max_nodes`, or in a conversation for `max_turns`.
    Options can also come as one dict, in `set` or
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
        self._preset = read_strategy(self._strategy).name
        grouped = options.pop(self._preset, None) or {}
        if not isinstance(grouped, Mapping) or not isinstance(set or {}, Mapping):
            raise DsrayError(f"The arguments set and {self._preset} each take a dict of options.")
        if unknown := [name for name in options if name not in Options.model_fields]:
            known = [*Options.model_fields, "workflow", "strategy", "out", "max_iterations", "quiet", "set"]
            raise DsrayError(f"Agent has no argument {unknown[0]!r}. {did_you_mean(unknown[0], known)}")
        given = {
            name: value for name, value in (options | {"max_iterations": max_iterations}).items() if value is not None
        }
        self._given = {**grouped, **given, **(set or {})}
        self._options = resolve_options(self._strategy, self._given)
        self._out = None if out is None else Path(out).expanduser()
        self._quiet = quiet

    def run(self, data: Data | Source | Sequence[Source] | None = None, description: str | None = None) -> Result:
        """Search until a limit is reached or Ctrl-C is pressed. `description` replaces the task's own.

        With a model, a description and no data, it searches for a script that meets that goal.

        For an analysis, `description` is the question, and `data` may be a list of files, folders and DataFrames.
        """
        from dsray.report.terminal import Terminal

        return self._run(data, description, Terminal(self._quiet), clock.monotonic())

    def chat(self, data: Data | Source | Sequence[Source] | None = None) -> Chat:
        """Start a conversation, in which each question goes on from the last one's answer and notebook."""
        if not self._options.kind.is_chat:
            raise DsrayError(f"{self._strategy} is no conversation. Chat with agent, simple or explorer.")
        return Chat(self, data)

    def _fit(self, rows: Source) -> Result:
        """Run for an estimator, whose user has no use for a submission."""
        from dsray.report.terminal import Terminal

        return self._run(rows, None, Terminal(self._quiet, ignored=(NO_TEST_FILE,)), clock.monotonic())

    def _run(self, data: Any, description: str | None, terminal: Terminal, began: float) -> Result:
        from dsray.runs.start import start_run, terminal_for

        options = self._options
        if options.kind.takes != "task":
            return self._analyse(data, description, terminal, began)
        if isinstance(data, list | tuple):
            if len(data) > 1:
                raise DsrayError(f"{self._strategy} takes one task. Put its files in a folder, and give that.")
            data = data[0] if data else None
        terminal = terminal_for(options.kind, terminal)
        other_files = any(getattr(options, name) != Options.model_fields[name].default for name in FILE_OPTIONS)
        if isinstance(data, Data):
            hints = {"target": data.target, "metric": data.metric, **data._options}
            options = options.model_copy(update={k: hint for k, hint in hints.items() if not getattr(options, k)})

        def inputs() -> Inputs:
            from dsray.runs.inputs import Inputs

            if not isinstance(data, Data):
                return Inputs(data, description)
            return Inputs(data._source, description, None if other_files else data._tables, data._test)

        return start_run(inputs, self._strategy, options, self._out, terminal, began)

    def _analyse(self, data: Any, request: str | None, terminal: Terminal, began: float) -> Result:
        from dsray.report.conversation import AnalysisTerminal
        from dsray.runs.start_analysis import question_files, start_analysis

        sources, options = (
            list(data) if isinstance(data, list | tuple) else [] if data is None else [data],
            self._options,
        )
        if self._preset == "explorer" and (found := question_files(sources)):
            options = resolve_options(self._strategy, found | self._given)
        if isinstance(data, Data):
            sources = [data._source, *([data._test.frame] if data._test else [])]
            options = options.model_copy(
                update={"target": options.target or data.target, "metric": options.metric or data.metric}
            )
        return start_analysis(
            sources, request, self._strategy, options, self._out, AnalysisTerminal.of(terminal), began
        )


class Chat:
    """What `Agent.chat` returns. Its record is one run folder, with a node for each question."""

    def __init__(self, agent: Agent, data: Any) -> None:
        self._agent, self._data = agent, data
        self._folder: Path | None = None

    def ask(self, question: str) -> Result:
        """Ask the next question. The result's `cost` and `duration` are those of the whole chat so far."""
        from dsray.core.events import Limits
        from dsray.report.terminal import Terminal
        from dsray.runs.start import resume_run

        agent = self._agent
        if self._folder is None:
            self._folder = (result := agent.run(self._data, question)).folder
            return result
        unstored = {
            name: getattr(agent._options, name)
            for name in ("api_key", "api_base", "tools", "agents", "sub_agents", "mcp")
        }
        return resume_run(self._folder, Limits(), unstored, Terminal(agent._quiet), clock.monotonic(), question)


def _one_of(**names: Any) -> Any:
    given = [value for value in names.values() if value is not None]
    if len(given) > 1 and given[0] != given[1]:
        raise DsrayError(f"{' and '.join(names)} are two names for one argument. Give only one.")
    return given[0] if given else None
