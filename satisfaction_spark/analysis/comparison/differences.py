"""Estimates each metric's difference between two sides, with an interval that accounts for users on both sides."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import stats

from satisfaction_spark.analysis.metrics.rates import Metric
from satisfaction_spark.core.tables import build_schema

# Per metric and side, each user has a numerator (Y), a denominator (N) and a presence indicator (IN). The sufficient
# statistics are the sums over users of the pairwise products of these, which are additive across partitions.
CROSS_PRODUCTS_SCHEMA = pl.Schema({"metric": pl.String, "cell": pl.Int32, "total": pl.Float64})
_Y1, _N1, _Y2, _N2, _IN1, _IN2, _ONE = range(7)
_ESTIMATE_COLUMNS = ("first", "second", "difference", "ci_low", "ci_high", "p_value", "first_n", "second_n")
_DIFFERENCES_SCHEMA = build_schema(
    {"metric": pl.String},
    dict.fromkeys(_ESTIMATE_COLUMNS, pl.Float64),
    dict.fromkeys(["first_users", "second_users", "shared_users"], pl.Int64),
)
_IMBALANCE_P_VALUE = 0.001


def compute_cross_products(searches: pl.DataFrame, metrics: Sequence[Metric]) -> pl.DataFrame:
    """Return `CROSS_PRODUCTS_SCHEMA` rows. `searches` has `_is_second`, and all the searches of each of its users."""
    user_indices, is_second = searches["user_id"].hash().rank("dense").to_numpy(), searches["_is_second"].to_numpy()
    metric_products = []
    for metric in metrics:
        terms = searches.select(y=metric.value, n=metric.denominator).cast(pl.Float64).fill_null(0).to_numpy().T
        sums = [np.bincount(user_indices, term * side) for side in (~is_second, is_second) for term in terms]
        user_vectors = np.array([*sums, sums[_N1] > 0, sums[_N2] > 0, np.ones(len(sums[0]))])
        products = (user_vectors @ user_vectors.T).ravel()
        metric_products.append(pl.DataFrame({"metric": metric.name, "cell": range(len(products)), "total": products}))
    return pl.concat(metric_products)


def compute_differences(products: pl.DataFrame, metrics: Sequence[Metric]) -> pl.DataFrame:
    rows = []
    for metric in metrics:
        matrix = products.filter(metric=metric.name).sort("cell")["total"].to_numpy().reshape(_ONE + 1, -1)
        rows.append({"metric": metric.name} | _estimate_difference(matrix))
    return pl.DataFrame(rows, _DIFFERENCES_SCHEMA).fill_nan(None)


def _estimate_difference(products: np.ndarray) -> dict[str, float]:
    """Estimate the difference of two ratios by the delta method, with a t interval."""
    y1, n1, y2, n2, first_user_count, second_user_count, _ = products[_ONE]
    user_counts = (int(first_user_count), int(second_user_count), int(products[_IN1, _IN2]))
    with np.errstate(divide="ignore", invalid="ignore"):
        first, second, min_user_count = y1 / n1, y2 / n2, min(first_user_count, second_user_count)
        gradient = np.array([-1 / n1, first / n1, 1 / n2, -second / n2])
        std_error = np.sqrt(
            max(gradient @ products[:_IN1, :_IN1] @ gradient, 0) * min_user_count / (min_user_count - 1)
        )
        std_error = std_error if std_error > 1e-9 else np.nan  # With zero variance, the interval is undefined.
        margin = stats.t.ppf(0.975, min_user_count - 1) * std_error
        p_value = 2 * stats.t.sf(abs(second - first) / std_error, min_user_count - 1)
    difference = second - first
    values = (first, second, difference, difference - margin, difference + margin, p_value, n1, n2, *user_counts)
    return dict(zip(_DIFFERENCES_SCHEMA.names()[1:], values, strict=True))


def find_assignment_warnings(first_users: int, second_users: int, shared_users: int, split: float) -> list[str]:
    """Check the user counts of each arm and of both against `split`, the second arm's expected share of users."""
    warnings, exclusive_users = [], first_users + second_users - 2 * shared_users
    second_only = second_users - shared_users
    if exclusive_users and stats.binomtest(second_only, exclusive_users, split).pvalue < _IMBALANCE_P_VALUE:
        warnings.append(
            f"Assignment is unequal: the second side has {second_only / exclusive_users:.1%} of the users, and "
            f"{split:.0%} was expected. If this is an experiment, it may be losing users in one arm, and its "
            "differences cannot be trusted. If the split is intended, set it with --split."
        )
    if shared_users > 0.01 * (exclusive_users + shared_users):
        advice = "If this is an experiment by user, its assignment is not persistent."
        warnings.append(f"{shared_users:,} users are on both sides. {advice}")
    return warnings
