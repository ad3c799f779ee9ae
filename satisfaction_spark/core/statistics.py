"""Confidence intervals and tests for ratios, clustered by user, because one user's searches are not independent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import special

# Sums over users of each user's numerator `y`, denominator `n` and their products. Additive across partitions.
USER_SUMS = pl.Schema(dict.fromkeys(["users", "y", "n", "yy", "yn", "nn"], pl.Float64))
_MIN_USERS = 5


def build_user_sums(numerator: pl.Expr, denominator: pl.Expr) -> dict[str, pl.Expr]:
    """Return the aggregations from one row per user, with its `numerator` and `denominator`, to `USER_SUMS`."""
    y, n = numerator.cast(pl.Float64), denominator.cast(pl.Float64)
    terms = {"users": (n > 0).cast(pl.Float64), "y": y, "n": n, "yy": y * y, "yn": y * n, "nn": n * n}
    return {name: term.sum() for name, term in terms.items()}


def compute_user_sums(y: np.ndarray, n: np.ndarray) -> dict[str, np.ndarray]:
    """Return `build_user_sums` for each column of the numerators `y` and denominators `n`, with a row per user."""
    products = {"yy": (y, y), "yn": (y, n), "nn": (n, n)}
    sums = {"users": np.count_nonzero(n > 0, axis=0), "y": y.sum(axis=0), "n": n.sum(axis=0)}
    return sums | {name: np.einsum("ij,ij->j", *factors) for name, factors in products.items()}


def _sum_squared_residuals(sums: dict[str, np.ndarray], ratio: np.ndarray | float) -> Any:
    return np.maximum(sums["yy"] - 2 * ratio * sums["yn"] + ratio**2 * sums["nn"], 0)


def get_sum_arrays(sums: pl.DataFrame) -> dict[str, np.ndarray]:
    return {name: sums[name].to_numpy() for name in USER_SUMS}


def compute_ratio_variance(sums: dict[str, np.ndarray]) -> np.ndarray:
    """Return the delta-method variance of y / n, or NaN for a single user."""
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = _sum_squared_residuals(sums, sums["y"] / sums["n"]) / sums["n"] ** 2
        return np.asarray(np.where(sums["users"] > 1, variance * sums["users"] / (sums["users"] - 1), np.nan))


def add_intervals(sums: pl.DataFrame, is_rate: Any = True) -> pl.DataFrame:
    """Add `estimate`, `ci_low` and `ci_high` (95%) to rows of `USER_SUMS`.

    Where `is_rate` is true, use the Wilson interval at the effective sample size. Elsewhere, use a t interval.
    """
    arrays = get_sum_arrays(sums)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, variance = arrays["y"] / arrays["n"], compute_ratio_variance(arrays)
        t = special.stdtrit(np.maximum(arrays["users"] - 1, 1), 0.975)
        # If all users have the same rate, the variance is zero, and each user counts as one trial.
        effective_users = arrays["n"] ** 2 / arrays["nn"]
        trials = np.where(variance > 1e-15, np.clip(ratio * (1 - ratio) / variance, 1, arrays["n"]), effective_users)
        center = (ratio + t**2 / (2 * trials)) / (1 + t**2 / trials)
        margin = t * np.sqrt(np.abs(ratio * (1 - ratio)) / trials + t**2 / (4 * trials**2)) / (1 + t**2 / trials)
        ci_low = np.where(is_rate, np.minimum(center - margin, ratio), ratio - t * np.sqrt(variance))
        ci_high = np.where(is_rate, np.clip(center + margin, ratio, 1), ratio + t * np.sqrt(variance))
    columns = {"estimate": ratio, "ci_low": np.maximum(ci_low, 0), "ci_high": ci_high}
    return sums.with_columns(pl.Series(name, values, nan_to_null=True) for name, values in columns.items())


def compute_excess_p_value(
    failures: Any, searches: Any, expected_rate: Any, squared_residuals: Any, squared_sizes: Any
) -> Any:
    """Return the one-sided p-value of `failures` in `searches`, under the null hypothesis `expected_rate`.

    It is an exact binomial tail, with the counts divided by the design effect of clustering by user. The effect is
    measured around the expected rate, not the observed one, so a few users who always fail count as only a few trials.
    """
    rate = np.clip(expected_rate, 1e-9, 1 - 1e-9)
    design_effect = np.clip(squared_residuals / (searches * rate * (1 - rate)), 1, squared_sizes / searches)
    events, trials = failures / design_effect, searches / design_effect
    return np.where(events > 0, special.betainc(np.maximum(events, 1e-9), trials - events + 1, rate), 1.0)


def compute_rate_p_value(sums: dict[str, np.ndarray], rate: float) -> Any:
    return compute_excess_p_value(sums["y"], sums["n"], rate, _sum_squared_residuals(sums, rate), sums["nn"])


def compute_contrast_z_score(
    values: np.ndarray, users: np.ndarray, added_masks: Sequence[np.ndarray], subtracted_masks: Sequence[np.ndarray]
) -> float:
    """Return the z-score of the means of `values` over `added_masks` minus those over `subtracted_masks`.

    Return 0 if a mask has under `_MIN_USERS` users. The variance is at least that of independent rows at their pooled
    rate, so that a subset with identical values does not get zero variance.
    """
    signed_masks = (1, added_masks), (-1, subtracted_masks)
    subsets = [(sign, np.flatnonzero(mask)) for sign, masks in signed_masks for mask in masks]
    if any(len(np.unique(users[rows])) < _MIN_USERS for _, rows in subsets if len(rows) <= 1_000):
        return 0.0
    rate = values[np.concatenate([rows for _, rows in subsets])].mean()
    influences = sum(
        sign * np.bincount(users[rows], values[rows] - values[rows].mean(), users.max() + 1) / len(rows)
        for sign, rows in subsets
    )
    variance = max(float(np.sum(np.square(influences))), sum(rate * (1 - rate) / len(rows) for _, rows in subsets))
    return float(sum(sign * values[rows].mean() for sign, rows in subsets) / variance**0.5) if variance else 0.0


def compute_q_values(p_values: np.ndarray, test_count: int) -> np.ndarray:
    """Return Benjamini-Yekutieli q-values, which are valid under any dependence. Omitted tests count as p = 1.

    SciPy's `false_discovery_control` needs all `test_count` p-values and rejects NaN. It also sums the harmonic series
    exactly, which would lower the stored `q_value` by up to 7% for a small `test_count`.
    """
    order = np.argsort(p_values)
    harmonic_sum = np.log(test_count) + np.euler_gamma + 0.5 / test_count
    adjusted_p_values = p_values[order] * test_count * harmonic_sum / np.arange(1, len(p_values) + 1)
    q_values = np.empty(len(p_values))
    q_values[order] = np.minimum(np.minimum.accumulate(adjusted_p_values[::-1])[::-1], 1)
    return q_values
