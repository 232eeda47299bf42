"""Fills the parent run: what the run was given, and how it ended."""

import json
from pathlib import Path
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.exceptions import MlflowException

from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.units import format_score
from dsray.journal.folder import RunFolder
from dsray.journal.history import reported_score
from dsray.tracking.curves import ranking_key, score_key
from dsray.tracking.store import NOTE_TAG, PARENT_TAG, as_markdown, flag, log, milliseconds, points

MODE = "workflowType=machine_learning"  # the dashboard's menu for runs and models
_COLUMNS = ("metrics.`folds`", "metrics.`cost`", "metrics.`seconds`", "tags.`winner`", "tags.`status`")
_CUT_SHORT = ("interrupted", "model_error", "disk_full")


def open_parent(client: MlflowClient, run_id: str, folder: RunFolder, tree: Tree) -> None:
    start, task = tree.start, tree.start.task
    params = {name: value for name, value in start.options.items() if value is not None}
    params |= task.model_dump(include={"metric", "direction", "fingerprint"} if task.scored else {"fingerprint"})
    log(client, run_id, (), params | {"strategy": start.strategy}, {"folder": folder.path})
    source = json.dumps({"uri": str(folder.task if folder.task.exists() else folder.path)})
    profile = json.dumps({finding.what: finding.value[:500] for finding in task.findings})
    dataset = Dataset(task.name[:200], task.fingerprint[:32] or start.run_id[:32], "local", source, profile=profile)
    client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])


def close_parent(
    client: MlflowClient, experiment: str, run_id: str, folder: RunFolder, tree: Tree, winner: Node | None
) -> None:
    stop, result = tree.stop, folder.read_result()
    score = reported_score(tree, winner) if winner else None
    metrics = {"seconds": tree.elapsed} | ({} if score is None else {score_key(tree): score})
    tags = {"stop_reason": stop.reason if stop else "killed", "confined": flag(tree.confined)}
    tags |= {"cost_complete": flag(tree.cost_complete), **({"winning_node": winner.name} if winner else {})}
    tags |= {"model_written_metric": flag(True)} if tree.start.task.written_by_model else {}
    tags |= {"verified": flag(tree.start.task.verified)} if tree.start.task.scored else {}
    notes = [f"[The nodes, best first]({nodes_page(client, experiment, run_id, tree)})"]
    if winner and score is not None:
        notes.append(as_markdown(f"The winner is {winner.name}: {scored(tree, winner)}."))
    notes += [as_markdown(str(result[field])) for field in ("answer", "error") if result.get(field)]
    notes += [as_markdown(f"Warning: {warning}") for warning in tree.start.task.warnings]
    log(client, run_id, points(metrics, tree.started + tree.elapsed), tags=tags | {NOTE_TAG: "\n\n".join(notes)})
    succeeded = result.get("success", winner is not None) and not (stop and stop.reason == "error")
    status = "KILLED" if stop is None or stop.reason in _CUT_SHORT else "FINISHED" if succeeded else "FAILED"
    client.set_terminated(run_id, status, milliseconds(tree.updated))
    for file in filter(Path.exists, (folder.submission, folder.best_solution, folder.result, folder.report)):
        client.log_artifact(run_id, str(file))


def scored(tree: Tree, winner: Node) -> str:
    """Return the winner's score in words, and what it rests on."""
    task, ran = tree.start.task, len(winner.folds)
    text = f"{task.metric} {format_score(reported_score(tree, winner) or 0)}"
    return (
        f"{text}, on {ran} of {task.folds} folds, because the run stopped before the rest" if ran < task.folds else text
    )


def nodes_page(client: MlflowClient, experiment: str, run_id: str, tree: Tree) -> str:
    """Save a view of a run's nodes, the best first and with their scores as a column. Return its path."""
    task = tree.start.task
    order = f"metrics.`{ranking_key(tree)}`" if task.scored else "attributes.start_time"
    search = {"searchFilter": f"tags.`{PARENT_TAG}` = '{run_id}'", "orderByKey": order}
    rises, first = task.direction == "minimize" or not task.scored, order if task.scored else "metrics.`rating`"
    view = {**search, "orderByAsc": rises, "selectedColumns": [first, *_COLUMNS]}
    page = f"#/experiments/{experiment}/runs?{MODE}&"
    try:
        client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{run_id}", json.dumps(view))
    except MlflowException:  # a shared server may not let this user change the experiment
        return page + urlencode(search | {"orderByAsc": flag(rises)})
    return f"{page}viewStateShareKey={run_id}"
