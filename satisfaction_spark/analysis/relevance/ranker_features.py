"""Computes the features of a ranker: the earlier clicks and abandonment of each query and result."""

import polars as pl

from satisfaction_spark.analysis.relevance.click_judgments import aggregate_cells
from satisfaction_spark.analysis.relevance.position_bias import QUERY_RESULT_KEY, PositionBias, count_by_position
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.learning.features.family import safe_divide
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

GOOD_ABANDONMENT_COLUMN = "_good_abandonment"  # The probability that an abandoned search was satisfied, or null.
_SCORE_SCALE = 10**9  # Scores are summed as integers, so that the sum does not depend on the order of the rows.
_LIFT_FEATURES = ("clicks", "expected_clicks", "lift", "mean_position")


def add_features(
    impressions: pl.DataFrame, earlier_searches: PartitionedFrame, bias: PositionBias, depth: int
) -> pl.DataFrame:
    """Add the features of each query and result, of each result and of each query, keeping the order of the rows."""
    has_scores = GOOD_ABANDONMENT_COLUMN in earlier_searches.columns
    score = pl.col(GOOD_ABANDONMENT_COLUMN).cast(pl.Float64) if has_scores else pl.lit(None, pl.Float64)
    abandoned = pl.col("abandoned").cast(pl.Int64)
    scaled_score = (abandoned * score * _SCORE_SCALE).round().cast(pl.Int64)
    searches = earlier_searches.select(QUERY, "result_ids", "trail", abandoned, score=scaled_score)
    measures = {"score": pl.col("score"), "scored": pl.col("score").is_not_null()}
    good_abandonment = safe_divide(pl.col("score") / _SCORE_SCALE, pl.col("scored"))
    keys = impressions.select(QUERY_RESULT_KEY).unique()

    def compute_pair_features(cells: pl.LazyFrame) -> pl.LazyFrame:
        """Return the features of those `keys` whose result is in `cells`."""
        pairs = aggregate_cells(cells, QUERY_RESULT_KEY, bias, pl.col(*measures).sum())
        pairs = pairs.select(*QUERY_RESULT_KEY, *_LIFT_FEATURES, good_abandonment=good_abandonment)
        results = aggregate_cells(cells, ["result_id"], bias)
        results = results.select("result_id", pl.col(_LIFT_FEATURES).name.prefix("result_"))
        rows = keys.lazy().join(pairs, on=QUERY_RESULT_KEY, how="left")
        return rows.join(results, on="result_id")

    pair_features = count_by_position(searches, depth, **measures).pipe(compute_pair_features).collect()
    counts = searches.select(QUERY, "abandoned", searches=1, tracked=abandoned.is_not_null(), **measures)
    sums = counts.with_columns(pl.exclude(QUERY).cast(pl.Int64)).reduce(lambda rows: rows.group_by(QUERY).sum())
    query_features = sums.select(
        QUERY,
        query_searches="searches",
        query_abandonment=safe_divide(abandoned, pl.col("tracked")),
        query_good_abandonment=good_abandonment,
    )
    rows = impressions.join(pair_features, on=QUERY_RESULT_KEY, how="left", maintain_order="left")
    rows = rows.join(query_features, on=QUERY, how="left", maintain_order="left")
    # A result with no history has no clicks and the neutral lift of 1.
    return rows.with_columns(pl.col("^.*(clicks|searches)$").fill_null(0), pl.col("^.*lift$").fill_null(1))
