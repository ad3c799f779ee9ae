"""Fits gamma distributions of durations per segment and class, and computes log-likelihood ratios from them."""

import numpy as np
from scipy.special import gammaln

_PRIOR_ROWS = 20  # A segment with fewer rows is dominated by the prior.
_MAX_LOG_RATIO = 3.0  # In log-odds. The gamma tail is too thin for larger ratios to be reliable.

type Gammas = list[list[list[float]]]  # Indexed by parameter (shape, scale), class and segment.


def _clip_times(times_s: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(times_s, 0, 1800) + 0.5)


def fit_gammas(
    times_s: np.ndarray, segments: np.ndarray, segment_count: int, labels: np.ndarray, weights: np.ndarray, pooled: bool
) -> Gammas:
    """Return shapes and scales by class and segment. `labels` holds each duration's probability of class 1.

    A segment's prior is its class over all segments or, if `pooled`, the same segment over both classes.
    """
    is_valid = ~np.isnan(times_s) & (weights > 0)
    times, segments = _clip_times(times_s[is_valid]), segments[is_valid]
    class_weights = (weights[is_valid] * (1 - labels[is_valid]), weights[is_valid] * labels[is_valid])
    terms = (np.ones(len(times)), times, np.log(times))
    class_sums = [[np.bincount(segments, weight * term, segment_count) for term in terms] for weight in class_weights]
    sums: np.ndarray = np.array(class_sums)
    prior = sums.sum(axis=0 if pooled else 2, keepdims=True) + np.array([1, 30, 2.5])[:, None]
    sums = sums + _PRIOR_ROWS * prior / prior[:, :1]
    mean, mean_log = sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0]
    log_gap = np.maximum(np.log(mean) - mean_log, 0.02)
    shape = (3 - log_gap + np.sqrt((log_gap - 3) ** 2 + 24 * log_gap)) / (12 * log_gap)  # Minka's estimate.
    return [shape.tolist(), (mean / shape).tolist()]


def compute_log_ratios(gammas: Gammas, times_s: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Return the log-likelihood ratio of class 1 to class 0; NaN where `times_s` is NaN."""
    shape, scale = np.array(gammas)[:, :, segments]
    times = _clip_times(times_s)
    log_density = (shape - 1) * np.log(times) - times / scale - gammaln(shape) - shape * np.log(scale)
    return np.asarray(log_density[1] - log_density[0]).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
