"""Survival times. A target has two columns: the time, and 1 if the event came then or 0 if it was censored."""

import numpy as np


def observed_risks(outcomes: np.ndarray) -> np.ndarray:
    """Return the share of rows that outlive each row, by the Kaplan-Meier curve.

    A censored row is expected to outlive half of those that were left. So a regression can learn these risks.
    """
    places = np.unique(outcomes[:, 0], return_inverse=True)[1]
    at_risk = np.bincount(places)[::-1].cumsum()[::-1]
    after = np.cumprod(1 - np.bincount(places, outcomes[:, 1]) / at_risk)
    before = np.r_[1.0, after[:-1]]
    return np.asarray((after[places] + before[places] * outcomes[:, 1]) / 2)


def cox_terms(scores: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return Cox's partial log loss, with Breslow's rule for ties, and each row's expected number of events."""
    places = np.unique(outcomes[:, 0], return_inverse=True)[1]
    logs = (scores - scores.max()).clip(-50)
    at_risk = np.bincount(places, weights * np.exp(logs))[::-1].cumsum()[::-1]
    events = np.bincount(places, weights * outcomes[:, 1])
    loss = events @ np.log(at_risk) - (weights * outcomes[:, 1]) @ logs
    return float(loss), np.exp(logs) * (events / at_risk).cumsum()[places]
