"""A benchmark's tables, in Markdown."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, geometric_mean, median, stdev

from scipy.special import stdtrit

from dsray.bench.results import Outcome
from dsray.core.utils.strings import one_line

_TINY_LOSS = 1e-12


class Summary:
    def __init__(self, outcomes: Sequence[Outcome], baseline: Sequence[str]) -> None:
        self.tasks = list(dict.fromkeys(outcome.task for outcome in outcomes))
        self.solvers = list(dict.fromkeys(outcome.solver for outcome in outcomes))
        self._outcomes = outcomes
        self._baseline = baseline

    def of(self, task: str | None = None, solver: str | None = None) -> list[Outcome]:
        return [o for o in self._outcomes if task in (None, o.task) and solver in (None, o.solver)]

    def loss_ratio(self, task: str, solver: str, seed: int | None = None, other: str | None = None) -> float | None:
        """Return the solver's mean loss over another's, or over that of the best baseline."""
        theirs = [self._loss(task, other, seed)] if other else [self._loss(task, name) for name in self._baseline]
        own, bars = self._loss(task, solver, seed), _known(theirs)
        return own / min(bars) if own and bars else None

    def figures(self, solver: str) -> dict[str, float]:
        """Return a solver's known figures, over all tasks."""
        done = [outcome for outcome in self.of(solver=solver) if not outcome.error]
        losses = [(o.loss(o.score), o.loss(o.reported)) for o in done]
        ratios = _known(self.loss_ratio(task, solver) for task in self.tasks)
        gaps = [private / reported for private, reported in losses if private and reported and reported > 0]
        figures = {
            "seconds": [outcome.seconds for outcome in done],
            "first_submission": [outcome.curve[0][0] for outcome in done if outcome.curve],
            "busy": _known(outcome.busy for outcome in done),
            "nodes": _known(outcome.nodes for outcome in done),
            "loss_ratio": ratios and [geometric_mean(ratios)],
            "optimism": gaps and [geometric_mean(gaps) - 1],
        }
        found = {name: fmean(values) for name, values in figures.items() if values}
        if ends := solver not in self._baseline and _interval(self._paired(solver, None)):
            found["loss_ratio_low"], found["loss_ratio_high"] = ends
        return found

    def _paired(self, solver: str, other: str | None) -> list[float]:
        """Return the solver's losses over another's, or over the best baseline's: by task, or else by seed."""
        if len(self.tasks) > 1:
            return _known(self.loss_ratio(task, solver, other=other) for task in self.tasks)
        return _known(self.loss_ratio(one.task, solver, one.seed, other) for one in self.of(solver=solver))

    def markdown(self) -> str:
        compared = [solver for solver in self.solvers if self._baseline and solver not in self._baseline]
        head = ["Task", "Metric", *self.solvers, *(f"Loss ratio: {solver}" for solver in compared)]
        rows = [
            [
                task,
                next(
                    (f"{o.metric} {'↑' if o.direction == 'maximize' else '↓'}" for o in self.of(task) if o.metric), ""
                ),
                *(_scores(self.of(task, solver)) for solver in self.solvers),
                *(_shown(self.loss_ratio(task, solver), ".3f") for solver in compared),
            ]
            for task in self.tasks
        ]
        totals = ["Solver", "Loss ratio", "95% interval", "Median", "Below 1 on", "Optimism"]
        totals += ["Seconds", "First submission", "Busy", "Nodes"]
        notes = "Scores are on the private answers: the mean ± the standard deviation over seeds."
        if self._baseline:
            notes += f" A loss ratio is against the best of {', '.join(self._baseline)} on each task."
        tables = [_table(head, rows), _table(totals, map(self._totals, self.solvers))]
        if pairs := list(self._comparisons()):
            tables.append(_table(["Solver", "Against", "Loss ratio", "95% interval", "Below 1 on", "Better"], pairs))
        notes += f" Intervals are over {'tasks' if len(self.tasks) > 1 else 'seeds'}."
        return "\n".join([*tables, notes]) + "\n"

    def _comparisons(self) -> Iterator[list[str]]:
        for solver, other in itertools.combinations(self.solvers, 2):
            if ratios := self._paired(solver, other):
                low, high = ends if (ends := _interval(ratios)) else (0, math.inf)
                wins = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
                better = solver if high < 1 else other if low > 1 else "unclear"
                yield [solver, other, f"{geometric_mean(ratios):.3f}", _span(ends), wins, better]

    def _totals(self, solver: str) -> list[str]:
        figures, ratios = self.figures(solver), _known(self.loss_ratio(task, solver) for task in self.tasks)
        seeds = {outcome.seed for outcome in self.of(solver=solver)}
        by_seed = [_known(self.loss_ratio(task, solver, seed) for task in self.tasks) for seed in seeds]
        whole = [geometric_mean(some) for some in by_seed if some and len(some) == len(ratios)]
        return [
            solver,
            _shown(figures.get("loss_ratio"), ".3f") + (f" ± {stdev(whole):.3f}" if len(whole) > 1 else ""),
            _span((figures["loss_ratio_low"], figures["loss_ratio_high"]) if "loss_ratio_low" in figures else None),
            f"{median(ratios):.3f}" if ratios else "",
            f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}" if ratios and solver not in self._baseline else "",
            _shown(figures.get("optimism"), "+.1%"),
            *(_shown(figures.get(name), ".1f") for name in ("seconds", "first_submission")),
            _shown(figures.get("busy"), ".0%"),
            _shown(figures.get("nodes"), ".0f"),
        ]

    def _loss(self, task: str, solver: str, seed: int | None = None) -> float | None:
        losses = _known(o.loss(o.score) for o in self.of(task, solver) if seed in (None, o.seed) and not o.error)
        return max(fmean(losses), _TINY_LOSS) if losses else None


def _interval(ratios: list[float]) -> tuple[float, float] | None:
    """Return the 95% interval of a geometric mean, by Student's t on the logarithms."""
    if len(ratios) < 2:
        return None
    logs = list(map(math.log, ratios))
    reach = float(stdtrit(len(logs) - 1, 0.975)) * stdev(logs) / math.sqrt(len(logs))
    return math.exp(fmean(logs) - reach), math.exp(min(fmean(logs) + reach, 700))


def _span(ends: tuple[float, float] | None) -> str:
    return f"{ends[0]:.3f} to {ends[1]:.3f}" if ends else ""


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _shown(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _scores(outcomes: list[Outcome]) -> str:
    scores = _known(outcome.score for outcome in outcomes if not outcome.error)
    failed = sum(outcome.error is not None for outcome in outcomes)
    parts = [f"{fmean(scores):#.4g}".rstrip(".")] if scores else (["not graded"] if len(outcomes) > failed else [])
    parts += [f"± {stdev(scores):.2g}"] if len(scores) > 1 else []
    return " ".join(parts + ([f"({failed} failed)"] if failed else []))


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    escaped = ([re.sub(r"([\\|<>*`\[\]])", r"\\\1", one_line(cell)) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)
