"""Private score against time, with a panel for each task."""

import io
import math
import warnings

from matplotlib.figure import Figure

from dsray.bench.summary import Summary

_MARKERS = "osD^vPX*"


def plot_scores(summary: Summary) -> bytes | None:
    """Return a PNG of the scores against time, if any task was graded."""
    if not (tasks := [task for task in summary.tasks if any(outcome.curve for outcome in summary.of(task))]):
        return None
    across = min(4, len(tasks))
    down = math.ceil(len(tasks) / across)
    figure, legend = Figure(figsize=(max(5, 3.2 * across), 2.6 * down + 0.5), layout="constrained"), {}
    for place, task in enumerate(tasks, 1):
        panel = figure.add_subplot(down, across, place)
        for number, solver in enumerate(summary.solvers):
            for outcome in (outcome for outcome in summary.of(task, solver) if outcome.curve):
                seconds, scores = zip(*outcome.curve, (outcome.seconds, outcome.score), strict=True)
                look = {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)], "alpha": 0.75}
                (legend[solver],) = panel.step(seconds, scores, where="post", markevery=[-1], **look)  # type: ignore[arg-type]
                better = "higher" if outcome.direction == "maximize" else "lower"
                panel.set(xlabel="seconds", ylabel=f"{outcome.metric}, {better} is better")
        panel.set_title(task, parse_math=False)
        panel.set_xlim(left=0)
        panel.grid(alpha=0.25)
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=4, frameon=False)
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(content := io.BytesIO(), format="png", dpi=90, metadata={"Software": None})
    return content.getvalue()
