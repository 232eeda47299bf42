"""Wires `autokaggle`: phases that run in kernels, and one last candidate that is scored as any other is."""

import threading
from dataclasses import replace
from typing import Any

from dsray.analysis.phase_inputs import LABEL, write_inputs
from dsray.analysis.phases import SOLUTION, Phases
from dsray.core.events import RunResumed, RunStarted
from dsray.engine.run import Run
from dsray.operators.briefing import brief
from dsray.policies.stages import StagePolicy
from dsray.report.conversation import AnalysisTerminal
from dsray.results.result import Result
from dsray.runs.analysis import AnalysisSetup, carry_out, open_resources
from dsray.runs.lifecycle import run_to_end
from dsray.runs.search import open_evaluation
from dsray.runs.search_setup import SearchSetup
from dsray.tasks.preview import describe_target
from dsray.tasks.task import Task
from dsray.workers.cluster import Cluster


def run_phases(
    run: Run,
    opening: RunStarted | RunResumed,
    setup: SearchSetup,
    analysis_setup: AnalysisSetup,
    cluster: Cluster,
    terminal: AnalysisTerminal,
) -> Result:
    def work(stop: threading.Event) -> dict[str, Any]:
        task, options = setup.task, run.options
        write_inputs(task, run.folder)
        with open_evaluation(run, setup, cluster) as (pool, evaluation):
            limits = {"seconds": evaluation.job_limit, "threads": pool.share.threads, "memory": pool.share.memory}
            facts = (
                brief(task, run.tree.start.task, options).facts | limits | {"gpus": min(1, setup.gpus), "diagnosis": ""}
            )
            if isinstance(task, Task):  # not even a summary of the holdout's labels
                facts["target"] = describe_target(replace(task, labels=task.labels[task.folds[0].train]))
            contract = analysis_setup.prompts.render("system", **facts)
            rules = analysis_setup.prompts.render(
                "phase_rules", contract=contract, solution=SOLUTION, label=LABEL, **facts
            )
            resources = open_resources(run, analysis_setup, cluster, terminal, secret_paths=setup.secret_paths)
            resources.kernels.warm_up()
            playbook = Phases(
                resources,
                analysis_setup.declared,
                "Build the best solution to the task below.",
                rules,
                evaluation.trial,
            )
            return carry_out(run, resources, StagePolicy(options), playbook, evaluation, pool, stop)

    return run_to_end(run, opening, terminal, work, cluster.close)
