"""Cuts a forecasting task's folds: rolling origins, at the test's horizon and gap."""

import numpy as np

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.core.splits import Fold
from dsray.data.findings import FROM_OPTION, Findings
from dsray.tasks.series.recognition import FoundSeries

_MOST_FOLDS, _QUICK_FOLDS = 5, 3
_ROWS_A_SECOND = 200  # past this, five backtests leave time for only a few nodes
_ENOUGH_SERIES = 600  # backtests of a series. With so many, another origin adds little.
_HISTORY_KEPT, _LEAST_HISTORY_KEPT = 0.6, 0.4  # of a typical series, at the earliest origin
_SHORTEST_HISTORY = 2


def cut_backtests(
    found: FoundSeries, order: np.ndarray, seconds: float | None, options: TaskOptions, findings: Findings
) -> list[Fold]:
    """Return the folds, the latest first, as positions in `order`."""
    spec, ids, ages = found.spec, found.ids[order], found.ages[order]
    firsts = np.zeros(max(ids.max(), found.test_ids.max()) + 1, np.int64)
    np.minimum.at(firsts, ids, ages)
    is_tested = np.bincount(found.test_ids, minlength=len(firsts)) > 0
    length = float(np.median(1 - firsts[is_tested & (firsts < 0)]))
    gap, horizon = spec.gap, spec.horizon
    if spec.reach > (room := max(1, int(length * (1 - _LEAST_HISTORY_KEPT)))):
        gap, horizon = room * gap // spec.reach, room - room * gap // spec.reach
        findings.warn(
            f"A typical series has {length:.0f} steps, too few for a backtest of {spec.reach} steps ahead. "
            f"Scores are for {room}, so the forecast's errors will be larger."
        )
    fitting = int((length - max(length * _HISTORY_KEPT, min(1.5 * spec.season, length)) - gap) // horizon)
    most = _QUICK_FOLDS if seconds and len(ids) > _ROWS_A_SECOND * seconds else _MOST_FOLDS
    usual = max(1, min(most, fitting, -(-_ENOUGH_SERIES // int(is_tested.sum()))))
    wanted = 1 if options.folds == "holdout" else options.folds or usual
    has_new_series = not np.isin(np.unique(found.test_ids), ids).all()
    folds = []
    for number in range(wanted):
        origin = -gap - horizon * (number + 1)
        train = np.flatnonzero(ages <= origin).astype(np.int32)
        is_scored = is_tested & (has_new_series | (np.bincount(ids[train], minlength=len(firsts)) >= _SHORTEST_HISTORY))
        held = np.flatnonzero((ages > origin + gap) & (ages <= origin + gap + horizon) & is_scored[ids])
        folds += [Fold(train, held)] if len(train) >= _SHORTEST_HISTORY and len(held) else []
    if not folds:
        raise DsrayError("The series are too short for a backtest. Give more history, or a shorter horizon.")
    if len(folds) < wanted and options.folds:
        findings.warn(f"The data allows only {len(folds)} of the {wanted} folds.")
    manner = f"{len(folds)} backtest{'s' * (len(folds) > 1)} of {horizon} step{'s' * (horizon > 1)}"
    source = f"as the test will be; the count is {FROM_OPTION}" if options.folds else "as the test will be"
    findings.add("validation", manner + f", after a gap of {gap}" * (gap > 0), source)
    return folds
