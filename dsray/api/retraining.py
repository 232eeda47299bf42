"""Trains a winner's members again from their stored code, confined as they were in the run."""

import contextlib
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.core.options import parse_options
from dsray.core.utils.strings import last_line
from dsray.engine.evaluation import USUAL_JOB_LIMIT, failure_of
from dsray.engine.tables.jobs import fit_job, last_rows, rows_of, seed_of, task_files
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal
from dsray.predictor.card import find_model, member_file, read_card
from dsray.predictor.members import RETRAINED, add_retrained
from dsray.predictor.training import Training
from dsray.predictor.versions import versions_for
from dsray.runs.hidden_paths import hidden_paths
from dsray.tasks.task import Task
from dsray.workers.local_ray import open_cluster
from dsray.workers.pool import RayPool


def retrain_winner(path: Path) -> None:
    """Add a new set of members to the model folder. The original ones stay as they are."""
    folder = find_model(path).resolve()
    card, training = read_card(folder), Training(folder)
    (folder / RETRAINED).mkdir(exist_ok=True)  # a read-only folder should fail before the training does
    if not training.holds(card.nodes):  # format 1 left all of this in the run folder
        run = RunFolder(folder.parent)
        with contextlib.closing(Journal(run.journal)) as journal:
            training.save(run, journal.tree, card.nodes)
    members = {node: training.member(node) for node in card.nodes}
    options = parse_options(members[card.nodes[0]].options)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(open_cluster(options)))
        task = Task.load(training.task)
        hidden = hidden_paths(RunFolder(folder), task.spec.secret_paths)
        files = task_files(RunFolder(training.path), task)
        files |= {f"media/{file.name}": file for file in training.task.glob("media/*")}
        pool = stack.enter_context(contextlib.closing(RayPool(cluster, task.dataset, hidden, files)))
        jobs, limit = {}, options.node_time or USUAL_JOB_LIMIT
        for model in card.mixture.models():
            member, seed = members[model.node], seed_of(options.seed, model.fold)
            rows = last_rows(task, rows_of(task, model.fold), member.rows)
            job = fit_job(task, member_file(model), member.code, member.params, rows, seed, limit, keep_model=True)
            jobs[model] = pool.submit(job, 0)
        results = {model: future.result() for model, future in jobs.items()}
    for model, result in results.items():
        if (failure := failure_of(result)) or not result.model:
            cause = failure.summary if failure else last_line(result.log)
            raise DsrayError(f"Node {model.node} can't be retrained: {cause}. Its code is in {training.path}.")
    versions = {name: version for member in members.values() for name, version in versions_for(member.code).items()}
    add_retrained(folder, {member_file(model): result.model for model, result in results.items()}, versions)
