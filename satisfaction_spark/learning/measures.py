"""Quality metrics for held-out scores, with intervals and tests that resample by user."""

from collections.abc import Callable, Iterator
from itertools import batched

import numpy as np
import polars as pl
from scipy import sparse

from satisfaction_spark.core.documents import Estimate

type Scorer = Callable[[np.ndarray], np.ndarray]  # Maps group weights to a metric, for each column of weights.

_MAX_RESAMPLES = 1_000
_MAX_RESAMPLED_ROWS = 50_000_000  # Rows times resamples; large test sets get fewer resamples, down to 200.
_RESAMPLES_PER_BATCH = 16
_BIN_COUNT = 10


def build_scorer(labels: np.ndarray, scores: np.ndarray, graded: bool, groups: np.ndarray | None = None) -> Scorer:
    """Return a function of group weights that computes AUC or, if `graded`, R squared. Repeated calls are cheap.

    `groups` is the zero-based group index of each row. If it is None, each row is a group.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    return (_build_r_squared_scorer if graded else _build_auc_scorer)(labels, scores, groups)


def _build_r_squared_scorer(labels: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Scorer:
    deviations = labels - labels.mean(dtype=float)
    terms = np.ones(len(labels)), deviations, deviations**2, (labels - scores) ** 2
    group_sums = np.array([np.bincount(groups, term) for term in terms])

    def compute_r_squared(weights: np.ndarray) -> np.ndarray:
        row_count, deviation_sum, square_sum, error_sum = np.einsum("tg,g...->t...", group_sums, weights)
        total_squares = square_sum - deviation_sum**2 / row_count
        return np.asarray(1 - error_sum / np.where(total_squares > 1e-12 * square_sum, total_squares, np.nan))

    return compute_r_squared


def _build_auc_scorer(labels: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Scorer:
    # Consecutive scores that occur in only one class, the same one, are merged into a run. AUC does not change.
    ranks = np.unique(scores, return_inverse=True)[1]
    positive_shares = np.bincount(ranks, labels) / np.bincount(ranks)
    is_run_start = (np.diff(positive_shares, prepend=-1) != 0) | (positive_shares % 1 != 0)
    runs = (np.cumsum(is_run_start) - 1)[ranks]
    shape = runs.max() + 1, groups.max() + 1
    class_counts = [
        sparse.csr_array((np.ones(mask.sum()), (runs[mask], groups[mask])), shape)
        for mask in (labels == 0, labels == 1)
    ]

    def compute_auc(weights: np.ndarray) -> np.ndarray:
        negatives, positives = (counts @ weights for counts in class_counts)
        pair_count = positives.sum(axis=0) * negatives.sum(axis=0)
        tied_pairs = np.einsum("r...,r...->...", positives, negatives)
        ordered_pairs = np.einsum("r...,r...->...", positives, np.cumsum(negatives, axis=0)) - tied_pairs / 2
        return np.asarray(ordered_pairs / np.where(pair_count > 0, pair_count, np.nan))

    return compute_auc


def compute_quality(labels: np.ndarray, scores: np.ndarray, graded: bool) -> float:
    if not len(labels):
        return np.nan
    return float(build_scorer(labels, scores, graded, np.zeros(len(labels), int))(np.ones(1)))


def _get_resample_count(row_count: int) -> int:
    return int(np.clip(_MAX_RESAMPLED_ROWS // row_count, 200, _MAX_RESAMPLES))


def draw_resample_weights(unit_count: int, resample_count: int = _MAX_RESAMPLES) -> Iterator[np.ndarray]:
    """Yield how often each unit occurs in each bootstrap resample. The seed is fixed."""
    rng = np.random.default_rng(0)
    return (np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count) for _ in range(resample_count))


def bootstrap_quality(labels: np.ndarray, systems: list[np.ndarray], users: np.ndarray, graded: bool) -> np.ndarray:
    """Return the quality of each score array in `systems` (columns) on shared resamples of `users` (rows)."""
    user_ids, user_indices = np.unique(users, return_inverse=True)
    scorers = [build_scorer(labels, scores, graded, user_indices) for scores in systems]
    draws = draw_resample_weights(len(user_ids), _get_resample_count(len(labels)))
    batches = (np.stack(batch, axis=1, dtype=float) for batch in batched(draws, _RESAMPLES_PER_BATCH))
    return np.vstack([np.column_stack([scorer(weights) for scorer in scorers]) for weights in batches])


def compute_interval(estimates: np.ndarray) -> tuple[float, float]:
    low, high = np.nanquantile(estimates, [0.025, 0.975])
    return float(low), float(high)


def estimate_quality(labels: np.ndarray, scores: np.ndarray, users: np.ndarray, graded: bool) -> Estimate:
    interval = compute_interval(bootstrap_quality(labels, [scores], users, graded))
    return Estimate(value=compute_quality(labels, scores, graded), interval=interval)


def run_permutation_test(
    labels: np.ndarray, first_scores: np.ndarray, second_scores: np.ndarray, users: np.ndarray, graded: bool
) -> float:
    """Return the two-sided p-value of Fisher's randomization test, swapping the two score arrays per user."""
    row_differences = _decompose_difference(labels, first_scores, second_scores, graded)
    differences = np.bincount(np.unique(users, return_inverse=True)[1], row_differences)
    rng, trial_count = np.random.default_rng(0), _get_resample_count(4 * len(labels))
    observed_difference = differences.sum()
    unswapped_sums = np.array([(differences * (rng.random(len(differences)) < 0.5)).sum() for _ in range(trial_count)])
    is_extreme = np.abs(2 * unswapped_sums - observed_difference) >= abs(observed_difference) - 1e-12
    return (int(is_extreme.sum()) + 1) / (trial_count + 1)


def _decompose_difference(
    labels: np.ndarray, first_scores: np.ndarray, second_scores: np.ndarray, graded: bool
) -> np.ndarray:
    """Return each row's term of the difference in quality. Swapping a row's two scores negates only its own term."""
    if graded:
        error_differences = (labels - second_scores) ** 2 - (labels - first_scores) ** 2
        return np.asarray(error_differences / (len(labels) * labels.var() or np.nan))
    # AUC depends only on order, and ranks put both score arrays on one scale.
    ranks = pl.concat(pl.Series(scores).rank() for scores in (first_scores, second_scores))
    pooled_rows, rank = pl.DataFrame({"label": np.tile(labels, 2), "score": ranks}), pl.col("score").rank()
    # The number of pooled scores of the other class below each score, with ties counted as half.
    first_counts, second_counts = pooled_rows.select(rank - rank.over("label")).to_series().to_numpy().reshape(2, -1)
    pair_count = float(labels.sum()) * float(len(labels) - labels.sum())
    return np.asarray((2 * labels - 1) * (first_counts - second_counts) / (2 * pair_count or np.nan))


def build_calibration_bins(labels: np.ndarray, scores: np.ndarray) -> pl.DataFrame:
    """Return one row per quantile bin, with its mean `score`, mean `label` and row count, `rows`."""
    edges = np.quantile(scores, np.linspace(0, 1, _BIN_COUNT + 1)[1:-1])
    rows = pl.DataFrame({"bin": np.searchsorted(edges, scores), "score": scores, "label": labels})
    return rows.group_by("bin").agg(pl.col("score", "label").mean(), rows=pl.len()).sort("bin")


def compute_binary_metrics(
    labels: np.ndarray, scores: np.ndarray, predictions: np.ndarray, users: np.ndarray
) -> dict[str, float]:
    """Return metrics over all rows and, with the prefix `macro_`, averaged over users."""
    from sklearn.metrics import average_precision_score, fbeta_score, precision_recall_curve

    bins, (precision, recall, _) = build_calibration_bins(labels, scores), precision_recall_curve(labels, scores)
    label, prediction = pl.col("y"), pl.col("predicted")
    positives, negatives = label.sum(), (1 - label).sum()
    rows = pl.DataFrame({"user": users, "y": labels, "score": scores, "predicted": predictions.astype(float)})
    by_user = rows.group_by("user").agg(
        macro_auc=((pl.col("score").rank() * label).sum() - positives * (positives + 1) / 2) / (positives * negatives),
        macro_accuracy=(label == prediction).mean(),
        macro_f1=2 * (label * prediction).sum() / (positives + prediction.sum()),
    )
    return {
        "average_precision": float(average_precision_score(labels, scores)),
        **{f"precision_at_recall_{percent}": float(precision[recall >= percent / 100][-1]) for percent in (5, 10, 20)},
        "accuracy": float((labels == predictions).mean()),
        "f1": float(fbeta_score(labels, predictions, beta=1, zero_division=0)),
        "f0_5": float(fbeta_score(labels, predictions, beta=0.5, zero_division=0)),
        "calibration_error": float(np.average((bins["score"] - bins["label"]).abs(), weights=bins["rows"])),
        "brier": float(((labels - scores) ** 2).mean()),
        **by_user.drop("user").fill_nan(None).mean().row(0, named=True),
    }


def compute_graded_metrics(labels: np.ndarray, scores: np.ndarray, users: np.ndarray) -> dict[str, float]:
    rows, error = pl.DataFrame({"user": users, "y": labels, "score": scores}), pl.col("y") - pl.col("score")
    metrics = {"rmse": (error**2).mean().sqrt(), "mae": error.abs().mean(), "pearson": pl.corr("y", "score")}
    by_user = rows.group_by("user").agg(**metrics).drop("user").fill_nan(None).mean()
    return rows.select(**metrics).hstack(by_user.select(pl.all().name.prefix("macro_"))).row(0, named=True)
