"""A run's limits, at its start and at a resume."""

from dsray.core.events import Limits
from dsray.core.options import Options
from dsray.core.tree import Tree


def first_limits(options: Options, paid: bool = True) -> Limits:
    # Money alone can end only a run whose every node costs some.
    money_binds = options.max_cost and options.model and paid and not options.recipes_first
    if options.time or options.max_nodes or money_binds:
        return Limits(seconds=options.time, nodes=options.max_nodes, dollars=options.max_cost)
    return Limits(seconds=options.default_time, nodes=options.default_nodes, dollars=options.max_cost)


def resumed_limits(tree: Tree, extra: Limits) -> Limits:
    """Add the extras to what was left of the limits. If only time or only nodes are added, a spent other is dropped.

    A limit on money is never lifted.
    """
    before = tree.limits
    dollars = (before.dollars or tree.charged) + extra.dollars if extra.dollars else before.dollars
    if extra.seconds is None and extra.nodes is None:
        return before.model_copy(update={"dollars": dollars})
    seconds_left = 0.0 if before.seconds is None or _stopped_by(tree, "time") else max(0, before.seconds - tree.elapsed)
    nodes_left = 0 if before.nodes is None else max(0, before.nodes - tree.finished)
    seconds_left, nodes_left = seconds_left + (extra.seconds or 0), nodes_left + (extra.nodes or 0)
    return Limits(
        seconds=tree.elapsed + seconds_left if seconds_left else None,
        nodes=tree.finished + nodes_left if nodes_left else None,
        dollars=dollars,
    )


def is_spent(tree: Tree, extra: Limits, new_model: bool) -> bool:
    """Return whether a resume would have nothing to do."""
    if _stopped_by(tree, "done"):
        return True
    if extra.seconds or extra.nodes:
        return False
    if _stopped_by(tree, "max_cost", "exhausted", "converged"):
        return not (extra.dollars or new_model)
    return _stopped_by(tree, "time", "max_nodes")


def _stopped_by(tree: Tree, *reasons: str) -> bool:
    return tree.stop is not None and tree.stop.reason in reasons
