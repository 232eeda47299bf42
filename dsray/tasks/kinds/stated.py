"""What the user has said of the problem, before any target is read."""

from dsray.core.options import Problem, TaskOptions
from dsray.metrics.catalog import find_metric
from dsray.metrics.description import stated_metrics
from dsray.tasks.own_metric import is_own


def stated_problems(description: str, options: TaskOptions) -> set[Problem]:
    """Return the problems that the options allow, or else the description's metric. With no word of it, none."""
    if options.problem:
        return {options.problem}
    if is_own(options.metric):
        return set()
    names = [options.metric] if options.metric else [found.metric for found in stated_metrics(description).mentions]
    return {problem for name in names if name for problem in find_metric(str(name).removeprefix("mean_")).problems}
