"""Starts and resumes runs. Ray is launched before the slow imports, and comes up while the data is read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.events import Limits, RunResumed, RunStarted
from dsray.core.options import ModelOptions, Options, SandboxOptions, parse_options
from dsray.core.run_kinds import RunKind
from dsray.core.tree import Tree
from dsray.core.utils.files import disk_errors_named, write_texts
from dsray.engine.run import Run
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal
from dsray.report.conversation import AnalysisTerminal
from dsray.report.terminal import Terminal
from dsray.results.result import Result
from dsray.runs.destination import check_destination, make_destination
from dsray.runs.limits import first_limits, is_spent, resumed_limits
from dsray.runs.opening import opening_of, storable_options
from dsray.runs.presets import settle
from dsray.workers.cluster import Cluster
from dsray.workers.local_ray import open_cluster

if TYPE_CHECKING:
    from dsray.runs.inputs import Inputs
    from dsray.runs.search_setup import SearchSetup

_AGENTS = ("tools", "agents", "sub_agents", "mcp", "max_turns", "cell_time", "vision_model")
_CHANGEABLE = (*ModelOptions.model_fields, *SandboxOptions.model_fields, "prediction_disk", "mlflow", *_AGENTS)
_Carrier = Callable[[Run, RunStarted | RunResumed], Result]


@disk_errors_named()
def start_run(
    inputs: Callable[[], Inputs], strategy: str, options: Options, out: Path | None, terminal: Terminal, began: float
) -> Result:
    if out:
        check_destination(out)

    def make_folder(task_name: str) -> RunFolder:
        nonlocal out
        return RunFolder(out := make_destination(out, task_name))

    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(open_cluster(options)))
        from dsray.runs.search_setup import Templates, prepare_search

        templates = Templates.gather(options)
        task, summary = inputs().read(options, make_folder)
        setup = prepare_search(task, summary, options, templates, cluster.gpus, first_limits(options))
        carry_out = _searcher(stack, options, setup, templates.prompts, options.max_cost, cluster, terminal)
        folder = make_folder(summary.name)
        journal = stack.enter_context(contextlib.closing(Journal(folder.journal)))
        check_destination(folder.path)  # again under the lock, in case another run took it meanwhile
        task.save(folder.task)
        templates.save(folder)
        opening = opening_of(
            strategy, options, summary, paid=setup.writer is not None and not setup.writer.model.is_free
        )
        return carry_out(Run(folder, journal, options, terminal, began), opening)


@disk_errors_named()
def resume_run(
    path: Path,
    extra: Limits,
    given: Mapping[str, Any],
    terminal: Terminal,
    began: float,
    follow_up: str | None = None,
    starts: Sequence[str] = (),
) -> Result:
    """Resume a run.

    `given` holds options that replace its own, `follow_up` a conversation's next question, and `starts` more solutions.
    """
    if fixed := [name for name in given if name not in _CHANGEABLE]:
        raise DsrayError(f"A resume can't change {fixed[0]!r}. {did_you_mean(fixed[0], _CHANGEABLE)}")
    folder = RunFolder(path.expanduser().resolve())
    if not folder.journal.is_file() or not folder.journal.stat().st_size:
        raise DsrayError(f"{path} holds no run. Give the folder that has journal.jsonl.")
    with contextlib.ExitStack() as stack:
        journal = stack.enter_context(contextlib.closing(Journal(folder.journal)))
        if not journal.length:
            raise DsrayError(f"The run in {path} was killed before it began. Start it again with `dsray run`.")
        tree = journal.tree
        terminal = terminal_for(tree.kind, terminal)
        if follow_up is not None and not tree.kind.is_chat:
            raise DsrayError(f"{path} holds no conversation, so it takes no follow-up. Ask a new question.")
        if starts and (tree.kind.has_agents or not tree.start.task.scored):
            raise DsrayError(f"{path} holds no search, so it takes no --start-from.")
        if starts and extra.seconds is None and extra.nodes is None and is_spent(tree, extra, False):
            extra = extra.model_copy(update={"nodes": len(starts) + 1})  # and the blend
        new_model = not given.keys().isdisjoint(ModelOptions.model_fields)
        if follow_up is None and is_spent(tree, extra, new_model) and folder.result.exists():
            from dsray.runs.lifecycle import review

            return review(folder, tree, terminal)
        options = settle(parse_options(_changed(tree.options, given)))
        if follow_up is not None:  # each question has the run's time
            extra = extra.model_copy(update={"seconds": extra.seconds or options.time})
        cluster = stack.enter_context(contextlib.closing(open_cluster(options)))
        limits = resumed_limits(tree, extra)
        try:
            carry_out = _reopen(stack, folder, tree, options, limits, cluster, terminal, follow_up, starts)
        except FileNotFoundError as error:
            raise DsrayError(f"The run folder lacks {error.filename}. Restore it, or start a new run.") from None
        changes = {name: value for name, value in storable_options(options).items() if tree.options.get(name) != value}
        return carry_out(Run(folder, journal, options, terminal, began), RunResumed(limits=limits, options=changes))


def _reopen(
    stack: contextlib.ExitStack,
    folder: RunFolder,
    tree: Tree,
    options: Options,
    limits: Limits,
    cluster: Cluster,
    terminal: Terminal,
    follow_up: str | None,
    starts: Sequence[str],
) -> _Carrier:
    dollars = limits.dollars and limits.dollars - tree.charged
    if tree.start.task.scored:
        from dsray.runs.search_setup import Templates, load_task, prepare_search

        templates = Templates.load(folder).with_starts(starts)
        setup = prepare_search(load_task(folder), tree.start.task, options, templates, cluster.gpus, limits, tree)
        write_texts(folder.starts, templates.starts if starts else {})
        return _searcher(stack, options, setup, templates.prompts, dollars, cluster, terminal)
    from dsray.analysis.task import AnalysisTask
    from dsray.runs.analysis import analyse, prepare_analysis
    from dsray.runs.analysis_request import check_request

    task, prompts = AnalysisTask.load(folder.task), folder.read_prompts()
    analysis_setup = stack.enter_context(prepare_analysis(options, prompts, any(folder.inputs.iterdir()), dollars))
    if follow_up is not None:
        task.model_copy(update={"rounds": (*task.rounds, check_request(follow_up))}).save(folder.task)
    return lambda run, opening: analyse(run, opening, analysis_setup, cluster, AnalysisTerminal.of(terminal))


def _searcher(
    stack: contextlib.ExitStack,
    options: Options,
    setup: SearchSetup,
    prompts: Mapping[str, str],
    dollars: float | None,
    cluster: Cluster,
    terminal: Terminal,
) -> _Carrier:
    from dsray.runs.search import search

    if not options.kind.has_agents:
        return lambda run, opening: search(run, opening, setup, cluster, terminal)
    from dsray.runs.analysis import prepare_analysis
    from dsray.runs.phases import run_phases

    analysis_setup = stack.enter_context(prepare_analysis(options, prompts, True, dollars))
    return lambda run, opening: run_phases(run, opening, setup, analysis_setup, cluster, AnalysisTerminal.of(terminal))


def terminal_for(kind: RunKind, terminal: Terminal) -> Terminal:
    return AnalysisTerminal.of(terminal) if kind.has_agents else terminal


def _changed(stored: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """Apply new options. A new model drops what was said of the old one, such as its price and its server."""
    if model.get("model") in (None, stored["model"]):
        return {**stored, **model}
    stale = dict.fromkeys(("code_model", "plan_model", "review_model", "input_price", "output_price"))
    keeps_server = str(model["model"]).partition("/")[0] == str(stored["model"]).partition("/")[0]
    return {**stored, **stale, "api_base": stored["api_base"] if keeps_server else None, **model}
