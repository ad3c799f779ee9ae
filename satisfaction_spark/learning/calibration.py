"""Converts a model's margins to probabilities or to predicted ratings."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

_SLOPE_PRIOR = 10.0  # Precision of a prior at slope 1: margins are already scaled, and small samples are noisy.


@dataclass(frozen=True)
class Calibration:
    """Platt scaling or, for a graded label, a linear function clipped to `limits`."""

    slope: float = 1.0
    intercept: float = 0.0
    limits: tuple[float, float] | None = None
    threshold: float = 0.5  # The score at which predicted and actual positive counts match on the validation set.

    def compute_scores(self, margins: np.ndarray) -> np.ndarray:
        scaled_margins = self.slope * margins + self.intercept
        return np.asarray(np.clip(scaled_margins, *self.limits) if self.limits else special.expit(scaled_margins))


def fit_calibration(margins: np.ndarray, labels: np.ndarray, graded: bool) -> Calibration:
    """Fit to the unweighted class balance of `labels`. The slope is positive, to preserve the order of `margins`."""
    if graded:
        shrinkage = _SLOPE_PRIOR * labels.var() / len(labels)
        covariance = np.cov(margins, labels, bias=True)[0, 1]
        slope = max(float((covariance + shrinkage) / max(margins.var() + shrinkage, 1e-12)), 1e-3)
        limits = float(labels.min()), float(labels.max())
        return Calibration(slope, float(labels.mean() - slope * margins.mean()), limits)
    positives, negatives = labels.sum(), len(labels) - labels.sum()
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))  # Platt's smoothing.

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, intercept = parameters
        log_odds = slope * margins + intercept
        error = special.expit(log_odds) - targets
        loss = np.sum(np.logaddexp(0, log_odds) - targets * log_odds) + _SLOPE_PRIOR * (slope - 1) ** 2 / 2
        return loss / len(labels), np.array([error @ margins + _SLOPE_PRIOR * (slope - 1), error.sum()]) / len(labels)

    slope, intercept = optimize.minimize(compute_loss, [1.0, 0.0], jac=True, bounds=[(1e-3, None), (None, None)]).x
    calibration = Calibration(float(slope), float(intercept))
    scores, counts = np.unique(calibration.compute_scores(margins), return_counts=True)
    predicted_positives = np.cumsum(counts[::-1])[::-1]
    nearest_index = int(np.argmin(np.abs(predicted_positives - positives)))
    return replace(calibration, threshold=float(scores[max(nearest_index - 1, 0)] + scores[nearest_index]) / 2)
