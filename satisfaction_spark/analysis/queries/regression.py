"""Predicts query performance from user behaviour (Guo et al. 2010)."""

import zlib
from datetime import date

import numpy as np
import polars as pl
from pyspark.sql import SparkSession

from satisfaction_spark.analysis.queries.behaviour import EARLIER_PREFIX
from satisfaction_spark.analysis.queries.correlation import compute_correlation
from satisfaction_spark.core.documents import Estimate
from satisfaction_spark.core.documents.performance import RegressionEvaluation, RSquared
from satisfaction_spark.core.settings import TrainingSettings
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.learning import measures
from satisfaction_spark.learning.linear import LinearModel
from satisfaction_spark.learning.trainer import fit_regressor

MIN_SEARCHES = 3  # In the training period, and in the later period if its success rate is the target.
MIN_QUERIES = 200

_PRIOR_SEARCHES = 5  # The weight, in searches, with which a query's rate is shrunk towards the overall rate.
_SUSPECT_R2 = 0.95

_search_count = pl.col(f"{EARLIER_PREFIX}success_searches")
_TARGETS = {
    "dcg": pl.col("query_dcg"),
    "later_success_rate": pl.when(pl.col("later_success_searches") >= MIN_SEARCHES).then("later_success"),
}


def predict_performance(
    spark: SparkSession, queries: pl.DataFrame, until: date | None, settings: TrainingSettings
) -> tuple[pl.DataFrame, RegressionEvaluation] | None:
    """Return each repeated query's `predicted_performance` and an evaluation, or None with too few training queries.

    Predictions are out-of-fold, over two folds, so that no model predicts a target that it was fitted on.
    """
    rows = queries.filter(_search_count >= MIN_SEARCHES).sort(QUERY)
    target = next((name for name, value in _TARGETS.items() if _is_learnable(rows.select(value).to_series())), None)
    if target is None or until is None:
        return None
    targets, features = rows.select(_TARGETS[target]).to_series().to_numpy(), _build_features(rows)
    has_target = ~np.isnan(targets)
    folds = np.array([zlib.crc32(query.encode(), settings.seed) >> 31 for query in rows[QUERY]])
    predictions, baseline_scores, importances = np.zeros(len(targets)), np.zeros(len(targets)), []
    for is_test in (folds == 0, folds == 1):
        is_train = has_target & ~is_test
        train_rows, test_rows = features.filter(is_train), features.filter(is_test)
        ensemble = fit_regressor(spark, train_rows, targets[is_train], settings)
        predictions[is_test] = ensemble.predict(test_rows).clip(targets[is_train].min(), targets[is_train].max())
        linear_model = LinearModel.fit(train_rows.select("success"), targets[is_train], True, is_baseline=True)
        baseline_scores[is_test] = linear_model.predict(test_rows)
        importances.append(ensemble.get_tree_importances())
    mean_importances = {name: sum(fold.get(name, 0) for fold in importances) / 2 for name in features.columns}
    model, baseline, lead = _evaluate_scores(targets[has_target], predictions[has_target], baseline_scores[has_target])
    return rows.select(QUERY, predicted_performance=predictions, observed_until=until), RegressionEvaluation(
        target=target,
        queries=int(has_target.sum()),
        model=model,
        baseline=baseline,
        lead=lead,
        suspect=model.value > _SUSPECT_R2,
        importances=dict(sorted(mean_importances.items(), key=lambda pair: -pair[1])),
        observed_until=until,
    )


def _is_learnable(target: pl.Series) -> bool:
    return target.count() >= MIN_QUERIES and target.drop_nulls().n_unique() > 1


def _build_features(rows: pl.DataFrame) -> pl.DataFrame:
    success = pl.col(f"{EARLIER_PREFIX}success")
    overall_rate = (success * _search_count).sum() / _search_count.sum()
    mean_columns = [name for name in rows.columns if name.startswith(EARLIER_PREFIX) and not name.endswith("_searches")]
    smoothed_rate = (success * _search_count + overall_rate * _PRIOR_SEARCHES) / (_search_count + _PRIOR_SEARCHES)
    features = rows.with_columns(smoothed_rate).select(*mean_columns, "query_length", searches=_search_count)
    return features.rename(lambda name: name.removeprefix(EARLIER_PREFIX))


def _evaluate_scores(
    targets: np.ndarray, predictions: np.ndarray, baseline_scores: np.ndarray
) -> tuple[RSquared, RSquared, Estimate]:
    """Return R squared for the model and the baseline, and the difference, with intervals bootstrapped by query."""
    score_arrays = [predictions, baseline_scores]
    bootstrap_r2 = measures.bootstrap_quality(targets, score_arrays, np.arange(len(targets)), graded=True)
    model, baseline = (
        RSquared(
            value=measures.compute_quality(targets, scores, graded=True),
            interval=measures.compute_interval(draws),
            pearson=compute_correlation(pl.Series(targets), pl.Series(scores), use_ranks=False),
        )
        for scores, draws in zip(score_arrays, bootstrap_r2.T, strict=True)
    )
    lead = Estimate(value=model.value - baseline.value, interval=measures.compute_interval(bootstrap_r2 @ [1, -1]))
    return model, baseline, lead
