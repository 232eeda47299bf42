"""Phrases that the terminal, the report and the notebook share."""

from dsray.core.events import WorkersReady
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.units import format_score

_STOPPED = {
    "time": "The time is up",
    "max_nodes": "The node limit is reached",
    "max_cost": "The cost limit is reached",
    "model_error": "The model can't be used",
    "exhausted": "Nothing is left to try",
    "converged": "More search would only fit the validation rows",
    "interrupted": "Interrupted",
    "disk_full": "The disk is full",
    "error": "Stopped by an error",
}


def why_stopped(reason: str) -> str:
    return _STOPPED.get(reason, reason.replace("_", " ").capitalize())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{('es' if noun.endswith('ch') else 's') * (number != 1)}"


def scored(tree: Tree, value: float) -> str:
    return f"{tree.start.task.metric} {format_score(value)}{'' if tree.start.task.verified else ' (unverified)'}"


def score_source(tree: Tree, folds_scored: int) -> str:
    if tree.options.get("grader"):
        return "from the grader"
    if not tree.start.task.verified:
        return "as the script printed it"
    folds = tree.start.task.folds
    some = "" if folds_scored == folds else f"{folds_scored} of "
    whose = ", by a metric that the model wrote" if tree.start.task.written_by_model else ""
    return f"on the hidden labels of {'the holdout' if folds == 1 else f'{some}{folds} folds'}{whose}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


def cost(known: float, complete: bool) -> str:
    if complete:
        return dollars(known)
    return f"{dollars(known)} and some of unknown cost" if known else "cost unknown"


def pool(ready: WorkersReady) -> str:
    gpus = f" ({ready.gpu_workers} with a GPU)" if ready.gpu_workers else ""
    machines = f" on {ready.machines} machines" if ready.machines > 1 else ""
    return f"{count(ready.workers, 'worker')}{gpus}{machines}"


def state_of(node: Node) -> str:
    """Return a node's status as every page words it."""
    if node.status == "partial":
        return "stopped early" if node.is_scored else "reached a limit"
    return "unfinished" if node.status == "pending" else node.status
