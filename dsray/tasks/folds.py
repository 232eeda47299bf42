"""Cuts the run's folds: by its scheme, by a column of the user's, or by the user's splitter."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dsray.core.code.user_code import load_named
from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.core.splits import Fold, Splitter
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.labels import label_key
from dsray.tasks.scheme import Scheme

_FOLDS, _MOST_FOLDS = 5, 100
_HOLDOUT_SHARE = 0.2
_ENOUGH_HELD = 250_000  # rows, which every node has to predict
_LARGE_ROWS, _LARGE_CELLS = 100_000, 10_000_000
_ROWS_FOR_A_SOUND_HOLDOUT = 20_000
_ROWS_TO_SPARE_SOME = 1000
_FEW_ROWS, _SECONDS_TO_REPEAT = 1000, 120
_ROWS_A_SECOND = 1600  # of twenty columns and one output. Past this, five folds leave time for only a few nodes.
_DEEP_ROWS, _FEWEST_DEEP_ROWS, _DEEP_ROWS_A_SECOND = 5000, 1000, 2
_GAP_SLACK = 0.85  # months differ in length
_LEAST_TRAINED = 0.2  # of the rows
_NEVER_HELD = ("", "-1", "train", "training")


@dataclass(frozen=True)
class FoldBuilder:
    """The rows are in the file's order here."""

    train: pd.DataFrame
    labels: np.ndarray
    scheme: Scheme
    options: TaskOptions
    findings: Findings
    deep: bool = False  # whether networks are likely to be fine-tuned
    spare_rows: bool = False  # whether to leave some rows unscored, for a language model to look at

    def by_scheme(self, order: np.ndarray, test_rows: int, outputs: int, seconds: float | None) -> list[Fold]:
        """Cut the scheme's folds, as positions in `order`, which is how the run keeps its rows."""
        options, scheme = self.options, self.scheme
        large = _why_holdout(self.train, outputs, seconds) or (self.deep and _why_one_network(len(order), seconds))
        wanted = options.folds or ("holdout" if large else _FOLDS)
        count, share = (1, _HOLDOUT_SHARE) if wanted == "holdout" else (wanted, 1 / wanted)
        if wanted == "holdout" and scheme.kind == "random":
            share = min(share, _ENOUGH_HELD / len(order)) if test_rows else share
        if scheme.kind == "time":  # windows as long as the test's, which leave the earliest fold enough to train on
            share = min(max(test_rows / len(order), 0.05) if test_rows else 1, 0.6 / count, _HOLDOUT_SHARE)
        splitter, labels = scheme.splitter.take(order), self.labels[order]
        folds, unscored = splitter.folds(labels, count, share, options.seed), 0
        gapped = _with_gap(folds, scheme.gap[0][order], scheme.gap[1]) if scheme.gap else None
        folds = gapped or folds
        # With no test rows, the submission is every row's out-of-fold prediction.
        is_free = test_rows and not options.folds and len(folds) == _FOLDS and scheme.kind != "time"
        if self.spare_rows and is_free and len(order) >= _ROWS_TO_SPARE_SOME:
            *others, spare = splitter.folds(labels, count + 1, 1 / (count + 1), options.seed)
            folds, unscored = (others, len(spare.held)) if len(others) == count else (folds, 0)
        if not folds:
            raise DsrayError(f"The rows can't be cut by {scheme.column or 'repeats'!r}. Use --set split=random.")
        if len(folds) < count and (options.folds or not scheme.gap):
            self.findings.warn(f"The data allows only {len(folds)} of the {count} folds.")
        repeats = (
            _repeats(len(order), seconds)
            if is_free and not (unscored or self.deep or options.problem == "ranking")
            else 1
        )
        for repeat in range(1, repeats):
            folds += splitter.folds(labels, count, share, options.seed + repeat)
        manner = {
            "random": "at random"
            if options.problem in ("masks", "boxes")
            else "stratified by " + ("value" if self.labels.dtype.kind == "f" else "class"),
            "group": f"grouped by {scheme.column}",
            "time": f"forward in {scheme.column}",
        }[scheme.kind]
        manner += ", with the test's gap" if gapped else ""
        why = "; the count is your option" if options.folds else f"; {large}" if large else ""
        why += f"; five folds are cut {repeats} times, since the rows are few" if repeats > 1 else ""
        why += f"; {unscored:,} rows are never scored, so that the model may look at them" if unscored else ""
        self._note(folds, manner, scheme.source + why)
        return folds

    def by_column(self, name: str, text: pd.Series) -> list[Fold]:
        keys = text.map({value: label_key(value) for value in text.unique()}).to_numpy()
        values = sorted(set(keys) - set(_NEVER_HELD), key=lambda value: (len(value), value))
        if len(values) > _MOST_FOLDS:
            raise DsrayError(f"{name!r} has {len(values):,} values, too many for folds. Try --group-column.")
        folds = [Fold(np.flatnonzero(keys != value), np.flatnonzero(keys == value)) for value in values]
        return self._accepted(folds, f"as {name} says")

    def by_splitter(self) -> tuple[list[Fold], Splitter]:
        """Return the folds of the user's splitter, and how to cut within a fold: forward in time if the splitter is."""
        given, inner = self.options.splitter, self.scheme.splitter
        splitter: Any = load_named(given, "splitter") if isinstance(given, str) else given
        rows = np.arange(len(self.labels)) if inner.times is None else np.argsort(inner.times, kind="stable")
        groups, name = None if inner.groups is None else inner.groups[rows], type(splitter).__name__
        try:
            with warnings.catch_warnings(action="ignore"):
                cuts = splitter.split(self.train.take(rows).reset_index(drop=True), self.labels[rows], groups)
                folds = [
                    Fold(rows[train], rows[held])
                    for _, (train, held) in zip(range(_MOST_FOLDS + 1), cuts, strict=False)
                ]
        except Exception as error:  # noqa: BLE001 - it is the user's code
            hint = " Name the groups with --group-column." if "groups" in str(error) and groups is None else ""
            raise DsrayError(f"The splitter {name} failed: {str(error).rstrip('.')}.{hint}") from None
        if len(folds) > _MOST_FOLDS:
            raise DsrayError(f"The splitter {name} makes over {_MOST_FOLDS} folds. Choose one that makes fewer.")
        if any(np.isin(held, train).any() for train, held in folds):
            raise DsrayError(f"The splitter {name} trains on rows that it holds out, so its scores would be false.")
        place = np.argsort(rows)
        forward = all(len(train) and len(held) and place[train].max() < place[held].min() for train, held in folds)
        if forward:
            folds.sort(key=lambda fold: -len(fold.train))  # the first fold is the one most like the final model
        times = (place if inner.times is None else inner.times) if forward else None
        return self._accepted(folds, f"by {name}"), replace(inner, times=times)

    def _accepted(self, given: list[Fold], manner: str) -> list[Fold]:
        """Check the given folds. Where they repeat, a row is scored in each that holds it out."""
        folds = [Fold(train, np.unique(held)) for train, held in given if len(train) and len(held)]
        if not folds:
            raise DsrayError(f"Cut {manner}, no fold has both rows to train on and rows to hold out.")
        repeats = self.scheme.splitter.repeats
        if repeats is not None and any(np.isin(repeats[held], repeats[train]).any() for train, held in folds):
            folds = [Fold(train[~np.isin(repeats[train], repeats[held])], held) for train, held in folds]
            self.findings.warn(
                "Your folds train on copies of held-out rows, and those copies are left out of training. "
                "To keep them, add --set group_repeats=false."
            )
        self._note(folds, manner, FROM_OPTION)
        return folds

    def _note(self, folds: list[Fold], manner: str, source: str) -> None:
        how_many = f"{len(folds)} folds" if len(folds) > 1 else f"one holdout of {len(folds[0].held):,} rows"
        self.findings.add("validation", f"{how_many}, {manner}", source)


def _with_gap(folds: list[Fold], times: np.ndarray, gap: float) -> list[Fold] | None:
    """Leave the test's gap before each fold's held-out rows, or return None if that changes nothing.

    A row's label is about the time after it. The labels of the latest rows would not be known yet.
    """
    cut = [Fold(train[times[train] <= times[held].min() - gap * _GAP_SLACK], held) for train, held in folds]
    if all(len(new.train) >= 0.99 * len(old.train) for new, old in zip(cut, folds, strict=True)):
        return None
    return [fold for fold in cut if len(fold.train) >= _LEAST_TRAINED * len(times)] or None


def _why_holdout(train: pd.DataFrame, outputs: int, seconds: float | None) -> str | None:
    if len(train) > _LARGE_ROWS or train.size > _LARGE_CELLS:
        return "the table is large"
    work = len(train) * outputs * max(1, train.shape[1] / 20)
    if seconds and len(train) > _ROWS_FOR_A_SOUND_HOLDOUT and work > _ROWS_A_SECOND * seconds:
        return "the table is large for the time allowed"
    return None


def _why_one_network(rows: int, seconds: float | None) -> str | None:
    if rows > _DEEP_ROWS or (seconds and rows > max(_FEWEST_DEEP_ROWS, _DEEP_ROWS_A_SECOND * seconds)):
        return "a network for each fold would take too long"
    return None


def _repeats(rows: int, seconds: float | None) -> int:
    """Return how often to cut the folds. Several cuts steady a small table's scores, if there is time for them."""
    if seconds is None or seconds < _SECONDS_TO_REPEAT or rows > _FEW_ROWS:
        return 1
    return 3 if rows <= _FEW_ROWS / 2 else 2
