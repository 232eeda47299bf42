"""A run's limits, at its start and at a resume."""

from dsray.core.events import Limits
from dsray.core.options import Options
from dsray.core.tree import Tree


def first_limits(options: Options) -> Limits:
    if options.time is None and options.max_nodes is None:
        return Limits(seconds=options.default_time)
    return Limits(seconds=options.time, nodes=options.max_nodes)


def resumed_limits(tree: Tree, seconds: float | None, nodes: int | None) -> Limits:
    """The extras add to what was left. A limit that was used up no longer binds once the other kind is extended."""
    before = tree.limits
    if seconds is None and nodes is None:
        return before
    seconds_left = 0.0 if before.seconds is None or _stopped_by(tree, "time") else max(0, before.seconds - tree.elapsed)
    nodes_left = 0 if before.nodes is None else max(0, before.nodes - tree.finished)
    seconds_left, nodes_left = seconds_left + (seconds or 0), nodes_left + (nodes or 0)
    return Limits(
        seconds=tree.elapsed + seconds_left if seconds_left else None,
        nodes=tree.finished + nodes_left if nodes_left else None,
    )


def is_spent(tree: Tree) -> bool:
    return _stopped_by(tree, "time", "max_nodes", "exhausted")


def _stopped_by(tree: Tree, *reasons: str) -> bool:
    return tree.stop is not None and tree.stop.reason in reasons
