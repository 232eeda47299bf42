"""Wires an open analysis to its policy, playbook, kernels and MLflow, and sees it to its end."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsray.agent.declared import DeclaredAgents, call_settings_of
from dsray.agent.session import RunResources
from dsray.agent.toolkit import Toolkit
from dsray.analysis.converse import Converse
from dsray.analysis.orchestrated import Orchestrated
from dsray.analysis.playbook import Playbook
from dsray.analysis.questions.answers import Answers, SeedCheck
from dsray.analysis.questions.learning import Learning
from dsray.analysis.questions.library import CACHE, Library
from dsray.analysis.questions.reflection import Reflection
from dsray.analysis.questions.tables import LoadedTables
from dsray.analysis.task import AnalysisTask
from dsray.core.errors import DsrayError
from dsray.core.events import Noticed, RunResumed, RunStarted
from dsray.core.interfaces import Policy, Workers
from dsray.core.options import Options
from dsray.engine.engine import Components, Engine
from dsray.engine.evaluation import Closing
from dsray.engine.outcome import write_result
from dsray.engine.run import Run
from dsray.llm.model import Model
from dsray.llm.prompts import Prompts
from dsray.policies.batch import BatchPolicy
from dsray.policies.stages import StagePolicy
from dsray.report.conversation import AnalysisTerminal
from dsray.results.result import Result
from dsray.runs.hidden_paths import hidden_paths
from dsray.runs.lifecycle import run_to_end, warn_of_models
from dsray.runs.model_search import ModelSearch
from dsray.sandbox.kernels.cells import INPUTS
from dsray.workers.cluster import Cluster
from dsray.workers.kernel_pool import KernelPool

LIBRARY = "library"  # the copy in the run's task folder


@dataclass(frozen=True)
class AnalysisSetup:
    """The agents, tools, model and prompts of an analysis, checked before it begins."""

    declared: DeclaredAgents
    toolkit: Toolkit
    model: Model
    prompts: Prompts


@contextlib.contextmanager
def prepare_analysis(
    options: Options, prompts: Mapping[str, str], has_files: bool, dollars: float | None
) -> Iterator[AnalysisSetup]:
    if options.model is None and options.kind.needs_model:
        raise DsrayError("This strategy needs a language model. Name one with --model.")
    declared, templates = DeclaredAgents(options, has_files), Prompts(prompts)
    model = Model(options, dollars, declared.models)
    with contextlib.closing(Toolkit(options, (spec.tools for spec in declared.agents.values()))) as toolkit:
        for spec in declared.agents.values() if options.model else ():
            toolkit.check_room(spec.name, spec.tools, model.sizes(call_settings_of(spec, options)).prompt)
        yield AnalysisSetup(declared, toolkit, model, templates)


def analyse(
    run: Run,
    opening: RunStarted | RunResumed,
    analysis_setup: AnalysisSetup,
    cluster: Cluster,
    terminal: AnalysisTerminal,
) -> Result:
    def work(stop: threading.Event) -> dict[str, Any]:
        options, folder = run.options, run.folder
        tables = LoadedTables(folder.inputs, options, lambda message: run.record(Noticed(message=message)))
        resources = open_resources(
            run, analysis_setup, cluster, terminal, tables if options.kind.uses_library else None
        )
        with contextlib.closing(searches := ModelSearch(run, cluster)):
            analysis_setup.toolkit.search = searches.tool
            policy, playbook = _choose(resources, analysis_setup, AnalysisTask.load(folder.task), tables)
            if options.kind.takes == "goal" and analysis_setup.declared.runs_code:
                resources.kernels.warm_up()
            return carry_out(run, resources, policy, playbook, Closing(run), resources.kernels, stop)

    return run_to_end(run, opening, terminal, work, cluster.close)


def open_resources(
    run: Run,
    analysis_setup: AnalysisSetup,
    cluster: Cluster,
    terminal: AnalysisTerminal,
    tables: LoadedTables | None = None,
    secret_paths: tuple[Path, ...] = (),
) -> RunResources:
    options, inputs = run.options, run.folder.inputs
    warn_of_models(analysis_setup.model, terminal)

    def files() -> dict[str, Path | bytes]:
        copies = {f"{INPUTS}/{path.relative_to(inputs)}": path for path in inputs.rglob("*") if path.is_file()}
        return {**copies, **(tables.files() if tables else {})}

    at_once = options.parallel_calls if options.kind.is_batch else options.parallel_attempts
    kernels = KernelPool(cluster, files, hidden_paths(run.folder, secret_paths), at_once)
    return RunResources(
        options,
        run.folder,
        analysis_setup.model,
        analysis_setup.prompts,
        kernels,
        analysis_setup.toolkit,
        run.record,
        terminal.show_step,
    )


def carry_out(
    run: Run,
    resources: RunResources,
    policy: Policy,
    playbook: Playbook,
    closing: Closing,
    workers: Workers,
    stop: threading.Event,
) -> dict[str, Any]:
    try:
        Engine(
            run,
            Components(policy, {"model": playbook}, needs_model=True, publish=playbook.publish),
            closing,
            workers,
            stop,
        ).run()
    finally:
        resources.close()
        stored = _write_result(run, playbook) if run.tree.stop else {}
    return stored


def _write_result(run: Run, playbook: Playbook) -> dict[str, Any]:
    conclusion = playbook.conclude(run.tree)
    outcome = {"success": conclusion.error is None, "error": conclusion.error, "answer": conclusion.answer}
    output = {"output": conclusion.output} if conclusion.output or not run.tree.start.task.scored else {}
    return write_result(run, outcome | output | conclusion.more)


def _choose(
    resources: RunResources, analysis_setup: AnalysisSetup, task: AnalysisTask, tables: LoadedTables
) -> tuple[Policy, Playbook]:
    options = resources.options
    library = Library.read(resources.folder.task / LIBRARY) if options.kind.uses_library else Library()
    match options.playbook:
        case "conversation":
            return BatchPolicy(task.rounds, chat=True), Converse(resources, analysis_setup.declared, task.rounds)
        case "stages":
            return StagePolicy(options), Orchestrated(resources, analysis_setup.declared, task.rounds[0])
        case "learn":
            return StagePolicy(options), Learning(resources, task.questions, library, tables)
        case "reflect":
            return StagePolicy(options), Reflection(resources, task.solved, library)
        case "check":
            return BatchPolicy([seed.question for seed in library.seeds], chat=False), SeedCheck(resources, library)
    cache = Path(options.library, CACHE) if options.library else resources.folder.path.parent / ".answer-cache"
    playbook = Answers(resources, task.questions, library, tables, task.data, cache if options.cache_answers else None)
    return BatchPolicy([question.question for question in task.questions], chat=False), playbook
