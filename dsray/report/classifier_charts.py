"""How well held-out probabilities rank and mean what they say: ROC, precision and recall, lift and calibration."""

from typing import Any

import numpy as np

from dsray.tasks.task import Task

_MOST_CLASSES, _POINTS, _BINS = 5, 200, 10


def classifier_charts(task: Task, rows: np.ndarray, predicted: np.ndarray) -> list[dict[str, Any]]:
    """Return the curves of the positive class, or of each of the commonest classes against the rest."""
    spec, weights = task.spec, task.weights_of(rows)
    truth = task.kind.perfect_predictions(task.labels[rows]).reshape(len(rows), -1)
    names = spec.classes[1:] if spec.problem == "binary" else spec.classes
    shown = np.sort(np.argsort(-truth.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    weights, predicted = np.ones(len(rows)) if weights is None else weights, predicted.reshape(len(rows), -1)
    return [
        {"name": names[place], **_curves(truth[:, place], predicted[:, place], weights)}
        for place in shown
        if 0 < truth[:, place].sum() < len(rows)
    ]


def _curves(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    order = np.argsort(-predicted, kind="stable")
    truth, predicted, weights = truth[order], predicted[order], weights[order]
    flagged, found = weights.cumsum(), (weights * truth).cumsum()
    ends = np.flatnonzero(np.diff(predicted, append=-1))  # equal probabilities are flagged together
    ends = ends[np.unique(np.linspace(0, len(ends) - 1, _POINTS).astype(int))]
    rate, precision = found[-1] / flagged[-1], found[ends] / flagged[ends]
    bins = np.searchsorted(np.unique(np.quantile(predicted, np.arange(1, _BINS) / _BINS)), predicted)
    sizes, said, seen = (np.bincount(bins, weights * values) for values in (1, predicted, truth))
    curves = {
        "threshold": predicted[ends],
        "flagged": flagged[ends] / flagged[-1],
        "recall": found[ends] / found[-1],
        "alarms": (flagged - found)[ends] / (flagged - found)[-1],
        "precision": precision,
        "lift": precision / rate,
        "said": said[sizes > 0] / sizes[sizes > 0],
        "seen": seen[sizes > 0] / sizes[sizes > 0],
    }
    return {"rate": float(rate)} | {name: values.round(5).tolist() for name, values in curves.items()}
