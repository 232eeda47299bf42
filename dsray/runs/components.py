"""Chooses the policy and operators that a run's options call for."""

from dataclasses import replace

import numpy as np

from dsray.core.events import Noticed
from dsray.core.interfaces import Operator, Policy
from dsray.core.node import Author
from dsray.core.options import Options
from dsray.engine.engine import Components
from dsray.engine.evaluation import Evaluation
from dsray.engine.run import Run
from dsray.operators.added_features import WithAddedFeatures
from dsray.operators.more_rows import WithMoreRows
from dsray.operators.recipes import RecipeOperator
from dsray.operators.starts import StartOperator
from dsray.operators.tune import WithTuning
from dsray.operators.writer import ModelOperator, TurnSetup
from dsray.policies.many_workers import TuneInBatches
from dsray.policies.paired import PairedPolicy
from dsray.policies.portfolio import PortfolioPolicy
from dsray.policies.samples import GrowingSamples, SampleSizes, draft_rows
from dsray.policies.tree import ChainPolicy, StartFirst, TreePolicy
from dsray.runs.search_setup import SearchSetup
from dsray.tasks.task import Task
from dsray.tuning.portfolio import Portfolio, bundled_results
from dsray.workers.shares import Share


def make_components(
    run: Run, setup: SearchSetup, evaluation: Evaluation, share: Share, turns: TurnSetup | None
) -> Components:
    components = _search_components(run, setup, evaluation, share, turns)
    policy, operators = components.policy, dict(components.operators)
    if setup.starts:
        operators["builtin"] = StartOperator(setup.starts, operators.get("builtin"))
        policy = StartFirst(list(setup.starts), policy)
    if isinstance(setup.task, Task):
        operators["builtin"] = WithMoreRows(operators.get("builtin"), run.folder)
        sizes = SampleSizes.of(
            setup.task, share.memory, draft_rows(setup.task, run.options.sample_first, run.tree.limits.nodes)
        )
        policy = _on_samples(policy, run, sizes, evaluation.job_limit)
    return replace(components, policy=TuneInBatches(policy, run.options.seed), operators=operators)


def _on_samples(policy: Policy, run: Run, sizes: SampleSizes, job_limit: float) -> Policy:
    if sizes.most < sizes.whole:
        message = (
            f"A worker's memory holds about {sizes.most:,} of the {sizes.whole:,} training rows, so no node trains on "
            "more. Fewer --workers would each have more."
        )
        run.record(Noticed(message=message))
    return GrowingSamples(policy, sizes, job_limit) if sizes.first < sizes.whole else policy


def _search_components(
    run: Run, setup: SearchSetup, evaluation: Evaluation, share: Share, turns: TurnSetup | None
) -> Components:
    options, operators = run.options, dict[Author, Operator]()
    shape = ChainPolicy if options.chain else TreePolicy
    if setup.catalog:
        recipes = WithAddedFeatures(RecipeOperator(setup.catalog), setup.catalog, run.folder)
        operators["builtin"] = WithTuning(recipes, run.folder, options.seed)
    if setup.writer is None:
        return Components(_recipes_policy(options, setup, operators["builtin"]), operators)
    gpus = (options.gpus_per_worker or 1) if setup.gpus else 0
    limits = {"seconds": evaluation.job_limit, "threads": share.threads, "memory": share.memory, "gpus": gpus}
    writer = ModelOperator(setup.writer, options, run.folder, run.record, evaluation.trial, limits, turns)
    operators["model"] = WithTuning(writer, run.folder, options.seed) if setup.catalog else writer
    reviewer = writer if options.research_log else None
    if options.recipes_first and setup.catalog and not options.chain:
        # If the recipes stopped early, a useless model would get every node that is left.
        patient = options.model_copy(update={"patience": "never"})
        policy = PairedPolicy(options, _recipes_policy(patient, setup, operators["builtin"]), writer)
        return Components(policy, operators, reviewer)
    return Components(shape(options, "model", operators["model"]), operators, reviewer, needs_model=True)


def _recipes_policy(options: Options, setup: SearchSetup, operator: Operator) -> Policy:
    assert setup.catalog is not None and isinstance(setup.task, Task)
    data, rows = setup.catalog.data, len(np.unique(setup.task.scored_rows))
    if options.chain:
        return ChainPolicy(options, "builtin", operator)
    if options.portfolio and options.blend and options.blend_reward and data.ordinary:
        portfolio = Portfolio(bundled_results(), data.shape, rows)
        if any(map(portfolio.knows, setup.catalog.drafts)):
            return PortfolioPolicy(options, operator, portfolio)
    return TreePolicy(options, "builtin", operator, rows)
