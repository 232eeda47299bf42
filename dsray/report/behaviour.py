"""How the winner behaves on the held-out rows: what it follows, and where it is wrong."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.predictor.card import CARD, ModelCard, read_card
from dsray.report.classifier_charts import classifier_charts
from dsray.report.forecasts import errors_by_step, forecast_charts
from dsray.scoring.adjustments import Adjustment
from dsray.scoring.associations import Feature, important_features
from dsray.scoring.importance import Importance
from dsray.tasks.task import Task

_MOST_CLASSES, _MOST_POINTS, _MOST_TARGETS = 12, 1500, 6
_MEASURED = ("number", "category", "time")


class Confusion(NamedTuple):
    """A row for each true class, and a column for each predicted one."""

    labels: list[str]
    counts: list[list[int]]
    right: float
    threshold: float | None


class LabelErrors(NamedTuple):
    label: str
    found: int
    missed: int
    false: int


@dataclass
class Behaviour:
    """The report's charts of the winner's predictions. Each is empty where it can't apply."""

    rows: int = 0
    importance: Importance | None = None
    features: list[Feature] = field(default_factory=list)  # where there is no importance
    classifier: list[dict[str, Any]] = field(default_factory=list)  # for a few classes
    unmeasured: list[str] = field(default_factory=list)  # columns of text, images and sound
    confusion: Confusion | None = None
    labels: list[LabelErrors] = field(default_factory=list)
    residuals: list[dict[str, object]] = field(default_factory=list)  # for each target
    forecasts: list[dict[str, object]] = field(default_factory=list)  # for a few series
    by_step: dict[str, object] | None = None


def behaviour_of(folder: RunFolder, tree: Tree, winner: Node | None) -> Behaviour:
    if winner is None or not winner.folds or not folder.has_table:
        return Behaviour()
    try:
        task, predicted = Task.load(folder.task), folder.held_predictions(winner)
    except OSError:  # the folder was copied without its data
        return Behaviour()
    if predicted.dtype.kind != "f":
        return Behaviour()
    spec, rows = task.spec, np.concatenate([task.folds[fold].held for fold in sorted(winner.folds)])
    card = _card_of(folder, winner)
    predicted = (adjustment := card.adjustment if card else Adjustment()).apply(predicted)
    if spec.series:  # its predictions follow each series' history, and not the columns
        charts, by_step = (
            forecast_charts(folder, tree, task, winner, adjustment),
            errors_by_step(task, sorted(winner.folds), predicted),
        )
        return Behaviour(len(rows), forecasts=charts, by_step=by_step)
    found = Behaviour(len(rows))
    if (measured := folder.importance(winner.id)).exists():
        found.importance = Importance.model_validate_json(measured.read_bytes())
    else:
        found.features = important_features(task.features.select_dtypes(exclude="str"), rows, predicted)
        found.unmeasured = [column.name for column in spec.columns if column.kind not in (*_MEASURED, "key")]
    if task.kind.has_probabilities:
        found.classifier = classifier_charts(task, rows, predicted)
    truth = task.labels[rows]
    if task.kind.errors_shown_as == "residuals":
        found.residuals = _residuals(spec.targets, truth, predicted)
    elif card and (rule := card.decision_rule) is not None:
        decided = task.kind.decide(predicted, rule)
        if task.kind.errors_shown_as == "labels":
            found.labels = _label_errors(spec.classes, truth == 1, decided == 1)
        else:
            found.confusion = _confusion(spec.classes, truth, decided, rule[0] if len(rule) == 1 else None)
    return found


def _card_of(folder: RunFolder, winner: Node) -> ModelCard | None:
    """Return the model's card. To fit its rule again would take time, and run the user's metric."""
    card = read_card(folder.model) if (folder.model / CARD).exists() else None
    return card if card and card.winner == winner.name else None


def _confusion(classes: list[str], truth: np.ndarray, decided: np.ndarray, threshold: float | None) -> Confusion:
    shown = np.sort(np.argsort(-np.bincount(truth, minlength=len(classes)), kind="stable")[:_MOST_CLASSES])
    labels = [classes[label] for label in shown]
    if len(classes) > len(shown):
        labels.append(f"{len(classes) - len(shown):,} rarer")
    place = np.full(len(classes), len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.bincount(place[truth] * len(labels) + place[decided], minlength=len(labels) ** 2)
    return Confusion(labels, counts.reshape(len(labels), -1).tolist(), float((truth == decided).mean()), threshold)


def _label_errors(labels: list[str], truth: np.ndarray, decided: np.ndarray) -> list[LabelErrors]:
    counts = (cells.sum(axis=0).tolist() for cells in (truth & decided, truth & ~decided, ~truth & decided))
    errors = map(LabelErrors, labels, *counts)
    return sorted(errors, key=lambda label: -label.missed - label.false)[:_MOST_CLASSES]


def _residuals(targets: list[str], truth: np.ndarray, predicted: np.ndarray) -> list[dict[str, object]]:
    sample = np.random.default_rng(0).choice(len(truth), min(len(truth), _MOST_POINTS), replace=False)
    truths, guesses = (values[sample].reshape(len(sample), -1).T for values in (truth, predicted))
    return [
        {"target": target, "predicted": guess.tolist(), "residual": (true - guess).tolist()}
        for target, true, guess in list(zip(targets, truths, guesses, strict=True))[:_MOST_TARGETS]
    ]
