"""Chooses the policy and operators that a run's options call for."""

from dataclasses import replace

from dsray.core.interfaces import Operator
from dsray.core.node import Author
from dsray.engine.engine import Components
from dsray.engine.evaluation import Evaluation
from dsray.engine.run import Run
from dsray.operators.recipes import RecipeOperator
from dsray.operators.starts import StartOperator
from dsray.operators.tune import WithTuning
from dsray.operators.writer import ModelOperator, TurnSetup
from dsray.policies.paired import PairedPolicy
from dsray.policies.tree import ChainPolicy, StartFirst, TreePolicy
from dsray.runs.search_setup import SearchSetup
from dsray.workers.shares import Share


def make_components(
    run: Run, setup: SearchSetup, evaluation: Evaluation, share: Share, turns: TurnSetup | None
) -> Components:
    components = _search_components(run, setup, evaluation, share, turns)
    if not setup.starts:
        return components
    builtin = StartOperator(setup.starts, components.operators.get("builtin"))
    policy = StartFirst(list(setup.starts), components.policy)
    return replace(components, policy=policy, operators={**components.operators, "builtin": builtin})


def _search_components(
    run: Run, setup: SearchSetup, evaluation: Evaluation, share: Share, turns: TurnSetup | None
) -> Components:
    options, operators = run.options, dict[Author, Operator]()
    shape = ChainPolicy if options.chain else TreePolicy
    if setup.catalog:
        operators["builtin"] = WithTuning(RecipeOperator(setup.catalog), run.folder, options.seed)
    if setup.writer is None:
        return Components(shape(options, "builtin", operators["builtin"]), operators)
    gpus = (options.gpus_per_worker or 1) if setup.gpus else 0
    limits = {"seconds": evaluation.job_limit, "threads": share.threads, "memory": share.memory, "gpus": gpus}
    writer = ModelOperator(setup.writer, options, run.folder, run.record, evaluation.trial, limits, turns)
    operators["model"] = WithTuning(writer, run.folder, options.seed) if setup.catalog else writer
    reviewer = writer if options.research_log else None
    if options.recipes_first and setup.catalog and not options.chain:
        return Components(PairedPolicy(options, operators["builtin"], writer), operators, reviewer)
    return Components(shape(options, "model", operators["model"]), operators, reviewer, needs_model=True)
