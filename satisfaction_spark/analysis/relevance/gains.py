"""Computes CG, DCG and nDCG of each query's logged results from the supplied judgments."""

import polars as pl

from satisfaction_spark.analysis.queries.behaviour import filter_by_queries
from satisfaction_spark.analysis.relevance.impressions import explode_results
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.learning.features.dcg import compute_dcg, compute_gain, compute_ideal_dcg
from satisfaction_spark.learning.features.family import safe_divide
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

GAIN_COLUMNS = ("query_cg", "query_dcg", "query_ndcg")
_GRADE_KEY = [QUERY, "position", "grade"]
_COUNT_SCHEMA = pl.Schema({QUERY: pl.String, "position": pl.Int32, "grade": pl.Float64, "impressions": pl.Int64})


def count_shown_grades(searches: PartitionedFrame, judgments: pl.DataFrame, depth: int) -> pl.DataFrame:
    """Count the `impressions` of each judged query, `position` and `grade`, with the query's number of result `lists`.

    `grade` is null for an unjudged result. A search with no results counts as an empty list, with a null `position`.
    """

    def count_grades(rows: pl.DataFrame) -> pl.DataFrame:
        """A row with a null `position` counts the lists of its query."""
        impressions = explode_results(rows, depth).join(judgments, on=[QUERY, "result_id"], how="left")
        parts = impressions.group_by(_GRADE_KEY).len("impressions"), rows.group_by(QUERY).len("impressions")
        return pl.concat(parts, how="diagonal")

    has_list = pl.col("result_ids").is_not_null() | (pl.col("result_count") == 0)
    rows = filter_by_queries(searches, judgments[QUERY].unique()).filter(has_list).select(QUERY, "result_ids")
    counts = rows.map(count_grades, _COUNT_SCHEMA).reduce(lambda part: part.group_by(_GRADE_KEY).sum())
    list_counts = counts.filter(pl.col("position").is_null()).select(QUERY, lists="impressions")
    return list_counts.join(counts.drop_nulls("position"), on=QUERY, how="left").sort(_GRADE_KEY)


def compute_gains(grade_counts: pl.DataFrame, judgments: pl.DataFrame, depth: int) -> pl.DataFrame:
    """Return each query's mean gains over its lists. Unjudged results gain 0; nDCG is null with no relevant result."""
    gain = compute_gain(pl.col("grade")) * pl.col("impressions") / pl.col("lists")
    dcg = compute_dcg(gain, pl.col("position"), depth)
    gains = grade_counts.group_by(QUERY).agg(query_cg=gain.sum(), query_dcg=dcg)
    ideal_gains = judgments.group_by(QUERY).agg(ideal=compute_ideal_dcg(compute_gain(pl.col("grade")), depth))
    ndcg = safe_divide(pl.col("query_dcg"), pl.col("ideal"))
    return gains.join(ideal_gains, on=QUERY).with_columns(query_ndcg=ndcg).select(QUERY, *GAIN_COLUMNS)
